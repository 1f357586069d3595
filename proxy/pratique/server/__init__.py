"""Where hosts and people reach a running proxy."""
