"""The four tools that a set with a search offers: their definitions, arguments and result."""

from collections.abc import Sequence

from msgspec import structs

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Survey
from pratique.core.exchange import Offer, Operation
from pratique.core.strictjson import Object
from pratique.mcp.methods import MAX_NAME, invalid_params
from pratique.registry.schemas import checked_arguments
from pratique.workspace.toolsets import CALL_TOOLS, SEARCH_TOOL

DEFAULT_LIMIT = 5
MAX_LIMIT = 25
MAX_QUERY = 1000
NO_OFFER = Offer(Survey("", ()), {}, {})

_SEARCH: Object = {
    "name": SEARCH_TOOL,
    "title": "Search for tools",
    "description": (
        "Find the tools for one step of a task. Most of this server's tools are not listed, so "
        "search before you conclude that there is none. Each hit has a name, an input schema and "
        "the tool to call it with. The search matches words: if nothing fits, try other words."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "maxLength": MAX_QUERY,
                "description": 'The step in a few words, such as "create issue", or a name.',
            },
            "limit": {
                "type": "integer",
                "minimum": 1,
                "maximum": MAX_LIMIT,
                "default": DEFAULT_LIMIT,
                "description": "The most hits to return.",
            },
        },
        "required": ["query"],
        "additionalProperties": False,
    },
    "annotations": {"readOnlyHint": True, "idempotentHint": True, "openWorldHint": False},
}
_DOES = {
    Effect.READ: "only reads",
    Effect.WRITE: "changes something",
    Effect.IRREVERSIBLE: "does something that can't be undone",
}


def _calling(name: str, effect: Effect) -> Object:
    return {
        "name": name,
        "title": f"Call a tool that {_DOES[effect]}",
        "description": (
            f"Call a tool that {_DOES[effect]}. "
            f"Use it for a hit of {SEARCH_TOOL} whose call_with is {name}."
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "maxLength": MAX_NAME, "description": "The hit's name."},
                "arguments": {
                    "type": "object",
                    "additionalProperties": True,
                    "description": "Arguments that fit the hit's inputSchema.",
                },
            },
            "required": ["name"],
            "additionalProperties": False,
        },
        "annotations": {
            "readOnlyHint": effect is Effect.READ,
            "destructiveHint": effect is Effect.IRREVERSIBLE,
            "openWorldHint": True,
        },
    }


LISTED = [_SEARCH, *(_calling(name, effect) for name, effect in CALL_TOOLS.items())]
_DESCRIPTORS = {tool["name"]: Descriptor(Kind.TOOL, tool["name"], tool) for tool in LISTED}


def instructions(upstreams: Sequence[str]) -> str:
    return f"Use {SEARCH_TOOL} to find the tools of these servers: {', '.join(upstreams)}."


def search_arguments(operation: Operation) -> tuple[str, int]:
    """Return the query and the limit of a search, or refuse it."""
    if "task" in operation.params:
        raise invalid_params(f"{SEARCH_TOOL} can't run as a task")
    arguments = checked_arguments(_DESCRIPTORS[SEARCH_TOOL], operation.arguments)
    return arguments["query"], int(arguments.get("limit") or DEFAULT_LIMIT)


def search_result(hits: Sequence[Object]) -> Object:
    return {"content": [{"type": "text", "text": strictjson.dumps({"tools": hits}).decode()}]}


def inner_call(operation: Operation) -> Operation:
    """Return the call that one of the calling tools carries, limited to that tool's effect."""
    given = checked_arguments(_DESCRIPTORS[operation.name], operation.arguments)
    name, arguments = given["name"], given.get("arguments") or {}
    return structs.replace(
        operation,
        name=name,
        arguments=arguments,
        params={**operation.params, "name": name, "arguments": arguments},
        pin=Key(Kind.TOOL, name),
        verify=None,  # The host's headers are for the calling tool, which mirrors no argument.
        highest_effect=CALL_TOOLS[operation.name],
    )
