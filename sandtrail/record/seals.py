"""Ed25519 signatures over a journal's chain, and the keys that make and check them."""

import hashlib
import time
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError


class Seal(msgspec.Struct):
    key: str
    time_ns: int
    is_final: bool
    signature: str = ""

    def is_genuine(self, purpose: bytes, digest: bytes) -> bool:
        """Whether its own key made it. Whose key that is, is another question."""
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.key))
            key.verify(bytes.fromhex(self.signature), self.signed_bytes(purpose, digest))
        except (InvalidSignature, ValueError):
            return False
        return self.signature == self.signature.lower()

    def signed_bytes(self, purpose: bytes, digest: bytes) -> bytes:
        facts = f"{self.key} {self.time_ns} {self.is_final:d} {digest.hex()}"
        return b"sandtrail %s 1 %s" % (purpose, facts.encode())


class Signer:
    def __init__(self, home: Home) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(home.secret("signing.key"))
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def seal(self, purpose: bytes, digest: bytes, *, is_final: bool) -> Seal:
        seal = Seal(self.public_key, time.time_ns(), is_final)
        seal.signature = self._key.sign(seal.signed_bytes(purpose, digest)).hex()
        return seal


def short_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def as_pem(key: str) -> str:
    # Imported late, here and below: a recorder signs, and its start-up time counts.
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(path: Path) -> str:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    from sandtrail.home.settings_file import read_text

    try:
        if isinstance(key := load_pem_public_key(read_text(path).encode()), Ed25519PublicKey):
            return key.public_bytes_raw().hex()
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise SandtrailError(f"{path} is no Ed25519 public key; `sandtrail key` prints the right one")
