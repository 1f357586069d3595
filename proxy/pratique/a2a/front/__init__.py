"""Towards hosts."""
