"""Builds the steps of a workflow run, one per node execution, from its journal."""

from collections import defaultdict
from typing import Any

from swarmlet.core.models import Result
from swarmlet.durable.workflows.models import (
    CHECK_SUFFIX,
    JOIN_SUFFIX,
    VALIDATOR_SUFFIX,
    NodeExecution,
    parse_retry_count,
)
from swarmlet.durable.workflows.nodes.registry import NODE_HANDLERS, NODE_TYPES_BY_STEP_TYPE
from swarmlet.durable.workflows.repository import map_child_run_ids
from swarmlet.scripts.journal.journal import MAX_EVENTS
from swarmlet.scripts.journal.models import EntryStatus, JournalEntry
from swarmlet.scripts.journal.repository import read_journal
from swarmlet.storage.database import Transaction

_OPEN_FOREACH_STATUSES: dict[str, EntryStatus] = {"running": "waiting", "waiting": "waiting", "cancelled": "cancelled"}
"""The status of a `foreach` whose items have not all ended, by the status of its run."""


class WorkflowStep(Result):
    id: str
    run_id: str
    node_id: str
    """For an item of a `foreach`: that node's id, `#` and the item's key."""
    node_type: str
    status: EntryStatus
    """`waiting` means for a task, an answer, an event, other steps or the next retry."""
    input: dict[str, Any] | None
    """The node's config, with its templates rendered."""
    output: Any = None
    error: str | None = None
    retry_count: int
    next_port: str | None = None
    validation_passed: bool | None = None
    """The result of the node's `validation`, unless that failed the step."""
    task_id: str | None = None
    child_run_id: str | None = None
    """The run that a `sub-workflow` node started."""
    started_at: str
    finished_at: str | None = None


def read_steps(tx: Transaction, run_id: str, run_status: str) -> list[WorkflowStep]:
    entries_by_execution: defaultdict[NodeExecution, list[JournalEntry]] = defaultdict(list)
    for entry in read_journal(tx, run_id, include_calls=False, status=None, limit=MAX_EVENTS, offset=0)[0]:
        entries_by_execution[NodeExecution.from_label(entry.step_key)].append(entry)
    built_steps = (_build_step(execution, entries, run_status) for execution, entries in entries_by_execution.items())
    steps, child_run_ids = [step for step in built_steps if step], map_child_run_ids(tx, run_id)
    for step in steps:
        step.child_run_id = child_run_ids.get(step.id)
    return steps


def _is_attempt(entry: JournalEntry) -> bool:
    return entry.step_type in NODE_TYPES_BY_STEP_TYPE and not entry.step_key.endswith(VALIDATOR_SUFFIX)


def _build_step(execution: NodeExecution, entries: list[JournalEntry], run_status: str) -> WorkflowStep | None:
    last_entry, entries_by_label = entries[-1], {entry.step_key: entry for entry in entries}
    skip_config = (last_entry.config or {}) if last_entry.step_key == execution.skip_label else None
    # Retrying the run deletes the entries of failed attempts.
    if attempt := next(filter(_is_attempt, reversed(entries)), None):
        label, node_type = attempt.step_key, NODE_TYPES_BY_STEP_TYPE[attempt.step_type]
    elif skip_config:
        label, node_type = skip_config["failed"], skip_config["nodeType"]
    else:
        return None
    join, check = entries_by_label.get(label + JOIN_SUFFIX), entries_by_label.get(label + CHECK_SUFFIX)
    result_entry = join or attempt or last_entry
    step = WorkflowStep(
        id=f"{last_entry.run_id}:{label}",
        run_id=last_entry.run_id,
        node_id=execution.public_node_id,
        node_type=node_type,
        status=last_entry.status,
        input=attempt.config if attempt else None,
        output=result_entry.result,
        error=(check or result_entry).error,
        retry_count=parse_retry_count(label),
        validation_passed=check.result["validationPassed"] if check and check.result else None,
        task_id=attempt.task_id if attempt else None,
        started_at=entries[0].started_at,
        finished_at=last_entry.completed_at,
    )
    if skip_config is not None:
        step.output, step.next_port = last_entry.result, skip_config.get("port")
        step.error = last_entry.result and last_entry.result["error"]
        step.status = "failed" if step.next_port in (None, "success") else last_entry.status
    elif node_type == "foreach" and step.status == "completed" and not join:
        step.status, step.output, step.finished_at = _OPEN_FOREACH_STATUSES.get(run_status, "failed"), None, None
    elif step.status == "completed" and step.output is not None:
        step.next_port = NODE_HANDLERS[node_type].get_port(step.output)
    return step
