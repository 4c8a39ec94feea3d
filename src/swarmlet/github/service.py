"""Processes a delivery: emits its events, and creates or cancels its task."""

from functools import partial

from swarmlet.core.hooks import BlockedError
from swarmlet.core.services import Services
from swarmlet.github import api_requests, events, repository, router
from swarmlet.github.client import RejectedError
from swarmlet.github.models import Comment, Delivery, Item, Review, Thread, WebhookResult
from swarmlet.github.router import Cancellation, TaskRequest
from swarmlet.github.task_builder import build_task, build_task_links
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent, find_lead_id
from swarmlet.swarm.changes.repository import find_change, find_change_by_branch, lock_repo_changes
from swarmlet.swarm.changes.service import continue_change, record_external_merge
from swarmlet.swarm.config.repository import get_config_value
from swarmlet.swarm.repos.repository import find_repo
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row, transition_task


def build_skipped_result(reason: str, **fields: object) -> WebhookResult:
    return WebhookResult.model_validate({"created": False, "skipped": True, "reason": reason, **fields})


def emit_events(tx: Transaction, services: Services, delivery: Delivery) -> None:
    event = events.build_event(delivery, is_trusted=router.is_trusted(delivery, services.settings))
    name = f"{event.kind}.{event.action}"
    events.VCS_EVENT.emit(tx, event)
    if name in events.GITHUB_EVENTS:
        events.GITHUB_EVENTS[name].emit(tx, event)
    if name == "pull_request.closed" and event.merged and event.number:
        _record_merge(tx, delivery)
        repository.delete_pull_request(tx, event.repo, event.number)
        events.PULL_REQUEST_MERGED.emit(tx, event)
    if name == "check_suite.completed" and event.pull_requests:
        if services.settings.github_token:
            api_requests.enqueue_request(tx, api_requests.check_commit_runs, event=event.model_dump())
        else:
            api_requests.emit_checks_done(tx, event)


def _record_merge(tx: Transaction, delivery: Delivery) -> None:
    """Mark a change as merged if the pull request put its head commit on the default branch."""
    item = delivery.item
    if not (item and item.head.ref and item.merge_commit_sha and (repo := find_repo(tx, delivery.repo))):
        return
    lock_repo_changes(tx, repo.id)
    if item.base.ref != repo.default_branch or not (change := find_change_by_branch(tx, repo.id, item.head.ref)):
        return
    # A person may have added commits to the server's pull request. Another one may come from a fork's branch.
    is_extended = (
        repository.find_change_id(tx, delivery.repo, item.number) == change.id
        and change.pushed_commit == change.head_commit
        and item.head.sha not in change.push_attempts
    )
    if item.head.sha == change.head_commit or is_extended:
        record_external_merge(tx, change, item.merge_commit_sha)


async def prepare_action(services: Services, delivery: Delivery) -> TransactionFunction[WebhookResult]:
    """Return the transaction function that creates or cancels the delivery's task. It requires `lock_repo`.

    Raises UnavailableError or GuardFailedError if this must be retried.
    """
    route, item = router.route_delivery(delivery, services.settings), delivery.item
    if not (route and item):
        return lambda _: WebhookResult(created=False)
    if isinstance(route, Cancellation):
        return partial(_cancel_task, services=services, delivery=delivery, item=item, cancellation=route)
    if not router.is_trusted(delivery, services.settings):
        return lambda _: build_skipped_result("untrusted_sender")
    try:
        return await _prepare_task(services, delivery, item, route)
    except BlockedError as error:
        result = build_skipped_result(error.message, extension=error.details.get("extension"))
        return lambda _: result


def _cancel_task(
    tx: Transaction, services: Services, delivery: Delivery, item: Item, cancellation: Cancellation
) -> WebhookResult:
    is_enabled = (get_config_value(tx, services, cancellation.config_key) or "").strip().lower() != "false"
    if not (is_enabled and (task := repository.lock_open_task(tx, delivery.repo, item.number, cancellation.purpose))):
        return WebhookResult(created=False)
    reason = f"@{delivery.payload.sender.login} withdrew the request on GitHub ({delivery.payload.action})."
    transition_task(tx, task, "cancelled", actor_id=None, failure_reason=reason)
    return WebhookResult(created=False, task_id=task.id, reason="cancelled")


async def _prepare_task(
    services: Services, delivery: Delivery, item: Item, request: TaskRequest
) -> TransactionFunction[WebhookResult]:
    payload, has_token = delivery.payload, services.settings.github_token is not None
    has_earlier_work = await services.database.lookup(
        lambda tx: (
            router.is_bot(item.user, services.settings)
            or repository.has_tasks(tx, delivery.repo, item.number)
            or repository.find_change_id(tx, delivery.repo, item.number)
        )
    )
    if request.needs_earlier_work and not has_earlier_work:
        return lambda _: WebhookResult(created=False)
    notes = ["Your output is posted in this thread on GitHub."] if has_token else []
    comments, receipt_key = [payload.comment] if payload.comment else [], None
    if review_id := delivery.review_id:
        review_key = f"review:{delivery.repo}:{review_id}"  # GitHub also delivers each inline comment.
        if await services.database.lookup(lambda tx: repository.has_receipt(tx, review_key)):
            return lambda _: build_skipped_result("duplicate")
        try:
            delivery, comments = await _fetch_review(services, delivery, item, review_id)
        except RejectedError as error:
            notes.append(f"The review's inline comments could not be fetched, so read them on GitHub. {error}")
        else:
            receipt_key = review_key
    review = delivery.payload.review
    # GitHub wraps each reply in an inline thread, the server's included, in a review without a body.
    is_wrapper = review is not None and review.state.lower() == "commented" and not review.body
    if is_wrapper and all((comment.body or "").startswith(router.COMMENT_MARKER) for comment in comments):
        return lambda _: WebhookResult(created=False)
    new_task = build_task(delivery, item, request, comments, notes)
    new_task.agent_id, new_task.parent_task_id, change_id = await services.database.lookup(
        lambda tx: _select_assignment(tx, delivery, item, request)
    )
    row = await prepare_task_row(services, new_task, origin="github", **build_task_links(delivery, item))
    thread = Thread(repo=delivery.repo, number=item.number)
    if len(comments) == 1 and comments[0].path and not (review and review.body):
        thread.review_comment_id = comments[0].in_reply_to_id or comments[0].id

    def insert_if_new(tx: Transaction) -> WebhookResult:
        if receipt_key and not repository.insert_receipt_if_absent(tx, receipt_key):
            return build_skipped_result("duplicate")
        result = _insert_task(tx, row, thread, request, change_id)
        if result.created and has_token:
            api_requests.enqueue_request(tx, api_requests.add_reaction, path=_get_reaction_path(delivery, item))
        return result

    return insert_if_new


async def _fetch_review(
    services: Services, delivery: Delivery, item: Item, review_id: int
) -> tuple[Delivery, list[Comment]]:
    """Return `delivery` with its review, and the inline comments. The delivery of one of them can arrive first."""
    api, path = services.github_api, f"/repos/{delivery.repo}/pulls/{item.number}/reviews/{review_id}"
    comments = [Comment.model_validate(comment) async for comment in api.iterate_items(f"{path}/comments")]
    if not delivery.payload.review and (review := Review.model_validate(await api.fetch_item(path))).body:
        delivery = delivery.model_copy(deep=True)
        delivery.payload.review = review
    return delivery, comments


def _select_assignment(
    tx: Transaction, delivery: Delivery, item: Item, request: TaskRequest
) -> tuple[str | None, str | None, str | None]:
    """Return the ids of the agent, the parent task and the change. A comment on a change goes to its author."""
    change_id = repository.find_change_id(tx, delivery.repo, item.number) if request.purpose == "comment" else None
    if not (change_id and (change := find_change(tx, change_id))):
        return find_lead_id(tx), None, None
    agent_id = get_task(tx, change.task_id).agent_id
    agent = find_agent(tx, agent_id) if agent_id else None
    return agent.id if agent and agent.status != "offline" else find_lead_id(tx), change.task_id, change.id


def _insert_task(
    tx: Transaction, row: Row, thread: Thread, request: TaskRequest, change_id: str | None
) -> WebhookResult:
    if request.purpose != "comment" and (
        open_task := repository.lock_open_task(tx, thread.repo, thread.number, request.purpose)
    ):
        return build_skipped_result("task_open", task_id=open_task.id)
    task = insert_task(tx, row)
    repository.insert_thread(tx, task.id, thread, request.purpose)
    if change_id:
        continue_change(tx, change_id, task.id)
    return WebhookResult(created=True, task_id=task.id)


def _get_reaction_path(delivery: Delivery, item: Item) -> str:
    """The REST API has no reactions on a review, so its pull request gets the reaction."""
    if comment := delivery.payload.comment:
        collection = "issues" if delivery.event_type == "issue_comment" else "pulls"
        return f"/repos/{delivery.repo}/{collection}/comments/{comment.id}"
    return f"/repos/{delivery.repo}/issues/{item.number}"
