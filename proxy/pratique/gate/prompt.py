"""The proxy's own questions to a host's person, and the one that asks them to confirm a call."""

import secrets

from pratique.core import strictjson
from pratique.core.exchange import Host, Method, Question, Viewer
from pratique.core.strictjson import Object
from pratique.core.text import one_line, visible
from pratique.gate.history import origins_in_words

LONGEST_TEXT = 2000
LONGEST_ARGUMENTS = 20_000

ELICIT = Method("mcp", "elicitation/create", "elicitation", capability="elicitation")
_CHOICES = {"this call only": 0, "10 minutes": 600, "1 hour": 3600}


def can_ask(viewer: Viewer) -> bool:
    declared = viewer.capabilities.get("elicitation")
    return isinstance(declared, dict) and ("form" in declared or "url" not in declared)


async def ask(host: Host, question: Question) -> Object:
    """The key is random, so no answer that was meant for an upstream, or sent ahead, can pass for this one's."""
    key = f"pratique-{secrets.token_hex(12)}"
    return (await host.ask({key: question}))[key]


def question(request: Object) -> Question:
    name = one_line(request["target"]["name"])
    price = [f"Price: {request['price']}"] if request["price"] else []
    lines = [
        f"pratique asks: may {name} run on {request['upstream']}?",
        *(f"Why it is held: {one_line(reason, 500)}" for reason in request["confirm"]),
        *origins_in_words(request["provenance"])[:20],
        *price,
        f"Arguments: {_shown(request['arguments'])}",
    ]
    choice = {"type": "string", "title": f"Allow {name} for", "enum": list(_CHOICES), "default": next(iter(_CHOICES))}
    schema = {"type": "object", "properties": {"allow_for": choice}}
    return Question(ELICIT, {"message": "\n".join(lines), "requestedSchema": schema})


def allowed_seconds(answer: Object) -> int:
    content = answer.get("content")
    return _CHOICES.get(str(content.get("allow_for")), 0) if isinstance(content, dict) else 0


def _shown(arguments: Object) -> str:
    """Each long text is cut by itself, so that padding in one argument can't push another out of sight."""
    text = strictjson.pretty(strictjson.map_strings(arguments, lambda value: _cut(value, LONGEST_TEXT)))
    return visible(_cut(text, LONGEST_ARGUMENTS))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} MORE CHARACTERS NOT SHOWN]"
