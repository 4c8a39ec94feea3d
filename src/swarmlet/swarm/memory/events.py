"""The events of memories."""

from typing import Literal
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.events import EventMetadata, EventPayload, PostEvent, PreEvent, build_request_info
from swarmlet.core.identity import Role
from swarmlet.core.models import Result
from swarmlet.storage.database import Transaction
from swarmlet.swarm.memory.repository import Memory, Scope, Source, compute_content_hash


class MemoryWriter(Result):
    agent_id: str | None
    """Null for the operator."""
    is_lead: bool
    origin: Literal["mcp", "script-sdk", "extension", "http"]


class MemoryWriteTarget(Result):
    id: str | None = None
    """Absent for a new memory, as are `chunks`, `version` and `contentHash`."""
    scope: Scope
    source: Source
    owner_agent_id: str | None
    chunks: int | None = None
    version: int | None = None
    content_hash: str | None = None
    key: str | None = None
    name: str | None = None
    tags: list[str] | None = None


class MemoryWriteEvent(EventPayload):
    operation: Literal["store", "edit", "delete"]
    writer: MemoryWriter
    target: MemoryWriteTarget
    content: str | None = None
    """The redacted text that would be stored. Absent for a deletion."""
    write_id: str


class MemoryRef(Result):
    id: str
    scope: Scope
    source: Source
    owner_agent_id: str | None
    chunks: int
    version: int
    content_hash: str
    source_task_id: str | None = None
    key: str | None = None
    """Absent for a private memory, as are `name` and `tags`."""
    name: str | None = None
    tags: list[str] | None = None


class MemoryChangedEvent(EventPayload):
    action: Literal["stored", "edited", "deleted"]
    memory_ids: list[str]
    memory: MemoryRef
    actor_agent_id: str | None = None
    automatic: bool
    """Whether the server stored a task's outcome, for `persistMemory`."""
    change_id: str
    at: str

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=self.memory.id)


class MemoryRating(Result):
    memory_id: str
    signal: float
    """1 if the memory was useful, and otherwise -1."""
    weight: float
    source: str


class MemoryRatedEvent(EventPayload):
    task_id: str | None = None
    ratings: list[MemoryRating]
    count: int
    actor_agent_id: str | None = None
    change_id: str
    at: str


MEMORY_WRITE = PreEvent(
    "pre.memory.write",
    "A caller is about to store, edit or delete a memory. A block prevents it. `persistMemory` does not fire it.",
    MemoryWriteEvent,
    default_on_error="block",
)
MEMORY_CHANGED = PostEvent(
    "post.memory.changed", "A memory was stored, edited or deleted. The event omits its content.", MemoryChangedEvent
)
MEMORY_RATED = PostEvent("post.memory.rated", "A caller rated a memory.", MemoryRatedEvent)


def _describe_memory(memory: Memory) -> dict[str, object]:
    content_hash = compute_content_hash(memory.content)
    return {**vars(memory), "owner_agent_id": memory.agent_id, "chunks": 1, "content_hash": content_hash}


def build_write_target(memory: Memory) -> MemoryWriteTarget:
    return MemoryWriteTarget.model_validate(_describe_memory(memory))


async def run_write_hooks(
    call: CallContext, operation: str, target: MemoryWriteTarget, content: str | None = None
) -> None:
    """Run `pre.memory.write`, and raise if a handler blocks it."""
    origin = build_request_info(call).call_origin
    writer = {
        "agent_id": call.caller.agent_id,
        "is_lead": call.caller.role is Role.LEAD,
        "origin": "http" if origin == "rest" else origin,
    }
    fields = {"operation": operation, "writer": writer, "target": target, "content": content, "write_id": str(uuid4())}
    await MEMORY_WRITE.run_hooks(call.services, MemoryWriteEvent.model_validate(fields), call=call)


def emit_memory_change(
    tx: Transaction,
    action: Literal["stored", "edited", "deleted"],
    memory: Memory,
    actor_id: str | None,
    *,
    is_automatic: bool = False,
) -> None:
    def build_payload() -> MemoryChangedEvent:
        # The key, name and tags of a private memory often quote its content.
        private_fields = dict.fromkeys(("key", "name", "tags") if memory.scope == "agent" else ())
        return MemoryChangedEvent(
            action=action,
            memory_ids=[memory.id],
            memory=MemoryRef.model_validate(_describe_memory(memory) | private_fields),
            actor_agent_id=actor_id,
            automatic=is_automatic,
            change_id=f"{memory.id}:{f'v{memory.version}' if action == 'edited' else action}",
            at=clock.now(),
        )

    MEMORY_CHANGED.emit(tx, build_payload)


def build_rated_event(memory_id: str, is_useful: bool, actor_id: str | None, task_id: str | None) -> MemoryRatedEvent:
    rating = MemoryRating(memory_id=memory_id, signal=1 if is_useful else -1, weight=1, source="explicit-self")
    return MemoryRatedEvent(
        task_id=task_id, ratings=[rating], count=1, actor_agent_id=actor_id, change_id=str(uuid4()), at=clock.now()
    )
