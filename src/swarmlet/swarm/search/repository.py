"""Search entries. A feature updates its corpus in the transaction that changes its own rows."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select, update

from swarmlet.core import clock
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.search import tokenizer
from swarmlet.swarm.search.tables import search_entries

SHARED_AUDIENCE = ""
"""The audience of entries that all agents can find."""
NO_MODEL = ""
EMBEDDINGS_CHANNEL = "embeddings"
MAX_EMBEDDED_LENGTH = 2000


_columns = search_entries.c
_IN_CORPUS = _columns.corpus == bindparam("in_corpus")
_SELECT_LATEST_REVISION = select(func.max(_columns.revision).label("revision")).where(_IN_CORPUS)
_UPSERT = Upsert(search_entries, update_columns=[column.name for column in _columns if not column.primary_key])
_UPDATE = update(search_entries).where(_IN_CORPUS, _columns.id == bindparam("entry"))
_UPDATE_IF_CURRENT = _UPDATE.where(_columns.written == bindparam("as_written"), _columns.removed_at.is_(None))
_SELECT_CHANGES = (
    select(*_columns["id", "revision", "written", "audience", "kind", "model", "terms", "vector"])
    .where(_IN_CORPUS, _columns.revision > bindparam("after"))
    .order_by(_columns.revision)
    .limit(bindparam("limit"))
)


@dataclass(frozen=True, kw_only=True)
class SearchFilter:
    """Restricts a search. A field that is None does not filter."""

    audiences: Collection[str] | None = None
    kind: str | None = None
    ids: Collection[str] | None = None


@dataclass(frozen=True)
class Corpus:
    name: str
    """Stored in `search_entries.corpus`, so it must not change."""
    embeds_on_write: bool = False
    """Whether a write downloads and starts the model. If false, the first search does."""

    def upsert_entry(
        self, tx: Transaction, id: str, text: str, *, audience: str = SHARED_AUDIENCE, kind: str = ""
    ) -> None:
        """`audience` is `SHARED_AUDIENCE` or an agent id. A search can filter by `kind`."""
        terms = tokenizer.encode_terms(text)
        revision = self._allocate_revision(tx)
        tx.one(
            _UPSERT,
            corpus=self.name,
            id=id,
            revision=revision,
            written=revision,
            audience=audience,
            kind=kind,
            removed_at=None,
            model=NO_MODEL,
            terms=terms,
            vector=None,
            opening=text[:MAX_EMBEDDED_LENGTH],
        )
        if self.embeds_on_write:
            tx.notify_after_commit(EMBEDDINGS_CHANNEL)

    def delete_entry(self, tx: Transaction, id: str) -> None:
        tombstone = {"removed_at": clock.now_ms(), "model": None, "terms": b"", "vector": None, "opening": ""}
        tx.run(_UPDATE, in_corpus=self.name, entry=id, revision=self._allocate_revision(tx), **tombstone)

    def set_vector(self, tx: Transaction, entry: Row, model: str, vector: bytes) -> None:
        """Store `vector`, unless the text changed after `entry` was read."""
        condition = {"in_corpus": self.name, "entry": entry["id"], "as_written": entry["written"]}
        tx.run(_UPDATE_IF_CURRENT, **condition, revision=self._allocate_revision(tx), model=model, vector=vector)

    def list_changes(self, tx: Transaction, after_revision: int, limit: int) -> list[Row]:
        return tx.all(_SELECT_CHANGES, in_corpus=self.name, after=after_revision, limit=limit)

    def get_latest_revision(self, tx: Transaction) -> int:
        return tx.scalar(_SELECT_LATEST_REVISION, in_corpus=self.name) or 0

    def _allocate_revision(self, tx: Transaction) -> int:
        tx.acquire_lock(f"search:{self.name}")
        return self.get_latest_revision(tx) + 1
