"""Uses an OPA server that the organisation runs. Each release gets its own namespace in it."""

import asyncio
import logging
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object, dumps
from pratique.core.tasks import SingleFlight, TaskSet
from pratique.core.text import one_line
from pratique.net.http import HttpClient, Unreachable
from pratique.net.oauth import object_in
from pratique.policy.answers import MAX_ANSWER, STRICT, Stale, read_answers
from pratique.policy.bundle import (
    OWN_MODULES,
    QUERY,
    QUERY_PACKAGE,
    broken,
    bundle_folder,
    data_document,
    run_opa,
)
from pratique.policy.check import check
from pratique.workspace.release import Policies

ROOT = "pratique_releases"
PROBE_INTERVAL = 2.0
LOAD_TIMEOUT = 10

_PACKAGE = re.compile(r"^package (\S+)", re.MULTILINE)

log = logging.getLogger(__name__)


class PoliciesRejected(Unreachable):
    """The server answered, but rejected the policies."""


class RemoteServer:
    def __init__(
        self, opa: Path, policies: Policies, url: str, token: str | None, http: HttpClient
    ) -> None:
        self._opa = opa
        self._policies = policies
        self._url = url.rstrip("/")
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._http = http
        # Proxies of the same version share a release's namespace, so nothing in it is ever removed.
        self._name = "r" + value_digest([policies.digest, OWN_MODULES])[-32:]
        self._data_url = f"{self._url}/v1/data/{ROOT}/{self._name}"
        self._modules: dict[str, str] = {}
        self._loading: SingleFlight[None, None] = SingleFlight()
        self._background = TaskSet()
        self._healthy = True

    async def start(self) -> None:
        """Check and load the policies. If the server is down, that is only an outage."""
        await check(self._opa, self._policies)
        self._modules = await _relocate(self._opa, self._policies, f"data.{ROOT}.{self._name}")
        try:
            await self._probe()
        except PoliciesRejected as error:
            raise broken(f"the OPA server at policy.url can't be used: {error}") from None
        except Unreachable:
            pass
        self._background.start(self._keep_probing())

    async def ask(self, rule: str, body: bytes) -> list[Object]:
        try:
            return await self._query(rule, body)
        except Stale:
            await self._loading.run(None, self._load)
            return await self._query(rule, body)

    async def compiled(self) -> list[Object] | None:
        """The server holds other policies too, and its decision log should show whole inputs."""
        return None

    def healthy(self) -> bool:
        return self._healthy

    async def close(self) -> None:
        await self._background.close()
        await self._loading.close()
        self._healthy = False

    async def _query(self, rule: str, body: bytes) -> list[Object]:
        url = f"{self._data_url}/{QUERY_PACKAGE}/{rule}?{STRICT}"
        # The engine sets the deadline, so that slow evaluation is not mistaken for an outage.
        reply = await self._http.fetch(
            "POST", url, headers=self._headers, body=body, timeout=3600, limit=MAX_ANSWER
        )
        if reply.status in (401, 403):
            raise PoliciesRejected(
                f"it answered HTTP {reply.status}. Check policy.token", sent=True
            )
        return read_answers(reply.status, reply.body, self._policies, same_lines=False)

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(LOAD_TIMEOUT):
                await self.ask("decide", b'{"input":[]}')
        except (Unreachable, Refusal, TimeoutError) as error:
            failure = (
                error
                if isinstance(error, Unreachable)
                else Unreachable("it gave no answer", sent=True)
            )
            if self._healthy:
                log.warning("The OPA server at policy.url can't be used: %s.", failure)
            self._healthy = False
            raise failure from None
        self._healthy = True

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(PROBE_INTERVAL)
            with suppress(Unreachable):
                await self._probe()

    async def _load(self) -> None:
        """Upload the data and the modules.

        OPA compiles after each upload, so a module that uses another's functions may fail, and is
        tried again after the others.
        """
        if cause := await self._put(self._data_url, dumps(data_document(self._policies))):
            raise PoliciesRejected(
                f"it refused a write under data.{ROOT} with {cause}. policy.token must be allowed "
                f"to write there, and each bundle needs roots that leave {ROOT} free",
                sent=True,
            )
        waiting = dict(self._modules)
        while waiting:
            before = len(waiting)
            causes = []
            for path, source in list(waiting.items()):
                url = f"{self._url}/v1/policies/{ROOT}/{self._name}/{quote(path)}"
                if cause := await self._put(url, source.encode()):
                    causes.append(cause)
                else:
                    del waiting[path]
            if len(waiting) == before:
                raise PoliciesRejected(
                    f"it does not accept {', '.join(waiting)}, the first with {causes[0]}. It must "
                    "be OPA 1 with the built-ins that the policies use, and two files can't each "
                    "use the other's rules or functions",
                    sent=True,
                )

    async def _put(self, url: str, body: bytes) -> str | None:
        """Write a document or a module. If OPA refuses it, return the status and OPA's reason."""
        reply = await self._http.fetch(
            "PUT", url, headers=self._headers, body=body, timeout=LOAD_TIMEOUT
        )
        if reply.status >= 500:
            raise Unreachable(f"it answered HTTP {reply.status}", sent=True)
        if reply.status < 300:
            return None
        reason = object_in(reply.body).get("message")
        return f"HTTP {reply.status}" + (
            f" ({one_line(reason)})" if isinstance(reason, str) else ""
        )


async def _relocate(opa: Path, policies: Policies, prefix: str) -> dict[str, str]:
    """Return the modules and the query, with their packages and `data` moved under `prefix`."""
    with bundle_folder(policies) as folder:
        paths = [*policies.modules, *OWN_MODULES]
        status, _ = await run_opa(
            opa, folder, "refactor", "move", "--write", f"--path=data:{prefix}", "."
        )
        if status:
            raise broken("OPA could not rename the packages for the server at policy.url")
        modules = {path: (folder / path).read_bytes().decode() for path in paths}
    # A server that lacks the module with a `deny` must not answer. The query calls a function in
    # every module, so OPA neither accepts the query without them all, nor lets one be deleted
    # afterwards.
    for number, path in enumerate(path for path in paths if path != QUERY):
        package = _PACKAGE.findall(modules[path])[0]
        modules[path] += f"\npratique_module_{number}(_) := true\n"
        modules[QUERY] += f"\nhas_module_{number} := data.{package}.pratique_module_{number}(0)\n"
    return modules
