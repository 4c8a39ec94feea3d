"""Posts approval requests to Slack, and accepts the answers of allow-listed users."""

import html
from typing import Any

from sqlalchemy import bindparam, insert, select

from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import dispatch
from swarmlet.core.events import event_listener
from swarmlet.core.identity import OPERATOR
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.slack import approval_blocks
from swarmlet.slack.client import NO_PREVIEWS
from swarmlet.slack.jobs import call_slack, list_allowed_user_ids, translate_errors_for_outbox
from swarmlet.slack.repository import can_use_thread
from swarmlet.slack.service import post_once
from swarmlet.slack.tables import slack_approval_posts
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals.events import (
    APPROVAL_REQUESTED,
    APPROVAL_RESOLVED,
    ApprovalRequestedEvent,
    ApprovalResolvedEvent,
)
from swarmlet.swarm.approvals.models import ApprovalRequest
from swarmlet.swarm.approvals.operations import respond_to_approval_request
from swarmlet.swarm.approvals.repository import find_request, get_request
from swarmlet.swarm.tasks.repository import get_task

_post = slack_approval_posts.c
_INSERT_POST = insert(slack_approval_posts)
_SELECT_POSTS = select(slack_approval_posts).where(_post.request_id == bindparam("request"))


@event_listener(APPROVAL_REQUESTED)
def enqueue_request_posts(services: Services, tx: Transaction, event: ApprovalRequestedEvent) -> None:
    if services.settings.slack_bot_token is None:
        return
    targets = get_request(tx, event.request_id).notification_channels
    threads: list[tuple[str, str | None]] = [
        (entry["target"], None) for entry in targets if entry["channel"] == "slack"
    ]
    task = get_task(tx, event.source_task_id) if event.source_task_id else None
    if task and task.slack_channel_id and can_use_thread(tx, task):
        threads.append((task.slack_channel_id, task.slack_thread_ts))
    for channel_id, thread_ts in dict.fromkeys(threads):
        payload = {"request_id": event.request_id, "channel": channel_id, "thread_ts": thread_ts}
        post_request.enqueue(tx, payload, ordering_key=f"slack:{channel_id}")


def _build_message(services: Services, request: ApprovalRequest) -> dict[str, Any]:
    settings, url = services.settings, services.public_url + request.dashboard_path
    blocks = None
    if request.status != "pending":
        blocks = approval_blocks.build_outcome_blocks(request, url)
    elif settings.slack_app_token and list_allowed_user_ids(settings):
        blocks = approval_blocks.build_form_blocks(request, url)
    return {
        "text": html.escape(approval_blocks.format_heading(request), quote=False),
        "blocks": blocks or approval_blocks.build_link_blocks(request, url),
    }


@outbox_handler("slack.approval", concurrency=16)
async def post_request(services: Services, payload: dict[str, Any]) -> TransactionFunction[object] | None:
    request_id, channel_id, thread_ts = payload["request_id"], payload["channel"], payload["thread_ts"]
    if (request := await services.database.lookup(lambda tx: find_request(tx, request_id))) is None:
        return None
    arguments = {"channel": channel_id, "thread_ts": thread_ts, **_build_message(services, request), **NO_PREVIEWS}
    post_id = f"approval:{request_id}:{channel_id}:{thread_ts}"
    with translate_errors_for_outbox(f"chat_postMessage in {channel_id}"):
        message_ts = await post_once(services.database, services.slack_api.call_method, post_id, arguments)

    def record_post(tx: Transaction) -> None:
        post = {"request_id": request_id, "ts": message_ts, "channel_id": channel_id}
        current_request = get_request(tx, request_id, for_update=True)
        tx.run(_INSERT_POST, **post)
        if current_request.status != "pending":
            _enqueue_update(tx, services, current_request, post)

    return record_post


def _enqueue_update(tx: Transaction, services: Services, request: ApprovalRequest, post: Row) -> None:
    arguments = {"channel": post["channel_id"], "ts": post["ts"], **_build_message(services, request)}
    call_slack.enqueue(tx, {"method": "chat_update", **arguments})


@event_listener(APPROVAL_RESOLVED)
def replace_forms_with_outcome(services: Services, tx: Transaction, event: ApprovalResolvedEvent) -> None:
    for post in tx.all(_SELECT_POSTS, request=event.request_id):
        _enqueue_update(tx, services, get_request(tx, event.request_id), post)


async def handle_block_actions(services: Services, payload: dict[str, Any]) -> None:
    """Answer the request whose button was clicked, or tell only the clicking user why the answer was not accepted."""
    action, container, user_id = payload["actions"][0], payload["container"], payload["user"]["id"]
    if action.get("block_id") != approval_blocks.ACTIONS_BLOCK_ID:
        return

    def find_shown_request(tx: Transaction) -> ApprovalRequest | None:
        """An agent can post a button with any label and value, so the message must be one that showed the request."""
        posts = tx.all(_SELECT_POSTS, request=action.get("value"))
        is_shown = any(post["ts"] == container.get("message_ts") for post in posts)
        return get_request(tx, action["value"]) if is_shown else None

    if user_id not in list_allowed_user_ids(services.settings):
        error_message = "Only the users in SWARMLET_SLACK_ALLOWED_USERS may answer."
    elif (request := await services.database.lookup(find_shown_request)) is None:
        error_message = "This message does not show an approval request, so nothing was answered."
    else:
        state_values = payload.get("state", {}).get("values", {})
        responses = approval_blocks.read_responses(request, action["action_id"], state_values)
        arguments = {"requestId": request.id, "responses": responses, "respondedBy": f"slack:{user_id}"}
        response = await dispatch(respond_to_approval_request, CallContext(OPERATOR, "rest", services), arguments)
        if response.success:
            return
        error_message = response.message
    notice = {
        "method": "chat_postEphemeral",
        "channel": container["channel_id"],
        "user": user_id,
        "thread_ts": payload.get("message", {}).get("thread_ts"),
        "text": html.escape(error_message, quote=False),
    }
    await services.database.write(lambda tx: call_slack.enqueue(tx, notice))
