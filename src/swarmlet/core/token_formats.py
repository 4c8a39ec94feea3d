"""Finds vendors' tokens by their format, and tells them from identifiers that have the same prefix."""

import re
import string
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

Span = tuple[int, int, str]
"""The start offset, end offset and name of a secret."""

CHUNK_BYTES = 128 << 10
"""The most text that one native call searches, which bounds its list of matches and its time with the GIL."""
_MAX_TOKEN_BYTES = 32 << 10
_MAX_SCORED_BYTES = 128
_MAX_PREFIXES_PER_CHUNK = 500

_CHARACTER_WEIGHTS = {"aeiounrstlcd": 9, "bfghkmpvwy-_": 7, string.ascii_uppercase + "jqxz": 3}
"""How typical each character is of an identifier, compared with random text. Any other, such as a digit, has 0."""
_WEIGHT_TABLE = bytes(
    next((weight for characters, weight in _CHARACTER_WEIGHTS.items() if chr(byte) in characters), 0)
    for byte in range(256)
)
_MIN_MEAN_WEIGHT = 6.3
"""Words average about 7.7 and random base62 text 4.5. One random token of 36 characters in 20,000 reaches this."""
_NOT_WORDS = re.compile(rb"[0-9a-f]++\Z|abcdefg|(.)\1{4}|[a-z]*+(?:[0-9]++[a-z]++){3}")

# A prefix counts at the start of a word, so not in `task-`. An escape such as `\n`, `%20` or a colour ends a word too.
_WORD_START = (
    r"(?:(?<![A-Za-z0-9]{0})|(?<=[\[;0-9][0-9]m{0})|(?<=\\[bfnrt]{0})|(?<=%[0-9A-F]{{2}}{0})"
    r"|(?<=\\u00[01][0-9a-f]{0}))"
)
_ALPHANUMERIC, _URL_SAFE = "[A-Za-z0-9]", "[A-Za-z0-9_-]"
# Each is a name, prefixes, the start of the body and its rest. A match whose group is an identifier is no token.
_FORMAT_DEFINITIONS = (
    ("github_pat", "github_pat_", f"{_ALPHANUMERIC}{{20}}", r"(\w++)"),
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_", f"{_ALPHANUMERIC}{{20}}", f"({_ALPHANUMERIC}++)"),
    ("gitlab_pat", "glpat-", f"{_URL_SAFE}{{20}}", f"({_URL_SAFE}++)"),
    ("anthropic_key", "sk-ant-", f"{_URL_SAFE}{{20}}", f"({_URL_SAFE}++)"),
    ("openai_proj_key", "sk-proj-", f"{_URL_SAFE}{{20}}", f"({_URL_SAFE}++)"),
    ("openrouter_key", "sk-or-", f"{_URL_SAFE}{{20}}", f"({_URL_SAFE}++)"),
    ("sk_key", "sk-", f"{_ALPHANUMERIC}{{20}}", f"({_ALPHANUMERIC}++)"),
    ("npm_token", "npm_", f"{_ALPHANUMERIC}{{20}}", f"({_ALPHANUMERIC}++)"),
    ("slack_token", "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs-", "[0-9][A-Za-z0-9-]{9}", "[A-Za-z0-9-]++"),
    ("slack_token", "xapp-", "[0-9][A-Za-z0-9-]{9}", "([A-Za-z0-9-]++)"),
    ("linear_api", "lin_api_", f"{_ALPHANUMERIC}{{20}}", f"({_ALPHANUMERIC}++)"),
    ("aws_access_key", "AKIA", r"[A-Z0-9]{16}\b", ".{16}"),
    ("google_api_key", "AIza", f"{_URL_SAFE}{{35}}(?!{_URL_SAFE})", "(.{35})"),
    # The header stops at the next `eyJ`, or a long run of them would be read to its end from each.
    ("jwt", "eyJ", f"(?!eyJ){_URL_SAFE}{{8}}", rf"(?:[A-Za-df-z0-9_-]++|e(?!yJ))++(?:\.{_URL_SAFE}{{8,}}+){{2}}"),
    ("swarmlet_token", "swa_ swo_", f"{_URL_SAFE}{{43}}(?!{_URL_SAFE})", "(.{43})"),
    ("AGENT_SWARM_API_KEY", "swr_", "[0-9a-f]{48}", ".{48}"),
    (
        "private_key",
        "-----BEGIN",
        "[A-Z ]{1,20}PRIVATE KEY-----",
        r"[A-Z ]++-----[\w+/=\s\\]{64,}+-----END[A-Z ]{1,32}-----",
    ),
)


class _TokenFormat(NamedTuple):
    name: str
    pattern: re.Pattern[bytes]


# Each pattern starts with a literal, which `re` searches for without running the rest.
_FORMATS = {
    prefix.encode(): _TokenFormat(name, re.compile(f"{prefix}(?={start}){_WORD_START.format(prefix)}{body}".encode()))
    for name, prefixes, start, body in _FORMAT_DEFINITIONS
    for prefix in prefixes.split()
}
_PREFIXES = tuple(_FORMATS)
_MAX_PREFIX_BYTES = max(map(len, _PREFIXES))
TOKEN_NAMES = frozenset(name for name, _ in _FORMATS.values())


def is_identifier(text: bytes) -> bool:
    """Return whether `text` consists of words, as `toggleableContentWrapper` does and a random string does not."""
    text = text[:_MAX_SCORED_BYTES]
    return sum(text.translate(_WEIGHT_TABLE)) >= _MIN_MEAN_WEIGHT * len(text) and not _NOT_WORDS.match(text)


def find_tokens(text: bytes) -> list[Span]:
    """Return the tokens in `text`, in no particular order."""
    if len(text) <= CHUNK_BYTES and not _search_all_prefixes(text, True):
        return []
    spans: list[Span] = []
    prefixes, scanned_until = _PREFIXES, dict[bytes, int]()
    for offset in range(0, len(text), CHUNK_BYTES):
        starts: dict[bytes, list[int]] = {}
        chunk = text[offset : offset + CHUNK_BYTES + _MAX_PREFIX_BYTES]
        for index, start, _ in _build_prefix_search(prefixes)(chunk, True):
            starts.setdefault(prefixes[index], []).append(offset + start)
        for prefix, positions in starts.items():
            start, end = max(positions[0], scanned_until.get(prefix, 0)), positions[-1] + 1
            if len(positions) > _MAX_PREFIXES_PER_CHUNK:
                # Listing so many matches costs more than letting the pattern scan the rest of the text.
                prefixes, end = tuple(other for other in prefixes if other != prefix), len(text)
            while start < end:
                start = scanned_until[prefix] = _scan_range(
                    _FORMATS[prefix], text, start, min(end, start + CHUNK_BYTES), spans
                )
    return spans


@lru_cache(maxsize=64)
def _build_prefix_search(prefixes: tuple[bytes, ...]) -> Callable[[bytes, bool], list[tuple[int, int, int]]]:
    return BytesAhoCorasick(prefixes).find_matches_as_indexes


_search_all_prefixes = _build_prefix_search(_PREFIXES)


def _scan_range(token_format: _TokenFormat, text: bytes, range_start: int, range_end: int, spans: list[Span]) -> int:
    """Append to `spans` the tokens that start in the range. Return the offset at which to continue."""
    name, pattern = token_format
    end, search_end = range_end, range_end + _MAX_TOKEN_BYTES
    for match in pattern.finditer(text, range_start, search_end):
        if (start := match.start()) >= range_end:
            break
        if (end := match.end()) == search_end:
            end = (pattern.match(text, start) or match).end()
        if not (match.lastindex and is_identifier(match[1])):
            spans.append((start, end, name))
    return max(end, range_end)
