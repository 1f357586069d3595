"""A workspace's private keys: one use each, and an id in everything they make, so that a key can be succeeded."""

import base64
import hmac
import os
import secrets
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType

_NONCE_BYTES = 12


class _File(msgspec.Struct, frozen=True):
    """Each use maps key ids to 32 secret bytes. The last key of a use is the current one."""

    version: Literal[1]
    checkpoint: dict[str, bytes]
    token: dict[str, bytes]
    card: dict[str, bytes]
    seal: dict[str, bytes]
    index: dict[str, bytes]


class Keyring:
    def __init__(self, file: _File) -> None:
        self._signers = {name: Ed25519PrivateKey.from_private_bytes(key) for name, key in file.checkpoint.items()}
        self._sealers = {name: AESGCMSIV(key) for name, key in file.seal.items()}
        *_, self._index_key = file.index.values()
        *_, self._signer_id = file.checkpoint
        *_, self._sealer_id = file.seal
        *_, self.token_key_id = file.token
        *_, self.card_key_id = file.card
        self.token_key = ec.derive_private_key(int.from_bytes(file.token[self.token_key_id]), ec.SECP256R1())
        self.card_key = ec.derive_private_key(int.from_bytes(file.card[self.card_key_id]), ec.SECP256R1())

    @classmethod
    def open(cls, folder: Path) -> "Keyring":
        path = folder / "keys.json"
        if not path.exists():
            _create(path)
        try:
            return cls(msgspec.json.decode(path.read_bytes(), type=_File))
        except ValueError:
            raise Refusal(
                RefusalType.STORE_UNAVAILABLE,
                f"{path} is damaged, or was written by a newer pratique. Restore it from a backup, or upgrade.",
            ) from None

    def sign(self, data: bytes) -> str:
        return _join(self._signer_id, self._signers[self._signer_id].sign(data))

    def verify(self, data: bytes, signature: str) -> bool:
        try:
            key_id, raw = _split(signature)
            self._signers[key_id].public_key().verify(raw, data)
        except (ValueError, KeyError, InvalidSignature):
            return False
        return True

    def blind(self, text: str) -> str:
        """A keyed hash, by which a text can be found again without being kept."""
        return hmac.digest(self._index_key, text.encode(), "sha256")[:16].hex()

    def encrypt(self, purpose: str, plaintext: bytes, bound_to: str) -> bytes:
        """It opens only for the same `purpose` and `bound_to`."""
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = self._sealers[self._sealer_id].encrypt(nonce, plaintext, strictjson.dumps([purpose, bound_to]))
        return b"%b.%b%b" % (self._sealer_id.encode(), nonce, ciphertext)

    def decrypt(self, purpose: str, encrypted: bytes, bound_to: str) -> bytes | None:
        key_id, _, raw = encrypted.partition(b".")
        try:
            nonce, ciphertext = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
            return self._sealers[key_id.decode()].decrypt(nonce, ciphertext, strictjson.dumps([purpose, bound_to]))
        except (ValueError, KeyError, InvalidTag):
            return None

    def seal(self, purpose: str, plaintext: bytes, bound_to: str) -> str:
        """`encrypt`, as URL-safe text."""
        return _join(self._sealer_id, self.encrypt(purpose, plaintext, bound_to).partition(b".")[2])

    def unseal(self, purpose: str, sealed: str, bound_to: str) -> bytes | None:
        try:
            key_id, raw = _split(sealed)
            return self.decrypt(purpose, key_id.encode() + b"." + raw, bound_to)
        except ValueError:
            return None


def _create(path: Path) -> None:
    file = _File(
        version=1,
        checkpoint={secrets.token_hex(4): Ed25519PrivateKey.generate().private_bytes_raw()},
        token={secrets.token_hex(4): _new_ec_key()},
        card={secrets.token_hex(4): _new_ec_key()},
        seal={secrets.token_hex(4): AESGCMSIV.generate_key(256)},
        index={secrets.token_hex(4): secrets.token_bytes(32)},
    )
    # The draft has mode 0600. A link appears whole and replaces nothing, so of several processes exactly one wins.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix="keys-") as draft:
        draft.write(msgspec.json.encode(file))
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return


def _new_ec_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value.to_bytes(32)


def _join(key_id: str, raw: bytes) -> str:
    return key_id + "." + base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _split(text: str) -> tuple[str, bytes]:
    key_id, _, encoded = text.partition(".")
    raw = base64.urlsafe_b64decode(encoded + "==")
    # The decoder forgives stray characters, but a value that is good for one use must have one spelling.
    if _join(key_id, raw) != text:
        raise ValueError("not in canonical form")
    return key_id, raw
