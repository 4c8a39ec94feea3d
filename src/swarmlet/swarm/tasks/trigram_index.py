"""An n-gram index that selects candidates for a task search. The search condition is still applied to them.

Tasks are indexed in blocks by `seq`, once a block is full. Each n-gram of bytes hashes to a bucket. An index row is a
bitmap of the tasks in one block that have an n-gram in one bucket. A task's text, title and id never change, except for
the text of an open follow-up or continuation, which is therefore added to all buckets.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, and_, bindparam, delete, func, select

from swarmlet.core.periodic_jobs import PeriodicJob
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import is_in_list
from swarmlet.storage.statements import Upsert
from swarmlet.swarm.tasks.models import CONTINUATION_TYPES, FOLLOW_UP_TYPE
from swarmlet.swarm.tasks.tables import is_open, task_trigrams, tasks

if TYPE_CHECKING:
    from numpy.typing import NDArray

BLOCK_SIZE = 4096
BUCKET_COUNT = 4096
MAX_HASHED_LENGTH = 20_000
"""A longer text would be in nearly every bucket, so it is added to all buckets without hashing."""
MAX_SORTED_MATCHES = 1000
_HASHES = ((5, 0x9E3779B1), (3, 0x85EBCA6B), (3, 0xC2B2AE35))
"""N-gram lengths and hash multipliers.

5-grams distinguish a phrase from its words. Trigrams are hashed twice, because a short word has few of them.
"""
MIN_SEARCH_LENGTH = min(length for length, _ in _HASHES)
_MAX_QUERY_BUCKETS, _BUCKET_BATCH_SIZE = 16, 4
_MAX_CANDIDATES = 120_000
"""Above this, scanning for the first matches is faster than reading the candidate list."""
_BATCH_SIZE = 128

_c, _slot = tasks.c, task_trigrams.c.slot
_IN_RANGE = (_c.seq >= bindparam("start"), _c.seq < bindparam("end"))
_SELECT_MAX_SEQ = select(func.max(_c.seq).label("seq"))
_SELECT_MIN_SEQ = select(func.min(_c.seq).label("seq")).where(*_IN_RANGE)
_IS_TEXT_FINAL = ~is_open | and_(*map(_c.task_type.is_distinct_from, (FOLLOW_UP_TYPE, *CONTINUATION_TYPES)))
_SELECT_TEXTS = select(_c.seq, _c.task, _c.title, _c.id).where(
    *_IN_RANGE, _IS_TEXT_FINAL, func.length(_c.task) <= MAX_HASHED_LENGTH
)
_SELECT_MAX_SLOT = select(func.max(_slot).label("slot"))
_SELECT_BITMAPS = select(task_trigrams).where(is_in_list(_slot, "slots"))
_UPSERT_BITMAP = Upsert(task_trigrams, ["bits"])
_DELETE_BITMAPS = delete(task_trigrams).where(_slot >= bindparam("start"), _slot < bindparam("end"))


@dataclass(frozen=True)
class SearchPrefilter:
    """Conditions that speed up a query without changing its result, and their parameters."""

    page_conditions: Sequence[ColumnElement[bool]] = ()
    count_conditions: Sequence[ColumnElement[bool]] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)


def build_prefilter(tx: Transaction, text: str | None, conditions: Sequence[ColumnElement[bool]]) -> SearchPrefilter:
    """Return the prefilter for a query with `conditions`, one of which is that the task contains `text`."""
    seqs = find_candidates(tx, text) if text else None
    if seqs is None:
        return SearchPrefilter()
    is_candidate = is_in_list(_c.seq, "seqs")
    matches = tx.all(select(_c.seq).where(is_candidate, *conditions).limit(MAX_SORTED_MATCHES + 1), seqs=seqs)
    if len(matches) <= MAX_SORTED_MATCHES:
        return SearchPrefilter([is_candidate], [is_candidate], {"seqs": [row["seq"] for row in matches]})
    # Too many to sort. `+ 0` makes the query scan the index for its ORDER BY and stop when the page is full.
    return SearchPrefilter([is_in_list(_c.seq + 0, "seqs")], [is_candidate], {"seqs": seqs})


def find_candidates(tx: Transaction, text: str) -> list[int] | None:
    """Return the `seq` of each task that may contain `text`, or None if the index cannot narrow the search."""
    search_bytes, block_count = _normalize_text(text), _count_indexed_blocks(tx)
    if len(search_bytes) < MIN_SEARCH_LENGTH or not block_count:
        return None
    import numpy as np

    buckets = np.concatenate([np.unique(hashes) for hashes in _compute_buckets(search_bytes)])[:_MAX_QUERY_BUCKETS]
    indexed_seqs = [
        block * BLOCK_SIZE
        + np.flatnonzero(np.unpackbits(np.frombuffer(bits.to_bytes(BLOCK_SIZE // 8), np.uint8)).view(bool))
        for block, bits in _intersect_buckets(tx, buckets.tolist(), range(block_count)).items()
        if bits
    ]
    unindexed_seqs = np.arange(block_count * BLOCK_SIZE, (tx.scalar(_SELECT_MAX_SEQ) or 0) + 1)
    seqs = np.concatenate([*indexed_seqs, unindexed_seqs])
    return seqs.tolist() if len(seqs) <= _MAX_CANDIDATES else None


def _intersect_buckets(tx: Transaction, buckets: list[int], blocks: Iterable[int]) -> dict[int, int]:
    """Return, by block, the bitmap of tasks that are in all `buckets`.

    A block is not narrowed further once reading its tasks is cheaper than reading more bitmaps.
    """
    bitmaps: dict[int, int] = {}
    for start in range(0, len(buckets), _BUCKET_BATCH_SIZE):
        batch = buckets[start : start + _BUCKET_BATCH_SIZE]
        for row in tx.all(
            _SELECT_BITMAPS, slots=[block * BUCKET_COUNT + bucket for block in blocks for bucket in batch]
        ):
            block = row["slot"] // BUCKET_COUNT
            bitmaps[block] = bitmaps.get(block, -1) & int.from_bytes(row["bits"])
        blocks = [block for block, bits in bitmaps.items() if bits.bit_count() > _BUCKET_BATCH_SIZE]
    return bitmaps


def delete_block_if_empty(tx: Transaction, block: int) -> None:
    if tx.scalar(_SELECT_MIN_SEQ, start=block * BLOCK_SIZE, end=(block + 1) * BLOCK_SIZE) is None:
        tx.run(_DELETE_BITMAPS, start=block * BUCKET_COUNT, end=(block + 1) * BUCKET_COUNT)


@PeriodicJob
async def index_tasks(services: Services) -> None:
    """Index each full block. A block is used once its last row is written.

    Two servers may write the same block, and either server's rows are valid.
    """
    database = services.database
    while (block := await database.read(_find_unindexed_block)) is not None:
        rows = await database.read(partial(_build_block_bitmaps, block))
        for start in range(0, BUCKET_COUNT, _BATCH_SIZE):
            await database.write(
                partial(_store_bitmaps, block * BUCKET_COUNT + start, rows[start : start + _BATCH_SIZE])
            )


def _count_indexed_blocks(tx: Transaction) -> int:
    return int((tx.scalar(_SELECT_MAX_SLOT) or 0) + 1) // BUCKET_COUNT


def _find_unindexed_block(tx: Transaction) -> int | None:
    full_block_count = (tx.scalar(_SELECT_MAX_SEQ) or 0) // BLOCK_SIZE
    first_seq: int | None = tx.scalar(
        _SELECT_MIN_SEQ, start=_count_indexed_blocks(tx) * BLOCK_SIZE, end=full_block_count * BLOCK_SIZE
    )
    return None if first_seq is None else first_seq // BLOCK_SIZE


def _build_block_bitmaps(block: int, tx: Transaction) -> list[bytes]:
    import numpy as np

    size = min(_BATCH_SIZE, BLOCK_SIZE)
    packed = np.concatenate(
        [_build_packed_bits(tx, start, size) for start in range(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE, size)]
    )
    return [bits.tobytes() for bits in packed.T]


def _build_packed_bits(tx: Transaction, start: int, size: int) -> NDArray[Any]:
    """Return the bits of `size` tasks, eight tasks per row. Unpacking a whole block would take 16 MB."""
    import numpy as np

    # A task that is not read here stays in every bucket: on PostgreSQL it may be committed later.
    membership = np.ones((size, BUCKET_COUNT), bool)
    if rows := tx.all(_SELECT_TEXTS, start=start, end=start + size):
        texts = [_normalize_text(f"{row['task']}\n{row['title'] or ''}\n{row['id']}") for row in rows]
        indexes = np.array([row["seq"] - start for row in rows])
        membership[indexes] = False
        row_offsets = np.repeat(indexes * BUCKET_COUNT, [len(text) for text in texts])
        for buckets in _compute_buckets(b"".join(texts)):
            membership.ravel()[row_offsets[: len(buckets)] + buckets] = True
    # Equivalent to `packbits` along the first axis, which is much slower.
    weights = 1 << np.arange(8, dtype=np.uint8)[::-1]
    packed: NDArray[Any] = np.einsum("tib,i->tb", membership.view(np.uint8).reshape(-1, 8, BUCKET_COUNT), weights)
    return packed


def _store_bitmaps(first_slot: int, rows: list[bytes], tx: Transaction) -> None:
    for slot, bits in enumerate(rows, first_slot):
        tx.run(_UPSERT_BITMAP, slot=slot, bits=bits)


def _normalize_text(text: str) -> bytes:
    """Replace NUL as the databases do, and fold case. Stored rows depend on this."""
    return text.replace("\0", "\ufffd").casefold().encode()


def _compute_buckets(text: bytes) -> Iterator[NDArray[Any]]:
    """For each of `_HASHES`, yield the bucket of the n-gram at each byte offset. Stored rows depend on this."""
    import numpy as np

    byte_values = np.frombuffer(text, np.uint8)
    for length, factor in _HASHES:
        hashes = np.zeros(max(len(text) - length + 1, 0), np.uint32)
        for offset in range(length):
            hashes ^= byte_values[offset : offset + len(hashes)]
            hashes *= np.uint32(factor)
        yield (hashes >> 20) & (BUCKET_COUNT - 1)
