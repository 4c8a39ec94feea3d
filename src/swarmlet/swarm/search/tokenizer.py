"""Converts text to search terms. There is no query syntax: no character has a special meaning."""

import hashlib
import re
import struct
import threading
import unicodedata
from collections import Counter
from functools import lru_cache

from Stemmer import Stemmer

# A term has 64 bits: the stem's hash, the slot that the index assigns, and the stem's occurrence count.
COUNT_BITS, SLOT_BITS = 4, 24
STEM_SHIFT = COUNT_BITS + SLOT_BITS
MAX_COUNT = 2**COUNT_BITS - 1

_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese have no spaces between words, so each character is one word."""
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|(?:[^\W_{_UNSPACED_SCRIPTS}]|[\u0900-\u0963\u0966-\u0dff]){{1,80}}")
_ACCENT_OR_CLITIC = re.compile(r"[\u0300-\u036f]|(?<=\w)['\u2019](?:s|d|m|ll|re|ve)\b")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STOP_WORD = re.compile(
    "a|about|am|an|and|are|as|at|be|been|but|by|can|could|did|do|does|for|from|had|has|have|how|i|if|in|into|is|it|its"
    "|me|my|of|on|or|our|should|so|than|that|the|their|them|then|there|these|they|this|those|to|us|was|we|were|what"
    "|when|where|which|who|why|will|with|would|you|your"
)

_stemmer, _stemmer_lock = Stemmer("english", 0), threading.Lock()


def encode_terms(text: str) -> bytes:
    """Return one little-endian term per distinct stem. Terms are stored, so a change here requires a migration."""
    counts: Counter[int] = Counter()
    for word, count in Counter(_WORD.findall(_ACCENT_OR_CLITIC.sub("", unicodedata.normalize("NFKD", text)))).items():
        for stem in _hash_stems(word):
            counts[stem] += count
    return struct.pack(f"<{len(counts)}Q", *(stem | min(count, MAX_COUNT) for stem, count in counts.items()))


@lru_cache(maxsize=8192)
def _hash_stems(word: str) -> tuple[int, ...]:
    """Hash the stems of `word` and its parts, so that `github` matches `GitHub` and `retries` matches `retryCount`."""
    forms = {form.casefold() for form in (word, *_CAMEL_CASE_BOUNDARY.split(word))}
    with _stemmer_lock:
        stems = _stemmer.stemWords(sorted(form for form in forms if not _STOP_WORD.fullmatch(form)))
    hashes = (int.from_bytes(hashlib.blake2b(stem.encode(), digest_size=8).digest()) for stem in stems)
    return tuple(stem_hash >> STEM_SHIFT << STEM_SHIFT for stem_hash in hashes)
