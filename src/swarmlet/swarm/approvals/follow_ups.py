"""The `hitl-follow-up` task, which brings a request's outcome to the asking task's agent.

If the asking task waits for the answer, the follow-up is its continuation, and exists from the start of the wait.
"""

import orjson

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals import repository
from swarmlet.swarm.approvals.models import ApprovalRequest
from swarmlet.swarm.tasks.continuations import (
    append_outcome,
    insert_continuation,
    lock_unstarted_continuation,
    prepare_continuation,
    wake_continuation,
)
from swarmlet.swarm.tasks.limits import list_attempt_ids
from swarmlet.swarm.tasks.models import DEFERRED_TYPE, HITL_FOLLOW_UP_TYPE, Task
from swarmlet.swarm.tasks.repository import get_latest_task, get_task
from swarmlet.swarm.tasks.service import transition_task

_MAX_EARLIER_ANSWERS = 20
_MAX_EARLIER_ANSWER_LENGTH = 4000


async def prepare_follow_up(
    services: Services, request: ApprovalRequest, task: Task, note: str = "", call: CallContext | None = None
) -> Row:
    """Return the row of the follow-up of `task`, without the outcome."""
    brief = f"In task {task.id} you asked a person: {request.title}\nThe outcome is at the end.\n\n{note}".strip()
    brief += await format_earlier_answers(services, task, excluded_id=request.id)
    return await prepare_continuation(services, task, HITL_FOLLOW_UP_TYPE, ["hitl", "follow-up"], brief, call)


async def format_earlier_answers(services: Services, task: Task, *, excluded_id: str | None = None) -> str:
    """Return a section, or an empty string, for a continuation of `task`, whose session has not seen these answers."""
    requests = await services.database.read(
        lambda tx: repository.list_answered_requests(tx, list_attempt_ids(tx, task), _MAX_EARLIER_ANSWERS)
    )
    outcomes = [
        services.redactor.redact_and_truncate(format_outcome(request), _MAX_EARLIER_ANSWER_LENGTH)
        for request in requests
        if request.id != excluded_id
    ]
    return "\n\n".join(["\n\n## Earlier answers", *outcomes]) if outcomes else ""


def format_outcome(request: ApprovalRequest) -> str:
    responses = request.responses or {}
    lines = [f"The approval request {request.id} has the status `{request.status}`."]
    if request.resolution_reason:
        lines.append(f"Reason: {request.resolution_reason}")
    for question in request.questions:
        answer = orjson.dumps(responses[question.id]).decode() if question.id in responses else "(none)"
        lines += [f"- Question `{question.id}`: {question.label}", f"  Answer: {answer}"]
    return "\n".join(lines)


def add_outcome(tx: Transaction, continuation: Task, request: ApprovalRequest) -> Task:
    """Add the outcome to the locked, unstarted `continuation`. One that awaits another request keeps waiting."""
    outcome = format_outcome(request)
    if (continuation.task_type, continuation.status) == (DEFERRED_TYPE, "backlog"):
        return wake_continuation(tx, continuation, outcome)
    text = append_outcome(continuation.task, outcome)
    return transition_task(tx, continuation, continuation.status, actor_id=None, task=text)


def attach_follow_up(tx: Transaction, request_id: str, task: Task, prepared_row: Row) -> Task:
    """Return the follow-up that continues the locked `task`: `prepared_row`, or one that is already queued."""
    request = repository.get_request(tx, request_id, for_update=True)
    if request.source_task_id is None or get_latest_task(tx, request.source_task_id).id != task.id:
        raise ConflictError(f"The request `{request_id}` was not made by task {task.id}.", code="wrong_state")
    if request.status != "pending" and request.follow_up_task_id:
        follow_up = get_task(tx, request.follow_up_task_id, for_update=True)
        if follow_up.status != "pending":
            raise ConflictError(
                f"The outcome of `{request_id}` was already delivered to task {follow_up.id}.", code="already_happened"
            )
        return follow_up
    if queued_follow_up := lock_unstarted_continuation(tx, task.id):  # It has another request's outcome.
        follow_up = transition_task(tx, queued_follow_up, "backlog", actor_id=None)
    else:
        follow_up = insert_continuation(tx, prepared_row)
    repository.update_request(tx, request_id, follow_up_task_id=follow_up.id)
    return follow_up if request.status == "pending" else wake_continuation(tx, follow_up, format_outcome(request))
