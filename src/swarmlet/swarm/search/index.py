"""An in-memory index of one corpus. Ranking outside SQL is fast and gives the same result on both databases.

Each entry has a slot, which is its index in the arrays. An update allocates a new slot and marks the old one dead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swarmlet.storage.statements import Row
from swarmlet.swarm.search.repository import SearchFilter
from swarmlet.swarm.search.tokenizer import COUNT_BITS, MAX_COUNT, SLOT_BITS, STEM_SHIFT

Slots = NDArray[np.intp]
Scores = NDArray[np.floating[Any]]

_METADATA_DTYPE = np.dtype(
    [("written", "i8"), ("audience", "i4"), ("kind", "i4"), ("length", "f4"), ("norm", "f4"), ("live", "?")], align=True
)
_BELOW_STEM_MASK = np.uint64(2**STEM_SHIFT - 1)
_VECTOR_BATCH_SIZE = 256
"""Small enough for a batch of float vectors to fit in the CPU cache."""

_DENSITY_WEIGHT = 0.2
_HIGHER_SCORE_WEIGHT = 0.7
_MIN_COSINE = 0.2
"""Unrelated texts rarely reach this cosine."""


class SearchIndex:
    def __init__(self, model: str | None) -> None:
        self.model = model
        """Vectors from other models are ignored."""
        self.revision = 0
        self._ids: list[str] = []
        self._slots: dict[str, int] = {}
        self._label_codes: dict[str, int] = {}
        self._metadata = np.zeros(0, _METADATA_DTYPE)
        self._vectors = np.zeros((0, 0), np.int8)
        self._postings: list[NDArray[np.uint64]] = []
        """Sorted runs of terms, each term with its slot. A run is over twice as long as the next."""

    @property
    def needs_rebuild(self) -> bool:
        return len(self._ids) > 2 * len(self._slots) + 1000

    def apply_changes(self, changes: Sequence[Row]) -> None:
        self._metadata["live"][[self._slots.pop(row["id"]) for row in changes if row["id"] in self._slots]] = False
        if added := [row for row in changes if row["model"] is not None]:
            self._add_entries(added)
        self.revision = changes[-1]["revision"]

    def _add_entries(self, rows: Sequence[Row]) -> None:
        first, end = len(self._ids), len(self._ids) + len(rows)
        self._ids += [row["id"] for row in rows]
        self._slots.update(zip(self._ids[first:], range(first, end), strict=True))
        self._metadata = _ensure_capacity(self._metadata, end)
        metadata = self._metadata[first:end]
        metadata["live"], metadata["written"] = True, [row["written"] for row in rows]
        for label in ("audience", "kind"):
            metadata[label] = [self._label_codes.setdefault(row[label], len(self._label_codes)) for row in rows]

        terms = np.frombuffer(b"".join(row["terms"] for row in rows), "<u8")
        row_indexes = np.repeat(np.arange(len(rows)), [len(row["terms"]) // terms.itemsize for row in rows])
        metadata["length"] = np.bincount(row_indexes, terms & MAX_COUNT, len(rows))
        run = np.sort(terms | (row_indexes + first).astype(np.uint64) << COUNT_BITS)
        while self._postings and len(self._postings[-1]) <= 2 * len(run):
            run = np.concatenate([self._postings.pop(), run])
            run.sort(kind="stable")
        self._postings.append(run)

        if embedded := {slot: row["vector"] for slot, row in enumerate(rows, first) if row["model"] == self.model}:
            vectors = np.frombuffer(b"".join(embedded.values()), np.int8).reshape(len(embedded), -1)
            self._vectors = _ensure_capacity(self._vectors if self._vectors.size else vectors[:0], end)
            self._vectors[list(embedded)] = vectors
            self._metadata["norm"][list(embedded)] = np.linalg.norm(vectors.astype(np.float32), axis=1)

    def rank_entries(
        self, terms: bytes, vector: bytes | None, search_filter: SearchFilter, limit: int
    ) -> list[tuple[str, float]]:
        """Return up to `limit` pairs of id and similarity, best first. Ties are ordered newest first."""
        metadata = self._metadata[: len(self._ids)]
        visible = metadata["live"].copy()
        if search_filter.audiences is not None:
            visible &= np.isin(
                metadata["audience"], [self._label_codes.get(key, -1) for key in search_filter.audiences]
            )
        if search_filter.kind is not None:
            visible &= metadata["kind"] == self._label_codes.get(search_filter.kind, -1)
        if search_filter.ids is not None:
            visible &= np.isin(np.arange(len(metadata)), [self._slots.get(key, -1) for key in search_filter.ids])
        similarity = self._compute_term_scores(terms, visible)
        if vector:
            embedded = np.flatnonzero(visible & (metadata["norm"] > 0))
            similarity[embedded] = _combine_scores(similarity[embedded], self._compute_cosines(vector, embedded))
        matches = np.flatnonzero(visible & (similarity > 0))
        # Round so that floating-point summation order cannot break ties.
        scores = similarity[matches].round(4)
        if len(matches) > limit:
            is_top = scores >= np.partition(scores, -limit)[-limit]
            matches, scores = matches[is_top], scores[is_top]
        order = np.lexsort((-metadata["written"][matches], -scores))[:limit]
        return [(self._ids[slot], float(score)) for slot, score in zip(matches[order], scores[order], strict=True)]

    def _compute_term_scores(self, terms: bytes, visible: NDArray[np.bool_]) -> Scores:
        """Return each text's IDF-weighted coverage of the query, reduced by its proportion of other terms.

        IDF is computed over the `visible` texts only, so a score leaks nothing about other texts.
        """
        stems = np.frombuffer(terms, "<u8") & ~_BELOW_STEM_MASK
        spans = [
            (run, run.searchsorted(stems), run.searchsorted(stems | _BELOW_STEM_MASK, "right"))
            for run in self._postings
        ]
        coverage, match_counts = np.zeros(len(visible)), np.zeros(len(visible))
        text_count, total_idf = np.count_nonzero(visible), 0.0
        for index in range(len(stems) if text_count else 0):
            postings = np.concatenate([run[starts[index] : ends[index]] for run, starts, ends in spans]).view(np.intp)
            slots = postings >> COUNT_BITS & 2**SLOT_BITS - 1
            idf = np.log((text_count + 1) / (max(1, int(np.count_nonzero(visible[slots]))) - 0.5))
            total_idf += idf
            np.add.at(coverage, slots, idf)
            np.add.at(match_counts, slots, (postings & MAX_COUNT).astype(float))
        matches = np.flatnonzero(coverage)
        density = match_counts[matches] / self._metadata["length"][matches]
        coverage[matches] = (coverage[matches] / total_idf) ** (1 - _DENSITY_WEIGHT) * density**_DENSITY_WEIGHT
        return coverage

    def _compute_cosines(self, vector: bytes, slots: Slots) -> Scores:
        query = np.frombuffer(vector, np.int8).astype(np.float32)
        products = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _VECTOR_BATCH_SIZE):
            batch = slice(start, start + _VECTOR_BATCH_SIZE)
            products[batch] = self._vectors.take(slots[batch], axis=0).astype(np.float32) @ query
        cosines: Scores = products / (self._metadata["norm"][slots] * np.linalg.norm(query))
        return cosines.clip(0, 1)


def _combine_scores(term_scores: Scores, cosines: Scores) -> Scores:
    """Either score can produce a match, but a result near 1 requires both."""
    higher, lower = np.maximum(term_scores, cosines), np.minimum(term_scores, cosines)
    is_related = (term_scores > 0) | (cosines >= _MIN_COSINE)
    return np.where(is_related, _HIGHER_SCORE_WEIGHT * higher + (1 - _HIGHER_SCORE_WEIGHT) * lower, 0)


def _ensure_capacity(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    if row_count <= len(array):
        return array
    resized = np.zeros((row_count * 3 // 2, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized
