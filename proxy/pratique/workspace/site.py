"""One upstream, as its connections need to know it."""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pratique.core.exchange import Unknown
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.net.http import HttpClient
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Limits, Upstream

_OF_THE_GATE = {"labels", "recheck", "on_change", "prefix", "deadline", "survey_credential", "require_scopes"}
_OF_THE_GATE |= {"limits", "breaker", "retries", "prices", "requires"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    name: str
    upstream: Upstream
    limits: Limits
    references: References
    shared_http: HttpClient
    root: Path
    """The workspace, from which a relative `cwd` is taken."""
    host_folder: Path | None = None
    """Where a child with no `cwd` starts. Without one, each child gets an empty private folder."""
    on_output: Callable[[str], None] | None = None
    """Is given what a child prints, in place of the log."""

    @property
    def fingerprint(self) -> str:
        """What its connections depend on. An edit of anything else leaves them open."""
        limits = self.limits.model_dump_json(include={"result_size", "descriptors", "rounds"})
        return self.upstream.model_dump_json(exclude=_OF_THE_GATE) + limits

    @cached_property
    def http(self) -> HttpClient:
        try:
            return client_for(self.upstream, self.references, self.shared_http)
        except MissingSecret as missing:
            raise self.unavailable(str(missing)) from None

    def expand(self, text: str) -> str:
        try:
            return self.references.expand(text)
        except MissingSecret as missing:
            raise self.unavailable(str(missing)) from None

    def output(self, line: str) -> None:
        if self.on_output:
            self.on_output(line)
        else:
            log.info("%s: %s", self.name, one_line(line, 2000))

    def unavailable(self, cause: str, *, sent: bool = False, retry_after: float | None = None) -> Refusal:
        message = f"{self.name} is unavailable: {cause}. If this lasts, a maintainer can run: pratique check"
        return Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, sent, retry_after)

    def rejection(self, status: int, retry_after: float | None, credential_failed: Callable[[], None]) -> Exception:
        """The upstream's challenge is about the proxy's credential, so nothing of it reaches the host."""
        if status in (401, 403):
            credential_failed()
            cause = f"{self.name} refused the proxy's credential with HTTP {status}"
            return Refusal(RefusalType.CREDENTIAL_REFUSED, f"{cause}. A maintainer can run: pratique check", sent=True)
        if status == 429:
            message = f"{self.name} has too many requests. Try again later."
            return Refusal(RefusalType.RATE_LIMITED, message, True, retry_after)
        if status >= 500:
            return Unknown(f"it answered HTTP {status}")
        advice = ", and redirects are not followed, so configure the final URL" if status < 400 else ""
        return self.unavailable(f"it answered HTTP {status}{advice}", sent=True)


def client_for(upstream: Upstream, references: References, shared: HttpClient) -> HttpClient:
    """Raises `MissingSecret`."""
    context, tls = None, upstream.tls
    if tls:
        ca, certificate, key = (text and references.path(text) for text in (tls.ca, tls.certificate, tls.key))
        try:
            context = ssl.create_default_context(cafile=ca)
            if certificate:
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise MissingSecret("the files of its tls must exist, be PEM with no password, and fit together") from None
    return shared.by_way_of(context, upstream.proxy and references.expand(upstream.proxy))
