"""Finds secrets in text: known values in their common encodings, and tokens by their format."""

import base64
import html
import json
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote, quote_plus

import orjson
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from swarmlet.core.chunked_copy import replace_spans
from swarmlet.core.token_formats import CHUNK_BYTES, TOKEN_NAMES, Span, find_tokens

MIN_SECRET_LENGTH = 8
MIN_ALPHABETIC_SECRET_LENGTH = 12
"""The minimum for a secret of only letters, which is more likely to be an ordinary word."""

MASK_PATTERN = re.compile(rb'\[REDACTED:([^][\\"]{1,600}+)\]')

_MIN_LINE_LENGTH = 32
_HEAD_BYTES = 12
_MAX_MASK_BYTES = 1024
_MAX_DFA_PATTERN_BYTES = 512
_ELLIPSIS = "…".encode()
_MAX_TRUNCATED_BYTES = 200
_WORD_REST = re.compile(rb'([^\s"]*+) ?')
_PERCENT_ESCAPE = re.compile(r"%[0-9A-F]{2}")
_SEGMENT_GROWTH = 6
"""A segment is merged into the next newer one unless it has this many times as many secrets."""


def is_redactable(secret: str) -> bool:
    """Return whether `secret` is long enough to redact without matching ordinary text."""
    secret = secret.strip()
    return len(secret) >= (MIN_ALPHABETIC_SECRET_LENGTH if secret.isalpha() else MIN_SECRET_LENGTH)


def build_automaton(patterns: Collection[bytes], kind: MatchKind = MatchKind.Standard) -> BytesAhoCorasick:
    """Use an NFA for long patterns.

    The default DFA is faster, but takes quadratic time to build for repetitive ones.
    """
    is_long = max(map(len, patterns), default=0) > _MAX_DFA_PATTERN_BYTES
    return BytesAhoCorasick(patterns, kind, Implementation.ContiguousNFA if is_long else None)


class _PatternSet:
    def __init__(self, names: Mapping[bytes, str]) -> None:
        """`names` maps each pattern to the name of its secret."""
        self._names, self._max_length = list(names.values()), max(map(len, names), default=0)
        self._search = build_automaton(names).find_matches_as_indexes

    def find_spans(self, text: bytes, offset: int) -> list[Span]:
        """Return the matches that start in the chunk at `offset`, including those that overlap."""
        matches = self._search(text[offset : offset + CHUNK_BYTES + self._max_length], True)
        if not matches:
            return []
        return [
            (offset + start, offset + end, self._names[index]) for index, start, end in matches if start < CHUNK_BYTES
        ]


class _Segment:
    """The automata for a subset of the secrets. It is immutable, so successive `SecretMatcher`s share it."""

    def __init__(self, names: Mapping[str, str], known_patterns: Mapping[str, _Patterns]) -> None:
        self.names = names
        self.patterns = {secret: known_patterns.get(secret) or _build_patterns(secret) for secret in names}
        by_secret = [(names[secret], patterns) for secret, patterns in reversed(self.patterns.items())]
        self.whole = _PatternSet({encoding: name for name, patterns in by_secret for encoding in patterns.whole})
        self.heads = _PatternSet({encoding: name for name, patterns in by_secret for encoding in patterns.heads})


class _Patterns(NamedTuple):
    whole: set[bytes]
    heads: set[bytes]
    """The first `_HEAD_BYTES` of the secret, by which a truncated copy is found."""


def _build_patterns(secret: str) -> _Patterns:
    if not is_redactable(secret):
        return _Patterns(set(), set())
    whole = {
        encoded
        for encoding in list_encodings(secret.strip())
        for encoded in (encoding.encode(), _escape_json(encoding))
    }
    heads = {text[:_HEAD_BYTES] for text in (secret.encode(), _escape_json(secret)) if len(text) > _HEAD_BYTES}
    return _Patterns(whole, heads)


def _build_segments(names: Mapping[str, str], previous: list[_Segment]) -> list[_Segment]:
    """Reuse the `previous` segments that are still valid, so that adding a secret rebuilds only a small automaton."""
    segments = [segment for segment in previous if segment.names.items() <= names.items()]
    pending = set(names).difference(*(segment.names for segment in segments))
    if not pending:
        return segments
    while segments and len(segments[-1].names) < _SEGMENT_GROWTH * len(pending):
        pending.update(segments.pop().names)
    known_patterns = ChainMap(*(segment.patterns for segment in previous))
    return [*segments, _Segment({secret: names[secret] for secret in sorted(pending)}, known_patterns)]


class SecretMatcher:
    """Searches text or JSON, in time linear in its length and logarithmic in the number of secrets."""

    def __init__(self, names: Mapping[str, str], previous: SecretMatcher | None = None) -> None:
        """`names` maps each secret's value to its name. The automata of `previous` are reused where possible."""
        self.names = names
        self._segments: list[_Segment] = _build_segments(names, previous._segments if previous else [])

    def find_spans(self, text: bytes) -> list[Span]:
        """Return the known secrets and the tokens in order. Overlapping ones make one span, so no part is left."""
        spans = self.find_known_spans(text)
        if len(text) > CHUNK_BYTES or _ELLIPSIS in text:
            spans += self._find_truncated(text)
        spans += find_tokens(text)
        return spans and _merge_spans(spans)

    def find_known_spans(self, text: bytes) -> list[Span]:
        """Return the complete occurrences of the secrets in `names`."""
        spans: list[Span] = []
        for offset in range(0, len(text), CHUNK_BYTES):
            for segment in self._segments:
                if matches := segment.whole.find_spans(text, offset):
                    spans += _merge_spans(sorted(matches, key=lambda span: span[0] - span[1]))
        return spans

    def find_mask_name(self, text: bytes) -> str | None:
        """Return the name in a mask in `text` that this matcher could have produced, if there is one."""
        for offset in range(0, len(text), CHUNK_BYTES):
            for name in MASK_PATTERN.findall(text, offset, offset + CHUNK_BYTES + _MAX_MASK_BYTES):
                if name in self._mask_names:
                    return str(name, "utf-8")
        return None

    @cached_property
    def _mask_names(self) -> set[bytes]:
        return {name.encode() for name in (*TOKEN_NAMES, *self.names.values())}

    def redact_text(self, text: str) -> str:
        raw = text.encode(errors="surrogatepass")
        if spans := self.find_spans(raw):
            replacements = ((start, end, f"[REDACTED:{name}]".encode()) for start, end, name in spans)
            return replace_spans(raw, replacements).decode(errors="surrogatepass")
        return text

    def _find_truncated(self, text: bytes) -> Iterator[Span]:
        """Yield each word that starts as a secret does and ends in an ellipsis, as a preview in a list may.

        The rest of the word is not compared with the secret, or the redaction would reveal it character by character.
        """
        for offset, segment in product(range(0, len(text), CHUNK_BYTES), self._segments):
            search_end, covered_end = offset + CHUNK_BYTES + _HEAD_BYTES + _MAX_TRUNCATED_BYTES + len(_ELLIPSIS), -1
            if (ellipsis_index := text.find(_ELLIPSIS, offset, search_end)) < 0:
                continue
            for start, end, name in segment.heads.find_spans(text, offset):
                if ellipsis_index < end and (ellipsis_index := text.find(_ELLIPSIS, end, search_end)) < 0:
                    break
                if (
                    end > covered_end
                    and ellipsis_index - end <= _MAX_TRUNCATED_BYTES
                    and (rest := _WORD_REST.fullmatch(text, end, ellipsis_index))
                ):
                    yield start, (covered_end := rest.end(1)), name


def _merge_spans(spans: list[Span]) -> list[Span]:
    """Sort `spans` and join those that overlap. Of those with the same start, the first gives the name."""
    merged: list[Span] = []
    for span in sorted(spans, key=itemgetter(0)):
        if not merged or span[0] >= merged[-1][1]:
            merged.append(span)
        elif span[1] > merged[-1][1]:
            merged[-1] = merged[-1][0], span[1], merged[-1][2]
    return merged


def list_encodings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    url_encodings = {
        *(quote(secret, safe) for safe in ("", "/", "!*'()", "!*'();/?:@&=+$,#")),
        quote_plus(secret),
        quote_plus(secret, "*").replace("~", "%7E"),
    }
    base64_encodings = set(_iter_base64_encodings(secret.encode()))
    return {
        secret,
        # The console logs a multi-line value, such as a private key, one line at a time.
        *(line for line in secret.splitlines() if len(line) >= _MIN_LINE_LENGTH and " " not in line),
        _escape_json(secret).decode(),
        escaped,
        escaped.replace("/", r"\/"),
        html.escape(secret),
        *url_encodings,
        *(_PERCENT_ESCAPE.sub(lambda escape: escape[0].lower(), encoding) for encoding in url_encodings),
        *base64_encodings,
        *(encoding.replace("+", "-").replace("/", "_") for encoding in base64_encodings),
        *(quote(encoding, "") for encoding in base64_encodings),
    }


def _iter_base64_encodings(secret: bytes) -> Iterator[str]:
    """Yield the base64 of `secret` at each of the three byte alignments, without characters that depend on a prefix."""
    for prefix_length, skip_count in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(prefix_length) + secret).decode()
        yield encoded[skip_count : (prefix_length + len(secret)) * 4 // 3]
        yield encoded[skip_count:]
        yield encoded[skip_count:].rstrip("=")
    # The `base64` command wraps its output.
    yield from (line for line in base64.encodebytes(secret).decode().split() if len(line) >= _MIN_LINE_LENGTH)


def _escape_json(text: str) -> bytes:
    return orjson.dumps(text)[1:-1]
