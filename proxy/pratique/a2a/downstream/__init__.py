"""The side that faces A2A hosts. It turns requests of each binding and version into operations."""
