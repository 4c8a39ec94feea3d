"""Posts a message once, although `chat.postMessage` has no idempotency key.

Each attempt is recorded before its request is sent, and the message carries its `post_id` as metadata. A retry
searches the conversation for that id before it posts, and does not post if it cannot search.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import bindparam, delete, select

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError
from swarmlet.slack.client import NotProcessedError, RateLimitedError, RejectedError
from swarmlet.slack.tables import slack_post_attempts
from swarmlet.storage.database import Database
from swarmlet.storage.statements import Upsert

type CallApi = Callable[..., Awaitable[dict[str, Any]]]

_HISTORY_LAG_MS = 3000
"""How long a post may take to appear in the conversation's history."""
_CLOCK_SKEW_MS = 300_000
_PAGE_SIZE = 200

_HAS_POST_ID = slack_post_attempts.c.post_id == bindparam("post_id")
_SELECT_STARTED_AT = select(slack_post_attempts.c.started_at).where(_HAS_POST_ID)
_DELETE_ATTEMPT = delete(slack_post_attempts).where(_HAS_POST_ID)
_UPSERT_ATTEMPT = Upsert(slack_post_attempts, ["started_at"])


class PostOutcomeUnknownError(ConflictError):
    default_code = "outcome_unknown"


async def post_once(database: Database, call_api: CallApi, post_id: str, arguments: dict[str, Any]) -> str:
    """Call `chat.postMessage` with `arguments`, unless an earlier attempt succeeded. Returns the message's `ts`."""
    metadata = {"event_type": "swarmlet_post", "event_payload": {"post_id": post_id}}
    if started_at := await database.lookup(lambda tx: tx.scalar(_SELECT_STARTED_AT, post_id=post_id)):
        started_ms = clock.to_epoch_ms(started_at)
        await asyncio.sleep(min(started_ms + _HISTORY_LAG_MS - clock.now_ms(), _HISTORY_LAG_MS) / 1000)
        try:
            if message_ts := await _find_message_ts(call_api, arguments, metadata, started_ms - _CLOCK_SKEW_MS):
                return message_ts
        except RejectedError as error:
            raise PostOutcomeUnknownError(
                f"An earlier attempt may have posted this message, and `{arguments['channel']}` cannot be read to "
                f"check, so it is not sent again. A new `idempotencyKey` sends it. {error.message}"
            ) from None
    await database.write(lambda tx: tx.run(_UPSERT_ATTEMPT, post_id=post_id, started_at=clock.now()))
    try:
        return str((await call_api("chat_postMessage", metadata=metadata, **arguments))["ts"])
    except RateLimitedError, RejectedError, NotProcessedError:
        await database.write(lambda tx: tx.run(_DELETE_ATTEMPT, post_id=post_id))
        raise


async def _find_message_ts(
    call_api: CallApi, arguments: dict[str, Any], metadata: dict[str, Any], oldest_ms: int
) -> str | None:
    query = {"channel": arguments["channel"], "oldest": str(oldest_ms // 1000), "limit": _PAGE_SIZE}
    method = "conversations_history"
    if thread_ts := arguments["thread_ts"]:
        method, query["ts"] = "conversations_replies", thread_ts
    while True:
        page = await call_api(method, include_all_metadata=True, **query)
        for message in page["messages"]:
            if message.get("metadata", {}).get("event_payload") == metadata["event_payload"]:
                return str(message["ts"])
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            return None
        query["cursor"] = cursor
