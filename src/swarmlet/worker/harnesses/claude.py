"""The harness for Claude Code in headless mode."""

import asyncio
import json
import signal
from collections.abc import Mapping, Sequence
from typing import ClassVar
from uuid import uuid4

from swarmlet.core.defaults import MCP_TOOL_TIMEOUT_SECONDS
from swarmlet.worker.api_client import Json
from swarmlet.worker.harness_process import read_lines
from swarmlet.worker.harnesses.base import MCP_SERVER_NAME, Harness, SteeringMessage, TurnResult, Usage, parse_event

_ALLOWED_TOOLS = "Agent,Bash,Edit,Glob,Grep,Monitor,NotebookEdit,Read,Skill,WebFetch,WebSearch,Write"
_DEFAULT_VARIABLES = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
_TOKEN_COUNT_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_AGENT_TASK_TYPES = ("local_agent", "local_workflow")
_NEXT_TURN_TIMEOUT_SECONDS = 5


class Claude(Harness):
    credential_patterns = ("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR")
    skills_directory = ".claude/skills"
    default_model_tiers: ClassVar[Mapping[str, str]] = {
        "smol": "haiku",
        "regular": "sonnet",
        "smart": "opus",
        "ultra": "fable",
    }
    stop_signal = signal.SIGINT  # After SIGINT it still reports its usage.
    _session_id: str | None = None
    _has_new_output = False
    _close_timer: asyncio.TimerHandle | None = None

    async def run_turn(self, prompt: str) -> TurnResult:
        """Stdin stays open during the turn, for steering messages and usage requests."""
        result = TurnResult()
        self._sent_message_ids: set[str] = set()
        self._connection_error: str | None = None
        self._has_result = self._has_background_agents = False
        await self.start_program(self._build_arguments(), _DEFAULT_VARIABLES)
        self._send_user_message(str(uuid4()), prompt)
        async for line in read_lines(self.process.stdout):
            event = parse_event(line)
            if not (event.get("isReplay") or event.get("type") in ("control_response", "command_lifecycle")):
                self.job.record_line(line)
            self._handle_event(event, result)
        self.process.stdin.close()
        exit_error = await self.wait_for_exit_error()
        result.error = self._connection_error or result.error or exit_error
        return result

    async def refresh_usage(self) -> None:
        """The response includes subagents, and is handled as an event."""
        if self._has_new_output:
            self._has_new_output = False
            self._send_control_request(subtype="get_usage", skip_behaviors=True)

    async def deliver_messages(self, messages: Sequence[SteeringMessage]) -> None:
        """Claude Code adds a queued message to its next request to the model."""
        new_messages = [message for message in messages if message.id not in self._sent_message_ids]
        if any(message.mode == "steer" for message in new_messages):
            self._send_control_request(subtype="interrupt")
        for message in new_messages:
            self._sent_message_ids.add(message.id)
            self._send_user_message(message.id, message.text)

    def _send_user_message(self, message_id: str, text: str) -> None:
        self._send_event({"type": "user", "uuid": message_id, "message": {"role": "user", "content": text}})

    def _send_control_request(self, **request: object) -> None:
        self._send_event({"type": "control_request", "request_id": str(uuid4()), "request": request})

    def _send_event(self, event: Json) -> None:
        if not self.process.stdin.is_closing():
            self.process.stdin.write(json.dumps(event).encode() + b"\n")

    def _build_arguments(self) -> list[str]:
        # The token is passed by variable, because every user of the machine can read the arguments.
        headers = {"Authorization": "Bearer ${AGENT_SWARM_API_KEY}", "X-Source-Task-Id": self.job.task_id}
        server = {
            "type": "http",
            "url": self.job.mcp_url,
            "headers": headers,
            "alwaysLoad": True,
            "timeout": MCP_TOOL_TIMEOUT_SECONDS * 1000,  # Unlike MCP_TOOL_TIMEOUT, it lifts the 300 s idle timeout too.
        }
        effort = "low" if self.job.effort == "off" else self.job.effort  # Claude Code has no lower level.
        return [
            *("--print", "--output-format=stream-json", "--verbose", "--strict-mcp-config"),
            *("--input-format=stream-json", "--replay-user-messages"),
            f"--mcp-config={json.dumps({'mcpServers': {MCP_SERVER_NAME: server}})}",
            f"--allowedTools=mcp__{MCP_SERVER_NAME},{_ALLOWED_TOOLS}",
            "--permission-mode=dontAsk",
            f"--append-system-prompt={self.job.instructions}",
            *([f"--model={self.job.model}"] if self.job.model else []),
            *([f"--effort={effort}"] if effort else []),
            *([f"--resume={self._session_id}"] if self._session_id else []),
        ]

    def _handle_event(self, event: Json, result: TurnResult) -> None:
        match event:
            case {"type": "system", "subtype": "init"}:
                self._handle_init(event)
            case {"type": "user", "isReplay": True, "uuid": message_id}:
                self.read_message_ids.add(message_id)
            case {"type": "assistant" | "user"} | {"type": "system", "subtype": "task_progress"}:
                self.activity.has_output = self._has_new_output = True
                self._record_tool_calls(event)
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self._has_background_agents = any(task.get("task_type") in _AGENT_TASK_TYPES for task in tasks)
                self._schedule_close(_NEXT_TURN_TIMEOUT_SECONDS)
            case {"type": "control_response", "response": {"response": {"session": dict(totals)}}}:
                self._record_usage(totals.get("model_usage"), totals.get("total_cost_usd"))
            case {"type": "result"}:
                self._handle_result(event, result)

    def _record_tool_calls(self, event: Json) -> None:
        match event:
            case {"message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "tool_use", "id": call_id} | {"type": "tool_result", "tool_use_id": call_id}:
                            self.activity.record_tool_call(call_id, is_running=block["type"] == "tool_use")

    def _handle_init(self, event: Json) -> None:
        self._has_result = False
        self._cancel_close()
        self._session_id, self.model = event["session_id"], event.get("model")
        # Otherwise it would continue without the MCP tools and exit with status 0.
        if {entry["name"]: entry["status"] for entry in event["mcp_servers"]}.get(MCP_SERVER_NAME) == "failed":
            self._connection_error = f"Claude Code could not connect to {self.job.mcp_url}."
            self.process.stop()

    def _handle_result(self, event: Json, result: TurnResult) -> None:
        """A process prints a result for each of its own turns, such as an interrupted one. The last result counts."""
        self._record_usage(event.get("modelUsage"), event.get("total_cost_usd"))
        result.last_message, result.error = event.get("result") or "", None
        if denied_tools := sorted({entry["tool_name"] for entry in event.get("permission_denials", ())}):
            result.diagnostic = f"It was denied the use of {', '.join(denied_tools)}."
        if event.get("is_error"):  # `subtype` is "success" even after an error.
            result.error = f"Claude Code failed: {result.last_message or event.get('errors') or event['subtype']}"
        self._has_result = True
        self._schedule_close(_NEXT_TURN_TIMEOUT_SECONDS if self._sent_message_ids - self.read_message_ids else 0)

    def _schedule_close(self, delay_seconds: float) -> None:
        """Close stdin, which lets the process exit, unless it is working or starts a turn within `delay_seconds`."""
        self._cancel_close()
        if self._has_result and not self._has_background_agents:
            self._close_timer = asyncio.get_running_loop().call_later(delay_seconds, self.process.stdin.close)

    def _cancel_close(self) -> None:
        if self._close_timer:
            self._close_timer.cancel()

    def _record_usage(self, usage_by_model: Json | None, cost_usd: float | None) -> None:
        """Both arguments are totals of the session, including its earlier processes."""
        if usage_by_model:
            uncached, output, cache_read, cache_written = (
                sum(counts.get(name, 0) for counts in usage_by_model.values()) for name in _TOKEN_COUNT_KEYS
            )
            self.usage = Usage(uncached, output, cache_read, cache_written, cost_usd)
