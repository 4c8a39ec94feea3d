"""Receives a task's steering messages, and reports their delivery."""

import asyncio
import json
from collections.abc import Callable, Collection
from typing import Never

from swarmlet.worker.api_client import MAX_WAIT_SECONDS, ApiClient, Json
from swarmlet.worker.harnesses.base import SteeringMessage

_TEMPLATE = "[steering {id}] A new instruction for your task. Acknowledge it with accept-steer, and follow it:\n{body}"


class SteeringInbox:
    """The server keeps a message pending until the harness has it, so a crash of the worker loses none."""

    def __init__(self, api: ApiClient, task_id: str, record_line: Callable[[str], None]) -> None:
        self._api, self._task_id, self._record_line = api, task_id, record_line
        self._last_id: str | None = None
        self.unread_messages: dict[str, SteeringMessage] = {}

    async def load_messages(self) -> None:
        """Include the messages that an earlier session received, because this conversation starts empty."""
        response = await self._api.try_call("list_steering_messages", taskId=self._task_id)
        self._add_messages(response.get("messages", ()))

    async def run_receive_loop(self) -> Never:
        while True:
            if response := await self._api.try_call(
                "poll_steering_messages", taskId=self._task_id, after=self._last_id, waitMs=MAX_WAIT_SECONDS * 1000
            ):
                self._add_messages(response["messages"])
            if not response.get("messages"):
                await asyncio.sleep(1)

    async def take_prompt(self) -> str:
        """Return the text of the unread messages, and mark them as delivered."""
        messages = dict(self.unread_messages)
        await self.mark_delivered(messages)
        return "\n\n".join(message.text for message in messages.values())

    async def mark_delivered(self, message_ids: Collection[str]) -> None:
        for message in [message for message in self.unread_messages.values() if message.id in message_ids]:
            await self._api.try_call("mark_steering_delivered", steeringMessageId=message.id, mode=message.mode)
            del self.unread_messages[message.id]
            self._record_line(json.dumps({"type": "steering", "text": message.text}))

    def _add_messages(self, messages: Collection[Json]) -> None:
        for message in messages:
            self._last_id = message_id = message["id"]
            if message["status"] not in ("promoted", "cancelled"):
                text = _TEMPLATE.format(id=message_id, body=message["body"])
                self.unread_messages[message_id] = SteeringMessage(message_id, text, message["mode"])
