"""Signs and verifies DSSE envelopes with Ed25519. A public key is written `ed25519:HEX`."""

from collections.abc import Collection
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


class _Signature(msgspec.Struct):
    sig: bytes
    keyid: str = ""


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_Signature]


def public_name(key: Ed25519PrivateKey) -> str:
    return f"ed25519:{key.public_key().public_bytes_raw().hex()}"


def sign(key: Ed25519PrivateKey, payload_type: str, payload: bytes) -> str:
    signature = _Signature(key.sign(_signed_form(payload_type, payload)), public_name(key))
    return msgspec.json.encode(_Envelope(payload, payload_type, [signature])).decode()


def verified(envelope: str, payload_type: str, trusted: Collection[str]) -> bytes | None:
    """Return the payload if it is of this type and one of the trusted keys signed it."""
    try:
        read = msgspec.json.decode(envelope, type=_Envelope)
    except ValueError:
        return None
    for name in trusted if read.payload_type == payload_type else ():
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(name.removeprefix("ed25519:")))
        for signature in read.signatures[:16]:
            with suppress(InvalidSignature):
                key.verify(signature.sig, _signed_form(payload_type, read.payload))
                return read.payload
    return None


def _signed_form(payload_type: str, payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type.encode(), len(payload), payload)
