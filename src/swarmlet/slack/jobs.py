"""Outbox handlers that create tasks from Slack messages and post task results, and the retention jobs.

Posts go through the outbox, so they survive restarts and rate limits.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from textwrap import indent
from typing import Any
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.hooks import BlockedError
from swarmlet.core.outbox import NonRetryableError, RetryLaterError, outbox_handler
from swarmlet.core.periodic_jobs import batch_job, delete_batch, get_history_cutoff
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.slack import repository
from swarmlet.slack.client import NO_PREVIEWS, RateLimitedError, RejectedError, SlackApi
from swarmlet.slack.events import SLACK_MESSAGE, SLACK_ROUTE, SlackMessageEvent, SlackRouteEvent
from swarmlet.slack.markup import MAX_MESSAGE_LENGTH, split_into_messages
from swarmlet.slack.models import Bot, Message
from swarmlet.slack.router import Route, Target, route_message
from swarmlet.slack.service import PostOutcomeUnknownError, post_once
from swarmlet.slack.steering import prepare_reply_steering
from swarmlet.slack.tables import slack_messages, slack_post_attempts, slack_replies
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.continuations import get_first_attempt
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TASK_SKIPPED, TASK_SUPERSEDED, TaskEvent
from swarmlet.swarm.tasks.models import FOLLOW_UP_TYPE, NewTask, Task
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row

_REDELIVERY_DAYS = 2
_MAX_MESSAGES = 20


def enqueue_post(
    tx: Transaction, channel_id: str, thread_ts: str | None, markup: str, *, fallback: str | None = None
) -> None:
    """Queue a post. `fallback` is posted instead of a retry that could duplicate `markup`."""
    arguments = {"channel": channel_id, "thread_ts": thread_ts, "text": markup, **NO_PREVIEWS}
    payload = {"post_id": str(uuid4()), "arguments": arguments, "fallback": fallback}
    deliver_post.enqueue(tx, payload, ordering_key=f"slack:{channel_id}")


def enqueue_reaction(tx: Transaction, channel_id: str, ts: str) -> None:
    call_slack.enqueue(tx, {"method": "reactions_add", "channel": channel_id, "timestamp": ts, "name": "eyes"})


@outbox_handler("slack.post", concurrency=16)
async def deliver_post(services: Services, payload: dict[str, Any]) -> None:
    post_id, arguments = payload["post_id"], payload["arguments"]
    send_post = partial(post_once, services.database, services.slack_api.call_method)
    with translate_errors_for_outbox(f"chat_postMessage in {arguments['channel']}"):
        try:
            await send_post(post_id, arguments)
        except PostOutcomeUnknownError:
            if not (fallback := payload.get("fallback")):
                raise
            await send_post(f"{post_id}:fallback", arguments | {"text": fallback})


@outbox_handler("slack.call", concurrency=16)
async def call_slack(services: Services, request: dict[str, Any]) -> None:
    with translate_errors_for_outbox(f"{request['method']} in {request['channel']}"):
        await services.slack_api.call_method(**request)


@contextmanager
def translate_errors_for_outbox(request_description: str) -> Iterator[None]:
    """Retry the outbox row after a rate limit, and drop it if Slack rejects the request."""
    try:
        yield
    except RateLimitedError as error:
        raise RetryLaterError(clock.now_ms() + error.retry_after_seconds * 1000) from None
    except (RejectedError, PostOutcomeUnknownError) as error:
        raise NonRetryableError(f"{request_description}: {error}") from None


@batch_job
def delete_expired_post_attempts(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(tx, slack_post_attempts, slack_post_attempts.c.started_at < get_history_cutoff(settings))


@batch_job
def delete_expired_messages(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(
        tx, slack_messages, slack_messages.c.created_at < clock.get_past_timestamp(days=_REDELIVERY_DAYS)
    )


@batch_job
def delete_expired_replies(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(tx, slack_replies, slack_replies.c.created_at < get_history_cutoff(settings))


# A skipped task has no answer, and the task that resumes a superseded one inherits its thread.
@event_listener(*(event for event in FINAL_TASK_EVENTS.values() if event not in (TASK_SKIPPED, TASK_SUPERSEDED)))
def enqueue_task_result(services: Services, tx: Transaction, event: TaskEvent) -> None:
    if (task := event.task).slack_channel_id:
        post_task_result.enqueue(tx, task.id, ordering_key=f"slack:answers:{task.slack_channel_id}")


@outbox_handler("slack.answer")
async def post_task_result(services: Services, task_id: str) -> TransactionFunction[object] | None:
    if services.slack_api.client is None:
        return None
    task = await services.database.read(lambda tx: _find_task_to_report(tx, task_id))
    if not (task and (channel_id := task.slack_channel_id)):
        return None
    await services.redactor.refresh()
    # Redact first: a secret would not be matched after it is split or escaped.
    text, max_length = services.redactor.redact_text(_format_task_result(task)), _MAX_MESSAGES * MAX_MESSAGE_LENGTH
    messages = await asyncio.to_thread(split_into_messages, text[:max_length])
    if len(messages) > _MAX_MESSAGES or len(text) > max_length:
        messages[_MAX_MESSAGES:] = [f"The rest is too long for Slack. `swarmlet task show {task.id}` has all of it."]
    fallback = f"Slack did not confirm a message. If the answer is missing, `swarmlet task show {task.id}` has it."

    def enqueue_messages(tx: Transaction) -> None:
        for message in messages:
            enqueue_post(tx, channel_id, task.slack_thread_ts, message, fallback=fallback)

    return enqueue_messages


def _find_task_to_report(tx: Transaction, task_id: str) -> Task | None:
    task = get_task(tx, task_id)
    is_already_posted = _is_follow_up(tx, task) or (task.status == "completed" and repository.has_replied(tx, task.id))
    return task if not is_already_posted and repository.can_use_thread(tx, task) else None


def _is_follow_up(tx: Transaction, task: Task) -> bool:
    """Return whether `task` is the lead's review of an already posted result, or continues such a review."""
    task = get_first_attempt(tx, task)
    return task.task_type == FOLLOW_UP_TYPE and task.source == "system"


def _format_task_result(task: Task) -> str:
    if task.status == "completed":
        return (task.output or "").strip() or "Done."
    heading = "The task failed" if task.status == "failed" else "The task was cancelled"
    return f"{heading}: {task.failure_reason}" if task.failure_reason else f"{heading}."


def accept_message(tx: Transaction, message: Message, services: Services) -> None:
    """Store `message` and enqueue its processing, unless it was already accepted from any event type."""
    channel_id = message.channel_id
    if repository.insert_message_if_absent(tx, message):
        SLACK_MESSAGE.emit(tx, lambda: SlackMessageEvent(**asdict(message), channel=channel_id, user=message.user_id))
        create_tasks.enqueue(tx, asdict(message), ordering_key=f"slack:{channel_id}:{message.root_ts}")


@outbox_handler("slack.message")
async def create_tasks(services: Services, payload: dict[str, Any]) -> TransactionFunction[object] | None:
    message = Message(**payload)
    fields = {
        **payload,
        "bot_mentioned": message.bot_mentioned,
        "thread_context": payload if message.thread_ts else None,
    }
    changes = await SLACK_ROUTE.run_hooks(services, lambda: SlackRouteEvent.model_validate(fields))
    target = Target(**dict(changes["target"])) if changes else None
    route = await services.database.lookup(lambda tx: route_message(tx, message, services.settings, target))
    if not route.agent_ids:
        return None
    if not (route.request or message.attachment_texts):
        return lambda tx: _enqueue_reply(tx, message, "What shall I do? Write it in the same message as the mention.")
    try:
        store_steering = await prepare_reply_steering(services, message, route, _format_request(message, route))
    except BlockedError as error:
        return partial(_enqueue_reply, message=message, text=f"I may not pass this on: {error.message}")
    if store_steering:
        return lambda tx: _acknowledge_request(tx, message) and store_steering(tx)
    task_rows, reason = [], ""
    for agent_id in route.agent_ids:
        try:
            task_rows.append(await prepare_task_row(services, _build_task(message, agent_id, route), origin="slack"))
        except BlockedError as error:
            reason = error.message
    if not task_rows:
        return lambda tx: _enqueue_reply(tx, message, f"I may not take this on: {reason}")
    return lambda tx: _insert_tasks(tx, message, task_rows)


def _format_request(message: Message, route: Route) -> str:
    paragraphs = [route.request] if route.request else []
    quotations = (indent(text, "> ", lambda _: True) for text in message.attachment_texts)
    paragraphs.extend(f"Forwarded or attached in Slack:\n{quotation}" for quotation in quotations)
    if message.file_names:
        paragraphs.append(f"(Attached in Slack, and not passed on: {', '.join(message.file_names)}.)")
    return "\n\n".join(paragraphs)


def _build_task(message: Message, agent_id: str | None, route: Route) -> NewTask:
    paragraphs = [_format_request(message, route)]
    if message.thread_ts and not route.previous_task_id:
        paragraphs.append("(Asked in a Slack thread. slack-read with this task's id returns the earlier messages.)")
    return NewTask.model_validate(
        {
            "task": "\n\n".join(paragraphs),
            "agentId": agent_id,
            "parentTaskId": route.previous_task_id,
            "contextKey": f"task:slack:{message.channel_id}:{message.root_ts}",
            "slackChannelId": message.channel_id,
            "slackThreadTs": message.root_ts,
            "slackUserId": message.user_id,
        }
    )


def _insert_tasks(tx: Transaction, message: Message, task_rows: list[Row]) -> None:
    if _acknowledge_request(tx, message):
        for row in task_rows:
            repository.set_latest_task(tx, message, insert_task(tx, row).id)


def _acknowledge_request(tx: Transaction, message: Message) -> bool:
    """React to `message`, or reply and return False if it exceeds its sender's rate limit."""
    if not repository.record_request(tx, message):
        _enqueue_reply(
            tx,
            message,
            f"I take {repository.MAX_REQUESTS_PER_MINUTE} requests a minute from each person. Please ask again later.",
        )
        return False
    enqueue_reaction(tx, message.channel_id, message.ts)
    return True


def _enqueue_reply(tx: Transaction, message: Message, text: str) -> None:
    enqueue_post(tx, message.channel_id, message.root_ts, text)


def list_allowed_user_ids(settings: Settings) -> list[str]:
    return settings.slack_allowed_users.replace(",", " ").split()


async def accept_if_allowed(services: Services, message: Message, payload: dict[str, Any], bot: Bot) -> None:
    """Store `message` if its sender is allowed, or queue a check of the sender. `payload` is the event's wrapper."""
    event = payload["event"]
    if allowed_user_ids := list_allowed_user_ids(services.settings):
        if message.user_id not in allowed_user_ids:
            return
    elif payload.get("is_ext_shared_channel"):
        # Here `team` can be our workspace whoever the sender is, and a message with a file has neither field.
        await _enqueue_sender_check(services, message, event.get("user_team"), bot)
        return
    elif not bot.is_own_team(team_id := event.get("user_team") or event.get("team") or bot.team_id):
        await _enqueue_sender_check(services, message, team_id, bot)
        return
    await services.database.write(lambda tx: accept_message(tx, message, services))


async def _enqueue_sender_check(services: Services, message: Message, team_id: str | None, bot: Bot) -> None:
    """`users.info` can take longer than the 3 s that Slack allows for an acknowledgement.

    A known member's message in a shared channel is queued too, so that it does not overtake an earlier one.
    """
    payload = {"message": asdict(message), "team_id": team_id, "bot": asdict(bot)}
    ordering_key = f"slack:senders:{message.channel_id}:{message.root_ts}"
    await services.database.write(lambda tx: check_sender.enqueue(tx, payload, ordering_key=ordering_key))


@outbox_handler("slack.sender", concurrency=4)
async def check_sender(services: Services, payload: dict[str, Any]) -> TransactionFunction[object] | None:
    message = Message(**payload["message"])
    if await _is_member(services.slack_api, message.user_id, payload["team_id"], Bot(**payload["bot"])):
        return partial(accept_message, message=message, services=services)
    return None


async def _is_member(api: SlackApi, user_id: str, team_id: str | None, bot: Bot) -> bool:
    """Whether the user is in the bot's workspace or organisation. `team_id` is the user's team, if the event has it."""
    if bot.is_own_team(team_id):
        return True
    # On Enterprise Grid, another `team_id` can be another workspace of the same organisation.
    if team_id and not bot.enterprise_id:
        return False
    with translate_errors_for_outbox(f"users_info for {user_id}, whose message is ignored"):
        user = (await api.call_method("users_info", user=user_id))["user"]
    return bot.is_own_team(user.get("team_id")) or bot.is_own_team(user.get("enterprise_user", {}).get("enterprise_id"))
