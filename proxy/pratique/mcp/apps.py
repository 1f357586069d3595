"""Removes MCP Apps from what `/mcp` offers.

An app's page calls tools by its server's own names, and only its own server's pages may call an
app-only tool. Neither can hold on a route that several servers share.
"""

from typing import Any

from pratique.core.jsonrpc import member, without, without_meta
from pratique.core.strictjson import Object

EXTENSION = "io.modelcontextprotocol/ui"
ADVICE = "MCP Apps work only on an upstream's own endpoint, /mcp/NAME."


def is_app_only(tool: Any) -> bool:
    visibility = member(tool, "_meta", "ui").get("visibility")
    return isinstance(visibility, list) and "model" not in visibility


def without_page(entry: Object) -> Object:
    return without_meta(entry, "ui", "ui/resourceUri")


def without_extension(capabilities: Object) -> Object:
    extensions = member(capabilities, "extensions")
    if EXTENSION not in extensions:
        return capabilities
    return {**capabilities, "extensions": without(extensions, EXTENSION)}
