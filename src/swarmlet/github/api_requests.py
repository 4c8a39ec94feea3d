"""Outbox handlers that call GitHub: reactions, comments, pull requests and check results.

They share one ordering key, so that all servers together send one request at a time, and wait for a rate limit.
"""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.outbox import NonRetryableError, OutboxHandler, RetryLaterError, outbox_handler
from swarmlet.core.services import Services
from swarmlet.github import repository
from swarmlet.github.client import RateLimitedError, RejectedError
from swarmlet.github.events import CHECKS_DONE, VcsEvent
from swarmlet.github.models import Thread
from swarmlet.github.router import COMMENT_MARKER
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.changes.repository import find_change

_MAX_AGE_MS = 86_400_000
_CLOCK_SKEW_MS = 300_000
_MAX_TEXT_LENGTH, _MAX_TITLE_LENGTH = 60_000, 200
"""GitHub's limits are 65,536 and 256 characters."""
_PASSING_CONCLUSIONS = ("success", "neutral", "skipped")

type _Handler = Callable[[Services, dict[str, Any]], Awaitable[TransactionFunction[object] | None]]


def _request_handler(kind: str) -> Callable[[_Handler], OutboxHandler]:
    """Declare a handler that waits for a rate limit. It drops a row that is rejected, or still fails after a day."""

    def declare_handler(handler: _Handler) -> OutboxHandler:
        async def translate_errors(services: Services, row: dict[str, Any]) -> TransactionFunction[object] | None:
            try:
                return await handler(services, row)
            except RateLimitedError as error:
                raise RetryLaterError(error.retry_at_ms) from None
            except Exception as error:
                if isinstance(error, RejectedError) or clock.now_ms() - row["enqueued_at_ms"] > _MAX_AGE_MS:
                    raise NonRetryableError(str(error)) from None
                raise

        return outbox_handler(kind, concurrency=1)(translate_errors)

    return declare_handler


def enqueue_request(tx: Transaction, handler: OutboxHandler, **fields: Any) -> None:
    handler.enqueue(tx, {**fields, "enqueued_at_ms": clock.now_ms()}, ordering_key="github")


@_request_handler("github.reaction")
async def add_reaction(services: Services, row: dict[str, Any]) -> None:
    """GitHub ignores a repeated reaction."""
    await services.github_api.send_write("POST", f"{row['path']}/reactions", content="eyes")


def enqueue_comment(tx: Transaction, thread: Thread, text: str) -> None:
    enqueue_request(tx, post_comment, thread=thread.model_dump(), text=text, marker=f"{COMMENT_MARKER}{uuid4()} -->")


@_request_handler("github.comment")
async def post_comment(services: Services, row: dict[str, Any]) -> None:
    """GitHub has no idempotency key, so each attempt first searches the thread for the comment's marker."""
    api, thread, marker = services.github_api, Thread(**row["thread"]), row["marker"]
    path = f"/repos/{thread.repo}/{'pulls' if thread.review_comment_id else 'issues'}/{thread.number}/comments"
    since = f"{clock.format_epoch_ms(row['enqueued_at_ms'] - _CLOCK_SKEW_MS)[:19]}Z"
    async for comment in api.iterate_items(path, since=since):
        if (comment.get("body") or "").startswith(marker):
            return
    path += f"/{thread.review_comment_id}/replies" if thread.review_comment_id else ""
    await services.redactor.refresh()
    await api.send_write("POST", path, body=f"{marker}\n{format_public_text(services, row['text'])}")


def format_public_text(services: Services, text: str) -> str:
    """Redact `text`, and truncate it to fit in a comment."""
    text = services.redactor.redact_text(text)
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}\n\n(The rest is too long for GitHub.)"


@_request_handler("github.pull-request")
async def upsert_pull_request(services: Services, row: dict[str, Any]) -> TransactionFunction[object] | None:
    """Open the pull request of a change's branch, or update its description. A closed one stays closed."""
    api, repo = services.github_api, row["repo"]
    if not (change := await services.database.lookup(lambda tx: find_change(tx, row["change_id"]))):
        return None
    thread = Thread(**row["thread"]) if row["thread"] else None
    await services.redactor.refresh()
    origin = f" Requested in {thread.repo}#{thread.number}." if thread else ""
    output = format_public_text(services, row["output"])
    body = (
        f"{COMMENT_MARKER}{change.id} -->\nSwarmlet task `{change.id}`: {change.format_totals()}.{origin}\n\n{output}"
    )
    path, head = f"/repos/{repo}/pulls", f"{repo.partition('/')[0]}:{change.branch}"
    # A merged pull request takes no further commits, so they need a new one.
    if existing := [
        pull_request
        async for pull_request in api.iterate_items(path, head=head, state="all")
        if change.merged_commit or not pull_request.get("merged_at")
    ]:
        if (pull_request := existing[0])["state"] != "open":
            return None
        # A description without the marker is a person's.
        if (pull_request["body"] or "").startswith(COMMENT_MARKER) and pull_request["body"] != body:
            await api.send_write("PATCH", f"{path}/{pull_request['number']}", body=body)
    else:
        title = services.redactor.redact_and_truncate(change.title, _MAX_TITLE_LENGTH)
        pull_request = await api.send_write("POST", path, title=title, body=body, head=change.branch, base=row["base"])

    def record_pull_request(tx: Transaction) -> None:
        if not repository.find_change_id(tx, repo, pull_request["number"]):
            repository.store_pull_request(tx, repo, pull_request["number"], change.id)
            if thread:
                enqueue_comment(tx, thread, f"Opened {pull_request['html_url']}")

    return record_pull_request


@_request_handler("github.checks")
async def check_commit_runs(services: Services, row: dict[str, Any]) -> TransactionFunction[object] | None:
    """Emit `CHECKS_DONE` if every check run has completed. A commit has a suite for each app and workflow."""
    event = VcsEvent.model_validate(row["event"])
    path = f"/repos/{event.repo}/commits/{event.head_sha}/check-runs"
    runs = [run async for run in services.github_api.iterate_items(path, key="check_runs")]
    if any(run["status"] != "completed" for run in runs):
        return None
    if runs:
        event.conclusion = "success" if all(run["conclusion"] in _PASSING_CONCLUSIONS for run in runs) else "failure"
    receipt_key = f"checks:{event.repo}:{event.head_sha}:{max((run['id'] for run in runs), default=0)}"

    def emit_once(tx: Transaction) -> None:
        repository.lock_repo(tx, event.repo)
        if repository.insert_receipt_if_absent(tx, receipt_key):
            emit_checks_done(tx, event)

    return emit_once


def emit_checks_done(tx: Transaction, suite_event: VcsEvent) -> None:
    for number in suite_event.pull_requests or ():
        CHECKS_DONE.emit(tx, suite_event.model_copy(update={"number": number}))
