"""Queries on memories, with their access checks."""

import hashlib
from collections.abc import Sequence
from typing import Literal
from uuid import uuid4

from sqlalchemy import bindparam, delete, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError, ForbiddenError, NotFoundError
from swarmlet.core.identity import OPERATOR_ID, Caller, Role
from swarmlet.core.models import Result
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.memory.tables import MEMORY_CORPUS, memories, memory_ratings
from swarmlet.swarm.search.repository import SHARED_AUDIENCE

MAX_CONTENT_LENGTH = 100_000
MAX_NAME_LENGTH = 200

Scope = Literal["agent", "swarm"]
Source = Literal["manual", "file_index", "session_summary", "task_completion"]


class Memory(Result):
    id: str
    agent_id: str | None
    """The author. Null for the operator."""
    scope: Scope
    key: str
    name: str
    content: str
    summary: str | None
    source: Source
    source_task_id: str | None
    tags: list[str]
    version: int
    access_count: int
    created_at: str
    updated_at: str
    accessed_at: str
    expires_at: str | None


_columns = memories.c
_HAS_ID = _columns.id == bindparam("memory")
_SELECT_BY_ID = select(memories).where(_HAS_ID)
_SELECT_ID_BY_KEY = select(_columns.id).where(
    _columns.audience == bindparam("audience"), _columns.key == bindparam("key")
)
_INSERT = insert(memories).returning(memories)
_UPDATE = update(memories).where(_HAS_ID).returning(memories)
_RECORD_ACCESS = _UPDATE.values(access_count=_columns.access_count + 1, accessed_at=bindparam("now"))
_DELETE = delete(memories).where(_HAS_ID)
_UPSERT_RATING = Upsert(memory_ratings, update_columns=("useful", "note", "created_at"))


def get_audience(scope: Scope, owner: str) -> str:
    return SHARED_AUDIENCE if scope == "swarm" else owner


def find_memory(tx: Transaction, caller: Caller, memory_id: str) -> Memory | None:
    """Return None if the memory does not exist or is private to another agent, even if `caller` is a lead."""
    row = tx.first(_SELECT_BY_ID, memory=memory_id)
    is_visible = row and (row["audience"] in (SHARED_AUDIENCE, caller.id) or caller.role is Role.OPERATOR)
    return _build_memory(row) if row and is_visible else None


def find_memory_id(tx: Transaction, audience: str, key: str) -> str | None:
    memory_id: str | None = tx.scalar(_SELECT_ID_BY_KEY, audience=audience, key=key)
    return memory_id


def access_memory(tx: Transaction, caller: Caller, memory_id: str) -> Memory:
    """Return the memory and increment its `access_count`."""
    _lock_memory(tx, caller, memory_id)
    return _build_memory(tx.one(_RECORD_ACCESS, memory=memory_id, now=clock.now()))


def get_memory_for_update(tx: Transaction, caller: Caller, memory_id: str) -> Memory:
    memory = _lock_memory(tx, caller, memory_id)
    if not caller.can_manage(memory.agent_id):
        raise ForbiddenError("only its author, a lead or the operator may change a swarm memory.")
    return memory


def insert_memory(
    tx: Transaction,
    agent_id: str | None,
    content: str,
    *,
    name: str | None = None,
    scope: Scope = "agent",
    source: Source = "manual",
    tags: Sequence[str] = (),
    task_id: str | None = None,
    key: str | None = None,
) -> Memory:
    memory_id, now, audience = str(uuid4()), clock.now(), get_audience(scope, agent_id or OPERATOR_ID)
    if key:
        tx.acquire_lock(f"memory-key:{audience}:{key}")
        if find_memory_id(tx, audience, key):
            raise ConflictError(f"A memory with the key `{key}` already exists. Use memory-edit.", code="key_taken")
    row = tx.one(
        _INSERT,
        id=memory_id,
        agent_id=agent_id,
        audience=audience,
        key=key or f"{scope}/{source}/{memory_id}",
        name=name or _get_first_line(content),
        source=source,
        source_task_id=task_id,
        tags=list(dict.fromkeys(tags)),
        version=1,
        access_count=0,
        created_at=now,
        accessed_at=now,
        **_build_content_columns(content, now),
    )
    return _index_memory(tx, row)


def update_content(tx: Transaction, memory: Memory, content: str) -> Memory:
    """A name that equals the first line is updated too, so that it does not retain deleted text."""
    if content == memory.content:
        return memory
    name = _get_first_line(content) if memory.name == _get_first_line(memory.content) else memory.name
    row = tx.one(
        _UPDATE, memory=memory.id, name=name, version=memory.version + 1, **_build_content_columns(content, clock.now())
    )
    return _index_memory(tx, row)


def delete_memory(tx: Transaction, memory: Memory) -> None:
    tx.run(_DELETE, memory=memory.id)
    MEMORY_CORPUS.delete_entry(tx, memory.id)


def upsert_rating(tx: Transaction, caller: Caller, memory_id: str, useful: bool, note: str | None) -> None:
    _lock_memory(tx, caller, memory_id)
    tx.run(_UPSERT_RATING, memory_id=memory_id, rater=caller.id, useful=useful, note=note, created_at=clock.now())


def _lock_memory(tx: Transaction, caller: Caller, memory_id: str) -> Memory:
    tx.acquire_lock(f"memory:{memory_id}")
    if memory := find_memory(tx, caller, memory_id):
        return memory
    raise NotFoundError(f"No memory `{memory_id}` is visible to you. Use memory-search.", code="unknown_memory")


def _get_first_line(content: str) -> str:
    return content.strip().splitlines()[0][:MAX_NAME_LENGTH]


def compute_content_hash(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


def _build_content_columns(content: str, now: str) -> Row:
    return {"content": content, "content_hash": compute_content_hash(content), "updated_at": now}


def _index_memory(tx: Transaction, row: Row) -> Memory:
    # Indexing a name that repeats the start of the content would lower the memory's similarity to its own content.
    title = "" if row["content"].lstrip().startswith(row["name"]) else row["name"]
    text = "\n".join([title, row["content"], *row["tags"]])
    MEMORY_CORPUS.upsert_entry(tx, row["id"], text, audience=row["audience"], kind=row["source"])
    return _build_memory(row)


def _build_memory(row: Row) -> Memory:
    return Memory(
        **row, scope="swarm" if row["audience"] == SHARED_AUDIENCE else "agent", summary=None, expires_at=None
    )
