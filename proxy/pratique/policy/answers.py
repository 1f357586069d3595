"""Reads OPA's answers to `query.rego`, and refuses any that has an unexpected shape."""

from collections.abc import Collection
from typing import Any, Protocol

from pratique.core.exchange import SET_RULES, Decision
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object, loads
from pratique.net.http import Unreachable
from pratique.workspace.release import Policies

MAX_ANSWER = 4 << 20
STRICT = "strict-builtin-errors=true"
"""Without this option a failing built-in is undefined, so a `deny` that calls it would not fire."""

_SILENT: tuple[list[Any], ...] = ([[]], [])
"""OPA's answers for an empty set and for an undefined rule."""
_CAUSES = {
    "eval_builtin_error": "a built-in function could not use its operand",
    "eval_type_error": "a built-in function was given a value of the wrong type",
    "eval_conflict_error": "a rule has more than one value",
}


class OpaServer(Protocol):
    """An OPA server that holds one release's policies."""

    async def start(self) -> None:
        """Check the policies and load them, or raise `BrokenWorkspace`."""

    async def ask(self, rule: str, body: bytes) -> list[Object]:
        """Return the answers to one of the rules in `query.rego`.

        Raises `Unreachable` if the server is down, and `Refusal` if evaluation fails.
        """

    async def compiled(self) -> list[Object] | None:
        """Return the syntax tree of each module, or None if the server can't give them."""

    def healthy(self) -> bool: ...

    async def close(self) -> None: ...


class Stale(Unreachable):
    def __init__(self) -> None:
        super().__init__("it does not hold this release's policies", sent=True)


def policy_error(cause: str) -> Refusal:
    return Refusal(
        RefusalType.POLICY_ERROR,
        f"The policy could not be evaluated, so this was refused: {cause}. "
        "A maintainer should check the policy.",
    )


def read_answers(status: int, body: bytes, policies: Policies, *, same_lines: bool) -> list[Object]:
    """Return the answers in OPA's response, or raise a refusal that describes its error.

    `same_lines` says whether the server's line numbers match the workspace's files.
    """
    try:
        reply = loads(body)
    except MalformedJson:
        raise Unreachable(
            f"it answered HTTP {status} with something other than JSON", sent=True
        ) from None
    match status, reply:
        case 200, {"result": {"digest": policies.digest, "answers": list(answers)}}:
            return answers
        case 200, _:
            raise Stale
        case 500, {"errors": [dict(error), *_]}:
            raise policy_error(_describe(error, policies.modules, same_lines))
    raise Unreachable(f"it answered HTTP {status}", sent=True)


def read_decision(answer: Object) -> Decision:
    fired = {rule: _read_strings(answer, rule) for rule in SET_RULES if answer[rule] not in _SILENT}
    if contained := _read_strings(answer, "contained"):
        fired["confirm"] = tuple(dict.fromkeys((*fired.get("confirm", ()), *contained)))
    return Decision(read_flag(answer, "allow"), read_flag(answer, "hide"), **fired)


def read_flag(answer: Object, rule: str) -> bool:
    match answer[rule]:
        case []:
            return False
        case [bool(value)]:
            return value
    raise policy_error(f"`{rule}` must be true or false, as in `{rule} if …`")


def _read_strings(answer: Object, rule: str) -> tuple[str, ...]:
    match answer[rule]:
        case [list(values)] if all(isinstance(value, str) for value in values):
            return tuple(values)
    raise policy_error(f'`{rule}` must be a set of strings, as in `{rule} contains "…" if …`')


def _describe(error: Object, modules: Collection[str], same_lines: bool) -> str:
    """Describe an error without OPA's message, which may quote arguments or claims."""
    cause = _CAUSES.get(str(error.get("code")), "evaluation failed")
    match error.get("location"):
        case {"file": str(file), "row": int(row)}:
            paths = [path for path in modules if f"/{file}".endswith(f"/{path}")]
            if paths:
                path = max(paths, key=len)
                return f"{cause} at {path}:{row}" if same_lines else f"{cause} in {path}"
    return cause
