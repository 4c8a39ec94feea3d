"""Encryption at rest, and the check that the configured key matches the database."""

import base64
import codecs
import hmac
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal

import orjson
from sqlalchemy import Column, Table, Text, TypeDecorator, insert, select

from swarmlet.core import keys
from swarmlet.core.chunked_copy import iter_slices, join_bytes, join_text
from swarmlet.core.errors import StartupError
from swarmlet.core.json_long_strings import encode_string
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.schema import String, metadata

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

CIPHERTEXT_PREFIX = "aes256gcm:"
"""Distinguishes ciphertext from plain JSON."""
_NONCE_BYTES = 12
_MAX_CACHED_SECRETS = 16_384

key_fingerprints = Table("encryption_keys", metadata, Column("fingerprint", String, primary_key=True))


class Encrypted(TypeDecorator[str]):
    """The column type for the output of `Cipher.encrypt`. Key rotation finds columns by this type.

    Such a column may also hold plain JSON, for a value that contains no secret.
    """

    impl = Text
    cache_ok = True


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self.fingerprint = hmac.digest(key, b"swarmlet key fingerprint", "sha256").hex()
        self.decrypt_secret: Callable[[str], str] = lru_cache(maxsize=_MAX_CACHED_SECRETS)(self.decrypt)
        """Like `decrypt`, with a cache, because `SecretRedactor` reloads all secrets after each change."""

    def encrypt(self, value: Any) -> str:
        """Encrypt any JSON value."""
        return self.encrypt_bytes(orjson.dumps(value))

    def decrypt(self, stored_value: str) -> Any:
        """Return the value of an `Encrypted` column, which is either ciphertext or plain JSON."""
        return orjson.loads(
            self.decrypt_bytes(stored_value) if stored_value.startswith(CIPHERTEXT_PREFIX) else stored_value
        )

    def encrypt_utf8(self, text: bytes) -> str:
        """Like `encrypt(text.decode())`, without a copy of a large `text`."""
        if len(text) <= LARGE_PAYLOAD_BYTES:
            return self.encrypt(text.decode())
        return join_text(self._encrypt_chunks(encode_string(codecs.iterdecode(iter_slices(text), "utf-8"))))

    def encrypt_bytes(self, plaintext: bytes) -> str:
        if len(plaintext) > LARGE_PAYLOAD_BYTES:
            return join_text(self._encrypt_chunks(iter_slices(plaintext)))
        nonce = os.urandom(_NONCE_BYTES)
        return CIPHERTEXT_PREFIX + base64.b64encode(nonce + self._aes.encrypt(nonce, plaintext, None)).decode()

    def decrypt_bytes(self, stored_value: str) -> bytes:
        ciphertext = memoryview(join_bytes(map(base64.b64decode, iter_slices(stored_value, len(CIPHERTEXT_PREFIX)))))
        return self._aes.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)

    def _encrypt_chunks(self, chunks: Iterable[bytes]) -> Iterator[str]:
        """Yield the parts of one ciphertext, in the format of `encrypt_bytes`."""
        from cryptography.hazmat.primitives import ciphers

        pending = nonce = os.urandom(_NONCE_BYTES)
        encryptor = ciphers.Cipher(ciphers.algorithms.AES(self._key), ciphers.modes.GCM(nonce)).encryptor()
        yield CIPHERTEXT_PREFIX
        for chunk in chunks:
            pending += encryptor.update(chunk)
            unpadded_length = len(pending) - len(pending) % 3
            yield base64.b64encode(pending[:unpadded_length]).decode()
            pending = pending[unpadded_length:]
        yield base64.b64encode(pending + encryptor.finalize() + encryptor.tag).decode()

    @cached_property
    def _aes(self) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._key)


async def open_cipher(database: Database, settings: Settings) -> Cipher:
    """Return the configured cipher, or raise StartupError if the database is bound to another key.

    The first server to use a database stores its key's fingerprint.
    """

    def bind_key(tx: Transaction) -> Cipher:
        tx.acquire_lock("encryption key")
        stored_fingerprint = tx.scalar(select(key_fingerprints))
        cipher = load_cipher(settings, stored_fingerprint)
        if stored_fingerprint is None:
            tx.run(insert(key_fingerprints), fingerprint=cipher.fingerprint)
        return cipher

    return await database.write(bind_key)


def load_cipher(settings: Settings, fingerprint: str | None) -> Cipher:
    """Return the cipher of the configured key. Raise StartupError if `fingerprint` is set and does not match it."""
    if fingerprint and not keys.has_encryption_key(settings):
        raise build_key_error("missing_key")
    cipher = create_cipher(keys.load_encryption_key(settings))
    if fingerprint and fingerprint != cipher.fingerprint:
        raise build_key_error("wrong_key")
    return cipher


def create_cipher(key: str) -> Cipher:
    try:
        key_bytes = base64.b64decode(key.rstrip("=") + "=", altchars=b"-_", validate=True)
    except ValueError:
        key_bytes = b""
    if len(key_bytes) != 32:
        raise StartupError(
            "The encryption key must be base64 of 32 bytes, as `openssl rand -base64 32` prints.", code="invalid_key"
        )
    return Cipher(key_bytes)


def build_key_error(code: Literal["missing_key", "wrong_key"]) -> StartupError:
    cause = "no key is configured" if code == "missing_key" else "the configured key is a different one"
    return StartupError(
        f"This database needs the encryption key that its secrets were encrypted with, and {cause}. "
        f"Set SWARMLET_ENCRYPTION_KEY to that key, or put its {keys.ENCRYPTION_KEY_FILE} in the data directory. "
        "If `swarmlet rotate-key` was interrupted, run it again.",
        code=code,
    )
