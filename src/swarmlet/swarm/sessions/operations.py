"""Operations for active sessions, costs, transcripts and stalled tasks."""

from typing import Any
from uuid import uuid4

import orjson
from pydantic import Field
from sqlalchemy import bindparam, func, insert, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Caller, Role
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, QuotaCharge, SideEffects, operation
from swarmlet.core.redaction import Redactor
from swarmlet.core.response_size import check_response_size
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import sum_byte_lengths
from swarmlet.swarm.agents.service import mark_agent_online
from swarmlet.swarm.sessions.costs import UsageReport, find_session_cost, price_report, store_cost
from swarmlet.swarm.sessions.jobs import sweep_stalled_tasks
from swarmlet.swarm.sessions.models import Session, StallClassification
from swarmlet.swarm.sessions.repository import DELETE_SESSION, UPDATE_SESSION, find_session
from swarmlet.swarm.sessions.service import STALL_REASONS, find_stall, resolve_reporting_agent
from swarmlet.swarm.sessions.tables import active_sessions, session_costs, session_logs
from swarmlet.swarm.tasks.models import Note, Task, TaskArguments
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import require_assignee
from swarmlet.swarm.tasks.tables import tasks

_INSERT_SESSION = insert(active_sessions).returning(active_sessions)
_SELECT_SESSIONS = select(active_sessions).order_by(active_sessions.c.started_at)


class OpenSessionArguments(Arguments):
    agent_id: Id | None = None
    """Defaults to your own id."""
    task_id: Id | None = None
    trigger_type: Id
    inbox_message_id: Id | None = None
    task_description: Note | None = None
    runner_session_id: Id | None = None
    provider_session_id: Id | None = None
    runtime_instance_id: Id | None = None


class OpenSessionResult(Result):
    session: Session


@operation(
    "POST /api/active-sessions",
    name="open_session",
    topic="sessions",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=201,
)
def open_session(call: CallContext, args: OpenSessionArguments, tx: Transaction) -> OpenSessionResult:
    """Record the start of your session on a task. It replaces any previous session of that task."""
    now, agent_id = clock.now(), resolve_reporting_agent(tx, call.caller, args.task_id, args.agent_id)
    if args.task_id:
        tx.acquire_lock(f"session:{args.task_id}")
        tx.run(DELETE_SESSION, task=args.task_id)
    row = args.model_dump() | {"agent_id": agent_id, "started_at": now, "last_heartbeat_at": now}
    return OpenSessionResult(session=Session.model_validate(tx.one(_INSERT_SESSION, id=str(uuid4()), **row)))


class SessionFilter(Arguments):
    agent_id: Id | None = None


class SessionList(Result):
    sessions: list[Session]


@operation("GET /api/active-sessions", name="list_sessions", topic="sessions", access=Access.READ)
def list_sessions(call: CallContext, args: SessionFilter, tx: Transaction) -> SessionList:
    """List the active sessions, oldest first."""
    rows = (row for row in tx.all(_SELECT_SESSIONS) if args.agent_id in (None, row["agent_id"]))
    return SessionList(sessions=[Session.model_validate(row) for row in rows])


class HeartbeatResult(Result):
    updated: bool
    """False if the task has no session, for example because it has finished."""


@operation(
    "PUT /api/active-sessions/heartbeat/{taskId}",
    name="beat_session",
    topic="sessions",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def record_session_heartbeat(call: CallContext, args: TaskArguments, tx: Transaction) -> HeartbeatResult:
    """Send a heartbeat for your session on this task."""
    if session := _lock_authorized_session(tx, call.caller, args.task_id):
        mark_agent_online(tx, session.agent_id)
    return HeartbeatResult(updated=tx.run(UPDATE_SESSION, task=args.task_id, last_heartbeat_at=clock.now()) > 0)


class CloseSessionResult(Result):
    deleted: bool


@operation(
    "DELETE /api/active-sessions/by-task/{taskId}",
    name="close_session",
    topic="sessions",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def close_session(call: CallContext, args: TaskArguments, tx: Transaction) -> CloseSessionResult:
    """Close your session on this task. It is also closed when the task finishes."""
    _lock_authorized_session(tx, call.caller, args.task_id)
    return CloseSessionResult(deleted=tx.run(DELETE_SESSION, task=args.task_id) > 0)


def _lock_authorized_session(tx: Transaction, caller: Caller, task_id: str) -> Session | None:
    tx.acquire_lock(f"session:{task_id}")
    if (session := find_session(tx, task_id)) and not caller.can_manage(session.agent_id):
        raise ForbiddenError(f"the session of task {task_id} belongs to another agent.")
    return session


class CostArguments(IdempotentArguments, UsageReport):
    agent_id: Id | None = None
    """Defaults to your own id."""


class Cost(Result):
    id: str
    session_id: str
    task_id: str | None = None
    agent_id: str
    total_cost_usd: float | None
    """Null if the cost is unknown."""
    is_estimated: bool = False
    """Whether the server computed `totalCostUsd` from the tokens."""
    is_running: bool = False
    """Whether the session has not sent its final totals."""
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_output_tokens: int
    thinking_tokens: int
    duration_ms: int
    num_turns: int | None
    model: str | None
    provider: str | None = None
    is_error: bool
    created_at: str


class RecordCostResult(Result):
    success: bool
    cost: Cost


@operation(
    "POST /api/session-costs",
    name="record_cost",
    topic="sessions",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=201,
)
async def record_cost(call: CallContext, args: CostArguments) -> RecordCostResult:
    """Record token usage and its cost. Each call adds a row, and a task that passes a cost limit is stopped."""
    row = await price_report(call.services.database, args)

    def insert_cost(tx: Transaction) -> RecordCostResult:
        stored_row, _ = store_cost(tx, resolve_reporting_agent(tx, call.caller, args.task_id, args.agent_id), row)
        return RecordCostResult(success=True, cost=Cost.model_validate(stored_row))

    return await call.commit(insert_cost)


class UpdateCostArguments(UsageReport):
    task_id: Id
    is_running: bool = True
    """False for the session's final totals."""


class UpdateCostResult(Result):
    cost: Cost
    has_cost_limit: bool
    """Whether `maxCostUsd` or a daily budget applies to the running task."""


@operation(
    "PUT /api/session-costs/{sessionId}",
    name="update_cost",
    topic="sessions",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    is_worker_protocol=True,
)
async def update_cost(call: CallContext, args: UpdateCostArguments) -> UpdateCostResult:
    """Report your session's totals so far, which replace its earlier totals. No total decreases."""
    agent_id = call.caller.require_agent_id()
    row = await price_report(call.services.database, args) | {"is_running": args.is_running}

    def upsert_cost(tx: Transaction) -> UpdateCostResult:
        previous_row = find_session_cost(tx, args.task_id, args.session_id, agent_id)
        if previous_row is None:
            resolve_reporting_agent(tx, call.caller, args.task_id)
        stored_row, has_cost_limit = store_cost(tx, agent_id, row, previous_row)
        return UpdateCostResult(cost=Cost.model_validate(stored_row), has_cost_limit=has_cost_limit)

    return await call.commit(upsert_cost)


class CostFilters(Arguments):
    task_id: Id | None = None
    agent_id: Id | None = None
    limit: int = Field(100, ge=1, le=10_000)


class CostList(Result):
    costs: list[Cost]


@operation("GET /api/session-costs", name="list_costs", topic="sessions", access=Access.READ)
def list_costs(call: CallContext, args: CostFilters, tx: Transaction) -> CostList:
    """List the token usage and cost of sessions, newest first. Use db_query for totals."""
    filters = args.model_dump(exclude={"limit"}, exclude_none=True)
    query = select(session_costs).filter_by(**filters).order_by(session_costs.c.seq.desc()).limit(args.limit)
    return CostList(costs=[Cost.model_validate(row) for row in tx.all(query)])


_log = session_logs.c
_INSERT_LINE = insert(session_logs)
_SELECT_LAST_LINE_NUMBER = select(func.max(_log.line_number).label("last")).where(_log.session_id == bindparam("id"))
_MIN_LINE_BYTES = sum_byte_lengths(_log.id, _log.task_id, _log.session_id, _log.cli, _log.content, _log.created_at) + 90
"""A lower bound of a line's JSON size: it includes keys and punctuation, but not escapes."""


class StoreTranscriptArguments(IdempotentArguments):
    session_id: Id
    iteration: int = Field(1, ge=0, le=1_000_000)
    lines: list[str] = Field(max_length=5000)
    task_id: Id | None = None
    cli: Id = "claude"
    """The harness that printed the lines."""


class StoreTranscriptResult(Result):
    success: bool
    count: int


@operation(
    "POST /api/session-logs",
    name="store_transcript",
    topic="sessions",
    access=Access.WRITE,
    unchecked_arguments=StoreTranscriptArguments.model_fields,
    quota=QuotaCharge(extra_bytes=5000 * 256, group="transcripts"),
    status=201,
)
async def store_transcript(call: CallContext, args: StoreTranscriptArguments) -> StoreTranscriptResult:
    """Append lines to your session's transcript. Secrets are redacted before the lines are stored."""
    lines = await run_request_work(lambda: _redact_lines(call.services.redactor, args.lines))

    def insert_lines(tx: Transaction) -> StoreTranscriptResult:
        common_columns = args.model_dump(exclude={"lines", "idempotency_key"})
        common_columns.update(agent_id=resolve_reporting_agent(tx, call.caller, args.task_id), created_at=clock.now())
        tx.acquire_lock(f"transcript:{args.session_id}")
        last_line_number = tx.scalar(_SELECT_LAST_LINE_NUMBER, id=args.session_id)
        for line_number, line in enumerate(lines, start=0 if last_line_number is None else last_line_number + 1):
            tx.run(_INSERT_LINE, id=str(uuid4()), line_number=line_number, content=line, **common_columns)
        return StoreTranscriptResult(success=True, count=len(lines))

    return await call.commit(insert_lines)


def _redact_lines(redactor: Redactor, lines: list[str]) -> list[str]:
    """Also redact secrets that span lines, such as a private key. Their lines are merged into one."""
    lines = redactor.redact_value(lines)
    text = "\n".join(lines)
    redacted_text = redactor.redact_text(text)
    return lines if redacted_text == text else redacted_text.split("\n")


class TranscriptArguments(TaskArguments):
    limit: int | None = Field(None, ge=1, le=100_000)
    """Return only this many lines from the end."""
    end: int | None = Field(None, ge=1, le=2**31 - 1)
    """Read as if the transcript ended after this many lines. With `limit`, this selects a page."""


class TranscriptLine(Result):
    id: str
    task_id: str
    session_id: str
    iteration: int
    cli: str
    content: str
    line_number: int
    """The zero-based index within the session."""
    created_at: str


class Transcript(Result):
    logs: list[TranscriptLine]
    total: int
    """The number of lines in the whole transcript."""

    def to_body(self) -> dict[str, Any]:
        """`read_transcript` has already serialized each of `logs`, to measure it."""
        return dict(self)


@operation("GET /api/tasks/{taskId}/session-logs", name="read_transcript", topic="sessions", access=Access.READ)
def read_transcript(call: CallContext, args: TranscriptArguments, tx: Transaction) -> Transcript:
    """Read a task's transcript, oldest line first. Only its agent or a lead may call this."""
    require_assignee(get_task(tx, args.task_id), call.caller)
    conditions = [_log.task_id == args.task_id]
    if call.caller.role < Role.LEAD:
        conditions.append(_log.agent_id == call.caller.id)
    total = tx.count_rows(session_logs, *conditions)
    skipped_count = max(0, total - (args.end or total))
    page_query = (
        select(session_logs).where(*conditions).order_by(_log.seq.desc()).limit(args.limit).offset(skipped_count)
    )
    sizes = page_query.with_only_columns(_MIN_LINE_BYTES.label("size")).subquery()
    check_response_size(tx.scalar(select(func.sum(sizes.c.size).label("size"))) or 0, "lines")
    rows, logs, encoded_bytes = tx.all(page_query), [], len(orjson.dumps({"logs": [], "total": total}))
    while rows:
        logs.append(line := TranscriptLine.model_validate(rows.pop()).to_body())
        check_response_size(encoded_bytes := encoded_bytes + len(orjson.dumps(line)) + 1, "lines")
    return Transcript.model_construct(logs=logs, total=total)


_SELECT_INACTIVE_TASKS = (
    select(tasks.c.id)
    .where(tasks.c.status == "in_progress", tasks.c.last_updated_at < bindparam("since"))
    .order_by(tasks.c.last_updated_at)
    .limit(100)
)


class StalledTask(Result):
    task: Task
    classification: StallClassification
    reason: str


class StalledTasks(Result):
    stalled: list[StalledTask]


@operation("GET /api/stalled-tasks", name="list_stalled_tasks", topic="sessions", access=Access.READ, role=Role.LEAD)
def list_stalled_tasks(call: CallContext, args: Arguments, tx: Transaction) -> StalledTasks:
    """List the stalled tasks among the 100 in-progress tasks that have been inactive longest."""
    settings = call.services.settings
    minutes = min(settings.stall_no_session_minutes, settings.stall_stale_session_minutes, settings.stall_quiet_minutes)
    stalls = [
        find_stall(tx, row["id"], settings)
        for row in tx.all(_SELECT_INACTIVE_TASKS, since=clock.get_past_timestamp(minutes=minutes))
    ]
    return StalledTasks(
        stalled=[
            StalledTask(
                task=stall.task, classification=stall.classification, reason=STALL_REASONS[stall.classification]
            )
            for stall in stalls
            if stall
        ]
    )


class SweepResult(Result):
    success: bool
    message: str


@operation(
    "POST /api/heartbeat/sweep",
    name="sweep_now",
    topic="sessions",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def run_sweep(call: CallContext, args: Arguments) -> SweepResult:
    """Run the sweep for stalled tasks now. The server also runs it periodically."""
    counts = await sweep_stalled_tasks(call.services)
    summary = f"{counts['supersede-resume']} resumed, {counts['fail']} failed, {counts['record']} recorded"
    return await call.commit(lambda tx: SweepResult(success=True, message=f"Stalled tasks: {summary}."))
