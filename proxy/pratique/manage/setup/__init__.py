"""Adds upstreams to a workspace, and connects hosts to it."""
