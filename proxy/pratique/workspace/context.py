"""Holds what the connections to one upstream need: its settings, limits and HTTP client."""

import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from pratique.core.exchange import Unknown
from pratique.core.refusals import Refusal, RefusalType, ScopeWanted
from pratique.core.text import one_line
from pratique.net.http import HttpClient
from pratique.net.lean import LeanClient, client_of_origin
from pratique.net.oauth import scopes_wanted
from pratique.workspace.access import IssuerSettings
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import LimitSettings, UpstreamSettings

_OF_THE_GATE = {
    "labels",
    "recheck",
    "on_change",
    "prefix",
    "deadline",
    "survey_credential",
    "require_scopes",
    "limits",
    "breaker",
    "retries",
    "prices",
    "currency",
    "requires",
    "fallback",
    "probes",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpstreamContext:
    name: str
    upstream: UpstreamSettings
    limits: LimitSettings
    references: References
    shared_http: HttpClient
    root: Path
    """The workspace's folder, which a relative `cwd` starts from."""
    host_folder: Path | None = None
    """Where a child with no `cwd` starts. If None, each child gets an empty private folder."""
    on_output: Callable[[str], None] | None = None
    """Receives each line that a child prints. If None, the lines go to the log."""
    check_package: Callable[["UpstreamContext"], Awaitable[list[str] | None]] | None = None
    """Refuses a package that differs from its pin. It may return the command to run instead."""
    has_lost_state: bool = False
    """Whether the host has called a child of an earlier proxy, and must be told that it is gone."""

    @property
    def fingerprint(self) -> str:
        """Return a digest of the settings that connections depend on.

        An edit of any other setting leaves the connections open.
        """
        limits = self.limits.model_dump_json(include={"result_size", "descriptors", "rounds"})
        return self.upstream.model_dump_json(exclude=_OF_THE_GATE) + limits

    @cached_property
    def http(self) -> HttpClient:
        try:
            return client_for(self.upstream, self.references, self.shared_http)
        except MissingSecret as missing:
            raise self.unavailable(str(missing)) from None

    @cached_property
    def client_of_origin(self) -> Callable[[str], LeanClient | HttpClient]:
        """Returns the client for the upstream's URL, which a secret's new value may change.

        All callers share its connections.
        """
        return lru_cache(maxsize=1)(partial(client_of_origin, general=self.http))

    def expand(self, text: str) -> str:
        try:
            return self.references.expand(text)
        except MissingSecret as missing:
            raise self.unavailable(str(missing)) from None

    async def command(self) -> list[str]:
        """Return the command that starts a child, with its references expanded."""
        checked = await self.check_package(self) if self.check_package else None
        return checked or [self.expand(word) for word in self.upstream.command or ()]

    def output(self, line: str) -> None:
        if self.on_output:
            self.on_output(line)
        else:
            log.info("%s: %s", self.name, one_line(line, 2000))

    def unavailable(
        self, cause: str, *, sent: bool = False, retry_after: float | None = None
    ) -> Refusal:
        message = (
            f"{self.name} is unavailable: {cause}. If this lasts, a maintainer can run: "
            "pratique check"
        )
        return Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, sent, retry_after)

    def rejection(
        self,
        status: int,
        retry_after: float | None,
        credential_failed: Callable[[int], str | None],
        challenge: str = "",
    ) -> Exception:
        """Return the error for an HTTP status with which the upstream rejected a request.

        Its challenge concerns the proxy's credential, so none of it is passed to the host.
        """
        if status in (401, 403):
            cause = f"{self.name} refused the proxy's credential with HTTP {status}"
            if scopes := scopes_wanted(challenge):
                message = f"{cause}, because it wants more scope."
                return ScopeWanted(RefusalType.CREDENTIAL_REFUSED, message, True, scopes=scopes)
            advice = credential_failed(status) or "A maintainer can run: pratique check"
            return Refusal(RefusalType.CREDENTIAL_REFUSED, f"{cause}. {advice}", sent=True)
        if status == 429:
            message = f"{self.name} has too many requests. Try again later."
            return Refusal(RefusalType.RATE_LIMITED, message, True, retry_after)
        if status >= 500:
            return Unknown(f"it answered HTTP {status}")
        advice = (
            ", and redirects are not followed, so configure the final URL" if status < 400 else ""
        )
        return self.unavailable(f"it answered HTTP {status}{advice}", sent=True)


def client_for(
    upstream: UpstreamSettings, references: References, shared: HttpClient
) -> HttpClient:
    """Return an HTTP client with the upstream's TLS and proxy settings. Raises `MissingSecret`."""
    context, tls = None, upstream.tls
    if tls:
        ca, certificate, key = (
            text and references.path(text) for text in (tls.ca, tls.certificate, tls.key)
        )
        try:
            context = ssl.create_default_context(cafile=ca)
            if certificate:
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise MissingSecret(
                "the files of its tls must exist, be PEM with no password, and fit together"
            ) from None
    return shared.by_way_of(context, upstream.proxy and references.expand(upstream.proxy))


def provider_route(
    settings: UpstreamSettings | IssuerSettings, references: References
) -> tuple[ssl.SSLContext | None, str | None]:
    """Return the TLS context and HTTP proxy for reaching an issuer, or an upstream's provider.

    A provider may be public although its upstream is private, so the system's authorities stay
    trusted. The upstream's client certificate is not shown to it. Raises `MissingSecret`.
    """
    context = None
    if settings.tls and settings.tls.ca:
        path = references.path(settings.tls.ca)
        try:
            context = _also_trusting(path, os.stat(path).st_mtime_ns)
        except OSError:
            raise MissingSecret("the file of its tls.ca must exist and be PEM") from None
    return context, settings.proxy and references.expand(settings.proxy)


@lru_cache(maxsize=64)
def _also_trusting(path: str, modified: int) -> ssl.SSLContext:
    """Return one context for each version of a file, so that requests can share connections."""
    context = ssl.create_default_context()
    context.load_verify_locations(path)
    return context
