"""`ctx.sh` for Python. The shell is JavaScript, so each command runs as a nested job in a TypeScript process.

The command's file calls use the script's host and journal.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace

import orjson

from swarmlet.sandbox.models import CallReply, ExecutionResult, ReplayEvent, ReplayEventSource, SandboxHost, SandboxJob

METHOD = "ctx.sh"
_SOURCE = "export default ({ command, ...options }, ctx) => ctx.sh(command, options);"

JobRunner = Callable[[SandboxJob, SandboxHost], Awaitable[ExecutionResult]]


def add_shell_support(job: SandboxJob, host: SandboxHost, run_job: JobRunner) -> tuple[SandboxJob, SandboxHost]:
    shell = _ShellHost(job, host, run_job)
    return replace(job, event_source=_ScriptEventSource(job.event_source, shell)) if job.event_source else job, shell


class _ShellHost:
    def __init__(self, job: SandboxJob, host: SandboxHost, run_job: JobRunner) -> None:
        self._job, self._host, self._run_job = job, host, run_job
        self._command_lock = asyncio.Lock()

    async def handle_call(self, method: str, args: bytes) -> CallReply:
        return await (self.run_command(args) if method == METHOD else self._host.handle_call(method, args))

    async def run_command(self, args: bytes, event_source: ReplayEventSource | None = None) -> CallReply:
        job = SandboxJob(
            self._job.identity, _SOURCE, args, self._job.timeout_seconds, parent=self, event_source=event_source
        )
        async with self._command_lock:
            execution_result = await self._run_job(job, self._host)
        if failure := execution_result.failure:
            return CallReply(error_message=f"{failure.kind}: ctx.sh failed: {failure.message}")
        return CallReply(orjson.dumps(execution_result.result))


class _ScriptEventSource:
    """Runs a command while the script is idle, and buffers the script's events until the command finishes."""

    def __init__(self, event_source: ReplayEventSource, shell: _ShellHost) -> None:
        self.source, self._shell = event_source, shell
        self.seed, self.started_at = event_source.seed, event_source.started_at
        self.clock_ms = event_source.started_at
        self.buffered_events: deque[ReplayEvent] = deque()
        self.is_stopped = False
        self._commands: deque[tuple[object, bytes]] = deque()

    async def submit_call(self, call_key: object, method: str, args: bytes) -> None:
        if method == METHOD:
            self._commands.append((call_key, args))
        else:
            await self.source.submit_call(call_key, method, args)

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        if self._commands and not self.buffered_events:
            call_key, args = self._commands.popleft()
            reply = await self._shell.run_command(args, _CommandEventSource(self, f"{self.seed} {call_key!r}"))
            self.buffered_events.append(ReplayEvent(self.clock_ms, call_key, reply))
        if self.is_stopped:
            return None
        if self.buffered_events:
            return replace(self.buffered_events.popleft(), timestamp_ms=self.clock_ms)
        return await self.read_source_event(timer_due, returned=returned)

    async def read_source_event(self, timer_due: int | None, *, returned: bool = False) -> ReplayEvent | None:
        if event := await self.source.wait_for_event(timer_due, returned=returned):
            self.clock_ms = event.timestamp_ms
        self.is_stopped = event is None
        return event


class _CommandEventSource:
    def __init__(self, script_source: _ScriptEventSource, seed_text: str) -> None:
        self._script_source = script_source
        self.seed, self.started_at = hashlib.sha256(seed_text.encode()).hexdigest(), script_source.clock_ms

    async def submit_call(self, call_key: object, method: str, args: bytes) -> None:
        await self._script_source.source.submit_call((self, call_key), method, args)

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        while (event := await self._script_source.read_source_event(timer_due)) and event.call_key is not None:
            if not isinstance(event.call_key, tuple):
                self._script_source.buffered_events.append(event)
            elif event.call_key[0] is self:
                return replace(event, call_key=event.call_key[1])
        return event
