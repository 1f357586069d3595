"""Sends the operations that the gate has cleared to MCP servers, in each revision and transport."""
