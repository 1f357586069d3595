"""Making, comparing and publishing releases."""
