"""Towards agents."""
