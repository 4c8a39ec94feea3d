"""Redacts secrets that a remote service echoes in its response."""

from collections.abc import Callable
from functools import lru_cache

from ahocorasick_rs import MatchKind

from swarmlet.connections.egress.models import EgressError
from swarmlet.connections.egress.policy import PLACEHOLDER_PATTERN, format_placeholder
from swarmlet.core.chunked_copy import replace_spans
from swarmlet.core.secret_patterns import build_automaton, list_encodings

# A shorter value would occur in responses by chance.
MIN_TEXT_SECRET_LENGTH = 6
_MIN_BINARY_SECRET_LENGTH = 8


class ResponseRedactor:
    """Matches known values only, not token formats, so a script can use a token that the remote service issues."""

    def __init__(self, secrets: frozenset[tuple[str, str]]) -> None:
        """`secrets` contains `(key, value)` pairs."""
        keys = {
            form.encode(): key
            for key, value in sorted(secrets)
            for form in list_encodings(value)
            if min(len(value), len(form)) >= MIN_TEXT_SECRET_LENGTH
        }
        self._placeholders = [format_placeholder(key).encode() for key in keys.values()]
        self._find_matches: Callable[[bytes], list[tuple[int, int, int]]] = lambda _: []
        if keys:
            self._find_matches = build_automaton(keys, MatchKind.LeftmostLongest).find_matches_as_indexes

    def redact_text(self, text: bytes) -> bytes:
        """Replace each secret with its placeholder, so that an echoed URL can be requested again."""
        matches = self._find_matches(text)
        return (
            replace_spans(text, ((start, end, self._placeholders[form]) for form, start, end in matches))
            if matches
            else text
        )

    def redact_body(self, body: bytes, content_type: str) -> bytes:
        """Raise `masked_value` for a secret in a binary body, since any replacement would corrupt that body."""
        if not (matches := self._find_matches(body)):
            return body
        if content_type.startswith("text/") or is_text(body):
            return self.redact_text(body)
        for form, start, end in matches:
            if end - start >= _MIN_BINARY_SECRET_LENGTH:
                key = PLACEHOLDER_PATTERN.sub(r"\1", self._placeholders[form].decode())
                message = f"The response is binary and contains the secret {key}, so it cannot be returned unchanged."
                raise EgressError(message, code="masked_value")
        return body


get_response_redactor = lru_cache(maxsize=256)(ResponseRedactor)


def is_text(body: bytes) -> bool:
    try:
        return "\0" not in body.decode()
    except UnicodeDecodeError:
        return False
