"""The listeners through which hosts and people reach a running proxy."""
