"""Asks OPA for each decision. Concurrent decisions share a query, and none is cached."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from pratique.core.batches import Batches
from pratique.core.cache import Cache
from pratique.core.exchange import SET_RULES, Decision, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, dumps
from pratique.core.tasks import Turns, closing
from pratique.net.http import HttpClient, Unreachable
from pratique.policy.answers import OpaServer, policy_error, read_decision, read_flag
from pratique.policy.binary import MissingProgram, find_opa
from pratique.policy.bundle import broken
from pratique.policy.check import check
from pratique.policy.input import (
    PolicyInput,
    context_document,
    encoded,
    input_document,
    target_document,
)
from pratique.policy.managed import ManagedServer
from pratique.policy.reads import Parts, only, parts_read
from pratique.policy.remote import RemoteServer
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.release import Policies, Release

MAX_SHARED_INPUT = 16 << 10
BATCH_TIMEOUT = 0.25
"""Seconds after which a batch is assumed to hold a slow decision, and each is requested alone."""
MAX_ALONE = 2
"""One caller has at most this many queries running, so that slow ones leave time for others."""
SLOW = 0.02
"""After a decision of more seconds, a caller has only one of the managed OPA's two threads."""
SLOW_FOR = 2
_ASKED = [
    *(("data", "pratique", rule) for rule in ("allow", "hide", *SET_RULES)),
    ("data", "pratique_containment"),
]
"""The rules that `query.rego` evaluates."""


class Engine:
    def __init__(self, server: OpaServer, timeout: float) -> None:
        self._server = server
        self._parts: Parts = None
        self._parts_for_hiding: Parts = None
        self._turns = Turns(MAX_ALONE)
        self._slow_turns = Turns(1)
        self._slow: Cache[str | None, str | None] = Cache(10_000)
        self._timeout = timeout
        self._batches = Batches(self._ask)

    async def start(self) -> None:
        await self._server.start()
        if modules := await self._server.compiled():
            self._parts = parts_read(modules, _ASKED)
            self._parts_for_hiding = parts_read(modules, [("data", "pratique", "hide")])

    def needed(self, document: Object) -> bytes:
        """Return an input, less the parts that no rule can read."""
        return encoded(only(self._parts, document))

    async def decide(
        self, policy_input: PolicyInput, target: Target, arguments: Object
    ) -> Decision:
        return await self.decide_on(self.needed(input_document(policy_input, target, arguments)))

    async def decide_on(self, document: bytes, caller: str | None = None) -> Decision:
        """Decide on an input. A caller whose earlier decisions are still running waits its turn."""
        turns = self._turns.of(caller)
        may_share = len(document) <= MAX_SHARED_INPUT and not turns.locked()
        answer = await self._batches.shared_answer(document) if may_share else None
        if answer is None:
            async with turns, self._slow_turns.of(self._slow.get(caller)):
                answer = await self._ask_alone(document, caller)
        return read_decision(answer)

    async def hidden(self, policy_input: PolicyInput, targets: Sequence[Target]) -> set[int]:
        """Return the indices of the targets that `hide` leaves out of a list."""
        shared = {**context_document(policy_input), "arguments": {}, "metadata": {}}
        parts = self._parts_for_hiding
        of_target = parts and parts.get("target", {})
        documents = [dumps(only(of_target, target_document(each))) for each in targets]
        # Targets that no rule can tell apart have the same answer.
        distinct = list(dict.fromkeys(documents))
        answers = zip(distinct, await self._ask(distinct, dumps(only(parts, shared))), strict=True)
        hidden = {document for document, answer in answers if read_flag(answer, "hide")}
        return {index for index, document in enumerate(documents) if document in hidden}

    def healthy(self) -> bool:
        return self._server.healthy()

    async def close(self) -> None:
        try:
            await self._batches.close()
        finally:
            await self._server.close()

    async def _ask_alone(self, document: bytes, caller: str | None) -> Object:
        began = time.time()
        try:
            return (await self._ask([document]))[0]
        finally:
            if time.time() > began + SLOW and isinstance(self._server, ManagedServer):
                self._slow.put(caller, caller, time.time() + SLOW_FOR)

    async def _ask(self, documents: list[bytes], shared: bytes | None = None) -> list[Object]:
        """Return an answer for each input. With `shared`, the documents are a list's targets."""
        rule, timeout, query = "decide", self._timeout, b"[%b]" % b",".join(documents)
        if shared is not None:
            rule, query = "screen", b'{"shared":%b,"targets":%b}' % (shared, query)
        elif len(documents) > 1:
            timeout = min(BATCH_TIMEOUT, timeout)
        try:
            async with asyncio.timeout(timeout):
                answers = await self._server.ask(rule, b'{"input":%b}' % query)
        except TimeoutError:
            if not self.healthy():
                raise _unavailable("it does not answer") from None
            raise policy_error(f"it took more than {timeout:g} s") from None
        except Unreachable as error:
            raise _unavailable(error.cause) from None
        if len(answers) != len(documents):
            raise policy_error("OPA did not give one answer for each input")
        return answers


async def open_policy(release: Release, references: References, http: HttpClient) -> Engine:
    """Check a release's policies and start serving them, or raise `BrokenWorkspace`."""
    opa = await require_opa()
    settings = release.settings.policy
    server: OpaServer
    if settings.url is None:
        server = ManagedServer(opa, release.policies)
    else:
        try:
            url, token = references.expand(settings.url), references.expand(settings.token or "")
        except MissingSecret as error:
            raise BrokenWorkspace(Problem("pratique.yaml", None, f"policy: {error}")) from None
        server = RemoteServer(opa, release.policies, url, token, http)
    engine = Engine(server, settings.timeout)
    try:
        await engine.start()
    except BaseException:
        await engine.close()
        raise
    return engine


@asynccontextmanager
async def local_engine(policies: Policies, timeout: float) -> AsyncIterator[Engine]:
    """Yield an engine with its own OPA, so that a trial never touches the organisation's server."""
    server = ManagedServer(await require_opa(), policies)
    async with closing(Engine(server, timeout)) as engine:
        await engine.start()
        yield engine


async def check_policy(policies: Policies) -> None:
    """Check policies as `open_policy` does, but start no server. Raises `BrokenWorkspace`."""
    await check(await require_opa(), policies)


async def require_opa() -> Path:
    try:
        return await find_opa()
    except MissingProgram as error:
        raise broken(f"OPA is needed to evaluate them. {error}") from None


def _unavailable(cause: str) -> Refusal:
    message = f"The policy engine is unavailable, so this was refused: {cause}. Try again shortly."
    return Refusal(RefusalType.POLICY_UNAVAILABLE, message, retry_after=1)
