from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, InvalidError, NotFoundError
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Offset, Result, Trimmed, require_non_blank
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.memory import events, repository
from swarmlet.swarm.memory.repository import MAX_CONTENT_LENGTH, MAX_NAME_LENGTH, Memory, Scope, Source
from swarmlet.swarm.memory.tables import MEMORY_CORPUS, memories
from swarmlet.swarm.search.repository import SHARED_AUDIENCE, SearchFilter
from swarmlet.swarm.tasks.repository import get_task

MemoryContent = Annotated[str, Field(min_length=1, max_length=MAX_CONTENT_LENGTH), AfterValidator(require_non_blank)]
ContentFragment = Annotated[str, Field(max_length=MAX_CONTENT_LENGTH)]
MemoryKey = Annotated[str, Field(min_length=1, max_length=512)]


class IntentArguments(Arguments):
    intent: str | None = Field(None, max_length=4000)
    """The reason for the call. Ignored."""


class StoreArguments(IntentArguments):
    content: MemoryContent
    """One fact or lesson, and the context in which it applies."""
    name: Annotated[str, Field(max_length=MAX_NAME_LENGTH), Trimmed] | None = None
    """The title. Defaults to the first line of `content`."""
    scope: Scope = "agent"
    """`agent` is private to you. `swarm` is shared with all agents."""
    tags: list[Id] = Field([], max_length=100)
    key: MemoryKey | None = None
    """Your own identifier for `memory-edit`. Must be unique in `scope`."""
    task_id: Id | None = None
    """The task that this memory came from."""


class StoredMemory(Result):
    memory_ids: list[str]
    """Always one id: a memory is not split into chunks."""
    chunks: int
    queued: bool


@operation(
    "POST /api/memory",
    name="store_memory",
    topic="memory",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=StoreArguments.model_fields,
    tool="memory-store",
    sdk={"memory_store": Shape.TOOL},
    status=201,
    format_message=lambda stored: f"Stored as memory {stored.memory_ids[0]}.",
)
async def store_memory(call: CallContext, args: StoreArguments) -> StoredMemory:
    """Store a fact or lesson for later tasks. Search first, and edit an existing memory instead of duplicating it."""
    # Redact before storing. Otherwise a secret would be searchable, and the default name could truncate it.
    fields = call.services.redactor.redact_value(args.model_dump(include={"content", "name", "scope", "tags", "key"}))
    agent_id = call.caller.agent_id
    if await events.MEMORY_WRITE.has_handlers(call.services):
        target = events.MemoryWriteTarget(**fields, source="manual", owner_agent_id=agent_id)
        await events.run_write_hooks(call, "store", target, fields["content"])

    def insert_memory(tx: Transaction) -> StoredMemory:
        task_id = get_task(tx, args.task_id).id if args.task_id else call.source_task_id
        memory = repository.insert_memory(tx, agent_id, task_id=task_id, **fields)
        events.emit_memory_change(tx, "stored", memory, agent_id)
        return StoredMemory(memory_ids=[memory.id], chunks=1, queued=False)

    return await call.commit(insert_memory)


class SearchArguments(IntentArguments):
    query: MemoryContent
    """Keywords, or a full text to find similar memories for."""
    scope: Literal["all", "agent", "swarm"] = "all"
    source: Source | None = None
    limit: int | None = Field(None, ge=1, le=100)
    """Defaults to 5, or 10 over MCP."""


class MemoryMatch(Result):
    id: str
    name: str
    content: str
    similarity: float
    """From 0 to 1. At 0.85 or above, the memory is a near-duplicate of `query`."""
    source: Source
    scope: Scope
    tags: list[str]
    created_at: str


class MemoryMatches(Result):
    results: list[MemoryMatch]


@operation(
    "POST /api/memory/search",
    name="search_memories",
    topic="memory",
    access=Access.READ,
    tool="memory-search",
    sdk={"memory_search": Shape.BODY},
    format_message=lambda result: f"Memories found: {len(result.results)}.",
    surface_defaults={"mcp": {"limit": 10}},
)
async def search_memories(call: CallContext, args: SearchArguments) -> MemoryMatches:
    """Search your own and the swarm's memories, best match first."""
    caller = call.caller
    visible_audiences = None if caller.role is Role.OPERATOR else [caller.id, SHARED_AUDIENCE]
    audiences = visible_audiences if args.scope == "all" else [repository.get_audience(args.scope, caller.id)]
    search_filter = SearchFilter(audiences=audiences, kind=args.source)
    scores = await call.services.searcher.search_corpus(MEMORY_CORPUS, args.query, search_filter, args.limit or 5)
    matches = await call.services.database.lookup(
        lambda tx: [memory for memory_id in scores if (memory := repository.find_memory(tx, caller, memory_id))]
    )
    return MemoryMatches(results=[MemoryMatch(**dict(memory), similarity=scores[memory.id]) for memory in matches])


class ListArguments(Arguments):
    limit: int = Field(50, ge=1, le=100)
    offset: Offset = 0


class MemoryPage(Result):
    memories: list[Memory]
    total: int


@operation("GET /api/memory", name="list_memories", topic="memory", access=Access.READ, role=Role.OPERATOR)
def list_memories(call: CallContext, args: ListArguments, tx: Transaction) -> MemoryPage:
    """List all agents' memories, most recently updated first. Does not increment `accessCount`."""
    page = select(memories.c.id).order_by(memories.c.updated_at.desc(), memories.c.id.desc())
    rows = tx.all(page.limit(args.limit).offset(args.offset))
    listed = [memory for row in rows if (memory := repository.find_memory(tx, call.caller, row["id"]))]
    return MemoryPage(memories=listed, total=tx.count_rows(memories))


class MemoryArguments(IntentArguments):
    aliases: ClassVar = {"id": "memoryId"}

    memory_id: Id


class MemoryDetails(Result):
    memory: Memory
    links: list[Any]
    """`links` and `backlinks` are always empty."""
    backlinks: list[Any]


@operation(
    "GET /api/memory/{memoryId}",
    name="get_memory",
    topic="memory",
    access=Access.READ,
    tool="memory-get",
    sdk={"memory_get": Shape.BODY},
    format_message=lambda result: f"Version {result.memory.version} of the memory.",
)
async def get_memory(call: CallContext, args: MemoryArguments) -> MemoryDetails:
    """Read one memory, with its version and key."""
    # Incrementing `access_count` is not recorded as a write of the calling run.
    memory = await replace(call, commit_callbacks=()).commit(
        lambda tx: repository.access_memory(tx, call.caller, args.memory_id)
    )
    return MemoryDetails(memory=memory, links=[], backlinks=[])


class EditArguments(IntentArguments):
    aliases: ClassVar = MemoryArguments.aliases

    memory_id: Id | None = None
    key: MemoryKey | None = None
    """With `scope`, an alternative to `memoryId`."""
    scope: Scope | None = None
    mode: Literal["replace", "exact"] = "replace"
    """`replace` takes `content`. `exact` takes `oldString` and `newString`."""
    content: MemoryContent | None = None
    old_string: ContentFragment | None = None
    """Must occur exactly once."""
    new_string: ContentFragment | None = None
    expected_version: int | None = None
    """Fail with `version_conflict` if the memory has a different version."""


class EditedMemory(Result):
    memory: Memory
    changed: bool
    previous_version: int
    version: int


@operation(
    "POST /api/memory/edit",
    name="edit_memory",
    topic="memory",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=EditArguments.model_fields,
    tool="memory-edit",
    sdk={"memory_edit": Shape.TOOL},
    format_message=lambda edit: f"The memory is {'now' if edit.changed else 'unchanged,'} at version {edit.version}.",
)
async def edit_memory(call: CallContext, args: EditArguments) -> EditedMemory:
    """Replace a memory's content, or one substring of it. The id does not change."""
    if await events.MEMORY_WRITE.has_handlers(call.services):
        current, proposed_content = await call.services.database.lookup(lambda tx: _plan_edit(tx, call, args))
        await events.run_write_hooks(call, "edit", events.build_write_target(current), proposed_content)
        # If the memory changed while the hooks ran, the edit could produce content that they have not seen.
        args = args.model_copy(update={"memory_id": current.id, "expected_version": current.version})

    def update_memory(tx: Transaction) -> EditedMemory:
        before, content = _plan_edit(tx, call, args)
        after = repository.update_content(tx, before, content)
        if is_changed := after is not before:
            events.emit_memory_change(tx, "edited", after, call.caller.agent_id)
        return EditedMemory(memory=after, changed=is_changed, previous_version=before.version, version=after.version)

    return await call.commit(update_memory)


def _plan_edit(tx: Transaction, call: CallContext, args: EditArguments) -> tuple[Memory, str]:
    """Lock the memory, and return it with its content after the edit."""
    before = repository.get_memory_for_update(tx, call.caller, args.memory_id or _get_memory_id_by_key(tx, call, args))
    if args.expected_version not in (None, before.version):
        raise ConflictError(
            f"The memory is at version {before.version}, but `expectedVersion` is {args.expected_version}.",
            code="version_conflict",
        )
    # Edit the redacted content, so that an edit cannot split a value that became a secret after it was stored.
    redactor = call.services.redactor
    content = _apply_edit(redactor.redact_text(before.content), args)
    redactor.reject_write_back(content, lambda: before.content)
    return before, redactor.redact_text(content)


def _get_memory_id_by_key(tx: Transaction, call: CallContext, args: EditArguments) -> str:
    if not (args.key and args.scope):
        raise ArgumentsError("Either `memoryId`, or `key` and `scope`, is required.")
    if memory_id := repository.find_memory_id(tx, repository.get_audience(args.scope, call.caller.id), args.key):
        return memory_id
    raise NotFoundError(f"No memory in scope `{args.scope}` has the key `{args.key}`.", code="unknown_memory")


def _apply_edit(content: str, args: EditArguments) -> str:
    if args.mode == "replace":
        if args.content is None:
            raise ArgumentsError(
                'Mode "replace" requires `content`. For `oldString` and `newString`, set `mode` to "exact".'
            )
        return args.content
    if not args.old_string or args.new_string is None:
        raise ArgumentsError('Mode "exact" requires `oldString` and `newString`.')
    if (start := content.find(args.old_string)) < 0:
        raise InvalidError("`oldString` does not occur in the memory. Read it again.", code="no_match")
    if start != content.rfind(args.old_string):
        raise InvalidError("`oldString` occurs more than once. Include more surrounding text.", code="ambiguous_match")
    edited = content.replace(args.old_string, args.new_string)
    if not edited.strip() or len(edited) > MAX_CONTENT_LENGTH:
        raise InvalidError(f"The edit must leave non-blank content of at most {MAX_CONTENT_LENGTH:,} characters.")
    return edited


class MemoryDeletion(Result):
    deleted: bool


@operation(
    "DELETE /api/memory/{memoryId}",
    name="delete_memory",
    topic="memory",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="memory-delete",
    sdk={"memory_delete": Shape.BODY},
    format_message=lambda _: "Deleted.",
)
async def delete_memory(call: CallContext, args: MemoryArguments) -> MemoryDeletion:
    """Delete one of your memories. A lead can delete any memory in the `swarm` scope."""
    lock_memory = partial(repository.get_memory_for_update, caller=call.caller, memory_id=args.memory_id)
    if await events.MEMORY_WRITE.has_handlers(call.services):
        target = events.build_write_target(await call.services.database.lookup(lock_memory))
        await events.run_write_hooks(call, "delete", target)

    def delete_row(tx: Transaction) -> MemoryDeletion:
        repository.delete_memory(tx, memory := lock_memory(tx))
        events.emit_memory_change(tx, "deleted", memory, call.caller.agent_id)
        return MemoryDeletion(deleted=True)

    return await call.commit(delete_row)


class RateArguments(Arguments):
    aliases: ClassVar = {"memoryId": "id"}

    id: Id
    useful: bool
    note: str | None = Field(None, max_length=280)
    task_id: Id | None = None
    """The task in which the memory was used."""
    references_source: MemoryKey | None = None
    """Ignored."""


class Rating(Result):
    applied: int
    rejected: list[Any]
    """Always empty: a rating that cannot be applied fails the call."""


@operation(
    "POST /api/memory/rate",
    name="rate_memory",
    topic="memory",
    access=Access.WRITE,
    quota=None,
    tool="memory_rate",
    sdk={"memory_rate": Shape.BODY},
    format_message=lambda _: "Rated.",
)
def rate_memory(call: CallContext, args: RateArguments, tx: Transaction) -> Rating:
    """Record whether a memory was useful. Replaces your previous rating of it."""
    repository.upsert_rating(tx, call.caller, args.id, args.useful, args.note)
    task_id = args.task_id or call.source_task_id
    events.MEMORY_RATED.emit(tx, lambda: events.build_rated_event(args.id, args.useful, call.caller.agent_id, task_id))
    return Rating(applied=1, rejected=[])


class LearningArguments(Arguments):
    agent_id: Id
    learning: Annotated[MemoryContent, Field(max_length=MAX_CONTENT_LENGTH - 100)]
    category: Literal["mistake-pattern", "best-practice", "codebase-knowledge", "preference"]


class InjectedLearning(Result):
    memory_id: str


@operation(
    "POST /api/agents/{agentId}/learnings",
    name="inject_learning",
    topic="memory",
    access=Access.WRITE,
    role=Role.LEAD,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["learning"],
    tool="inject-learning",
    sdk={"inject_learning": Shape.TOOL},
    status=201,
)
async def inject_learning(call: CallContext, args: LearningArguments) -> InjectedLearning:
    """Store your feedback as a memory that a worker owns and all agents can find."""
    learning = call.services.redactor.redact_text(args.learning)
    content, name = (
        f"[Lead feedback: {args.category}]\n\n{learning}",
        f"Lead feedback: {learning.strip().splitlines()[0][:60]}",
    )
    fields: dict[str, Any] = {"name": name, "scope": "swarm", "tags": [args.category]}
    target = events.MemoryWriteTarget(**fields, source="manual", owner_agent_id=args.agent_id)
    await events.run_write_hooks(call, "store", target, content)

    def insert_learning(tx: Transaction) -> InjectedLearning:
        memory = repository.insert_memory(tx, get_agent(tx, args.agent_id).id, content, **fields)
        events.emit_memory_change(tx, "stored", memory, call.caller.agent_id)
        return InjectedLearning(memory_id=memory.id)

    return await call.commit(insert_learning)
