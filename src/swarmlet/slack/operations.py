import asyncio
import hashlib
import time
from typing import Annotated, Any

from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Pattern, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.slack import markup
from swarmlet.slack.client import NO_PREVIEWS
from swarmlet.slack.markdown import convert_markdown
from swarmlet.slack.repository import can_use_thread, record_reply
from swarmlet.slack.service import post_once
from swarmlet.storage.database import Transaction
from swarmlet.swarm.tasks.repository import get_task

Timestamp = Annotated[str, Pattern(r"^\d{1,12}\.\d{1,6}$", "a Slack timestamp, such as `1700000000.000100`")]


class MessageArguments(IdempotentArguments):
    message: str = Field(min_length=1, max_length=markup.MAX_MESSAGE_LENGTH)
    """In Markdown or Slack's mrkdwn. Links work; mentions are shown as text and notify nobody."""
    blocks: list[dict[str, Any]] | None = Field(None, max_length=50)
    """Block Kit blocks, for which `message` is the fallback."""


class PostArguments(MessageArguments):
    channel_id: Id
    thread_ts: Timestamp | None = None
    """The `ts` of the message to reply to."""


class SlackPostResult(Result):
    message_ts: str


@operation(
    "POST /api/slack/messages",
    name="post_to_slack",
    topic="slack",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="slack-post",
    sdk={"slack_post": Shape.TOOL},
    format_message=lambda _: "Posted.",
)
async def post_to_slack(call: CallContext, args: PostArguments) -> SlackPostResult:
    """Post a message to a Slack channel or thread."""
    result = await _post_message(call, args, args.channel_id, args.thread_ts)
    return await call.commit(lambda _: result)


class ReplyArguments(MessageArguments):
    task_id: Id


@operation(
    "POST /api/slack/replies",
    name="reply_in_slack",
    topic="slack",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="slack-reply",
    sdk={"slack_reply": Shape.TOOL},
    format_message=lambda _: "Replied.",
)
async def reply_in_slack(call: CallContext, args: ReplyArguments) -> SlackPostResult:
    """Reply in the Slack thread of your task.

    After a reply, the task's output is no longer posted to the thread when the task completes.
    """
    result = await _post_message(call, args, *await _get_authorized_thread(call, args.task_id))

    def record_result(tx: Transaction) -> SlackPostResult:
        record_reply(tx, args.task_id)
        return result

    return await call.commit(record_result)


async def _post_message(
    call: CallContext, args: MessageArguments, channel_id: str, thread_ts: str | None
) -> SlackPostResult:
    if call.caller.is_dry_run:
        return SlackPostResult(message_ts=f"{time.time():.6f}")
    redactor = call.services.redactor
    await redactor.refresh()
    text = markup.escape_mentions(await asyncio.to_thread(convert_markdown, redactor.redact_text(args.message)))
    blocks = markup.escape_block_mentions(redactor.redact_value(args.blocks))
    arguments = {"channel": channel_id, "thread_ts": thread_ts, "text": text, "blocks": blocks, **NO_PREVIEWS}
    call_api = call.services.slack_api.call_with_retry
    if args.idempotency_key is None:
        return SlackPostResult(message_ts=(await call_api("chat_postMessage", **arguments))["ts"])
    post_id = hashlib.sha256(f"{call.caller.id}\n{args.model_dump_json()}".encode()).hexdigest()
    return SlackPostResult(message_ts=await post_once(call.services.database, call_api, post_id, arguments))


async def _get_authorized_thread(call: CallContext, task_id: str) -> tuple[str, str | None]:
    def get_thread(tx: Transaction) -> tuple[str, str | None]:
        task = get_task(tx, task_id)
        if not call.caller.can_manage(task.agent_id):
            raise ForbiddenError(f"task `{task_id}` is not assigned to you.")
        if not task.slack_channel_id:
            raise ConflictError(f"Task `{task_id}` has no Slack thread.", code="no_slack_thread")
        if call.caller.role < Role.LEAD and not can_use_thread(tx, task):
            raise ForbiddenError("a worker set this task's Slack thread, so only a lead or the operator may use it.")
        return task.slack_channel_id, task.slack_thread_ts

    return await call.services.database.read(get_thread)


class ReadArguments(Arguments):
    task_id: Id | None = None
    """Read the thread of this task, which must be yours."""
    channel_id: Id | None = None
    """An alternative to `taskId`, for leads."""
    thread_ts: Timestamp | None = None
    """The thread to read in `channelId`. If omitted, the channel's latest messages are read."""
    limit: int = Field(20, ge=1, le=1000)
    cursor: Annotated[str, Field(max_length=1000)] | None = None
    """The `nextCursor` of the previous page."""
    include_files: bool = True
    """Whether to list the names and URLs of attached files."""


class SlackFile(Result):
    id: str
    name: str | None = None
    mimetype: str | None = None
    size: int | None = None
    permalink: str | None = None


class SlackMessage(Result):
    ts: str
    user: str | None = None
    username: str | None = None
    is_bot: bool
    text: str
    files: list[SlackFile] | None = None


class Conversation(Result):
    channel_id: str
    thread_ts: str | None = None
    messages: list[SlackMessage]
    """Oldest first."""
    has_more: bool
    next_cursor: str | None = None


@operation(
    "GET /api/slack/messages",
    name="read_slack",
    topic="slack",
    access=Access.READ,
    tool="slack-read",
    sdk={"slack_read": Shape.TOOL},
    format_message=lambda result: f"Read {len(result.messages)} messages.",
)
async def read_slack(call: CallContext, args: ReadArguments) -> Conversation:
    """Read the Slack thread of your task. A lead may read any thread or channel that the app is in."""
    if args.task_id:
        channel_id, thread_ts = await _get_authorized_thread(call, args.task_id)
    elif args.channel_id:
        call.caller.require_role(Role.LEAD, "read Slack by `channelId`; pass the `taskId` of your task")
        channel_id, thread_ts = args.channel_id, args.thread_ts
    else:
        raise ArgumentsError("Either `taskId` or `channelId` is required.")
    api, page = call.services.slack_api, {"channel": channel_id, "limit": args.limit, "cursor": args.cursor}
    if thread_ts:
        response = await api.call_with_retry("conversations_replies", ts=thread_ts, **page)
    else:
        call.caller.require_role(Role.LEAD, "read a whole channel, and this task has no thread")
        response = await api.call_with_retry("conversations_history", **page)
    return Conversation(
        channel_id=channel_id,
        thread_ts=thread_ts,
        messages=[
            _build_message(message, args.include_files)
            for message in sorted(response["messages"], key=lambda message: message["ts"])
        ],
        has_more=response.get("has_more", False),
        next_cursor=response.get("response_metadata", {}).get("next_cursor") or None,
    )


def _build_message(raw: dict[str, Any], include_files: bool) -> SlackMessage:
    # An alert often has text only in its attachments.
    texts = [markup.decode_markup(raw.get("text") or ""), *markup.read_attachments(raw)]
    return SlackMessage(
        ts=raw["ts"],
        user=raw.get("user") or raw.get("bot_id"),
        username=raw.get("username") or raw.get("bot_profile", {}).get("name"),
        is_bot="bot_id" in raw,
        text="\n".join(filter(None, texts)),
        files=raw.get("files") if include_files else None,
    )
