"""Change and review models, and the limits of a checkpoint."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from swarmlet.core.models import Arguments, Result, require_non_blank
from swarmlet.swarm.repos.diff import FileStatus

MAX_BUNDLE_BYTES = 10 << 20
MAX_PATCH_BYTES = 32 << 20
MAX_FILE_COUNT = 20_000
REVISION_TYPE = "revision"

MergeStatus = Literal["pending", "queued", "merged", "checks_failed", "conflict"]
ReviewStatus = Literal["draft", "awaiting_review", "approved", "changes_requested"]
MergePhase = Literal["checking", "checked", "pushing"]
Decision = Literal["approve", "request_changes"]


class Change(Result):
    id: str
    """The id of the first task on the branch."""
    task_id: str
    """The latest task on the branch."""
    repo_id: str
    branch: str
    title: str
    base_commit: str
    head_commit: str
    merge_status: MergeStatus
    review_status: ReviewStatus
    is_active: bool
    """Whether a task is still working on the branch."""
    author_ids: list[str]
    file_count: int
    additions: int
    deletions: int
    merged_commit: str | None = None
    pushed_commit: str | None = None
    """The commit that was last pushed to `branch`."""
    output: str | None = None
    """Why the last merge or push failed."""
    checkpoint_error: str | None = None
    """Why the task's last files were not stored. The diff is then incomplete, and cannot be approved."""
    created_at: str
    last_updated_at: str

    def format_totals(self) -> str:
        return f"{self.file_count} {'file' if self.file_count == 1 else 'files'}, +{self.additions} -{self.deletions}"


class ChangeState(Change):
    """A row of `changes`. `tables.py` describes the columns."""

    stack_id: str
    start_commit: str
    push_attempts: list[str]
    checkout_id: str | None
    checkout_agent_id: str | None
    is_checked_out: bool
    last_checkpoint_at_ms: int
    checkpoint_requested_at_ms: int | None
    final_checkpoint_due_at_ms: int | None
    queue_position: int | None
    merge_phase: MergePhase | None
    candidate_commit: str | None
    candidate_parent: str | None
    check_commands: list[str] | None
    check_id: str | None
    check_agent_id: str | None
    check_runner_id: str | None
    check_expires_at_ms: int | None
    check_attempt_count: int

    @property
    def has_own_work(self) -> bool:
        return self.file_count > 0 and self.head_commit != self.start_commit

    def to_change(self) -> Change:
        return Change.model_validate(dict(self))


class ChangedFile(Result):
    path: str
    """A byte that is not UTF-8 appears as an escape, such as `\\xe9`."""
    additions: int
    deletions: int
    status: FileStatus
    old_path: str | None = None
    is_binary: bool = False


class ReviewComment(Arguments):
    path: str = Field(min_length=1, max_length=4096)
    line: int | None = Field(None, ge=1, le=2**31 - 1)
    side: Literal["new", "old"] = "new"
    """With `old`, `line` is a line of the base commit."""
    body: Annotated[str, Field(max_length=20_000), AfterValidator(require_non_blank)]


class Review(Result):
    commit: str
    decision: Decision
    reviewer_id: str
    body: str | None = None
    comments: list[ReviewComment]
    created_at: str
