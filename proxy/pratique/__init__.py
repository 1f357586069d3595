"""A policy-enforcing proxy for MCP and A2A."""
