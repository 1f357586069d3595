"""Everything that one release needs in order to serve."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pratique.a2a.back.agent import Agent
from pratique.a2a.push.relays import Relays
from pratique.core.descriptors import Survey
from pratique.credentials.credentials import Credentials
from pratique.credentials.held import HeldSecrets
from pratique.credentials.oauth import OAuth
from pratique.gate.gate import Gate
from pratique.gate.gates import Gates
from pratique.gate.health import Health
from pratique.gate.limits import Throttles
from pratique.gate.parts import OnEnd, Parts
from pratique.gate.webhook import Announcer
from pratique.identity.authenticator import Authenticator
from pratique.identity.perimeter import Perimeter
from pratique.identity.tokens import Tokens
from pratique.mcp.back.pool import Pool
from pratique.net.egress import Egress
from pratique.policy.engine import Engine, open_policy
from pratique.runtime.services import Services
from pratique.runtime.shared import Holding, SharedParts
from pratique.telemetry import Telemetry
from pratique.workspace.exposure import exposure_warnings
from pratique.workspace.release import Release
from pratique.workspace.settings import DEFAULT_PORT, OBSERVING
from pratique.workspace.site import Site

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    """Where hosts reach this process: at an address, or else over stdio."""

    bind: str = "127.0.0.1"
    port: int | None = None
    host_folder: Path | None = None
    console: str | None = None
    peer: str | None = None
    """Where other replicas reach it."""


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


class Builder:
    def __init__(
        self,
        services: Services,
        place: Place,
        telemetry: Telemetry,
        serving: Callable[[], Iterable[Gates]],
        on_end: OnEnd,
    ) -> None:
        self._services = services
        self._place = place
        self._telemetry = telemetry
        self._serving = serving
        self._on_end = on_end
        self._shared = SharedParts()
        self._throttles = Throttles(services.quotas)

    async def close(self) -> None:
        await self._shared.close()
        await self._throttles.close()

    async def build(self, release: Release) -> Live:
        """Parts whose configuration is unchanged are shared with the release before, so a policy edit ends no child."""
        services, settings, place = self._services, release.settings, self._place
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
                shared = policy, credentials, secrets, self._throttles, webhook, services, self._telemetry, self._on_end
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
        services, upstream, limits = self._services, release.settings.upstreams[name], release.settings.limits
        root = services.workspace.root
        site = Site(name, upstream, limits, services.references, services.http, root, self._place.host_folder)
        if upstream.protocol == "a2a":
            relays = Relays(services.store, services.keyring)
            key = "agent", name, url, site.fingerprint, upstream.model_dump_json(include={"survey_credential"})
            return holding.make(key, lambda: Agent(site, services.ownership, relays, url))

        async def inspect(survey: Survey) -> None:
            for gate in (gates.by_name.get(name) for gates in self._serving()):
                if gate and gate.parts.back is pool:
                    await gate.inspect(survey)

        pool = holding.make(("back", name, site.fingerprint), lambda: Pool(site, inspect))
        return pool
