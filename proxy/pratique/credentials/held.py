"""Finds the proxy's own secrets and tokens in a message, so that none is passed on to a caller."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.pieces import OVERLAP
from pratique.core.spellings import as_text
from pratique.credentials import static
from pratique.workspace.access import ExchangeSettings, ProviderClientSettings
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Settings

MAX_ISSUED = 20_000
SHORTEST = 12
"""A shorter secret is masked only in what its own upstream says. Anywhere else, it would match
ordinary text too often.
"""
REREAD_INTERVAL = 5

_TOKEN = re.compile(rb"[\w~+/-][\w.~+/-]{%d,16384}(?<!\.)" % (SHORTEST - 1))
_SHAPE = bytes(
    b"x"[0] if re.fullmatch(rb"[\w.~+/-]", bytes([byte])) else b" "[0] for byte in range(256)
)


class UpstreamTokens:
    """Holds the tokens that were issued for upstreams, until they expire.

    There are too many to search a text for each, so the text's long words are looked up here.
    """

    def __init__(self) -> None:
        self._tokens: Cache[bytes, str] = Cache(MAX_ISSUED)
        self._shortest = 16384

    def add(self, token: str, expires_at: float) -> None:
        """File a token under its longest word. A shorter one may be a prefix that others share."""
        if word := max(_TOKEN.findall(token.encode()), key=len, default=b""):
            self._tokens.put(word, token, expires_at)
            self._shortest = min(self._shortest, len(word))

    def found_in(self, encoded: bytes) -> list[str]:
        if not self._tokens:
            return []
        # In JSON, the letter of an escape such as \n joins the word after it.
        words = (
            form
            for word in self._long_words(encoded)
            for form in (word, word[1:], word.rpartition(b"/")[2])
        )
        return [token for token in map(self._tokens.peek, words) if token]

    def _long_words(self, encoded: bytes) -> Iterator[bytes]:
        """Yield the words that are long enough to be a token.

        A plain search finds them, since a pattern over a large result would hold up all other
        calls.
        """
        shape, wanted, end = encoded.translate(_SHAPE) + b" ", b"x" * self._shortest, 0
        while (start := shape.find(wanted, end)) >= 0:
            end = shape.find(b" ", start)
            yield from _TOKEN.findall(encoded, max(start, end - 16384), end)


class HeldSecrets:
    """Finds every secret that the settings refer to, and every token that was issued."""

    def __init__(self, settings: Settings, references: References, issued: UpstreamTokens) -> None:
        self._settings = settings
        self._references = references
        self._issued = issued
        self._configured: list[tuple[bytes, str]] = []
        self._read_at = -float("inf")

    def found_in(self, encoded: bytes) -> list[str]:
        if time.monotonic() > self._read_at + REREAD_INTERVAL:
            values = {value for value in self._read() if len(value) >= SHORTEST}
            self._configured = [
                (strictjson.dumps(spelt)[1:-1][-OVERLAP:], value)
                for value in values
                for spelt in as_text(value)
            ]
            self._read_at = time.monotonic()
        return [
            value for spelt, value in self._configured if spelt in encoded
        ] + self._issued.found_in(encoded)

    def _read(self) -> Iterator[str]:
        for text in _whole_secrets(self._settings):
            with suppress(MissingSecret):
                yield self._references.expand(text or "")
        for name, text in _texts_with_secrets(self._settings):
            with suppress(MissingSecret):
                yield from static.referenced_secrets(text or "", self._references, name)
        for upstream in self._settings.upstreams.values():
            for credential in (upstream.credential, upstream.survey_credential):
                with suppress(MissingSecret):
                    part = static.part_of(credential)
                    yield from static.secrets_of(upstream, part, self._references)


def _whole_secrets(settings: Settings) -> Iterator[str | None]:
    """Yield each setting whose whole value is a secret."""
    yield settings.policy.token
    yield from (
        each.secret for each in (settings.webhook, *settings.notifications.values()) if each
    )
    clients: list[object] = [upstream.credential for upstream in settings.upstreams.values()]
    if settings.auth:
        yield from (client.secret for client in settings.auth.clients)
        for issuer in settings.auth.issuers:
            clients += (issuer.introspection, issuer.sign_in)
    for client in clients:
        if isinstance(client, ProviderClientSettings):
            yield from (client.client_secret, client.private_key)
        if isinstance(client, ExchangeSettings) and client.actor_token != "client_credentials":
            yield client.actor_token


def _texts_with_secrets(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Yield each setting that may refer to a secret, after a name that helps to tell one."""
    issuers = settings.auth.issuers if settings.auth else ()
    yield from (("", settings.store.url), ("", settings.telemetry.otlp))
    yield from settings.telemetry.headers.items()
    for sink in settings.sinks.values():
        yield from (("", sink.url), *sink.headers.items())
    yield from (("webhook", channel.url) for channel in settings.notifications.values())
    yield from (("", issuer.proxy) for issuer in issuers)
    yield from (("", upstream.proxy) for upstream in settings.upstreams.values())
