"""Builds the task for a delivery."""

from collections.abc import Sequence
from textwrap import indent

from swarmlet.github.models import Comment, Delivery, Item
from swarmlet.github.router import TaskRequest
from swarmlet.swarm.tasks.models import NewTask
from swarmlet.swarm.tasks.service import TaskLinks

_MAX_TEXT_LENGTH = 900_000
_MAX_TITLE_LENGTH = 300


def build_task(
    delivery: Delivery, item: Item, request: TaskRequest, comments: Sequence[Comment], notes: Sequence[str]
) -> NewTask:
    """`comments` are those that the task must address, and `notes` are instructions from the server."""
    payload, noun = delivery.payload, "pull request" if delivery.is_pull_request else "issue"
    url = (payload.review or payload.comment or item).html_url
    paragraphs = [f"@{payload.sender.login} {request.action_text} {noun} {delivery.repo}#{item.number}: {item.title}"]
    paragraphs += filter(None, [url, *notes])
    if item.head.ref:
        paragraphs.append(f"It merges `{item.head.ref}` at {item.head.sha} into `{item.base.ref}`.")
    if payload.review and payload.review.body:
        paragraphs.append(_quote_text("The review", payload.review.body))
    for comment in comments:
        line = comment.line or comment.original_line
        heading = f"Comment on {comment.path}{f':{line}' if line else ''}" if comment.path else "The comment"
        paragraphs.append(_quote_text(heading, comment.body or ""))
    if item.body:
        author = f", by @{item.user.login}" if item.user else ""
        paragraphs.append(_quote_text(f"The {noun}'s description{author}", item.body))
    if len(text := "\n\n".join(paragraphs)) > _MAX_TEXT_LENGTH:
        text = f"{text[:_MAX_TEXT_LENGTH]}\n\n(The rest is omitted. Read it at {url}.)"
    item_kind = "pr" if delivery.is_pull_request else "issue"
    task_kind = "review" if payload.review else "comment" if payload.comment else item_kind
    return NewTask.model_validate(
        {
            "task": text,
            "title": item.title[:_MAX_TITLE_LENGTH] or None,
            "taskType": f"github-{task_kind}",
            "contextKey": f"task:trackers:github:{delivery.repo.replace('/', ':')}:{item_kind}:{item.number}",
            "vcsRepo": delivery.repo,
        }
    )


def _quote_text(heading: str, text: str) -> str:
    return f"{heading}:\n{indent(text, '> ', lambda _: True)}"


def build_task_links(delivery: Delivery, item: Item) -> TaskLinks:
    payload = delivery.payload
    content = payload.review or payload.comment or item
    return TaskLinks(
        vcs_provider="github",
        vcs_event_type=delivery.event_type,
        vcs_number=item.number,
        vcs_author=payload.sender.login,
        vcs_url=content.html_url,
        vcs_node_id=content.node_id,
        vcs_comment_id=payload.comment.id if payload.comment else None,
        vcs_installation_id=payload.installation.id if payload.installation else None,
    )
