"""A policy-enforcing proxy for MCP and A2A."""

VERSION = "0.1.0"
