"""Operations that list changes, read a diff and review it."""

from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError
from swarmlet.core.identity import Role
from swarmlet.core.long_poll import MAX_WAIT_MS, WaitMs, start_long_poll
from swarmlet.core.models import Arguments, Id, Offset, Result, SurfaceFlag
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.core.redaction import Redactor
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes import repository, revisions, service
from swarmlet.swarm.changes.models import (
    MAX_FILE_COUNT,
    Change,
    ChangedFile,
    ChangeState,
    Decision,
    MergeStatus,
    Review,
    ReviewComment,
    ReviewStatus,
)
from swarmlet.swarm.changes.tables import changes
from swarmlet.swarm.repos.git import decode_text
from swarmlet.swarm.repos.models import CommitId
from swarmlet.swarm.repos.repository import get_repo
from swarmlet.swarm.tasks.models import TaskArguments

_MAX_COMMENTS_LENGTH = 200_000


async def _wait_for_final_checkpoint(call: CallContext, task_id: str, timeout_ms: int) -> ChangeState:
    """An agent completes its task before its worker stores the last files, so the change is briefly incomplete."""
    database = call.services.database

    def read_change(tx: Transaction) -> ChangeState:
        return repository.get_task_change(tx, task_id)

    with database.listen(repository.get_change_channel((await database.lookup(read_change)).id)) as event:
        async with start_long_poll(call, event, timeout_ms) as long_poll:
            while wait_ms := service.get_final_checkpoint_wait_ms(change := await database.lookup(read_change)):
                if not await long_poll.wait_for_event(timeout_seconds=wait_ms / 1000):
                    break
    return change


class DiffArguments(TaskArguments):
    offset: Annotated[Offset, Field(description="How many files to skip.")] = 0
    limit: int | None = Field(None, ge=1, le=MAX_FILE_COUNT)
    """The most files to return."""
    patch_offset: Annotated[Offset, Field(description="How many characters of the first file's patch to skip.")] = 0
    max_patch_length: int | None = Field(None, ge=1000)
    """The most characters of `patch`."""
    wait_ms: WaitMs = MAX_WAIT_MS
    """How long to wait for the last files of a task that has just ended."""


class DiffCursor(Result):
    offset: int
    patch_offset: int


class Diff(Change):
    repo: str
    """The repository's name."""
    files: list[ChangedFile]
    patch: str
    next: DiffCursor | None = None
    """The arguments of the next page."""
    reviews: list[Review] | None = None
    """On the first page: the latest reviews, newest first."""


def _format_diff_message(diff: Diff) -> str:
    message = f"{diff.format_totals()} at commit {diff.head_commit}."
    if diff.next:
        return f"{message} Continue with offset {diff.next.offset} and patchOffset {diff.next.patch_offset}."
    return message


@operation(
    "GET /api/tasks/{taskId}/diff",
    name="get_task_diff",
    topic="repos",
    access=Access.READ,
    tool="get-task-diff",
    sdk={"task_diff": Shape.BODY},
    format_message=_format_diff_message,
    surface_defaults={"mcp": {"limit": 100, "max_patch_length": 30_000}},
)
async def get_task_diff(call: CallContext, args: DiffArguments) -> Diff:
    """Get the diff and merge status of a task's branch. If the result has `next`, pass it to get the next page."""
    await _wait_for_final_checkpoint(call, args.task_id, args.wait_ms)
    await call.services.redactor.refresh()
    return await call.services.database.read(lambda tx: _read_diff(tx, args, call.services.redactor))


def _read_diff(tx: Transaction, args: DiffArguments, redactor: Redactor) -> Diff:
    change = repository.get_task_change(tx, args.task_id)
    rows = repository.list_files(tx, change.id, args.offset, args.limit or MAX_FILE_COUNT, include_patch=True)
    files: list[ChangedFile] = []
    patches: list[str] = []
    remaining_length, cursor = args.max_patch_length, None
    for row in rows:
        start, patch = 0 if files else args.patch_offset, decode_text(row["patch"])
        if start or remaining_length is not None:
            patch = redactor.redact_text(patch)[start:]  # A secret that a page boundary splits would not be found.
        if remaining_length is not None:
            if len(patch) > remaining_length:
                # Only a file that exceeds a whole page is split.
                cursor = DiffCursor(offset=row["position"], patch_offset=0 if files else start + remaining_length)
                if files:
                    break
                patch = patch[:remaining_length]
            remaining_length -= len(patch)
        files.append(ChangedFile.model_validate(row))
        patches.append(patch)
        if cursor:
            break
    if cursor is None and args.offset + len(rows) < change.file_count:
        cursor = DiffCursor(offset=args.offset + len(rows), patch_offset=0)
    return Diff(
        **dict(change.to_change()),
        repo=get_repo(tx, change.repo_id).name,
        files=files,
        patch="".join(patches),
        next=cursor,
        reviews=None if args.offset or args.patch_offset else repository.list_reviews(tx, change.id),
    )


class ChangeFilter(Arguments):
    repo: Id | None = None
    review_status: ReviewStatus | None = None
    merge_status: MergeStatus | None = None
    limit: int = Field(25, ge=1, le=1000)
    offset: Offset = 0


class ChangePage(Result):
    changes: list[Change]
    total: int


@operation(
    "GET /api/changes",
    name="list_changes",
    topic="repos",
    access=Access.READ,
    tool="list-changes",
    sdk={"change_list": Shape.BODY},
    format_message=lambda page: f"Changes: {len(page.changes)} of {page.total}.",
)
def list_changes(call: CallContext, args: ChangeFilter, tx: Transaction) -> ChangePage:
    """List the changes that tasks made to repositories, last updated first."""
    values = {
        "repo_id": args.repo and get_repo(tx, args.repo).id,
        "review_status": args.review_status,
        "merge_status": args.merge_status,
    }
    conditions = [changes.c[name] == value for name, value in values.items() if value]
    conditions.append((changes.c.file_count > 0) | changes.c.checkpoint_error.is_not(None))
    query = select(changes).where(*conditions).order_by(changes.c.last_updated_at.desc(), changes.c.id)
    rows = tx.all(query.limit(args.limit).offset(args.offset))
    return ChangePage(changes=[Change.model_validate(row) for row in rows], total=tx.count_rows(changes, *conditions))


def _limit_total_length(comments: list[ReviewComment]) -> list[ReviewComment]:
    if sum(len(comment.path) + len(comment.body) for comment in comments) > _MAX_COMMENTS_LENGTH:
        raise ValueError(f"must have at most {_MAX_COMMENTS_LENGTH:,} characters in total")
    return comments


class ReviewArguments(TaskArguments):
    decision: Decision
    commit: CommitId | None = None
    """The `headCommit` that you read. Required over MCP."""
    body: str | None = Field(None, max_length=20_000)
    comments: Annotated[list[ReviewComment], Field(max_length=500), AfterValidator(_limit_total_length)] = []
    requires_commit: SurfaceFlag = False


class ReviewResult(Change):
    revision_task_id: str | None = None
    """The task that makes the requested changes."""


def _format_review_message(result: ReviewResult) -> str:
    if result.revision_task_id:
        return f"Task {result.revision_task_id} makes the requested changes."
    return f"Approved commit {result.head_commit}. Its mergeStatus is {result.merge_status}."


@operation(
    "POST /api/tasks/{taskId}/review",
    name="review_change",
    topic="repos",
    access=Access.WRITE,
    role=Role.LEAD,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["body", "comments"],
    quota=None,
    tool="review-change",
    sdk={"task_review": Shape.BODY},
    format_message=_format_review_message,
    surface_defaults={"mcp": {"requires_commit": True}},
)
async def review_change(call: CallContext, args: ReviewArguments) -> ReviewResult:
    """Approve another agent's change for merging, or send it back with comments as a task on the same branch."""
    if args.requires_commit and args.commit is None:
        raise ArgumentsError("`commit` is required. Pass the `headCommit` that get-task-diff returned.")
    change = await _wait_for_final_checkpoint(call, args.task_id, MAX_WAIT_MS)
    redact_text = call.services.redactor.redact_text
    review = Review(
        commit=args.commit or change.head_commit,
        decision=args.decision,
        reviewer_id=call.caller.id,
        body=args.body and redact_text(args.body),
        comments=[
            comment.model_copy(update={"path": redact_text(comment.path), "body": redact_text(comment.body)})
            for comment in args.comments
        ],
        created_at=clock.now(),
    )
    revision_row = None
    if review.decision == "request_changes":
        service.require_reviewable(change, call.caller, review)  # Before the hooks of the new task run.
        revision_row = await revisions.prepare_revision(call.services, change, revisions.format_review(review), call)

    def store_review(tx: Transaction) -> ReviewResult:
        current = service.deactivate_if_finished(tx, repository.lock_change(tx, change))
        service.require_reviewable(current, call.caller, review)
        current = service.apply_review(tx, current, review)
        revision_id = revisions.insert_revision(tx, current, revision_row).id if revision_row else None
        updated = repository.lock_change(tx, current).to_change()
        return ReviewResult(**dict(updated), revision_task_id=revision_id)

    return await call.commit(store_review)
