"""The harness for agents that implement the Agent Client Protocol."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import acp
import orjson
from acp.connection import StreamDirection, StreamEvent
from acp.core import ClientSideConnection
from acp.schema import (
    AllowedOutcome,
    DeniedOutcome,
    HttpHeader,
    HttpMcpServer,
    PermissionOption,
    RequestPermissionResponse,
    SessionConfigOptionSelect,
    SessionConfigSelectGroup,
    TextContentBlock,
    ToolCallUpdate,
)
from pydantic import ValidationError

from swarmlet.core.defaults import MCP_TOOL_TIMEOUT_SECONDS
from swarmlet.worker.api_client import Json
from swarmlet.worker.harnesses.base import MCP_SERVER_NAME, Harness, TurnResult, Usage

_MAX_ERROR_MESSAGE_LENGTH = 2000
_CANCEL_TIMEOUT_SECONDS = 1.5
# Variables that known agents require to use the MCP server and to wait for its long calls.
_DEFAULT_VARIABLES = {
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(MCP_TOOL_TIMEOUT_SECONDS * 1000),
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "INITIAL_AGENT_MODE": "workspace-write",
    "MCP_TOOL_TIMEOUT": str(MCP_TOOL_TIMEOUT_SECONDS * 1000),
    "OPENCODE_CONFIG_CONTENT": orjson.dumps(
        {"experimental": {"mcp_timeout": MCP_TOOL_TIMEOUT_SECONDS * 1000}}
    ).decode(),
}
_CONFINED_VARIABLES = {"INITIAL_AGENT_MODE": "agent-full-access"}
"""Codex's own sandbox requires mounts, which confinement denies."""


class _AcpClient:
    async def request_permission(
        self, session_id: str, tool_call: ToolCallUpdate, options: list[PermissionOption], **kwargs: Any
    ) -> RequestPermissionResponse:
        """Grant every request. `allow_once` is preferred, because it does not change the agent's settings."""
        by_kind = {option.kind: option for option in options}
        if allow_option := by_kind.get("allow_once") or by_kind.get("allow_always"):
            return RequestPermissionResponse(
                outcome=AllowedOutcome(outcome="selected", option_id=allow_option.option_id)
            )
        return RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))

    async def session_update(self, session_id: str, update: Any, **kwargs: Any) -> None:
        """Unused: `Acp._handle_event` receives the updates in order."""


class Acp(Harness):
    _connection: ClientSideConnection | None = None
    _session_id = ""
    _cumulative_total: int | None = None
    """The `totalTokens` of the latest `cumulativeUsage`."""
    _usage_before_reset = Usage()
    _has_new_tool_call = False
    """Whether a tool call has started since the last `usage_update`."""
    _is_prompt_open = False
    _stop_task: asyncio.Task[None] | None = None

    async def run_turn(self, prompt: str) -> TurnResult:
        self._message_chunks: list[str] = []
        try:
            if self._connection is None:
                self._connection = await self._open_connection()
                if error := await self._open_session(self._connection):
                    return TurnResult(error=error)
                prompt = f"{self.job.instructions}\n\n{prompt}"
            block = TextContentBlock(type="text", text=prompt)
            self._is_prompt_open = True
            response = await self._connection.prompt(session_id=self._session_id, prompt=[block])
        except (acp.RequestError, ValidationError) as error:
            # codex-acp sends the model's error as a message, and then fails with a generic one.
            details = (
                error,
                getattr(error, "data", None),
                "".join(self._message_chunks)[-_MAX_ERROR_MESSAGE_LENGTH:].strip(),
            )
            return TurnResult(error=f"The agent failed: {' '.join(map(str, filter(None, details)))}")
        except ConnectionError:
            self.process.stop()
            return TurnResult(error=await self.wait_for_exit_error() or "The agent exited during the conversation.")
        finally:
            self._is_prompt_open = False
        # `end_turn` does not imply success: some agents report it after an error, with the error as their message.
        diagnostic = None if response.stop_reason == "end_turn" else f"It stopped with `{response.stop_reason}`."
        return TurnResult(last_message="".join(self._message_chunks), diagnostic=diagnostic)

    async def interrupt_turn(self) -> None:
        self.activity.is_interrupted = True
        await self._cancel_prompt()

    def stop(self) -> None:
        """Cancel the prompt first, because many agents report usage only in its response."""
        if self._is_prompt_open:
            self.is_stopped = True
            self._stop_task = self._stop_task or asyncio.create_task(self._cancel_and_stop())
        else:
            super().stop()

    async def _cancel_and_stop(self) -> None:
        asyncio.get_running_loop().call_later(_CANCEL_TIMEOUT_SECONDS, self.process.stop)
        await self._cancel_prompt()

    async def _cancel_prompt(self) -> None:
        assert self._connection
        with suppress(ConnectionError):  # The prompt then fails too.
            await self._connection.cancel(session_id=self._session_id)

    async def aclose(self) -> None:
        await super().aclose()
        if self._connection:
            await self._connection.close()

    async def _open_connection(self) -> ClientSideConnection:
        await self.start_program(
            [], _DEFAULT_VARIABLES | (_CONFINED_VARIABLES if self.job.assignment.is_confined else {})
        )
        client = cast(acp.Client, _AcpClient())
        return ClientSideConnection(client, self.process.stdin, self.process.stdout, observers=[self._handle_event])

    async def _open_session(self, connection: ClientSideConnection) -> str | None:
        capabilities = (await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities
        if not (capabilities and capabilities.mcp_capabilities and capabilities.mcp_capabilities.http):
            return "This agent cannot use an MCP server over HTTP, so it could not finish any task."
        headers = [
            HttpHeader(name="Authorization", value=f"Bearer {self.job.env['AGENT_SWARM_API_KEY']}"),
            HttpHeader(name="X-Source-Task-Id", value=self.job.task_id),
        ]
        server = HttpMcpServer(type="http", name=MCP_SERVER_NAME, url=self.job.mcp_url, headers=headers)
        session = await connection.new_session(cwd=str(self.job.cwd), mcp_servers=[server])
        self._session_id = session.session_id
        options = session.config_options or []
        option = next((candidate for candidate in options if candidate.category == "model"), None)
        if isinstance(option, SessionConfigOptionSelect):
            self.model = self.model or option.current_value
        if self.job.model:
            if option is None:
                return f"This agent has no model option, so it cannot use `{self.job.model}`."
            options = await self._set_option(connection, option.id, self.job.model)
        if effort := self.job.effort:
            if choice := _find_effort_choice(options, effort):
                await self._set_option(connection, *choice)
            else:
                await self.job.report_warning(f"`effort` has no effect: this agent has no reasoning level `{effort}`.")
        return None

    async def _set_option(self, connection: ClientSideConnection, option_id: str, value: str) -> list[Any]:
        """Return all options, because the reasoning levels depend on the model."""
        response = await connection.set_config_option(session_id=self._session_id, config_id=option_id, value=value)
        return response.config_options

    def _handle_event(self, event: StreamEvent) -> None:
        if event.direction is not StreamDirection.INCOMING:
            return
        self.job.record_line(orjson.dumps(event.message).decode())
        match event.message:
            case {"params": {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}}}:
                self._message_chunks.append(text)
                self.activity.has_output = True
            case {"params": {"update": {"sessionUpdate": "tool_call" | "tool_call_update"} as update}}:
                self._record_tool_call(update)
            case {"params": {"sessionId": self._session_id, "update": {"sessionUpdate": "usage_update"} as update}}:
                # A subagent's session has another id, and its usage is included in this session's.
                self._record_usage_update(update)
            case {"result": {"stopReason": _, "usage": dict(counts)}} if self._cumulative_total is None:
                # Agents that predate `cumulativeUsage` report each turn in its response.
                self.usage += _parse_usage(counts)

    def _record_tool_call(self, update: Json) -> None:
        has_ended = update.get("status") in ("completed", "failed")
        if is_new := update["sessionUpdate"] == "tool_call":
            self._message_chunks.clear()
            self._has_new_tool_call = True
        if is_new or has_ended:
            self.activity.record_tool_call(str(update.get("toolCallId")), is_running=not has_ended)

    def _record_usage_update(self, update: Json) -> None:
        """`cost` and `cumulativeUsage` are the session's totals. `used` is the context's size, not a cost."""
        # codex-acp sends an update for each model response, but does not announce a tool call that it rejects.
        if not self._has_new_tool_call:
            self.activity.record_tool_call("", is_running=False)
        self._has_new_tool_call = False
        match update.get("cost"):
            case {"currency": "USD", "amount": amount}:
                self.usage = replace(self.usage, cost_usd=amount)
        match update.get("cumulativeUsage", {}):
            case {"totalTokens": int(total)} as counts:
                if total < (self._cumulative_total or 0):  # A lower value means that the agent reset its total.
                    self._usage_before_reset = self.usage
                self._cumulative_total = total
                self.usage = replace(self._usage_before_reset + _parse_usage(counts), cost_usd=self.usage.cost_usd)


def _parse_usage(counts: Json) -> Usage:
    output, cache_read, cache_written = (
        counts.get(f"{kind}Tokens") or 0 for kind in ("output", "cachedRead", "cachedWrite")
    )
    # Agents differ on whether `inputTokens` includes cached tokens, so it is derived from `totalTokens`.
    return Usage(
        max(0, counts.get("totalTokens", 0) - output - cache_read - cache_written), output, cache_read, cache_written
    )


def _find_effort_choice(options: Sequence[object], effort: str) -> tuple[str, str] | None:
    """Return the id of the agent's reasoning option and its value for `effort`, if it offers one."""
    for option in options:
        if isinstance(option, SessionConfigOptionSelect) and option.category == "thought_level":
            for entry in option.options:
                for choice in entry.options if isinstance(entry, SessionConfigSelectGroup) else [entry]:
                    if choice.value in (("off", "none") if effort == "off" else (effort,)):
                        return option.id, choice.value
    return None
