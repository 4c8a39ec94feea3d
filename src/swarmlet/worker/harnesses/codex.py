"""The harness for Codex in headless mode."""

import asyncio
import json
import signal
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import astuple
from pathlib import Path

from swarmlet.core.defaults import MCP_TOOL_TIMEOUT_SECONDS
from swarmlet.worker.api_client import Json
from swarmlet.worker.harnesses.base import MCP_SERVER_NAME, Harness, TurnResult, Usage, parse_event
from swarmlet.worker.harnesses.codex_sandbox import (
    SandboxConfigError,
    get_confined_settings,
    get_sandbox_settings,
    provide_git_directories,
)


class Codex(Harness):
    credential_patterns = ("CODEX_API_KEY", "CODEX_HOME", "OPENAI_*")
    stop_signal = signal.SIGINT  # After SIGINT it stores the results of its finished tool calls.
    _thread_id: str | None = None
    _has_completed_turn = False
    """Refers to the current process."""
    _printed_usage = Usage()
    _session_file: Path | None = None
    _session_file_offset = 0

    async def run_turn(self, prompt: str) -> TurnResult:
        result = TurnResult()
        # `codex exec` takes a key from this variable only.
        env = {"CODEX_API_KEY": key} if (key := self.job.env.get("OPENAI_API_KEY")) else {}
        self._has_completed_turn = False
        is_confined = self.job.assignment.is_confined
        try:
            if is_confined:
                sandbox_settings, self.is_read_only = get_confined_settings(
                    self.job.command, self._codex_home, self.job.cwd
                )
            else:
                sandbox_settings = get_sandbox_settings(self.job.command, self._codex_home, self.job.cwd)
        except SandboxConfigError as config_error:
            return TurnResult(error=str(config_error))
        with (
            nullcontext(())
            if is_confined
            else provide_git_directories(self.job.cwd, self._root_directory) as git_directories
        ):
            arguments = self._build_arguments(sandbox_settings, git_directories)
            error = await self.run_program(
                arguments, env, prompt, lambda line: self._handle_event(parse_event(line), result)
            )
        result.error = result.error or error
        return result

    @property
    def _root_directory(self) -> Path:
        """The task's worktree, or the worker's directory."""
        return next(filter(self.job.cwd.is_relative_to, self.job.write_paths or ()), self.job.workspace.path)

    @property
    def _codex_home(self) -> Path:
        env = self.job.env
        return self.job.cwd / (env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))

    def _build_arguments(self, sandbox_settings: Json, git_directories: Sequence[Path]) -> list[str]:
        server = f"mcp_servers.{MCP_SERVER_NAME}"
        settings = {
            "approval_policy": "never",
            "developer_instructions": self.job.instructions,
            # Passed as `--config`, so that a `--sandbox` option from a wrapper script overrides them.
            **sandbox_settings,
            "analytics.enabled": False,
            "check_for_update_on_startup": False,
            f"{server}.url": self.job.mcp_url,
            f"{server}.bearer_token_env_var": "AGENT_SWARM_API_KEY",
            f"{server}.http_headers.X-Source-Task-Id": self.job.task_id,
            f"{server}.required": True,
            f"{server}.default_tools_approval_mode": "approve",
            f"{server}.tool_timeout_sec": MCP_TOOL_TIMEOUT_SECONDS,
        }
        if self.job.effort:
            settings["model_reasoning_effort"] = "none" if self.job.effort == "off" else self.job.effort
        return [
            *("exec", "--json", "--skip-git-repo-check"),
            *(f"--add-dir={directory}" for directory in git_directories),  # No effect under `read-only`.
            *(f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
            *([f"--model={self.job.model}"] if self.job.model else []),
            *(["resume", self._thread_id] if self._thread_id else []),
            "-",
        ]

    def _handle_event(self, event: Json, result: TurnResult) -> None:
        match event:
            case {"item": {"type": "agent_message" | "reasoning"}}:
                self.activity.has_output = True
            case {"type": "item.started" | "item.completed" as event_type, "item": {"id": call_id, "type": item_type}}:
                if item_type not in ("error", "todo_list"):
                    self.activity.record_tool_call(call_id, is_running=event_type == "item.started")
        match event:
            case {"type": "thread.started", "thread_id": thread_id}:
                self._thread_id = thread_id
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                result.last_message = text
            case {
                "type": "item.completed",
                "item": {"type": "mcp_tool_call", "tool": tool, "error": {"message": cause}},
            }:
                result.diagnostic = f"Its call of {tool} failed: {cause}"
            case {"type": "turn.failed", "error": {"message": message}}:
                result.error = f"Codex failed: {message}"
            case {"type": "turn.completed", "usage": usage}:
                # Each event has the tokens since the process's previous one. So the first has the thread's total,
                # including the turns before a `resume`, and later ones, as in pursuing a goal, add to it.
                previous_usage = self._printed_usage if self._has_completed_turn else Usage()
                self._printed_usage, self._has_completed_turn = previous_usage + _parse_usage(usage), True
                self._raise_usage(self._printed_usage)

    async def refresh_usage(self) -> None:
        """Read Codex's session file, because it prints usage only for a completed turn, and never the model."""
        if self._thread_id is None:
            return
        with suppress(OSError):
            lines, self._session_file_offset = await asyncio.to_thread(self._read_new_session_lines)
            for line in lines:
                match parse_event(line.decode(errors="replace")):
                    case {"type": "turn_context", "payload": {"model": str(model)}}:
                        self.model = model
                    case {"type": "token_usage_record", "payload": {"thread_token_usage": dict(counts)}} | {
                        "payload": {"type": "token_count", "info": {"total_token_usage": dict(counts)}}
                    }:
                        self._raise_usage(_parse_usage(counts))

    def _read_new_session_lines(self) -> tuple[list[bytes], int]:
        """Return the complete lines after `_session_file_offset`, and the offset that follows them."""
        files = self._codex_home.glob(f"sessions/*/*/*/rollout-*-{self._thread_id}.jsonl")
        self._session_file = self._session_file or next(files, None)
        if not (self._session_file and self._session_file.is_file()):
            return [], self._session_file_offset
        with self._session_file.open("rb") as file:
            file.seek(self._session_file_offset)
            *lines, incomplete_line = file.read().split(b"\n")
            return lines, file.tell() - len(incomplete_line)

    def _raise_usage(self, usage: Usage) -> None:
        """The output and the session file both have the thread's total, and either can be ahead."""
        self.usage = max(self.usage, usage, key=lambda candidate: sum(filter(None, astuple(candidate))))


def _parse_usage(counts: Json) -> Usage:
    """Codex's `input_tokens` includes the tokens read from and written to the cache."""
    cache_read, cache_written = counts.get("cached_input_tokens", 0), counts.get("cache_write_input_tokens", 0)
    return Usage(
        max(0, counts["input_tokens"] - cache_read - cache_written), counts["output_tokens"], cache_read, cache_written
    )
