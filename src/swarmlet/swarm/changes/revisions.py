"""Builds the task that returns a change to its author."""

from swarmlet.core.context import CallContext
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.changes.models import REVISION_TYPE, ChangeState, MergeStatus, Review, ReviewComment
from swarmlet.swarm.changes.service import continue_change
from swarmlet.swarm.repos.models import Repo
from swarmlet.swarm.repos.repository import get_repo
from swarmlet.swarm.tasks.models import NewTask, Task
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_for_call, prepare_task_row

_COPIED_FIELDS = (
    "agent_id",
    "priority",
    "required_capabilities",
    "follow_up_config",
    "dir",
    "model",
    "model_tier",
    "effort",
    "max_cost_usd",
    "timeout_seconds",
)


def format_review(review: Review) -> str:
    paragraphs = [f"A reviewer requested changes to commit {review.commit}.", review.body]
    return "\n\n".join(filter(None, [*paragraphs, *map(_format_comment, review.comments)]))


def _format_comment(comment: ReviewComment) -> str:
    line = f":{comment.line}" if comment.line else ""
    return f"{comment.path}{line}{' (before your change)' if comment.side == 'old' else ''}\n{comment.body}"


def format_merge_failure(repo: Repo, status: MergeStatus, output: str) -> str:
    upstream = f"origin/{repo.default_branch}"
    if status == "conflict":
        instruction = f"Your change conflicts with {upstream}. Merge {upstream} into it, and resolve the conflicts."
    else:
        instruction = f"Your change, rebased on {upstream}, failed its checks. Merge {upstream} into it, and fix it."
    return f"{instruction}\n\n{output}"


async def prepare_revision(
    services: Services, change: ChangeState, reason: str, call: CallContext | None = None
) -> Row:
    """Return the row of a task for the agent of the change's latest task. Call this outside any transaction."""

    def build_task(tx: Transaction) -> tuple[NewTask, list[str]]:
        earlier, paragraphs = get_task(tx, change.task_id), [reason]
        if change.checkpoint_error:
            paragraphs.append(f"Your last files were not stored. {change.checkpoint_error}")
        paragraphs.append(
            f"Your worktree is on the same branch, {change.branch}. get-task-details with taskId {change.id} returns "
            "the original task. The result is reviewed again."
        )
        new_task = NewTask.model_construct(
            task="\n\n".join(paragraphs),
            title=f"Revise: {change.title}",
            task_type=REVISION_TYPE,
            source="system",
            parent_task_id=earlier.id,
            vcs_repo=get_repo(tx, change.repo_id).name,
            **{name: getattr(earlier, name) for name in _COPIED_FIELDS},
        )
        return new_task, earlier.causes or []

    new_task, causes = await services.database.lookup(build_task)
    if call:
        return await prepare_task_for_call(call, new_task)
    return await prepare_task_row(services, new_task, origin="followUp", causes=causes)


def insert_revision(tx: Transaction, change: ChangeState, prepared_row: Row) -> Task:
    task = insert_task(tx, prepared_row)
    continue_change(tx, change.id, task.id)
    return task
