"""The release that serves now. An edit replaces it in one step, and a broken edit leaves it serving."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pratique.a2a.back.agent import Agent
from pratique.a2a.push.relays import Relays
from pratique.core.descriptors import Survey
from pratique.core.refusals import Refusal
from pratique.core.tasks import Background
from pratique.credentials.credentials import Credentials
from pratique.credentials.held import HeldSecrets
from pratique.credentials.oauth import OAuth
from pratique.gate.gate import Gate
from pratique.gate.gates import Gates
from pratique.gate.health import Health
from pratique.gate.limits import Throttles
from pratique.gate.parts import Parts
from pratique.gate.webhook import Announcer
from pratique.identity.authenticator import Authenticator
from pratique.identity.perimeter import Perimeter
from pratique.identity.tokens import Tokens
from pratique.mcp.back.pool import Pool
from pratique.mcp.front.seals import Seals
from pratique.net.egress import Egress
from pratique.policy.engine import Engine, open_policy
from pratique.runtime import housekeeping
from pratique.runtime.services import Services
from pratique.runtime.shared import Holding, SharedParts
from pratique.workspace.exposure import exposure_warnings
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Release
from pratique.workspace.settings import DEFAULT_PORT, OBSERVING
from pratique.workspace.site import Site
from pratique.workspace.watch import changes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    """Where hosts reach this process: at an address, or else over stdio."""

    bind: str = "127.0.0.1"
    port: int | None = None
    host_folder: Path | None = None
    console: str | None = None


@dataclass(frozen=True, eq=False)
class Live:
    """One release, with everything built for it."""

    gates: Gates
    perimeter: Perimeter
    authenticator: Authenticator
    credentials: Credentials
    oauth: OAuth
    egress: Egress
    policy: Engine
    holding: Holding


class Runtime:
    live: Live

    def __init__(self, services: Services, place: Place) -> None:
        self.services = services
        self.seals = Seals(services.keyring, services.ledger.writer_id)
        self.problem: str | None = None
        """Why the files are not what serves."""
        self._place = place
        self._shared = SharedParts()
        self._throttles = Throttles()
        self._reloading = asyncio.Lock()
        self._background = Background()

    def gates(self) -> Gates:
        return self.live.gates

    async def start(self) -> None:
        self.live = await self._build(load_release(self.services.workspace))
        await self._announce()
        self._background.start(self._watch())
        self._background.start(self._keep_house())

    async def reload(self) -> None:
        async with self._reloading:
            problem = None
            try:
                release = await asyncio.to_thread(load_release, self.services.workspace)
                for field, name in (("store", "store.url"), ("tls", "tls")):
                    if getattr(release.settings, field) != getattr(self.gates().release.settings, field):
                        raise BrokenWorkspace(Problem("pratique.yaml", None, f"a change of {name} needs a restart"))
                if release.digest != self.gates().release.digest:
                    self._switch(await self._build(release))
            except (BrokenWorkspace, Refusal, OSError) as broken:
                problem = str(broken)
            if problem and problem != self.problem:
                log.error("the edit was not taken, and the last good release still serves:\n%s", problem)
            self.problem = problem
            await self._announce()

    async def close(self) -> None:
        await self._background.close()
        await self._shared.close()

    async def _build(self, release: Release) -> Live:
        """Parts whose configuration is unchanged are shared with the release before, so a policy edit ends no child."""
        services, settings, place = self.services, release.settings, self._place
        references, http = services.references, services.http
        perimeter = Perimeter(settings, place.bind, place.port or DEFAULT_PORT)
        url = perimeter.public_url
        async with self._shared.holding() as holding:
            policy_key = "policy", release.policies.digest, settings.policy
            policy = await holding.open(policy_key, lambda: open_policy(release, references, http))
            egress = holding.make(("egress", settings.egress), lambda: Egress(http, settings.egress.allow))
            authenticator = holding.make(
                ("auth", settings.auth, egress),
                lambda: Authenticator(settings.auth, egress, references, Tokens(services.store)),
            )
            oauth = holding.make(
                ("oauth", url, egress), lambda: OAuth(references, egress, services.store, services.keyring, url)
            )
            credentials = holding.make(oauth, lambda: Credentials(references, http, services.keyring, url, oauth))
            webhook = holding.make(("webhook", settings.webhook), lambda: Announcer(settings.webhook, references, http))
            secrets = HeldSecrets(settings, references, credentials.issued)
            gates = {}
            for name, upstream in settings.upstreams.items():
                back = self._back(holding, release, name, url)
                health = holding.make((back, upstream.breaker), partial(Health, name, upstream.breaker))
                shared = policy, credentials, secrets, self._throttles, webhook, services
                gates[name] = Gate(Parts(name, release, back, health, *shared))
        for warning in exposure_warnings(services.workspace, settings) + [OBSERVING] * (settings.mode == "observe"):
            log.warning("%s", warning)
        return Live(
            Gates(release, gates, services.ledger),
            perimeter,
            authenticator,
            credentials,
            oauth,
            egress,
            policy,
            holding,
        )

    def _back(self, holding: Holding, release: Release, name: str, url: str) -> Pool | Agent:
        services, upstream, limits = self.services, release.settings.upstreams[name], release.settings.limits
        root = services.workspace.root
        site = Site(name, upstream, limits, services.references, services.http, root, self._place.host_folder)
        if upstream.protocol == "a2a":
            relays = Relays(services.store, services.keyring)
            key = "agent", name, url, site.fingerprint, upstream.model_dump_json(include={"survey_credential"})
            return holding.make(key, lambda: Agent(site, services.ownership, relays, url))

        async def inspect(survey: Survey) -> None:
            gate = self.gates().by_name.get(name)
            if gate and gate.parts.back is pool:
                await gate.inspect(survey)

        pool = holding.make(("back", name, site.fingerprint), lambda: Pool(site, inspect))
        return pool

    def _switch(self, live: Live) -> None:
        old, self.live = self.live, live
        log.info("now serving release %s", live.gates.release.digest[:19])
        old.gates.end(live.gates, _changed(old.gates.release, live.gates.release))
        self._background.start(self._retire(old))

    async def _retire(self, old: Live) -> None:
        await old.gates.drained()
        old.holding.release()

    async def _announce(self) -> None:
        url = self.live.perimeter.public_url if self._place.port else None
        status = {"release": self.gates().release.digest, "problem": self.problem, "url": url, "pid": os.getpid()}
        with suppress(Refusal):
            await self.services.ledger.announce({**status, "console": self._place.console})

    async def _keep_house(self) -> None:
        while True:
            with suppress(Refusal):
                await housekeeping.tidy(self.services, self.gates().release.settings.retention)
            await asyncio.sleep(housekeeping.INTERVAL)

    async def _watch(self) -> None:
        async with aclosing(changes(self.services.workspace)) as edits:
            async for _ in edits:
                try:
                    await self.reload()
                except Exception:
                    log.exception("the edit was not taken, because of a fault in pratique")


@asynccontextmanager
async def running(services: Services, place: Place) -> AsyncIterator[Runtime]:
    runtime = Runtime(services, place)
    try:
        await runtime.start()
        yield runtime
    finally:
        await runtime.close()


def _changed(old: Release, new: Release) -> set[str]:
    """The upstreams whose lists may differ between two releases."""
    return {
        name
        for name in old.registry.keys() | new.registry.keys()
        if old.policies.digest != new.policies.digest
        or old.settings.upstreams.get(name) != new.settings.upstreams.get(name)
        or old.registry.get(name) != new.registry.get(name)
    }
