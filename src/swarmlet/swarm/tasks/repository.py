"""Queries for tasks, attachments, logs, counts of finished tasks and the queue."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Select, bindparam, insert, or_, select, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.agents.tables import agents, has_capacity
from swarmlet.swarm.tasks.models import (
    FINAL_STATUSES,
    SATISFYING_STATUSES,
    Attachment,
    Citation,
    SteerMode,
    Task,
    is_heartbeat,
)
from swarmlet.swarm.tasks.tables import (
    is_open,
    task_attachments,
    task_capabilities,
    task_citations,
    task_dependencies,
    task_logs,
    task_tallies,
    tasks,
)

_INSERT_ATTACHMENT = insert(task_attachments)
_SELECT_ATTACHMENTS = (
    select(task_attachments.c.attachment)
    .where(task_attachments.c.task_id == bindparam("id"))
    .order_by(task_attachments.c.seq)
)


def list_attachments(tx: Transaction, task_id: str) -> list[Attachment]:
    return [Attachment.model_validate(row["attachment"]) for row in tx.all(_SELECT_ATTACHMENTS, id=task_id)]


def add_attachments(tx: Transaction, task_id: str, attachments: list[Attachment]) -> None:
    """Insert the `attachments` that the task does not have yet, so that a repeated report adds no duplicates."""
    existing = list_attachments(tx, task_id) if attachments else []
    for attachment in attachments:
        if attachment not in existing:
            existing.append(attachment)
            tx.run(
                _INSERT_ATTACHMENT, task_id=task_id, attachment=attachment.model_dump(by_alias=True, exclude_none=True)
            )


_UPSERT_CITATION = Upsert(task_citations, update_columns=("citation",))
_SELECT_CITATIONS = (
    select(task_citations.c.citation)
    .where(task_citations.c.task_id == bindparam("id"))
    .order_by(task_citations.c.number)
)


def list_citations(tx: Transaction, task_id: str) -> list[Citation]:
    return [Citation.model_validate(row["citation"]) for row in tx.all(_SELECT_CITATIONS, id=task_id)]


def upsert_citations(tx: Transaction, task_id: str, citations: list[Citation]) -> None:
    for citation in citations:
        tx.run(
            _UPSERT_CITATION, task_id=task_id, number=citation.index, citation=citation.model_dump(exclude_none=True)
        )


_SELECT_TASK = select(tasks).where(tasks.c.id == bindparam("id"))
_SELECT_TASK_FOR_UPDATE = _SELECT_TASK.with_for_update()


def get_task(tx: Transaction, task_id: str, *, for_update: bool = False) -> Task:
    if row := tx.first(_SELECT_TASK_FOR_UPDATE if for_update else _SELECT_TASK, id=task_id):
        return Task.model_validate(row)
    raise NotFoundError(f"No task has the id `{task_id}`. get-tasks lists them.", code="unknown_task")


def get_latest_task(tx: Transaction, task_id: str, *, for_update: bool = False) -> Task:
    """Return the task, or its latest successor if it was superseded."""
    task = get_task(tx, task_id, for_update=for_update)
    while task.superseded_by:
        task = get_task(tx, task.superseded_by, for_update=for_update)
    return task


_SELECT_STEER_MODES = select(agents.c.steer_modes).where(agents.c.id == bindparam("id"))


def list_steer_modes(tx: Transaction, task: Task) -> list[SteerMode]:
    """Return the modes that `task` supports now. A task that is not running gets its messages when it starts."""
    if task.status == "in_progress":
        return tx.scalar(_SELECT_STEER_MODES, id=task.agent_id) or []
    return [] if task.status in FINAL_STATUSES else ["queue"]


_INSERT_COUNT = insert(task_tallies)
_INCREMENT_COUNT = (
    update(task_tallies)
    .where(*(column == bindparam(f"of_{column.name}") for column in task_tallies.primary_key))
    .values(total=task_tallies.c.total + bindparam("change"))
)


def update_task_count(tx: Transaction, finished_task: Task, change: int = 1) -> None:
    """Add `change` to the count of finished tasks in this category, which lets totals avoid a table scan."""
    category = {
        "agent_id": finished_task.agent_id or "",
        "status": finished_task.status,
        "source": finished_task.source,
        "task_type": finished_task.task_type or "",
        "is_heartbeat": is_heartbeat(finished_task),
    }
    tx.acquire_lock(f"tally:{category}")
    if not tx.run(_INCREMENT_COUNT, change=change, **{f"of_{name}": value for name, value in category.items()}):
        tx.run(_INSERT_COUNT, total=change, **category)


_dependency = tasks.alias("dependency")
unmet_dependencies = select(_dependency.c.id).where(
    _dependency.c.id == task_dependencies.c.depends_on,
    *(_dependency.c.status != status for status in SATISFYING_STATUSES),
)
is_ready = ~unmet_dependencies.where(task_dependencies.c.task_id == tasks.c.id).exists()
_INSERT_LOG = insert(task_logs)


def append_task_log(
    tx: Transaction, task: Task, event_type: str, old_value: str | None, new_value: str, *, actor_id: str | None
) -> None:
    entry = {"event_type": event_type, "old_value": old_value, "new_value": new_value, "created_at": clock.now()}
    tx.run(_INSERT_LOG, id=str(uuid4()), task_id=task.id, agent_id=actor_id, **entry)


type _Query = Select[*tuple[Any, ...]]
_c = tasks.c


def _select_queued(*conditions: ColumnElement[bool]) -> _Query:
    # PostgreSQL uses the index's order only if ORDER BY includes `agent_id`.
    return select(tasks).where(is_open, *conditions).order_by(_c.agent_id, _c.priority.desc(), _c.seq)


def _select_offered(agent_id: ColumnElement[str]) -> _Query:
    return _select_queued(_c.status == "offered", _c.offered_to == agent_id)


def _select_pending(agent_id: ColumnElement[str]) -> _Query:
    return _select_queued(_c.status == "pending", _c.agent_id == agent_id, is_ready)


def _lock_first(query: _Query) -> _Query:
    return query.limit(1).with_for_update(of=tasks, skip_locked=True)


@lru_cache(maxsize=256)
def _build_pool_queries(capabilities: frozenset[str]) -> tuple[_Query, _Query]:
    """Return one query that locks the first pool task for `capabilities`, and one that lists the first `limit`."""
    required = task_capabilities.c
    missing = select(required.capability).where(required.task_id == _c.id, required.capability.not_in(capabilities))
    pool = _select_queued(_c.status == "unassigned", _c.agent_id.is_(None), ~missing.exists(), is_ready)
    return _lock_first(pool), pool.with_only_columns(_c.seq).limit(bindparam("limit"))


_LOCK_NEXT_OFFER = _lock_first(_select_offered(bindparam("id")))
_LOCK_NEXT_PENDING = _lock_first(_select_pending(bindparam("id")))
_LOCK_QUEUED_TASK = _lock_first(
    select(tasks).where(
        _c.id == bindparam("task_id"),
        (_c.status == "unassigned") | ((_c.status == "pending") & (_c.agent_id == bindparam("id"))),
    )
)
_SELECT_PENDING_IDS = _select_pending(bindparam("id")).with_only_columns(_c.id)
_SELECT_AGENT_AVAILABILITY = select(
    agents.c.id,
    agents.c.capabilities,
    (~agents.c.is_lead & has_capacity).label("can_claim_from_pool"),
    or_(
        _select_offered(agents.c.id).order_by(None).exists(),
        _select_pending(agents.c.id).order_by(None).exists() & has_capacity,
    ).label("has_own_work"),
)
_SELECT_AGENT_CAPACITY = select(agents.c.is_lead, agents.c.capabilities, has_capacity.label("has_capacity")).where(
    agents.c.id == bindparam("id")
)


def lock_next_task(tx: Transaction, agent_id: str, task_id: str | None = None) -> Task | None:
    """Lock the agent's capacity and its next task: an offer, then a pending task, then a pool task.

    Tasks that another transaction has locked are skipped. `require_startable` checks the same conditions for one task.
    With `task_id`, from `list_queued_task_ids`, only that task is considered.
    """
    tx.acquire_lock(f"agent:{agent_id}")
    if task_id:
        is_available = tx.one(_SELECT_AGENT_CAPACITY, id=agent_id)["has_capacity"]
        row = tx.first(_LOCK_QUEUED_TASK, id=agent_id, task_id=task_id) if is_available else None
        return Task.model_validate(row) if row else None
    row = tx.first(_LOCK_NEXT_OFFER, id=agent_id)
    if row is None and (agent := tx.one(_SELECT_AGENT_CAPACITY, id=agent_id))["has_capacity"]:
        row = tx.first(_LOCK_NEXT_PENDING, id=agent_id)
        if row is None and not agent["is_lead"]:
            row = tx.first(_build_pool_queries(frozenset(agent["capabilities"]))[0])
    return Task.model_validate(row) if row else None


def list_queued_task_ids(tx: Transaction, agent_id: str) -> list[str]:
    """Return the pending and pool tasks that `lock_next_task` chooses from, in its order."""
    agent = tx.one(_SELECT_AGENT_CAPACITY, id=agent_id)
    rows = tx.all(_SELECT_PENDING_IDS, id=agent_id)
    if not agent["is_lead"]:
        rows += tx.all(_build_pool_queries(frozenset(agent["capabilities"]))[1].with_only_columns(_c.id).limit(None))
    return [row["id"] for row in rows]


def list_agents_with_work(tx: Transaction, agent_ids: Iterable[str]) -> list[str]:
    """Return the agents that can claim a task. Each pool task counts for one agent, in the order of `agent_ids`."""
    agents_by_id: dict[str, Row] = {row["id"]: row for row in tx.all(_SELECT_AGENT_AVAILABILITY)}
    ready_ids, by_capabilities = [], defaultdict(list)
    for agent in filter(None, map(agents_by_id.get, agent_ids)):
        if agent["has_own_work"]:
            ready_ids.append(agent["id"])
        elif agent["can_claim_from_pool"]:
            by_capabilities[frozenset(agent["capabilities"])].append(agent["id"])
    reserved_seqs: set[int] = set()
    for capabilities, group_ids in by_capabilities.items():
        rows = tx.all(_build_pool_queries(capabilities)[1], limit=len(group_ids) + len(reserved_seqs))
        available_seqs = [row["seq"] for row in rows if row["seq"] not in reserved_seqs][: len(group_ids)]
        ready_ids += group_ids[: len(available_seqs)]
        reserved_seqs.update(available_seqs)
    return ready_ids
