from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    case,
    func,
    literal,
    or_,
    select,
)

from swarmlet.core.identity import Role
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, String, metadata, sum_byte_lengths
from swarmlet.swarm.search.repository import NO_MODEL, SHARED_AUDIENCE, Corpus
from swarmlet.swarm.search.tables import search_entries
from swarmlet.swarm.sql.views import (
    View,
    build_empty_view,
    build_null_columns,
    caller_has_role,
    caller_id,
    label_in_camel_case,
)

memories = Table(
    "memories",
    metadata,
    Column("id", String, primary_key=True),
    # The author. NULL for the operator.
    Column("agent_id", String),
    # The owner's id for a private memory, otherwise SHARED_AUDIENCE.
    Column("audience", String, nullable=False),
    Column("key", String, nullable=False),
    Column("name", String, nullable=False),
    Column("source", String, nullable=False),
    Column("source_task_id", String),
    Column("version", Integer, nullable=False),
    Column("access_count", Integer, nullable=False),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
    Column("accessed_at", String, nullable=False),
    Column("content_hash", String, nullable=False),
    Column("tags", Json, nullable=False),
    Column("content", String, nullable=False),
    Index(None, "audience", "key", unique=True),
    Index(None, "updated_at", "id"),
)

memory_ratings = Table(
    "memory_ratings",
    metadata,
    Column("memory_id", String, ForeignKey(memories.c.id, ondelete="CASCADE"), primary_key=True),
    Column("rater", String, primary_key=True),
    Column("useful", Boolean, nullable=False),
    Column("note", String),
    Column("created_at", String, nullable=False),
)


MEMORY_CORPUS = Corpus("memories", embeds_on_write=True)


_memory, _entry, _rating = memories.c, search_entries.c, memory_ratings.c
_is_readable = or_(caller_has_role(Role.OPERATOR), _memory.audience == SHARED_AUDIENCE, _memory.audience == caller_id)


def _count_ratings_plus_one(*, useful: bool) -> ColumnElement[Any]:
    return select(func.count()).where(_rating.memory_id == _memory.id, _rating.useful == useful).scalar_subquery() + 1


memory_view = View(
    "agent_memory",
    memories.outerjoin(search_entries, (_entry.corpus == MEMORY_CORPUS.name) & (_entry.id == _memory.id)),
    [
        *label_in_camel_case(memories, exclude=["audience"]),
        case((_memory.audience == SHARED_AUDIENCE, literal("swarm", Text)), else_="agent").label("scope"),
        _entry.vector.label("embedding"),
        func.nullif(_entry.model, NO_MODEL, type_=Text).label("embeddingModel"),
        _count_ratings_plus_one(useful=True).label("alpha"),
        _count_ratings_plus_one(useful=False).label("beta"),
        literal(0).label("chunkIndex"),
        literal(1).label("totalChunks"),
        *build_null_columns("summary", "expiresAt", "sourcePath", "contextKey"),
    ],
    row_filter=_is_readable,
    public_columns=["id"],
)

ratings_view = View(
    "memory_rating",
    memory_ratings.join(memories),
    [
        _rating.memory_id.label("memoryId"),
        literal("explicit-self").label("source"),
        case((_rating.useful, 1), else_=-1).label("signal"),
        literal(1).label("weight"),
        _rating.note.label("reasoning"),
        _rating.created_at.label("createdAt"),
        *build_null_columns("id", "taskId"),
    ],
    row_filter=_is_readable,
    public_columns=["memoryId"],
)

links_view = build_empty_view("memory_link", memories, "id", "from_memory_id", "linkType", "targetKind", "targetId")

memory_storage = StorageCategory("memories", memories.c.agent_id, sum_byte_lengths(memories.c.content))
