"""Reads a workspace's settings, pins and policies into a release, and edits those files."""
