"""The side that faces MCP hosts. It turns requests of every era and transport into operations."""
