"""Writes, searches and verifies the hash-chained records of calls and management acts."""
