"""The message model and the parser for Slack's message events."""

import re
from dataclasses import dataclass, field
from typing import Any

from swarmlet.slack.markup import read_attachments

_USER_MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast")
MENTION = re.compile(r"<@([A-Z0-9]+)(?:\|[^<>]*)?>")


@dataclass(frozen=True)
class Bot:
    user_id: str
    team_id: str
    enterprise_id: str | None
    """The `E…` id of the organisation, on Enterprise Grid."""

    def is_own_team(self, team_id: str | None) -> bool:
        return bool(team_id) and team_id in (self.team_id, self.enterprise_id)


@dataclass(frozen=True)
class Message:
    channel_id: str
    ts: str
    thread_ts: str | None
    user_id: str
    text: str
    """In Slack's markup."""
    file_names: list[str]
    bot_user_id: str
    attachment_texts: list[str] = field(default_factory=list)
    """Forwarded messages and other attachments, as plain text. They do not affect routing."""

    @property
    def root_ts(self) -> str:
        """The `ts` to reply under: the thread's root, or this message if it is not in a thread."""
        return self.thread_ts or self.ts

    @property
    def bot_mentioned(self) -> bool:
        """Always true for a direct message, whose channel id starts with `D`."""
        return self.channel_id.startswith("D") or self.bot_user_id in MENTION.findall(self.text)


def parse_message_event(event: dict[str, Any], bot: Bot) -> Message | None:
    """Return None for edits, bot messages, empty messages and other event types."""
    if event.get("type") not in ("message", "app_mention") or event.get("subtype") not in _USER_MESSAGE_SUBTYPES:
        return None
    user_id, text = event.get("user"), event.get("text") or ""
    if event.get("edited") or event.get("bot_id") or not user_id or user_id == bot.user_id:
        return None
    attachment_texts = read_attachments(event)
    if not (text.strip() or attachment_texts):
        return None
    files = [file for source in (event, *event.get("attachments", ())) for file in source.get("files", ())]
    file_names = [file["name"] for file in files if file.get("name")]
    return Message(
        event["channel"], event["ts"], event.get("thread_ts"), user_id, text, file_names, bot.user_id, attachment_texts
    )
