"""Operations with which a worker starts work on a branch and stores its checkpoints."""

import asyncio
import base64
from dataclasses import dataclass
from typing import Literal
from uuid import uuid4

from pydantic import Field

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, ForbiddenError, InvalidError
from swarmlet.core.long_poll import WaitMs, start_long_poll
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, QuotaCharge, operation
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes import commits, repository, service
from swarmlet.swarm.changes.commits import Snapshot
from swarmlet.swarm.changes.jobs import request_final_checkpoint
from swarmlet.swarm.changes.lineage import find_lineage
from swarmlet.swarm.changes.models import MAX_BUNDLE_BYTES, ChangeState
from swarmlet.swarm.changes.repository import get_change_channel, lock_change, update_change
from swarmlet.swarm.repos.mirror import Mirror
from swarmlet.swarm.repos.models import CommitId, Repo
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task

_REQUESTED_CHECKPOINT_TIMEOUT_MS = 10_000
_MAX_TITLE_LENGTH = 72


class CheckoutArguments(Arguments):
    task_id: Id
    wait_ms: WaitMs = 0
    """How long to wait for the checkpoint of an earlier task, in milliseconds."""


class Checkout(Result):
    id: str
    repo: Repo
    branch: str
    tip_commit: str
    """The tip of the default branch."""
    start_commit: str
    notes: list[str]
    """Text for the agent's prompt."""
    max_bundle_bytes: int


class CheckoutResult(Result):
    status: Literal["none", "waiting", "ready"]
    """`none` if the task has no registered repository. After `waiting`, call again."""
    checkout: Checkout | None = None


@dataclass(frozen=True)
class _Plan:
    task: Task
    repo_id: str
    change: ChangeState | None
    """The existing change of the task."""
    earlier: list[ChangeState]
    """Without `change`: the changes that the new one continues from."""
    awaited_change_id: str | None
    wait_ms: int


@operation(
    "POST /api/tasks/{taskId}/checkout",
    name="open_checkout",
    topic="repos",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    returns_secrets=True,  # Redaction would change the repository's commands.
    is_worker_protocol=True,
)
async def open_checkout(call: CallContext, args: CheckoutArguments) -> CheckoutResult:
    """For workers: get the branch and the start commit of your task. An earlier checkout of it becomes stale."""
    agent_id, services = service.require_worker_process(call), call.services
    deadline_ms = clock.now_ms() + args.wait_ms

    def plan_checkout(tx: Transaction) -> _Plan | None:
        return _plan_checkout(services, tx, args.task_id, agent_id)

    while (plan := await services.database.write(plan_checkout)) and plan.awaited_change_id:
        with services.database.listen(get_change_channel(plan.awaited_change_id)) as event:
            async with start_long_poll(call, event, deadline_ms - clock.now_ms()) as long_poll:
                # The checkpoint may have arrived before `listen`, so the wait is short.
                if not await long_poll.wait_for_event(timeout_seconds=min(1, plan.wait_ms / 1000)):
                    return CheckoutResult(status="waiting")
    if plan is None:
        return CheckoutResult(status="none")
    mirror = await commits.open_mirror(services, plan.repo_id)
    tip = await (mirror.fetch_or_reuse_tip() if plan.change else mirror.fetch_tip())
    snapshot, notes = await _build_start(services, mirror, plan, tip)

    def store_checkout(tx: Transaction) -> CheckoutResult:
        task = _lock_running_task(tx, args.task_id, agent_id)
        repository.lock_repo_changes(tx, plan.repo_id)
        change = repository.find_change_by_task(tx, task.id) or _insert_change(tx, plan, tip, snapshot)
        change = update_change(
            tx,
            change,
            checkout_id=(checkout_id := str(uuid4())),
            checkout_agent_id=agent_id,
            is_checked_out=True,
            checkpoint_requested_at_ms=None,
            final_checkpoint_due_at_ms=None,
            checkpoint_error=None,
        )
        checkout = Checkout(
            id=checkout_id,
            repo=mirror.repo,
            branch=change.branch,
            tip_commit=tip,
            start_commit=change.head_commit,
            notes=notes,
            max_bundle_bytes=MAX_BUNDLE_BYTES,
        )
        return CheckoutResult(status="ready", checkout=checkout)

    return await call.commit(store_checkout)


def _lock_running_task(tx: Transaction, task_id: str, agent_id: str) -> Task:
    task = get_task(tx, task_id, for_update=True)
    if task.agent_id != agent_id:
        raise ForbiddenError(f"task {task.id} is not assigned to you.")
    if task.status != "in_progress":
        raise ConflictError(f"Task {task.id} is {task.status}, not in_progress.", code="wrong_state")
    return task


def _plan_checkout(services: Services, tx: Transaction, task_id: str, agent_id: str) -> _Plan | None:
    """Also request the checkpoints that the task must wait for."""
    task = _lock_running_task(tx, task_id, agent_id)
    if change := repository.find_change_by_task(tx, task.id):
        change = lock_change(tx, change)
        if change.is_checked_out and change.checkout_agent_id != agent_id and not change.final_checkpoint_due_at_ms:
            change = request_final_checkpoint(tx, change, services.settings.final_checkpoint_seconds)
        wait_ms = service.get_final_checkpoint_wait_ms(change)
        return _Plan(task, change.repo_id, change, [], change.id if wait_ms else None, wait_ms)
    if (lineage := find_lineage(tx, task)) is None:
        return None
    repo_id, earlier = lineage[0], [lock_change(tx, change) for change in lineage[1]]
    for change in earlier:
        if wait_ms := service.get_final_checkpoint_wait_ms(change) or _request_checkpoint(tx, change, task):
            return _Plan(task, repo_id, None, earlier, change.id, wait_ms)
    return _Plan(task, repo_id, None, earlier, None, 0)


def _request_checkpoint(tx: Transaction, change: ChangeState, child: Task) -> int:
    """Request the files that the running task of `change` had when it created `child`. Return how long to wait."""
    if not change.is_checked_out or change.last_checkpoint_at_ms > clock.to_epoch_ms(child.created_at):
        return 0
    if (requested_at_ms := change.checkpoint_requested_at_ms) is None:
        update_change(tx, change, checkpoint_requested_at_ms=(requested_at_ms := clock.now_ms()))
    return max(0, requested_at_ms + _REQUESTED_CHECKPOINT_TIMEOUT_MS - clock.now_ms())


def _list_unmerged(plan: _Plan) -> list[ChangeState]:
    return [change for change in plan.earlier if change.file_count and change.merge_status != "merged"]


async def _build_start(services: Services, mirror: Mirror, plan: _Plan, tip: str) -> tuple[Snapshot | None, list[str]]:
    """Return the content that a new change inherits, if any, and the notes for the prompt."""
    notes = [
        f"The last files of task {change.task_id} are missing from your worktree. {change.checkpoint_error}"
        for change in filter(None, [plan.change, *plan.earlier])
        if change.checkpoint_error
    ]
    if not (unmerged := _list_unmerged(plan)):
        return None, notes
    heads = [change.head_commit for change in unmerged]
    await commits.restore_commits(services, mirror, *heads)
    stack_ids = {change.stack_id for change in unmerged}
    stack = await services.database.read(
        lambda tx: [change for stack_id in stack_ids for change in repository.list_stack(tx, stack_id)]
    )
    if any(change.merge_status == "merged" for change in plan.earlier):
        heads.append(tip)
    head, conflicts = await commits.merge_commits(mirror, heads)
    notes.append(f"Your branch continues from the unmerged work of {', '.join(change.branch for change in unmerged)}.")
    notes += [f"The earlier changes conflict. First resolve the conflict markers in:\n{output}" for output in conflicts]
    return await commits.build_snapshot(services, mirror, head, tip, stack), notes


def _insert_change(tx: Transaction, plan: _Plan, tip: str, snapshot: Snapshot | None) -> ChangeState:
    task, head = plan.task, snapshot.head_commit if snapshot else tip
    unmerged = [lock_change(tx, change) for change in _list_unmerged(plan)]
    stack_id = unmerged[0].stack_id if unmerged else task.id
    for other in unmerged[1:]:
        repository.rename_stack(tx, other.stack_id, stack_id)
    change = repository.insert_change(
        tx,
        id=task.id,
        task_id=task.id,
        repo_id=plan.repo_id,
        branch=f"swarmlet/{task.id}",
        title=(task.title or task.task).strip().splitlines()[0][:_MAX_TITLE_LENGTH],
        stack_id=stack_id,
        author_ids=list(dict.fromkeys(agent_id for other in unmerged for agent_id in other.author_ids)),
        merge_status="pending",
        review_status="draft",
        is_active=True,
        is_checked_out=False,
        push_attempts=[],
        **dict.fromkeys(("start_commit", "base_commit", "head_commit"), head),
        **dict.fromkeys(("file_count", "additions", "deletions", "last_checkpoint_at_ms", "check_attempt_count"), 0),
    )
    if snapshot is None:
        return change
    repository.store_bundle(tx, change.id, "head", head, snapshot.bundle)
    return repository.replace_diff(tx, change, snapshot.base_commit, snapshot.files)


class CheckpointArguments(Arguments):
    checkout_id: Id
    head_commit: CommitId | None = None
    """Defaults to the stored head commit."""
    bundle: str | None = None
    """A git bundle in base64, with the objects of `headCommit` that the server lacks."""
    is_final: bool = False
    """The harness has exited."""
    error: str | None = Field(None, min_length=1, max_length=4000)
    """With `isFinal`: why `headCommit` lacks some of the task's files."""


class StoredCheckpoint(Result):
    head_commit: str


@operation(
    "POST /api/checkouts/{checkoutId}/checkpoints",
    name="store_checkpoint",
    topic="repos",
    access=Access.WRITE,
    unchecked_arguments=["bundle", "error"],
    quota=QuotaCharge(group="checkpoints", is_update=True),
    is_worker_protocol=True,
)
async def store_checkpoint(call: CallContext, args: CheckpointArguments) -> StoredCheckpoint:
    """For workers: store the current state of a task's branch."""
    agent_id, services = service.require_worker_process(call), call.services
    change = await services.database.lookup(lambda tx: _get_checked_out_change(tx, args.checkout_id, agent_id))
    head, snapshot = args.head_commit or change.head_commit, None
    if head != change.head_commit:
        _require_writable(change)
        snapshot = await _import_checkpoint(services, change, head, args.bundle)
    error = args.error and services.redactor.redact_text(args.error)

    def store_state(tx: Transaction) -> StoredCheckpoint:
        repository.lock_repo_changes(tx, change.repo_id)
        current = _get_checked_out_change(tx, args.checkout_id, agent_id)
        if snapshot and current.head_commit != head:
            _require_writable(current)
            current = service.store_snapshot(tx, current, snapshot, agent_id)
        if _is_writable(current):
            current = update_change(tx, current, last_checkpoint_at_ms=clock.now_ms(), checkpoint_requested_at_ms=None)
            if args.is_final:
                current = _close_checkout(tx, current, error)
            current = service.deactivate_if_finished(tx, current)
        return StoredCheckpoint(head_commit=current.head_commit)

    return await call.commit(store_state)


def _close_checkout(tx: Transaction, change: ChangeState, error: str | None) -> ChangeState:
    if error == change.checkpoint_error:
        return update_change(tx, change, is_checked_out=False)
    # The change became complete or incomplete, so it is offered for review again.
    return service.dequeue_change(
        tx, change, is_checked_out=False, checkpoint_error=error, is_active=True, review_status="draft"
    )


def _get_checked_out_change(tx: Transaction, checkout_id: str, agent_id: str) -> ChangeState:
    change = repository.find_change_by_checkout(tx, checkout_id)
    if change is None or change.checkout_agent_id != agent_id:
        raise ConflictError(f"Checkout {checkout_id} no longer holds its branch.", code="stale_checkout")
    return change


def _is_writable(change: ChangeState) -> bool:
    return (change.is_checked_out or change.checkpoint_error is not None) and not service.is_frozen(change)


def _require_writable(change: ChangeState) -> None:
    if not _is_writable(change):
        raise ConflictError(f"{change.branch} is merged, or already has its final checkpoint.", code="stale_checkout")


async def _import_checkpoint(services: Services, change: ChangeState, head: str, encoded: str | None) -> Snapshot:
    try:
        bundle = await asyncio.to_thread(base64.b64decode, encoded or "", validate=True)
    except ValueError:
        raise InvalidError("`bundle` is not base64.", code="invalid_bundle") from None
    commits.require_bundle_size(bundle)
    mirror = await commits.open_mirror(services, change.repo_id)
    tip = await mirror.fetch_or_reuse_tip()  # An unreachable remote must not lose the checkpoint.
    await commits.restore_commits(services, mirror, change.head_commit)
    if bundle:
        await mirror.import_bundle(bundle)
    if not await mirror.has_commit(head):
        raise InvalidError(f"`bundle` does not contain `headCommit`, {head}.", code="invalid_bundle")
    stack = await services.database.read(lambda tx: repository.list_stack(tx, change.stack_id))
    return await commits.build_snapshot(services, mirror, head, tip, stack)


class CheckpointWaitArguments(Arguments):
    checkout_id: Id
    wait_ms: WaitMs = 0


class CheckpointRequest(Result):
    is_requested: bool


@operation("GET /api/checkouts/{checkoutId}/request", name="wait_checkpoint_request", topic="repos", access=Access.READ)
async def wait_for_checkpoint_request(call: CallContext, args: CheckpointWaitArguments) -> CheckpointRequest:
    """For workers: wait until a child task or the end of the task needs a checkpoint."""
    agent_id, database = service.require_worker_process(call), call.services.database

    def read_change(tx: Transaction) -> ChangeState:
        return _get_checked_out_change(tx, args.checkout_id, agent_id)

    with database.listen(get_change_channel((await database.lookup(read_change)).id)) as event:
        async with start_long_poll(call, event, args.wait_ms) as long_poll:
            while (await database.lookup(read_change)).checkpoint_requested_at_ms is None:
                if not await long_poll.wait_for_event():
                    return CheckpointRequest(is_requested=False)
    return CheckpointRequest(is_requested=True)
