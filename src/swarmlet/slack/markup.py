"""Decodes Slack markup, and encodes text so that it contains no mentions."""

import html
import re
from collections.abc import Iterator
from typing import Any

from swarmlet.core.errors import ArgumentsError
from swarmlet.slack.markdown import CODE_FENCE, convert_markdown

MAX_MESSAGE_LENGTH = 4000
_MAX_BLOCK_DEPTH = 16

_LINK = re.compile(r"<((?:https?://|mailto:)[^<>|]+)(?:\|([^<>]*))?>")
_NON_LINK_BRACKET = re.compile(r"<(?!(?:https?://|mailto:|#[A-Z0-9])[^<>]*>)")
_BARE_MENTION = re.compile(r"(?<![A-Za-z0-9/])@(?=\w)")
_MENTION_ELEMENTS = {"user": "user_id", "usergroup": "usergroup_id", "broadcast": "range"}
_LITERAL_TEXT = ("plain_text", "raw_text", "text", "link")


def decode_markup(markup: str) -> str:
    """Return the text as its author typed it. Mentions remain `<@U…>`."""
    return _LINK.sub(_decode_link, markup).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _decode_link(link: re.Match[str]) -> str:
    url, label = link.groups()
    if not label:
        return url
    # Slack auto-links anything that resembles a URL, such as `setup.py`.
    return label if url in (label, f"http://{label}", f"mailto:{label}") else f"{label} ({url})"


def read_attachments(message: dict[str, Any]) -> list[str]:
    """Return the plain text of each of `message`'s attachments, such as a forwarded message or an alert."""
    return [text for attachment in message.get("attachments", ()) if (text := _read_attachment(attachment))]


def _read_attachment(attachment: dict[str, Any]) -> str:
    fields = [f"{field.get('title', '')}: {field.get('value', '')}" for field in attachment.get("fields", ())]
    content = [*(attachment.get(name) for name in ("pretext", "title", "text")), *fields]
    if not any(content):
        content = [*_collect_block_texts(attachment.get("blocks"))] or [attachment.get("fallback")]
    author = attachment.get("author_name") or attachment.get("author_subname")
    url = attachment.get("from_url") or attachment.get("title_link")
    return decode_markup("\n".join(filter(None, [author and f"From: {author}", *content, url])))


def _collect_block_texts(value: Any) -> Iterator[str]:
    match value:
        case {"text": str(text)}:
            yield text
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _collect_block_texts(item)


def split_into_messages(text: str) -> list[str]:
    """Convert Markdown to escaped mrkdwn messages. A code block that spans messages is closed and reopened."""
    escaped, messages = convert_markdown(html.escape(text, quote=False)), []
    start, is_in_code = 0, False
    while start < len(escaped):
        end = _find_split_position(escaped, start, start + MAX_MESSAGE_LENGTH - 2 * len(f"{CODE_FENCE}\n"))
        if (link_start := escaped.rfind("<", start, end)) > escaped.rfind(">", start, end):
            end = link_start
        part, prefix = escaped[start:end], f"{CODE_FENCE}\n" if is_in_code else ""
        is_in_code ^= part.count(CODE_FENCE) % 2 == 1
        if not part.isspace():
            messages.append(prefix + part + (f"\n{CODE_FENCE}" if is_in_code and end < len(escaped) else ""))
        start = end
    return messages


def _find_split_position(text: str, start: int, limit: int) -> int:
    if limit >= len(text):
        return len(text)
    for separator in ("\n\n", "\n", " "):
        if (position := text.rfind(separator, (start + limit) // 2, limit)) >= 0:
            return position + len(separator)
    # Do not split an HTML entity or a code fence.
    entity, fence = text.rfind("&", limit - len("amp;"), limit), text.find(CODE_FENCE, limit - 2, limit + 2)
    return next((position for position in (fence, entity) if position >= 0), limit)


def escape_mentions(markup: str) -> str:
    """Escape every `<` that does not start a link to a URL or a channel."""
    return _NON_LINK_BRACKET.sub("&lt;", markup)


def escape_block_mentions(value: Any, depth: int = 0) -> Any:
    if depth > _MAX_BLOCK_DEPTH:
        raise ArgumentsError(f"`blocks` exceeds the maximum nesting depth of {_MAX_BLOCK_DEPTH}.")
    if isinstance(value, list):
        return [escape_block_mentions(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    kind = str(value.get("type"))
    if kind in _MENTION_ELEMENTS:
        return {"type": "text", "text": f"@{value.get(_MENTION_ELEMENTS[kind])}"}
    element = {key: escape_block_mentions(item, depth + 1) for key, item in value.items()}
    if isinstance(text := element.get("text"), str) and kind not in _LITERAL_TEXT:
        element["text"] = escape_mentions(text)
        # In a block, Slack treats a bare `@here` as a mention. Only `mrkdwn` has an option to disable that.
        if kind == "mrkdwn":
            element["verbatim"] = True
        else:
            element["text"] = _BARE_MENTION.sub("@\N{WORD JOINER}", element["text"])
    return element
