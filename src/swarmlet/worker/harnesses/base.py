"""The base class of harnesses, which run one conversation about one task in one or more turns."""

import asyncio
import signal
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import orjson

from swarmlet.worker.api_client import Json
from swarmlet.worker.confinement import build_harness_policy
from swarmlet.worker.harness_process import HarnessProcess, read_lines
from swarmlet.worker.home import store_refreshed_logins
from swarmlet.worker.models import Assignment
from swarmlet.worker.workspace import Workspace

MCP_SERVER_NAME = "swarm"
_TOOL_RESULT_DELAY_SECONDS = 0.2
"""If Codex is interrupted sooner after a tool call, it can record the finished call as aborted."""


@dataclass(frozen=True)
class HarnessJob:
    command: Sequence[str]
    env: Mapping[str, str]
    workspace: Workspace
    cwd: Path
    model: str | None
    model_tier: str | None
    effort: str | None
    task_id: str
    mcp_url: str
    instructions: str
    record_line: Callable[[str], None]
    """Appends a line to the transcript."""
    report_warning: Callable[[str], Awaitable[None]]
    """Reports that a field of the task has no effect."""
    assignment: Assignment
    read_paths: Sequence[Path] | None = None
    write_paths: Sequence[Path] | None = None
    """What the confined harness may access for this task. None for `write_paths` means the worker's directory."""


@dataclass(frozen=True)
class Usage:
    """Cumulative usage of the conversation. `input_tokens` excludes cache reads and writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None

    def __add__(self, other: Usage) -> Usage:
        """Sum the token counts. `cost_usd` is always reported as a total, so the left operand's is kept."""
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cost_usd,
        )


@dataclass
class TurnResult:
    error: str | None = None
    last_message: str = ""
    diagnostic: str | None = None
    """A non-fatal problem that may explain why the task is unfinished."""
    output: str | None = None
    """The task's output, from a harness that does not call `store-progress`."""
    output_file: Path | None = None
    """The file that the harness wrote its result to. It is kept if the task fails."""
    stderr: str = ""
    """The last lines of stderr of a program that exited with status 0. Otherwise, `error` contains them."""


@dataclass(frozen=True)
class SteeringMessage:
    id: str
    text: str
    mode: str
    """`queue` waits for the running tool call, and `steer` interrupts it."""


@dataclass
class TurnActivity:
    """The progress of the current turn, which determines when it can be interrupted."""

    has_output: bool = False
    is_interrupted: bool = False
    unreported_tool_call_count: int = 0
    """The number of tool calls that have ended since usage was last reported."""
    _running_call_ids: set[str] = field(default_factory=set)
    _last_call_ended_at: float = 0

    def record_tool_call(self, call_id: str, *, is_running: bool) -> None:
        self.has_output = True
        if is_running:
            self._running_call_ids.add(call_id)
        else:
            self._running_call_ids.discard(call_id)
            self._last_call_ended_at = time.monotonic()
            self.unreported_tool_call_count += 1

    @property
    def is_between_tool_calls(self) -> bool:
        """Whether the agent is waiting for the model after a tool call, so that an interruption aborts no tool."""
        elapsed_seconds = time.monotonic() - self._last_call_ended_at
        return (
            bool(self._last_call_ended_at)
            and not self._running_call_ids
            and elapsed_seconds > _TOOL_RESULT_DELAY_SECONDS
        )


class Harness(ABC):
    credential_patterns: ClassVar[Sequence[str]] = ()
    """Glob patterns of the worker's environment variables that this harness inherits."""
    skills_directory: ClassVar[str] = ".agents/skills"
    default_model_tiers: ClassVar[Mapping[str, str]] = {}
    receives_model_tier: ClassVar[bool] = False
    """Whether the task's `modelTier` is passed to the program."""
    can_continue: ClassVar[bool] = True
    """Whether the conversation can have more than one turn, which steering requires."""
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM

    def __init__(self, job: HarnessJob, process: HarnessProcess) -> None:
        self.job, self.process = job, process
        self.usage, self.model = Usage(), job.model
        self.activity = TurnActivity()
        self.read_message_ids: set[str] = set()
        """The steering messages that the agent has received during a turn."""
        self.is_stopped = False
        self.is_read_only = False
        """Whether confinement makes the task's files read-only."""
        self._stderr_lines: deque[str] = deque(maxlen=10)
        self._stderr_reader: asyncio.Task[None] | None = None

    @abstractmethod
    async def run_turn(self, prompt: str) -> TurnResult:
        """Send `prompt` to the agent, and wait until its turn ends."""

    async def refresh_usage(self) -> None:  # noqa: B027
        """Update `usage`, if the program does not send it unrequested."""

    async def deliver_messages(self, messages: Sequence[SteeringMessage]) -> None:
        """Called repeatedly while `messages` are unread. Those that are unread after the turn start the next one."""
        if self.activity.is_between_tool_calls or any(message.mode == "steer" for message in messages):
            await self.interrupt_turn()

    async def interrupt_turn(self) -> None:
        """End the current turn. The next turn continues the conversation."""
        self.activity.is_interrupted = True
        self.process.stop()

    def stop(self) -> None:
        """End the current turn and the conversation."""
        self.is_stopped = True
        self.process.stop()

    async def aclose(self) -> None:
        self.stop()
        await self.process.wait()
        store_refreshed_logins(self.job.assignment)
        if self._stderr_reader:
            await self._stderr_reader

    async def start_program(self, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        """Start the program. The job's variables override those in `env`."""
        job = self.job
        task_paths = [job.workspace.path] if job.write_paths is None else job.write_paths
        write_paths = [] if self.is_read_only else [*task_paths, job.workspace.output_file.parent]
        policy = build_harness_policy(job.assignment, [*(job.read_paths or ()), *task_paths], write_paths)
        if self.process.is_used:
            self.process = await HarnessProcess.start_subreaper()
        if self.is_stopped:
            self.process.stop()
        with suppress(OSError):  # If already stopped, the subreaper exits, which ends the turn.
            await self.process.start_program(
                [*job.command, *arguments], {**env, **job.env}, job.cwd, self.stop_signal, policy
            )
        self._stderr_lines.clear()
        self._stderr_reader = asyncio.create_task(self._read_stderr(self.process))

    async def run_program(
        self, arguments: Sequence[str], env: Mapping[str, str], prompt: str, handle_line: Callable[[str], None]
    ) -> str | None:
        """Run the program with `prompt` on stdin. Return an error message unless it exits with status 0."""
        await self.start_program(arguments, env)
        self.process.stdin.write(prompt.encode())
        self.process.stdin.close()
        async for line in read_lines(self.process.stdout):
            self.job.record_line(line)
            handle_line(line)
        return await self.wait_for_exit_error()

    async def wait_for_exit_error(self) -> str | None:
        status = await self.process.wait()
        if self._stderr_reader:
            await self._stderr_reader
        heading = f"{Path(self.job.command[0]).name} exited with status {status}."
        return "\n".join([heading, *self._stderr_lines]) if status else None

    async def _read_stderr(self, process: HarnessProcess) -> None:
        async for line in read_lines(process.stderr):
            if line.strip():
                self._stderr_lines.append(line)
            self.job.record_line(orjson.dumps({"type": "stderr", "text": line}).decode())


def parse_event(line: str) -> Json:
    """Return the JSON object in `line`, or an empty dict for other output, such as a wrapper's banner."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(event := orjson.loads(line), dict):
            return event
    return {}
