"""Runs the embedding model in a subprocess and embeds search entries in the background.

While the model is missing or failing, searches use terms only.
"""

import asyncio
import logging
import os
import re
import time
from base64 import b64decode
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import orjson
from sqlalchemy import bindparam, or_, select

from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.core.subprocess_pool import SubprocessExitedError, SubprocessPool, build_module_command
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.search.model_download_main import ONNX_FILES, TOKENIZER_FILE, find_onnx_file
from swarmlet.swarm.search.repository import EMBEDDINGS_CHANNEL, MAX_EMBEDDED_LENGTH, NO_MODEL, Corpus
from swarmlet.swarm.search.tables import search_entries

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_IDLE_TIMEOUT_SECONDS = 600
_EMBED_TIMEOUT_SECONDS = 30
_DOWNLOAD_TIMEOUT_SECONDS = 3600
_RETRY_DELAY_SECONDS = 300
_BATCH_SIZE = 4
"""Small, because a query may have to wait for one batch."""
_MAX_INLINE_BACKLOG = 32

_columns = search_entries.c
_SELECT_ENTRIES = select(_columns.corpus, _columns.id, _columns.written, _columns.opening).limit(bindparam("limit"))
_SELECT_WITHOUT_VECTOR = _SELECT_ENTRIES.where(_columns.model == NO_MODEL)
# Two ranges can use the index on `model`, and `!=` cannot.
_SELECT_WITH_OTHER_MODEL = _SELECT_ENTRIES.where(
    or_(_columns.model < bindparam("model"), _columns.model > bindparam("model"))
)


@dataclass(frozen=True)
class Embeddings:
    model: str
    """A hash of the ONNX file, so that a different file with the same name is a different model."""
    vectors: Sequence[bytes]


class EmbeddingModel:
    def __init__(self, settings: Settings) -> None:
        self._name = name = settings.embedding_model
        self._directory = Path(name).expanduser().resolve()
        self._pool: SubprocessPool | None = None
        self._disabled_until = float("inf") if name.lower() == "none" else 0.0
        if self._is_disabled or find_onnx_file(self._directory):
            return
        if self._directory.is_dir() or not _HUB_NAME.fullmatch(name):
            raise StartupError(
                f"SWARMLET_EMBEDDING_MODEL is `{name}`. It must be `none`, a Hugging Face name, "
                f"or a directory with {TOKENIZER_FILE} and one of {', '.join(ONNX_FILES)}."
            )
        self._directory = settings.data.resolve() / "models" / name

    async def download_files(self) -> None:
        """Download the model unless its files exist."""
        if self._is_disabled or self._pool or find_onnx_file(self._directory):
            return
        command = build_module_command("swarmlet.swarm.search.model_download_main", self._name, str(self._directory))
        # huggingface_hub reads its proxy, certificates and mirror from the environment.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SWARMLET_")}
        env |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        async with aclosing(SubprocessPool(command, size=1, env=env)) as downloader:
            if reason := await self._send_request(downloader, b"", _DOWNLOAD_TIMEOUT_SECONDS):
                self._disable_temporarily(f"cannot be downloaded ({reason.decode()})")

    async def embed_texts(self, texts: Sequence[str]) -> Embeddings | None:
        if self._is_disabled:
            return None
        if self._pool is None:
            if not (onnx_file := find_onnx_file(self._directory)):
                return None
            command = build_module_command(
                "swarmlet.swarm.search.embeddings_main", str(self._directory / TOKENIZER_FILE), str(onnx_file)
            )
            self._pool = SubprocessPool(
                command, size=1, env={"OPENBLAS_NUM_THREADS": "1"}, idle_seconds=_IDLE_TIMEOUT_SECONDS
            )
        if not (frame := await self._send_request(self._pool, orjson.dumps(texts), _EMBED_TIMEOUT_SECONDS)):
            return None
        response = orjson.loads(frame)
        if "error" in response:
            self._disable_temporarily(f"cannot be run ({response['error']})")
            return None
        return Embeddings(response["model"], [b64decode(vector) for vector in response["vectors"]])

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    @property
    def _is_disabled(self) -> bool:
        return time.monotonic() < self._disabled_until

    async def _send_request(self, pool: SubprocessPool, request: bytes, timeout_seconds: float) -> bytes | None:
        try:
            return await pool.send_request(request, timeout_seconds=timeout_seconds)
        except TimeoutError:
            self._disable_temporarily(f"timed out after {timeout_seconds} s")
        except SubprocessExitedError:
            self._disable_temporarily("process exited")
        return None

    def _disable_temporarily(self, reason: str) -> None:
        logger.warning("The embedding model %s %s. Searches use terms only.", self._name, reason)
        self._disabled_until = time.monotonic() + _RETRY_DELAY_SECONDS


class Embedder:
    def __init__(self, database: Database, model: EmbeddingModel) -> None:
        self._database, self._model = database, model
        self._has_reembedded = False
        self._has_work = asyncio.Event()

    async def embed_query(self, query: str) -> Embeddings | None:
        """Embed `query`, and a small backlog too, so that entries that were just stored are ranked with vectors."""
        embeddings = await self._model.embed_texts([query[:MAX_EMBEDDED_LENGTH]])
        backlog = await self._list_without_vector(_MAX_INLINE_BACKLOG + 1) if embeddings else []
        if 0 < len(backlog) <= _MAX_INLINE_BACKLOG:
            await self._embed_entries(backlog)
        if len(backlog) > _MAX_INLINE_BACKLOG or not self._has_reembedded:
            self._has_work.set()
        return embeddings

    async def run_embedding_loop(self) -> None:
        with self._database.listen(EMBEDDINGS_CHANNEL) as self._has_work:
            while await self._has_work.wait():
                self._has_work.clear()
                try:
                    await self._embed_backlog()
                except Exception:
                    logger.exception("Embedding search entries failed")

    async def _embed_backlog(self) -> None:
        await self._model.download_files()
        if not (probe := await self._model.embed_texts([])):
            return
        async with self._database.advisory_lock(EMBEDDINGS_CHANNEL):
            model = probe.model
            while entries := await self._list_without_vector(_BATCH_SIZE) or await self._list_with_other_model(model):
                if not await self._embed_entries(entries):
                    return

    async def _list_without_vector(self, limit: int) -> list[Row]:
        return await self._database.lookup(lambda tx: tx.all(_SELECT_WITHOUT_VECTOR, limit=limit))

    async def _list_with_other_model(self, model: str) -> list[Row]:
        """Re-embedding runs once per process. Otherwise two servers with different models would alternate forever."""
        if self._has_reembedded:
            return []
        entries = await self._database.read(lambda tx: tx.all(_SELECT_WITH_OTHER_MODEL, model=model, limit=_BATCH_SIZE))
        self._has_reembedded = not entries
        return entries

    async def _embed_entries(self, entries: Sequence[Row]) -> bool:
        if not (embeddings := await self._model.embed_texts([entry["opening"] for entry in entries])):
            return False

        def store_vectors(tx: Transaction) -> None:
            # Sort by corpus, so that all servers acquire the corpus locks in the same order.
            for entry, vector in sorted(
                zip(entries, embeddings.vectors, strict=True), key=lambda pair: pair[0]["corpus"]
            ):
                Corpus(entry["corpus"]).set_vector(tx, entry, embeddings.model, vector)

        await self._database.write(store_vectors)
        return True
