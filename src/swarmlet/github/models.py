"""The parts of GitHub's webhook payloads that the server reads, and the requests that it derives from them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from swarmlet.core.models import Pattern, Result

_REPOSITORY_NAME = Pattern(r"^[A-Za-z0-9][A-Za-z0-9_-]*/\.*[A-Za-z0-9_-][A-Za-z0-9_.-]*$", "OWNER/NAME")
ItemNumber = Annotated[int, Field(ge=1, lt=2**31)]
GitHubId = Annotated[int, Field(ge=0, lt=2**63)]
Purpose = Literal["work", "review", "comment"]
"""An issue or pull request has at most one open task for `work`, and one for `review`."""


class User(BaseModel):
    login: str
    type: str = "User"


class Label(BaseModel):
    name: str


class Repository(BaseModel):
    full_name: Annotated[str, Field(max_length=200), _REPOSITORY_NAME]


class GitReference(BaseModel):
    ref: str | None = None
    sha: str | None = None


class Content(BaseModel):
    """An issue, a pull request, a comment or a review."""

    id: GitHubId = 0
    node_id: str | None = None
    body: str | None = None
    html_url: str | None = None
    user: User | None = None
    author_association: str | None = None


class Item(Content):
    """An issue or a pull request."""

    number: ItemNumber
    title: str = ""
    labels: list[Label] = []
    assignees: list[User] = []
    pull_request: dict[str, object] | None = None
    """Set on an issue that is a pull request."""
    head: GitReference = GitReference()
    base: GitReference = GitReference()
    draft: bool | None = None
    merged: bool | None = None
    merge_commit_sha: Annotated[str, Pattern(r"^[0-9a-f]*$", "a commit id")] | None = None
    changed_files: int | None = None


class Comment(Content):
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    pull_request_review_id: GitHubId | None = None
    in_reply_to_id: GitHubId | None = None


class Review(Content):
    state: str


class CheckSuite(BaseModel):
    head_sha: Annotated[str, Pattern(r"^[0-9A-Za-z]+$", "a commit id")]
    head_branch: str | None = None
    conclusion: str | None = None
    pull_requests: list[Item] = []


class Installation(BaseModel):
    id: GitHubId


class Payload(BaseModel):
    action: str
    repository: Repository
    sender: User
    installation: Installation | None = None
    issue: Item | None = None
    pull_request: Item | None = None
    comment: Comment | None = None
    review: Review | None = None
    check_suite: CheckSuite | None = None
    label: Label | None = None
    assignee: User | None = None
    requested_reviewer: User | None = None


class Delivery(BaseModel):
    id: str
    event_type: str
    """The `X-GitHub-Event` header."""
    payload: Payload

    @property
    def repo(self) -> str:
        return self.payload.repository.full_name

    @property
    def item(self) -> Item | None:
        return self.payload.pull_request or self.payload.issue

    @property
    def is_pull_request(self) -> bool:
        return bool(self.payload.pull_request or (self.payload.issue and self.payload.issue.pull_request is not None))

    @property
    def review_id(self) -> int | None:
        """The id of the submitted review, or of the review that the inline comment belongs to."""
        review, comment = self.payload.review, self.payload.comment
        return review.id if review else comment.pull_request_review_id if comment else None


class Thread(BaseModel):
    """Where a task is answered."""

    repo: str
    number: int
    review_comment_id: int | None = None
    """The first comment of an inline thread."""


class ExtensionName(Result):
    id: str
    name: str


class WebhookResult(Result):
    created: bool | None = None
    task_id: str | None = None
    skipped: bool = False
    reason: str | None = None
    """`duplicate`, `untrusted_sender`, `task_open`, `cancelled`, `queued`, or the reason of a hook that blocked."""
    extension: ExtensionName | None = None
    """The extension that blocked the task."""
    message: str | None = None
    """`pong`, for a ping."""
