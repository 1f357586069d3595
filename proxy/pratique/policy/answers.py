"""What OPA answers to `query.rego`, read strictly."""

from collections.abc import Collection
from typing import Any, Protocol

from pratique.core.exchange import SET_RULES, Decision
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object, loads
from pratique.net.http import Unreachable
from pratique.workspace.release import Policies

MAX_ANSWER = 4 << 20
STRICT = "strict-builtin-errors=true"
"""Without it, a built-in that fails is undefined, and the `deny` that called it silently doesn't fire."""

_SILENT: tuple[list[Any], ...] = ([[]], [])
"""An empty set, and a rule that is undefined."""
_CAUSES = {
    "eval_builtin_error": "a built-in function could not use its operand",
    "eval_type_error": "a built-in function was given a value of the wrong type",
    "eval_conflict_error": "a rule has more than one value",
}


class Server(Protocol):
    """An OPA server that holds one release's policies."""

    async def start(self) -> None:
        """Check the policies and load them. Raises `BrokenWorkspace`."""

    async def ask(self, rule: str, body: bytes) -> list[Object]:
        """The answers of one of `query.rego`'s rules. Raises `Unreachable`, or `Refusal` if evaluation fails."""

    def healthy(self) -> bool: ...

    async def close(self) -> None: ...


class Stale(Unreachable):
    def __init__(self) -> None:
        super().__init__("it does not hold this release's policies", sent=True)


def policy_error(cause: str) -> Refusal:
    return Refusal(
        RefusalType.POLICY_ERROR,
        f"The policy could not be evaluated, so this was refused: {cause}. A maintainer should check the policy.",
    )


def read_answers(status: int, body: bytes, policies: Policies, *, same_lines: bool) -> list[Object]:
    """`same_lines` says that the server's line numbers are those of the workspace's files."""
    try:
        reply = loads(body)
    except MalformedJson:
        raise Unreachable(f"it answered HTTP {status} with something other than JSON", sent=True) from None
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
    """OPA's own message is left out, because it quotes operands, which may be arguments or claims."""
    cause = _CAUSES.get(str(error.get("code")), "evaluation failed")
    match error.get("location"):
        case {"file": str(file), "row": int(row)}:
            paths = [path for path in modules if f"/{file}".endswith(f"/{path}")]
            if paths:
                path = max(paths, key=len)
                return f"{cause} at {path}:{row}" if same_lines else f"{cause} in {path}"
    return cause
