"""Keeps a repeated call from taking effect twice."""
