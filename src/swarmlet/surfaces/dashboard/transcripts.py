"""Parses a harness's output lines into conversation turns. A line with an unknown shape is kept unchanged."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from swarmlet.surfaces.dashboard.formatters import try_parse_json

_CHUNK = "chunk"


class Turn(NamedTuple):
    kind: str
    """`message`, `reasoning`, `tool-call`, `event` or `output`."""
    title: str
    content: Any


def parse_transcript(lines: Iterable[dict[str, Any]]) -> list[tuple[str, Turn]]:
    """Return `(id, turn)` pairs. An id does not change when lines are appended."""
    turns: list[tuple[str, Turn]] = []
    for line in lines:
        for index, turn in enumerate(_parse_event(try_parse_json(line["content"]))):
            # ACP streams a message in chunks, which are merged into one turn.
            if (
                turn.kind in ("message", "reasoning")
                and turn.title == _CHUNK
                and turns
                and turns[-1][1][:2] == turn[:2]
            ):
                turn_id, previous_turn = turns.pop()
                turns.append((turn_id, previous_turn._replace(content=previous_turn.content + turn.content)))
            else:
                turns.append((f"{line['id']}-{index}", turn))
    return turns


def _parse_event(event: Any) -> Iterator[Turn]:
    match event:
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            yield from map(_parse_claude_block, blocks)
        case {"type": "item.completed", "item": dict(item)}:
            yield _parse_codex_item(item)
        case {"type": "item.started" | "item.updated"}:
            pass
        case {"method": "session/update", "params": {"update": dict(update)}}:
            yield _parse_acp_update(update)
        case {"type": "steering", "text": str(text)}:
            yield Turn("message", "", text)
        case {"type": "stderr", "text": str(text)} | str(text):
            yield Turn("output", "", text)
        case {"type": str(title)} | {"method": str(title)}:
            yield Turn("event", title, event)
        case _:
            yield Turn("event", "event", event)


def _parse_claude_block(block: Any) -> Turn:
    match block:
        case {"type": "text", "text": str(text)}:
            return Turn("message", "", text)
        case {"type": "thinking", "thinking": str(text)}:
            return Turn("reasoning", "", text)
        case {"type": "tool_use", "name": str(turn_id), "input": tool_input}:
            return Turn("tool-call", turn_id, tool_input)
        case {"type": "tool_result", "content": [{"type": "text", "text": content}] | content}:
            return Turn("event", "error" if block.get("is_error") else "result", content)
    return Turn("event", "event", block)


def _parse_codex_item(item: dict[str, Any]) -> Turn:
    match item:
        case {"type": "agent_message" | "reasoning" as kind, "text": str(text)}:
            return Turn("message" if kind == "agent_message" else "reasoning", "", text)
        case {"tool": str(title)} | {"command": str(title)} | {"type": str(title)}:
            return Turn("tool-call", title, item)
    return Turn("event", "event", item)


def _parse_acp_update(update: dict[str, Any]) -> Turn:
    match update:
        case {"sessionUpdate": "agent_message_chunk" | "agent_thought_chunk" as kind, "content": {"text": str(text)}}:
            return Turn("message" if kind == "agent_message_chunk" else "reasoning", _CHUNK, text)
        case {"sessionUpdate": "tool_call", "title": str(title)}:
            return Turn("tool-call", title, update.get("rawInput", update))
    return Turn("event", str(update.get("sessionUpdate", "event")), update)
