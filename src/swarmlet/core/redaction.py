"""Replaces secrets in output with `[REDACTED:name]` masks, and rejects writes that would store a secret or a mask."""

import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import orjson
from pydantic import SecretStr

from swarmlet.core import keys
from swarmlet.core.chunked_copy import join_bytes, replace_spans
from swarmlet.core.errors import ConflictError
from swarmlet.core.json_skeleton import split_chunks
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.secret_patterns import MASK_PATTERN, SecretMatcher
from swarmlet.core.services import Services
from swarmlet.core.token_formats import Span
from swarmlet.storage.database import Transaction
from swarmlet.storage.reloader import Reloader

SECRETS_CHANGED = "secrets"
"""The channel to notify from a transaction that changes the secrets of a `SecretSource`."""

_ESCAPE = re.compile(rb"\x01\x02|(\\u[dD][89abAB]\w\w)?\\u\w{4}|\\.")
"""Matches an escape in JSON text whose escaped quotes and backslashes were replaced with the bytes 1 and 2."""


@dataclass(frozen=True)
class SecretSource:
    read: Callable[[Transaction, Services], Iterable[tuple[str, str]]]
    """Returns `(name, value)` for each secret. The value is replaced with `[REDACTED:name]`."""


def secret_source(read: Callable[[Transaction, Services], Iterable[tuple[str, str]]]) -> SecretSource:
    """Declare the decorated function as a source of secrets, for `Feature.contributions`."""
    return SecretSource(read)


class Redactor:
    """Redacts a fixed set of secrets, and tokens of known formats. It does no I/O, so a transaction may use it."""

    def __init__(self, matcher: SecretMatcher) -> None:
        self.matcher = matcher

    def redact_text(self, text: str) -> str:
        return self.matcher.redact_text(text)

    def redact_and_truncate(self, text: str, length: int) -> str:
        """Return the first `length` characters, redacted, and `…` if truncated. A secret is never split."""
        if len(text) <= length:
            return self.redact_text(text)
        raw, end_offset = text.encode(), len(text[:length].encode())
        end_offset = max([end_offset, *(end for start, end, _ in self.matcher.find_spans(raw) if start < end_offset)])
        return self.redact_text(raw[:end_offset].decode() + ("…" if end_offset < len(raw) else ""))

    def redact_value[T](self, value: T) -> T:
        """Redact the strings in a JSON value. Return `value` itself if it contains no secret."""
        encoded = orjson.dumps(value)
        if len(encoded) > LARGE_PAYLOAD_BYTES:
            return cast(T, self.redact_large_value(value)) if self.contains_secret(encoded) else value
        redacted = self.redact_json(encoded)
        return value if redacted is encoded else cast(T, orjson.loads(redacted))

    def redact_large_value(self, value: Any) -> Any:
        """Like `redact_value`, but an `orjson.Fragment` within `value` is redacted without being parsed."""
        if isinstance(value, orjson.Fragment):
            return orjson.Fragment(self.redact_json(orjson.dumps(value)))
        if not _has_fragment(value):
            return orjson.loads(self.redact_json(orjson.dumps(value)))
        if type(value) is dict:
            return {self.redact_text(key): self.redact_large_value(member) for key, member in value.items()}
        return [self.redact_large_value(member) for member in value]

    def redact_json(self, encoded: bytes) -> bytes:
        """Like `redact_value`, for the output of `orjson.dumps`."""
        spans = self.matcher.find_spans(encoded)
        return replace_spans(encoded, self._iter_redacted_strings(encoded, spans)) if spans else encoded

    def contains_secret(self, value: Any) -> bool:
        """`value` is a JSON value, or the output of `orjson.dumps`."""
        return bool(self.matcher.find_spans(value if isinstance(value, bytes) else orjson.dumps(value)))

    def require_storable(self, content: bytes, subject: str) -> None:
        """Raise if `content`, as text or JSON, contains a known secret or a mask. `subject` starts the message."""
        self.reject_secrets(content, subject)
        self.reject_masks(content, subject)

    def reject_secrets(self, content: bytes, subject: str) -> None:
        """Raise `secret_value` if `content` contains a known secret."""
        if spans := self.matcher.find_known_spans(content):
            raise ConflictError(
                f"{subject} contains the secret {spans[0][2]}, which would be stored as plain text. "
                "Store its config key instead, and read it with ctx.swarm.config.get.",
                code="secret_value",
            )

    def reject_masks(self, content: bytes, subject: str) -> None:
        """Raise `masked_value` if `content` contains a mask that a read may have returned in place of a secret.

        Any other `[REDACTED:…]`, such as a placeholder, is ordinary text.
        """
        if name := self.matcher.find_mask_name(content):
            raise ConflictError(_describe_mask(subject, name), code="masked_value")

    def reject_write_back(self, new_value: Any, load_stored_value: Callable[[], Any]) -> None:
        """Like `reject_masks` for a JSON value that may quote masks: reject only one that replaces a stored secret.

        `load_stored_value` is called only if `new_value` contains a mask.
        """
        if MASK_PATTERN.search(orjson.dumps(new_value)):
            new_masks, original = _count_masks(new_value), load_stored_value()
            stored_masks = _count_masks(original)
            for name in _count_masks(self.redact_value(original)) - stored_masks:
                if new_masks[name] > stored_masks[name]:
                    raise ConflictError(_describe_mask("The new value", name.decode()), code="masked_value")

    def _iter_redacted_strings(self, encoded: bytes, spans: list[Span]) -> Iterator[tuple[int, int, bytes]]:
        """Yield `(start, end, replacement)` for each JSON string that contains a span.

        Other strings are not decoded.
        """
        unescaped = encoded
        if b"\\" in encoded:
            chunks = split_chunks(encoded, LARGE_PAYLOAD_BYTES)
            unescaped = join_bytes(chunk.replace(b"\\\\", b"\1\2").replace(b'\\"', b"\1\2") for chunk in chunks)
        object_keys: dict[str, dict[str, int]] = {}
        start = string_end = 0
        for position, end, name in spans:
            is_new_string = position >= string_end
            if is_new_string:
                if unescaped.count(b'"', string_end, position) % 2 == 0:
                    string_end = position
                    continue
                start, string_end = unescaped.rfind(b'"', 0, position), unescaped.find(b'"', position) + 1
            if string_end - start > LARGE_PAYLOAD_BYTES:
                # Decoding it would take up to four times its size, so the span is replaced in the JSON text.
                span_start, span_end = (
                    _find_escape(unescaped, position)[0],
                    _find_escape(unescaped, min(end, string_end - 1))[1],
                )
                yield span_start, span_end, orjson.dumps(f"[REDACTED:{name}]")[1:-1]
                continue
            if not is_new_string:
                continue
            original = orjson.loads(encoded[start:string_end])
            redacted = self.redact_text(original)
            if redacted != original and unescaped.startswith(b":", string_end):
                # Keys with the same mask are numbered, so that they stay distinct.
                key_numbers = object_keys.setdefault(redacted, {})
                if (number := key_numbers.setdefault(original, len(key_numbers) + 1)) > 1:
                    redacted = f"{redacted} ({number})"
            yield start, string_end, orjson.dumps(redacted)


class SecretRedactor(Redactor):
    """Redacts all of the server's secrets: its own keys, and those of each `SecretSource`."""

    def __init__(self, services: Services) -> None:
        super().__init__(SecretMatcher({}))
        self._services = services
        self._server_secrets = _get_server_secrets(services)
        self.reloader = Reloader(services.database, SECRETS_CHANGED, self._load_secrets)
        self.refresh = self.reloader.refresh

    def is_known_secret(self, secret: str) -> bool:
        return secret in self.matcher.names

    async def _load_secrets(self) -> None:
        self.matcher = await self._services.database.read(self._build_matcher)

    def _build_matcher(self, tx: Transaction) -> SecretMatcher:
        sources = self._services.registry.list_contributions(SecretSource)
        names = {
            value: name for source in sources for name, value in source.read(tx, self._services)
        } | self._server_secrets
        return self.matcher if names == self.matcher.names else SecretMatcher(names, self.matcher)


@asynccontextmanager
async def open_secret_redactor(services: Services) -> AsyncIterator[None]:
    services.redactor = redactor = SecretRedactor(services)
    await redactor.refresh()
    async with services.supervisor.supervise_service("secret reload", redactor.reloader.run_reload_loop):
        with _redact_logs(redactor):
            yield


class _RedactingFormatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter | None, redactor: Redactor) -> None:
        super().__init__()
        self._inner, self._redactor = inner or logging.Formatter(), redactor

    def format(self, record: logging.LogRecord) -> str:
        return self._redactor.redact_text(self._inner.format(record))


@contextmanager
def _redact_logs(redactor: Redactor) -> Iterator[None]:
    formatters = {handler: handler.formatter for handler in logging.getLogger().handlers}
    for handler, formatter in formatters.items():
        handler.setFormatter(_RedactingFormatter(formatter, redactor))
    try:
        yield
    finally:
        for handler, formatter in formatters.items():
            handler.setFormatter(formatter)


def _get_server_secrets(services: Services) -> dict[str, str]:
    settings = services.settings
    values = {name: value.get_secret_value() for name, value in settings if isinstance(value, SecretStr)}
    values["operator_key"] = keys.load_operator_key(settings)
    values["encryption_key"] = keys.load_encryption_key(settings).rstrip("=")
    values["database_password"] = str(services.database.url.password or "")
    return {value: name for name, value in values.items()}


def _count_masks(value: Any) -> Counter[bytes]:
    return Counter(MASK_PATTERN.findall(orjson.dumps(value)))


def _describe_mask(subject: str, name: str) -> str:
    return (
        f"{subject} contains [REDACTED:{name}], the mask that a read returns in place of a secret, and using it "
        "would destroy that secret. Send the real value, or replace the mask with other text."
    )


def _has_fragment(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return any(map(_has_fragment, value.values() if type(value) is dict else value))
    return isinstance(value, orjson.Fragment)


def _find_escape(text: bytes, index: int) -> tuple[int, int]:
    """Return the span of the escape that a cut at `index` would split, or an empty span at `index`."""
    for match in _ESCAPE.finditer(text, max(0, index - 12), index + 12):
        if match.start() < index < match.end():
            return match.span()
    return index, index
