"""Operations that read, list and wait for tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, FromClause, Select, bindparam, func, or_, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.long_poll import WaitMs, start_long_poll
from swarmlet.core.models import Arguments, Id, Offset, Result
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.core.response_size import check_response_size
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import sum_byte_lengths
from swarmlet.storage.text_matching import contains_ignoring_case
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.tasks import trigram_index
from swarmlet.swarm.tasks.models import (
    FINAL_STATUSES,
    HEARTBEAT_TYPES,
    OPEN_STATUSES,
    Attachment,
    Citation,
    SteerMode,
    Task,
    TaskArguments,
    TaskStatus,
)
from swarmlet.swarm.tasks.repository import (
    get_latest_task,
    get_task,
    is_ready,
    list_attachments,
    list_citations,
    list_steer_modes,
)
from swarmlet.swarm.tasks.service import get_task_channel
from swarmlet.swarm.tasks.tables import is_open, task_logs, task_tags, task_tallies, tasks


class WaitArguments(TaskArguments):
    status: TaskStatus | None = None
    """The open status that you last saw. If passed, any status change ends the wait."""
    wait_ms: WaitMs = 25_000


@operation(
    "GET /api/tasks/{taskId}/wait",
    name="wait_for_task",
    topic="tasks",
    access=Access.READ,
    tool="wait-task",
    sdk={"task_wait": Shape.BODY},
    mcp_result_key="task",
    format_message=lambda task: f"Task {task.id} is {task.status}.",
)
async def wait_for_task(call: CallContext, args: WaitArguments) -> Task:
    """Wait until a task finishes or `waitMs` elapses, and return the task. Check its `status`.

    For a superseded task this returns its successor, which has a different `id`.
    """
    database, task_id = call.services.database, args.task_id
    deadline = clock.now_ms() + args.wait_ms
    known_status = None if args.status in FINAL_STATUSES else args.status
    while True:
        with database.listen(get_task_channel(task_id)) as changed:
            async with start_long_poll(call, changed, deadline - clock.now_ms()) as long_poll:
                task = await database.lookup(partial(get_latest_task, task_id=task_id))
                if task.status in FINAL_STATUSES or (
                    known_status and (task.status, task.id) != (known_status, args.task_id)
                ):
                    return task
                if task.id == task_id and not await long_poll.wait_for_event():
                    return task
        task_id = task.id


_PREVIEW_LENGTH = 300
_PREVIEW_LOOKAHEAD_LENGTH = 4000
"""Enough to detect a secret that starts within the preview."""

type _Query = Select[*tuple[Any, ...]]
_c = tasks.c
_SELECT_LOGS = (
    select(task_logs).where(task_logs.c.task_id == bindparam("id")).order_by(task_logs.c.seq.desc()).limit(200)
)
_text_prefix = func.substr(_c.task, 1, _PREVIEW_LENGTH + _PREVIEW_LOOKAHEAD_LENGTH, type_=_c.task.type)
_SLIM_COLUMNS = (*(column for column in _c if column.name not in ("task", "output")), _text_prefix.label("task"))
# The redundant status condition makes the query planner choose `ix_tasks_open`.
_OPEN_TASKS = (
    select(_c.status, _c.agent_id, _c.source, _c.is_heartbeat, func.coalesce(_c.task_type, "").label("task_type"))
    .where(is_open, _c.status.in_(OPEN_STATUSES))
    .subquery()
)
_FULL_SIZE = sum_byte_lengths(_c.task, _c.output).label("size")


class TaskLog(Result):
    id: str
    task_id: str
    event_type: Literal["task_status_change", "task_progress", "task_stalled", "task_follow_up_joined"]
    agent_id: str | None = None
    old_value: str | None = None
    new_value: str | None = None
    created_at: str


class TaskDetails(Task):
    logs: list[TaskLog]
    """The last 200 changes, newest first."""
    attachments: list[Attachment]
    citations: list[Citation] = []
    is_lead_task: bool
    supported_steer_modes: list[SteerMode]


@operation(
    "GET /api/tasks/{taskId}",
    name="get_task_details",
    topic="tasks",
    access=Access.LOOKUP,
    tool="get-task-details",
    sdk={"task_get": Shape.BODY},
    mcp_result_key="task",
    mcp_top_level_keys=("logs", "attachments"),
    format_message=lambda task: f"Task {task.id} is {task.status}.",
)
def get_task_details(call: CallContext, args: TaskArguments, tx: Transaction) -> TaskDetails:
    """Get one task with its full text, output, change log and attachments."""
    task = get_task(tx, args.task_id)
    return TaskDetails(
        **vars(task),
        logs=[TaskLog.model_validate(row) for row in tx.all(_SELECT_LOGS, id=task.id)],
        attachments=list_attachments(tx, task.id),
        citations=list_citations(tx, task.id),
        supported_steer_modes=list_steer_modes(tx, task),
        is_lead_task=task.agent_id is not None and get_agent(tx, task.agent_id).is_lead,
    )


def _convert_to_utc(value: datetime) -> datetime:
    try:
        return clock.to_utc(value)
    except OverflowError:
        raise ValueError("is out of range") from None


UtcDatetime = Annotated[datetime, AfterValidator(_convert_to_utc)]


class TaskFilters(Arguments):
    status: Annotated[list[TaskStatus], Field(max_length=20)] | TaskStatus | None = None
    """One status, or a list of statuses."""
    agent_id: Id | None = None
    mine_only: bool = False
    unassigned: bool = False
    """Only tasks in the pool."""
    offered_to_me: bool = False
    ready_only: bool = False
    """Only tasks whose dependencies have all completed."""
    task_type: Id | None = None
    tags: list[Id] = Field([], max_length=100)
    """Only tasks with any of these tags."""
    source: Annotated[list[Id], Field(max_length=100)] | Id | None = None
    parent_task_id: Id | None = None
    schedule_id: Id | None = None
    search: str | None = Field(None, max_length=1000)
    """A case-insensitive substring of the text, title or id."""
    created_after: UtcDatetime | None = None
    """At or after this time. The default time zone is UTC."""
    created_before: UtcDatetime | None = None
    include_heartbeat: bool = False
    """Include heartbeat tasks, which are the swarm's routine checks."""
    order_by: Literal["lastUpdatedAt", "createdAt"] = "lastUpdatedAt"
    """Newest first."""
    limit: int = Field(25, ge=1, le=10_000)
    offset: Offset = 0
    count_up_to: int | None = Field(None, ge=1, le=1_000_000_000)
    """The maximum value of `total`. It speeds up a broad `search`."""
    fields: Literal["slim", "full"] = "slim"
    """`slim` truncates the text to 300 characters and omits `output`."""
    include_full: bool = False
    """The same as `fields: "full"`."""


class TaskPage(Result):
    tasks: list[Task]
    total: int
    """The number of matching tasks on all pages."""


@operation(
    "GET /api/tasks",
    name="list_tasks",
    topic="tasks",
    access=Access.READ,
    tool="get-tasks",
    sdk={"task_list": Shape.BODY},
    format_message=lambda page: f"Tasks: {len(page.tasks)} of {page.total}.",
)
def list_tasks(call: CallContext, args: TaskFilters, tx: Transaction) -> TaskPage:
    """List the tasks that match all of the filters."""
    if args.search:
        prefilter = trigram_index.build_prefilter(tx, args.search, _build_conditions(args, call.caller.id))
        queries, parameters = _ListQueries(args, call.caller.id, prefilter), prefilter.parameters
    else:
        caller_id = call.caller.id if args.mine_only or args.offered_to_me else ""
        queries, parameters = _get_cached_queries(args.model_dump_json(by_alias=True), caller_id), {}
    if not (is_slim := args.fields == "slim" and not args.include_full):
        check_response_size(sum(row["size"] for row in tx.all(queries.full_sizes, **parameters)), "tasks")
    rows = tx.all(queries.slim_page if is_slim else queries.full_page, **parameters)
    page_tasks = [Task.model_validate(row) for row in rows]
    if is_slim:
        for task in page_tasks:
            task.task = call.services.redactor.redact_and_truncate(task.task, _PREVIEW_LENGTH)
    if len(page_tasks) < args.limit and (page_tasks or not args.offset):
        total = args.offset + len(page_tasks)
    else:
        total = sum(int(tx.scalar(query, **parameters) or 0) for query in queries.counts)
    return TaskPage(tasks=page_tasks, total=min(total, args.count_up_to or total))


@dataclass
class _ListQueries:
    """The statements of `list_tasks` for one set of filters. Each is built when it is first used."""

    args: TaskFilters
    caller_id: str
    prefilter: trigram_index.SearchPrefilter

    @cached_property
    def full_page(self) -> _Query:
        query = select(tasks).where(*self.prefilter.page_conditions, *_build_conditions(self.args, self.caller_id))
        return _order_newest_first(query, self.args).limit(self.args.limit).offset(self.args.offset)

    @cached_property
    def slim_page(self) -> _Query:
        return self.full_page.with_only_columns(*_SLIM_COLUMNS)

    @cached_property
    def full_sizes(self) -> _Query:
        return self.full_page.with_only_columns(_FULL_SIZE)

    @cached_property
    def counts(self) -> list[_Query]:
        """The sum of their results is the number of matching tasks."""
        args, caller_id, count = self.args, self.caller_id, select(func.count().label("total"))
        if list(_build_row_conditions(args, caller_id)):
            matches = select(_c.seq).where(*self.prefilter.count_conditions, *_build_conditions(args, caller_id))
            return [count.select_from(matches.limit(args.count_up_to).subquery())]
        finished_count = select(func.sum(task_tallies.c.total).label("total"))
        return [
            finished_count.where(*_build_category_conditions(task_tallies, args, caller_id)),
            count.select_from(_OPEN_TASKS).where(*_build_category_conditions(_OPEN_TASKS, args, caller_id)),
        ]


@lru_cache(maxsize=64)
def _get_cached_queries(filters_json: str, caller_id: str) -> _ListQueries:
    """Compiling the statements takes longer than running them, and most callers repeat their filters."""
    return _ListQueries(TaskFilters.model_validate_json(filters_json), caller_id, trigram_index.SearchPrefilter())


def _build_conditions(args: TaskFilters, caller_id: str) -> list[ColumnElement[bool]]:
    return [*_build_category_conditions(tasks, args, caller_id), *_build_row_conditions(args, caller_id)]


def _build_category_conditions(table: FromClause, args: TaskFilters, caller_id: str) -> Iterator[ColumnElement[bool]]:
    """Yield the filters that apply to both `tasks` and `task_tallies`."""
    for name in ("status", "source", "agent_id", "task_type"):
        if requested := getattr(args, name):
            yield table.c[name].in_(requested) if isinstance(requested, list) else table.c[name] == requested
    if args.mine_only:
        yield table.c.agent_id == caller_id
    if args.unassigned:
        yield table.c.status == "unassigned"
    if not (args.include_heartbeat or args.task_type in HEARTBEAT_TYPES or "heartbeat" in args.tags):
        yield ~table.c.is_heartbeat


def _order_newest_first(query: _Query, args: TaskFilters) -> _Query:
    """Add ORDER BY, and the predicate that the status filter implies, which a partial index requires."""
    statuses = {args.status} if isinstance(args.status, str) else set(args.status or get_args(TaskStatus))
    is_by_creation, has_agent_filter = args.order_by == "createdAt", args.agent_id or args.mine_only
    sort_key: ColumnElement[str] = _c.created_at if is_by_creation else _c.last_updated_at
    if statuses <= set(FINAL_STATUSES) and (has_agent_filter or is_by_creation):
        query = query.where(~is_open)
    elif statuses <= set(OPEN_STATUSES) and has_agent_filter:
        # `+ ""` disables the ordered index: sorting the agent's few open tasks is faster than scanning its history.
        query, sort_key = query.where(is_open), sort_key + ""
    return query.order_by(sort_key.desc(), _c.seq.desc())


def _build_row_conditions(args: TaskFilters, caller_id: str) -> Iterator[ColumnElement[bool]]:
    if args.parent_task_id:
        yield _c.parent_task_id == args.parent_task_id
    if args.schedule_id:
        yield _c.schedule_id == args.schedule_id
    if args.offered_to_me:
        yield (_c.offered_to == caller_id) & _c.status.in_(("offered", "reviewing"))
    if args.ready_only:
        yield is_ready
    if args.tags:
        yield _c.id.in_(select(task_tags.c.task_id).where(task_tags.c.tag.in_(args.tags)))
    if args.search:
        yield or_(*(contains_ignoring_case(column, args.search) for column in (_c.task, _c.title, _c.id)))
    if args.created_after:
        yield _c.created_at >= clock.format_timestamp(args.created_after)
    if args.created_before:
        yield _c.created_at < clock.format_timestamp(args.created_before)
