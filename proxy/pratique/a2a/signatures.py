"""Signs and verifies Agent Cards. The SDK is slow to load, so import this late and in a thread.

The specification and the SDK disagree on which bytes are signed: the SDK leaves out whatever is
empty or unknown to it. Either is accepted, because the pin covers the whole card. A card that the
proxy serves is signed both ways.
"""

import json
from contextlib import suppress
from typing import Any, get_args

import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from a2a.utils import signing
from google.protobuf.json_format import ParseError
from jwt.utils import base64url_encode

from pratique.core import strictjson
from pratique.core.digests import rfc8785_form
from pratique.core.jsonrpc import member, without
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.workspace.access import Algorithm

ALGORITHM = "ES256"
MAX_SIGNATURES = 8

_ACCEPTED = list(get_args(Algorithm))
_KEPT_WHEN_EMPTY = frozenset(
    {
        "name",
        "description",
        "version",
        "supportedInterfaces",
        "defaultInputModes",
        "defaultOutputModes",
        "skills",
    }
    | {
        "id",
        "tags",
        "url",
        "organization",
        "protocolBinding",
        "protocolVersion",
        "documentationUrl",
        "iconUrl",
    }
    | {"streaming", "pushNotifications", "extendedAgentCard"}
)
"""The fields that the proto marks as required or as optional."""


def is_signed(card: Object, key_set: str) -> bool:
    """Return whether a key in `key_set` signed the card. Keys that the card names are ignored.

    Raises `ValueError` if `key_set` is not a JSON Web Key Set.
    """
    try:
        keys = jwt.PyJWKSet.from_json(key_set).keys
    except (jwt.PyJWTError, TypeError, AttributeError):
        raise ValueError("no key set") from None
    entries = (
        card["signatures"][:MAX_SIGNATURES] if isinstance(card.get("signatures"), list) else []
    )
    signatures = [
        {field: str(member(each).get(field)) for field in ("protected", "signature")}
        for each in entries
    ]
    bare = without(card, "signatures")
    return any(
        _as_specified(bare, signatures, key) or _as_in_sdk(bare, signatures, key) for key in keys
    )


def signed(card: Object, keyring: Keyring, keys_url: str) -> Object:
    header: Any = {"alg": ALGORITHM, "typ": "JOSE", "kid": keyring.card_key_id, "jku": keys_url}
    key: Any = keyring.card_key
    protected, _, signature = (
        jwt.PyJWS().encode(rfc8785_form(_bare(card)), key, ALGORITHM, header).split(".")
    )
    signatures = [{"protected": protected, "signature": signature}]
    with suppress(ParseError, ValueError):
        by_sdk = signing.create_agent_card_signer(key, header)(_parsed(card)).signatures[0]
        signatures.append({"protected": by_sdk.protected, "signature": by_sdk.signature})
    return {**card, "signatures": signatures}


def _as_specified(card: Object, signatures: list[Object], key: jwt.PyJWK) -> bool:
    for payload in {base64url_encode(rfc8785_form(form)).decode() for form in (card, _bare(card))}:
        for each in signatures:
            with suppress(jwt.PyJWTError):
                jwt.PyJWS().decode(
                    f"{each['protected']}.{payload}.{each['signature']}", key, _ACCEPTED
                )
                return True
    return False


def _as_in_sdk(card: Object, signatures: list[Object], key: jwt.PyJWK) -> bool:
    try:
        verify = signing.create_signature_verifier(lambda kid, jku: key, _ACCEPTED)
        verify(_parsed({**card, "signatures": signatures}))
    except (signing.SignatureVerificationError, ParseError, ValueError):
        return False
    return True


def _parsed(card: Object) -> AgentCard:
    return parse_agent_card(json.loads(strictjson.dumps(card)))


def _bare(value: Any) -> Any:
    """Return `value` without fields that hold their default. Unknown fields are kept whole."""
    if isinstance(value, list):
        return [_bare(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: item
        for key, item in value.items()
        if key in _KEPT_WHEN_EMPTY or item not in ("", [], False)
    }
    return {
        key: item if key in ("params", "security") else _bare(item) for key, item in kept.items()
    }
