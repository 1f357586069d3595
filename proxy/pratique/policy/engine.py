"""Every decision is made by OPA, when it is asked for. None is cached."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from pratique.core.batches import Batches
from pratique.core.exchange import Decision, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, dumps
from pratique.core.tasks import closing
from pratique.net.http import HttpClient, Unreachable
from pratique.policy.answers import Server, policy_error, read_decision, read_flag
from pratique.policy.binary import MissingProgram, find_opa
from pratique.policy.bundle import broken
from pratique.policy.check import check
from pratique.policy.inquiry import Inquiry, context_document, encoded_input, target_document
from pratique.policy.managed import ManagedServer
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.release import Policies, Release

MAX_SHARED_INPUT = 16 << 10
PATIENCE = 0.25
"""Seconds after which a batch is taken to hold a slow decision, and each is asked for alone."""


class Engine:
    def __init__(self, server: Server, timeout: float) -> None:
        self._server = server
        self._timeout = timeout
        self._batches = Batches(self._decide_each)

    async def decide(self, inquiry: Inquiry, target: Target, arguments: Object) -> Decision:
        return await self.decide_on(encoded_input(inquiry, target, arguments))

    async def decide_on(self, document: bytes) -> Decision:
        return read_decision(await self._batches.answer(document, is_small=len(document) <= MAX_SHARED_INPUT))

    async def hidden(self, inquiry: Inquiry, targets: Sequence[Target]) -> set[int]:
        """The indices of the targets that `hide` leaves out of a list."""
        shared = {**context_document(inquiry), "arguments": {}}
        body = dumps({"input": {"shared": shared, "targets": [target_document(target) for target in targets]}})
        answers = await self._ask("screen", body, len(targets), self._timeout)
        return {index for index, answer in enumerate(answers) if read_flag(answer, "hide")}

    def healthy(self) -> bool:
        return self._server.healthy()

    async def close(self) -> None:
        try:
            await self._batches.close()
        finally:
            await self._server.close()

    async def _decide_each(self, documents: list[bytes]) -> list[Object]:
        timeout = min(PATIENCE, self._timeout) if len(documents) > 1 else self._timeout
        return await self._ask("decide", b'{"input":[%b]}' % b",".join(documents), len(documents), timeout)

    async def _ask(self, rule: str, body: bytes, count: int, timeout: float) -> list[Object]:
        try:
            async with asyncio.timeout(timeout):
                answers = await self._server.ask(rule, body)
        except TimeoutError:
            if not self.healthy():
                raise _unavailable("it does not answer") from None
            raise policy_error(f"it took more than {timeout:g} s") from None
        except Unreachable as error:
            raise _unavailable(error.cause) from None
        if len(answers) != count:
            raise policy_error("OPA did not give one answer for each input")
        return answers


async def open_policy(release: Release, references: References, http: HttpClient) -> Engine:
    """Check a release's policies and start serving them. Raises `BrokenWorkspace`."""
    opa = await require_opa()
    settings = release.settings.policy
    server: Server
    if settings.url is None:
        server = ManagedServer(opa, release.policies)
    else:
        from pratique.policy.remote import RemoteServer

        url = _expand(references, settings.url)
        server = RemoteServer(opa, release.policies, url, _expand(references, settings.token or ""), http)
    try:
        await server.start()
    except BaseException:
        await server.close()
        raise
    return Engine(server, settings.timeout)


@asynccontextmanager
async def local_engine(policies: Policies, timeout: float) -> AsyncIterator[Engine]:
    """For trying policies out, which must never load them into the organisation's server."""
    server = ManagedServer(await require_opa(), policies)
    async with closing(Engine(server, timeout)) as engine:
        await server.start()
        yield engine


async def check_policy(policies: Policies) -> None:
    """The check that `open_policy` makes, with no server. Raises `BrokenWorkspace`."""
    await check(await require_opa(), policies)


async def require_opa() -> Path:
    try:
        return await find_opa()
    except MissingProgram as error:
        raise broken(f"OPA is needed to evaluate them. {error}") from None


def _expand(references: References, text: str) -> str:
    try:
        return references.expand(text)
    except MissingSecret as error:
        raise BrokenWorkspace(Problem("pratique.yaml", None, f"policy: {error}")) from None


def _unavailable(cause: str) -> Refusal:
    message = f"The policy engine is unavailable, so this was refused: {cause}. Try again shortly."
    return Refusal(RefusalType.POLICY_UNAVAILABLE, message, retry_after=1)
