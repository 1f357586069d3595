"""Holds a workspace's private keys.

Each key has one use. Everything that a key makes carries its id, so that it can be rotated.
"""

import base64
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType

ROTATED = ("checkpoint", "token", "card", "seal")
_NONCE_BYTES = 12


class KeyFile(msgspec.Struct, frozen=True):
    """Describes `keys.json`, in which each use maps key ids to 32 secret bytes.

    The current key of a use is the last one that is not staged.
    """

    version: Literal[1]
    checkpoint: dict[str, bytes]
    token: dict[str, bytes]
    card: dict[str, bytes]
    seal: dict[str, bytes]
    index: dict[str, bytes]
    staged: tuple[str, ...] = ()
    """These keys are accepted, but are not used until every server has them."""

    def current(self, use: str) -> str:
        *_, name = (name for name in getattr(self, use) if name not in self.staged)
        return str(name)


class Keyring:
    file: KeyFile

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text: bytes | None = None
        self.refresh()

    @classmethod
    def open(cls, folder: Path) -> "Keyring":
        """Read the keys in a folder, and create them first if there are none."""
        path = key_path(folder)
        if not path.exists():
            _create(path)
        return cls(path)

    def refresh(self) -> None:
        """Read the file again after a rotation. Refuse if it is missing or holds unrelated keys."""
        try:
            if (text := self.path.read_bytes()) != self._text:
                file = msgspec.json.decode(text, type=KeyFile)
                if self._text and file.index != self.file.index:
                    cause = (
                        f"{self.path.name} was replaced by other keys. Put it back from a backup."
                    )
                    raise Refusal(RefusalType.STORE_UNAVAILABLE, cause)
                self._load(file)
                self._text = text
        except FileNotFoundError:
            cause = f"{self.path.name} is missing. Put it back from a backup."
            raise Refusal(RefusalType.STORE_UNAVAILABLE, cause) from None
        except (ValueError, OSError):
            cause = (
                f"{self.path} is damaged, or was written by a newer pratique. "
                "Restore it from a backup, or upgrade."
            )
            raise Refusal(RefusalType.STORE_UNAVAILABLE, cause) from None

    def _load(self, file: KeyFile) -> None:
        signers = {
            name: Ed25519PrivateKey.from_private_bytes(key) for name, key in file.checkpoint.items()
        }
        sealers = {name: AESGCMSIV(key) for name, key in file.seal.items()}
        self.token_keys, self.card_keys = (
            {
                name: ec.derive_private_key(int.from_bytes(key), ec.SECP256R1())
                for name, key in keys.items()
            }
            for keys in (file.token, file.card)
        )
        self.file, self._signers, self._sealers = file, signers, sealers
        self._signer_id, self.token_key_id, self.card_key_id, self._sealer_id = map(
            file.current, ROTATED
        )
        self.token_key = self.token_keys[self.token_key_id]
        self.card_key = self.card_keys[self.card_key_id]
        [index_key] = file.index.values()
        self._index = hmac.new(index_key, digestmod="sha256")
        self.identity = self.blind("keyring")
        """The identity stays the same through every rotation."""
        self.revision = self.blind(msgspec.json.encode(file).decode())

    def jwks(self, use: Literal["token", "card"]) -> strictjson.Object:
        # PyJWT is slow to import, and most commands never publish a key.
        from jwt.algorithms import ECAlgorithm

        keys = {
            name: key.public_key()
            for name, key in (self.token_keys if use == "token" else self.card_keys).items()
        }
        return {
            "keys": [
                {**ECAlgorithm.to_jwk(key, True), "kid": name, "use": "sig", "alg": "ES256"}
                for name, key in keys.items()
            ]
        }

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
        """Return a keyed hash, by which a text can be found again without being stored."""
        keyed = self._index.copy()
        keyed.update(text.encode())
        return keyed.hexdigest()[:32]

    def encrypt(self, purpose: str, plaintext: bytes, bound_to: str) -> bytes:
        """Return a ciphertext that decrypts only with the same `purpose` and `bound_to`."""
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = self._sealers[self._sealer_id].encrypt(
            nonce, plaintext, strictjson.dumps([purpose, bound_to])
        )
        return b"%b.%b%b" % (self._sealer_id.encode(), nonce, ciphertext)

    def decrypt(self, purpose: str, encrypted: bytes, bound_to: str) -> bytes | None:
        key_id, _, raw = encrypted.partition(b".")
        try:
            nonce, ciphertext = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
            return self._sealers[key_id.decode()].decrypt(
                nonce, ciphertext, strictjson.dumps([purpose, bound_to])
            )
        except (ValueError, KeyError, InvalidTag):
            return None

    def seal(self, purpose: str, plaintext: bytes, bound_to: str) -> str:
        """Do what `encrypt` does, and return the result as URL-safe text."""
        return _join(self._sealer_id, self.encrypt(purpose, plaintext, bound_to).partition(b".")[2])

    def unseal(self, purpose: str, sealed: str, bound_to: str) -> bytes | None:
        try:
            key_id, raw = _split(sealed)
            return self.decrypt(purpose, key_id.encode() + b"." + raw, bound_to)
        except ValueError:
            return None


def key_path(folder: Path) -> Path:
    """Return the key file's path. `PRATIQUE_KEYS` may name another, such as a mounted secret."""
    return Path(os.environ.get("PRATIQUE_KEYS") or folder / "keys.json")


def new_keys() -> dict[str, dict[str, bytes]]:
    """Return a new key, with its id, for each use that is rotated."""
    made = (
        Ed25519PrivateKey.generate().private_bytes_raw(),
        _new_ec_key(),
        _new_ec_key(),
        AESGCMSIV.generate_key(256),
    )
    return {use: {secrets.token_hex(4): key} for use, key in zip(ROTATED, made, strict=True)}


def _create(path: Path) -> None:
    file = KeyFile(version=1, index={"1": secrets.token_bytes(32)}, staged=(), **new_keys())
    # The temporary file has mode 0600. A hard link appears whole and replaces nothing, so of
    # several processes exactly one creates the keys.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix="keys-") as draft:
        draft.write(msgspec.json.encode(file))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)


def _new_ec_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value.to_bytes(32)


def _join(key_id: str, raw: bytes) -> str:
    return key_id + "." + base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _split(text: str) -> tuple[str, bytes]:
    key_id, _, encoded = text.partition(".")
    raw = base64.urlsafe_b64decode(encoded + "==")
    # The decoder ignores stray characters, but a single-use value must have only one spelling.
    if _join(key_id, raw) != text:
        raise ValueError("not in canonical form")
    return key_id, raw
