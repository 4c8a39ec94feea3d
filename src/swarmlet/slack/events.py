"""The events of Slack messages."""

from typing import Literal, Self

from pydantic import model_validator

from swarmlet.core.events import EventMetadata, EventPayload, Modify, PostEvent, PreEvent
from swarmlet.core.models import Arguments, Id, Result


class ThreadContext(Result):
    channel_id: str
    thread_ts: str


class _MessageFields(EventPayload):
    channel_id: str
    user_id: str
    text: str
    thread_ts: str | None = None
    task_id: str | None = None


class SlackMessageEvent(_MessageFields):
    ts: str
    channel: str
    """The same as `channelId`."""
    user: str
    """The same as `userId`."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=f"{self.channel_id}:{self.thread_ts or self.ts}")


class SlackRouteEvent(_MessageFields):
    bot_mentioned: bool
    thread_context: ThreadContext | None = None


class SlackTarget(Arguments):
    kind: Literal["agent", "lead", "broadcast"]
    agent_id: Id | None = None

    @model_validator(mode="after")
    def _require_agent_id(self) -> Self:
        if self.kind == "agent" and not self.agent_id:
            raise ValueError("a target of the kind `agent` needs `agentId`")
        return self


class SlackRouteModify(Modify):
    target: SlackTarget


SLACK_ROUTE = PreEvent(
    "pre.slack.route",
    "A Slack message is about to be routed to agents. A block prevents the task and the reply.",
    SlackRouteEvent,
    modify=SlackRouteModify,
)
SLACK_MESSAGE = PostEvent("post.slack.message", "A person's Slack message was accepted.", SlackMessageEvent)
