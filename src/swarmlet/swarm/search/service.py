"""Runs searches. Each corpus's index is loaded on first use, refreshed before each search, and evicted when idle."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from swarmlet.storage.database import Database, Transaction
from swarmlet.swarm.search import tokenizer
from swarmlet.swarm.search.embeddings import Embedder
from swarmlet.swarm.search.repository import Corpus, SearchFilter

if TYPE_CHECKING:
    from swarmlet.swarm.search.index import SearchIndex

_IDLE_TIMEOUT_SECONDS = 1800
_CHANGE_BATCH_SIZE = 2000


class Searcher:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self._embedder = database, embedder
        self._indexes: dict[Corpus, SearchIndex] = {}
        self._eviction_timers: dict[Corpus, asyncio.TimerHandle] = {}
        self._locks: defaultdict[Corpus, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def search_corpus(
        self, corpus: Corpus, query: str, search_filter: SearchFilter, limit: int
    ) -> dict[str, float]:
        """Return similarities from 0 to 1 by id, best first.

        A row can change after it is ranked, so the caller must check again that it exists and is visible.
        """
        if not await self._database.lookup(corpus.get_latest_revision):
            return {}
        embeddings = await self._embedder.embed_query(query)
        model, vector = (embeddings.model, embeddings.vectors[0]) if embeddings else (None, None)

        def rank_entries(tx: Transaction) -> dict[str, float]:
            index = self._refresh_index(tx, corpus, model)
            return dict(index.rank_entries(tokenizer.encode_terms(query), vector, search_filter, limit))

        async def rank_with_lock() -> dict[str, float]:
            async with self._locks[corpus]:
                self._reset_eviction_timer(corpus)
                return await self._database.read(rank_entries)

        # A thread cannot be cancelled, so the lock must be held until `rank_entries` returns.
        return await asyncio.shield(rank_with_lock())

    def _refresh_index(self, tx: Transaction, corpus: Corpus, model: str | None) -> SearchIndex:
        from swarmlet.swarm.search.index import SearchIndex

        # Remove the index during the update, so that it is discarded if the update fails.
        index = self._indexes.pop(corpus, None)
        if index is None or index.needs_rebuild or (model and model != index.model):
            index = SearchIndex(model)
        while changes := corpus.list_changes(tx, index.revision, _CHANGE_BATCH_SIZE):
            index.apply_changes(changes)
        self._indexes[corpus] = index
        return index

    def _reset_eviction_timer(self, corpus: Corpus) -> None:
        if timer := self._eviction_timers.get(corpus):
            timer.cancel()
        self._eviction_timers[corpus] = asyncio.get_running_loop().call_later(
            _IDLE_TIMEOUT_SECONDS, self._indexes.pop, corpus, None
        )
