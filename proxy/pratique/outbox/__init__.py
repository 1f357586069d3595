"""Delivers what the proxy sends by itself, and tries again after a failure."""
