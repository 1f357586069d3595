"""Searching a tool set, in place of listing it."""
