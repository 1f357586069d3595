"""The questions that the proxy itself asks a host's person, such as whether to confirm a call."""

import secrets
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from pratique.core import strictjson
from pratique.core.approvals import ALWAYS, Period
from pratique.core.descriptors import UNTRUSTED
from pratique.core.exchange import ClientContext, Host, Method, Question
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, spelt
from pratique.core.text import ago, one_line, visible, with_currency

LONGEST_TEXT = 2000
LONGEST_ARGUMENTS = 20_000
QUICKEST_PERSON = 1.0
"""The fewest seconds in which a person can read a prompt and decline it."""

ELICIT = Method("mcp", "elicitation/create", "elicitation", capability="elicitation")
_CHOICES: dict[str, Period] = {
    "this call only": 0,
    "10 minutes": 600,
    "1 hour": 3600,
    "always": ALWAYS,
}


def can_ask(client: ClientContext) -> bool:
    declared = client.capabilities.get("elicitation")
    return isinstance(declared, dict) and ("form" in declared or "url" not in declared)


def is_declined_unseen(client: ClientContext, answer: Object, seconds: float) -> bool:
    """Return whether a host declined a prompt by itself, `seconds` after it was asked.

    Codex does that when its `approval_policy` allows no prompts. Its answer is the same as a
    person's, so only its speed tells them apart.
    """
    is_codex = member(client.info).get("name") == "codex-mcp-client"
    return is_codex and answer.get("action") == "decline" and seconds < QUICKEST_PERSON


async def ask(host: Host, question: Question) -> Object:
    """Ask the host one question, and return the answer.

    The key is random, so that an answer which was meant for an upstream, or was sent ahead, can't
    pass for this one's.
    """
    key = f"pratique-{secrets.token_hex(12)}"
    return (await host.ask({key: question}))[key]


def question(request: Object) -> Question:
    name = one_line(request["target"]["name"])
    cost = with_currency(request["price"], request.get("currency"))
    price = [f"Price: {cost}"] if request["price"] else []
    lines = [
        f"pratique asks: may {name} run on {request['upstream']}?",
        *(f"Why it is held: {one_line(reason, 500)}" for reason in request["confirm"]),
        *origins_in_words(request["provenance"])[:20],
        *price,
        f"Arguments: {_shown(request['arguments'])}",
        *(
            [f"Sent with them: {_shown(request['metadata'], _on_one_line)}"]
            if request.get("metadata")
            else []
        ),
    ]
    reasons = "this reason" if len(request["confirm"]) == 1 else "these reasons"
    choice = {
        "type": "string",
        "title": f"Allow {name} when it is held for {reasons}",
        "description": (
            f'With a time or "always", later calls of {name} run without asking, whatever their '
            f"arguments, if they are held only for {reasons}. Any other reason asks again. "
            "To see or end what you have allowed, run: pratique approvals list"
        ),
        "enum": list(_CHOICES),
        "default": next(iter(_CHOICES)),
    }
    schema = {"type": "object", "properties": {"allow_for": choice}}
    return Question(ELICIT, {"message": "\n".join(lines), "requestedSchema": schema})


def allowed_period(answer: Object) -> Period:
    content = answer.get("content")
    return _CHOICES.get(str(content.get("allow_for")), 0) if isinstance(content, dict) else 0


def origins_in_words(provenance: Collection[Object]) -> list[str]:
    """Return a sentence for each value that came from untrusted content, to show to an approver."""
    lines = []
    for each in (each for each in provenance if each["origin"] == UNTRUSTED):
        source = each["source"]
        when = ago((datetime.now(UTC) - datetime.fromisoformat(source["time"])).total_seconds())
        what = f"The {each['kind']} {one_line(each['value'])} in {one_line(spelt(each['path']))}"
        lines.append(
            f"{what} came from untrusted content: "
            f"{one_line(source['name'])} on {source['upstream']}, {when}."
        )
    return lines


def _shown(arguments: Object, layout: Callable[[Object], str] = strictjson.pretty) -> str:
    """Return JSON for a prompt.

    Each long text is cut by itself, so that padding in one argument can't push another out of
    sight.
    """
    text = layout(strictjson.map_strings(arguments, lambda value: _cut(value, LONGEST_TEXT)))
    return visible(_cut(text, LONGEST_ARGUMENTS))


def _on_one_line(value: Object) -> str:
    return strictjson.dumps(value).decode()


def _cut(text: str, limit: int) -> str:
    return (
        text
        if len(text) <= limit
        else f"{text[:limit]}… [{len(text) - limit} MORE CHARACTERS NOT SHOWN]"
    )
