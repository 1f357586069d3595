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
from pratique.workspace.access import ProviderClientSettings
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
        if word := _TOKEN.search(token.encode()):
            self._tokens.put(word[0], token, expires_at)
            self._shortest = min(self._shortest, len(word[0]))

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
        settings = self._settings
        whole = [settings.policy.token, settings.webhook and settings.webhook.secret]
        with suppress(MissingSecret):
            yield from static.referenced_secrets(settings.store.url or "", self._references)
        for sink in settings.sinks.values():
            for name, given in (("", sink.url), *sink.headers.items()):
                with suppress(MissingSecret):
                    yield from static.referenced_secrets(given, self._references, name)
        whole += [client.secret for client in settings.auth.clients] if settings.auth else []
        for channel in settings.notifications.values():
            whole.append(channel.secret)
            with suppress(MissingSecret):
                yield from static.referenced_secrets(channel.url, self._references, "webhook")
        for issuer in settings.auth.issuers if settings.auth else ():
            whole += [
                client.client_secret for client in (issuer.introspection, issuer.sign_in) if client
            ]
        for upstream in settings.upstreams.values():
            if isinstance(upstream.credential, ProviderClientSettings):
                whole.append(upstream.credential.client_secret)
            for credential in (upstream.credential, upstream.survey_credential):
                with suppress(MissingSecret):
                    part = static.part_of(credential)
                    yield from static.secrets_of(upstream, part, self._references)
        for text in whole:
            with suppress(MissingSecret):
                yield self._references.expand(text or "")
