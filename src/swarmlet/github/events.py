"""The events that GitHub's webhook emits."""

from typing import Literal

from swarmlet.core.events import EventMetadata, EventPayload, PostEvent
from swarmlet.core.identity import Role
from swarmlet.github.models import Delivery

EVENT_KINDS = {
    "issues": "issue",
    "issue_comment": "issue_comment",
    "pull_request": "pull_request",
    "pull_request_review": "pull_request_review",
    "pull_request_review_comment": "pull_request_review_comment",
    "check_suite": "check_suite",
}
"""By `X-GitHub-Event`, the `kind` of each event that the webhook reads."""


class VcsEvent(EventPayload):
    provider: Literal["github"]
    kind: str
    """issue, issue_comment, pull_request, pull_request_review, pull_request_review_comment or check_suite."""
    action: str
    repo: str
    """`owner/name`."""
    delivery_id: str
    sender: str
    is_trusted: bool
    """Whether the sender may create tasks. Anyone can write the texts of an event of a public repository."""
    number: int | None = None
    title: str | None = None
    body: str | None = None
    """The text of the comment or review, or else of the issue or pull request. `author` and `url` are of the same."""
    author: str | None = None
    url: str | None = None
    label: str | None = None
    """The label that was added or removed."""
    labels: list[str] | None = None
    assignee: str | None = None
    """The login that was assigned or unassigned."""
    assignees: list[str] | None = None
    draft: bool | None = None
    merged: bool | None = None
    changed_files: int | None = None
    head_ref: str | None = None
    head_sha: str | None = None
    base_ref: str | None = None
    review_state: str | None = None
    conclusion: str | None = None
    pull_requests: list[int] | None = None
    """The pull requests that a check suite ran on."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=f"github:{self.repo}:{self.number}")


def build_event(delivery: Delivery, *, is_trusted: bool) -> VcsEvent:
    payload = delivery.payload
    event = VcsEvent(
        provider="github",
        kind=EVENT_KINDS[delivery.event_type],
        action=payload.action,
        repo=delivery.repo,
        delivery_id=delivery.id,
        sender=payload.sender.login,
        is_trusted=is_trusted,
        label=payload.label.name if payload.label else None,
        assignee=payload.assignee.login if payload.assignee else None,
        review_state=payload.review.state if payload.review else None,
    )
    if item := delivery.item:
        content = payload.review or payload.comment or item
        event.number, event.title, event.body, event.url = item.number, item.title, content.body, content.html_url
        event.author = content.user.login if content.user else None
        event.labels, event.assignees = [label.name for label in item.labels], [user.login for user in item.assignees]
        event.draft, event.merged, event.changed_files = item.draft, item.merged, item.changed_files
        event.head_ref, event.head_sha, event.base_ref = item.head.ref, item.head.sha, item.base.ref
    if suite := payload.check_suite:
        event.head_ref, event.head_sha, event.conclusion = suite.head_branch, suite.head_sha, suite.conclusion
        event.pull_requests = [pull_request.number for pull_request in suite.pull_requests]
    return event


def _declare_event(name: str, description: str) -> PostEvent[VcsEvent]:
    return PostEvent(f"post.{name}", description, VcsEvent, read_role=Role.WORKER)


VCS_EVENT = _declare_event("vcs.event", "GitHub delivered an event of an issue, a pull request or a check suite.")
PULL_REQUEST_MERGED = _declare_event("vcs.pr.merged", "A pull request was merged.")
CHECKS_DONE = _declare_event("vcs.pr.checks_done", "The checks on a pull request's head commit have completed.")
GITHUB_EVENTS = {
    name: _declare_event(f"github.{name}", description)
    for name, description in {
        "pull_request.opened": "A pull request was opened.",
        "pull_request.ready_for_review": "A draft pull request was marked as ready for review.",
        "pull_request.synchronize": "Commits were pushed to a pull request.",
        "pull_request.closed": "A pull request was closed or merged.",
        "pull_request_review.submitted": "A review was submitted.",
        "issue.opened": "An issue was opened.",
        "issue.assigned": "An issue was assigned.",
        "issue.labeled": "A label was added to an issue.",
        "issue.closed": "An issue was closed.",
        "issue_comment.created": "A comment was added to an issue or a pull request.",
        "check_suite.completed": "A check suite has completed.",
    }.items()
}
"""By `kind` and `action`."""
