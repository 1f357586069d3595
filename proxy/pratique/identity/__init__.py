"""Finds out who the caller of a request is, and checks where the request comes from."""
