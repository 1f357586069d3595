"""Builds the parts for a workspace and for each of its releases. It has no listeners."""
