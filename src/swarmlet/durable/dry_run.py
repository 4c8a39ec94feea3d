"""The dry run of a durable script: an ordinary dry run that also has `ctx.step`, on a simulated clock."""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from secrets import token_hex
from typing import Any

import orjson

from swarmlet.core import clock, json_codec
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import SwarmError
from swarmlet.core.operations import Operation
from swarmlet.durable import steps
from swarmlet.durable.approvals import HumanInTheLoopConfig
from swarmlet.durable.executor import STEP_PREFIX, build_durable_options
from swarmlet.sandbox.models import CallReply, ExecutionResult, ReplayEvent, SandboxJob, ScriptFailure
from swarmlet.scripts.endpoints.example_arguments import build_example
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.models import build_step_failure
from swarmlet.scripts.journal.write_recorder import WriteRecorder
from swarmlet.scripts.models import RunEnvelope
from swarmlet.scripts.operations.runs import run_script
from swarmlet.scripts.runner import RunRecorder, SdkHost
from swarmlet.storage.database import Transaction

MAX_EVENTS = 10_000
TIMEOUT_SECONDS = 60
"""With `MAX_EVENTS`, this ends a loop that polls for a change, which no dry run can make."""

_PLACEHOLDER_TEXT = "(dry run)"


class _SimulatedEventSource:
    """Executes one call at a time. A `sleep` step or a timer advances the clock instead of waiting."""

    def __init__(self, host: SdkHost, recorder: WriteRecorder, step_results: Mapping[str, Any]) -> None:
        self._host, self._recorder, self._step_results = host, recorder, step_results
        self.seed = token_hex(32)
        self.started_at = self._clock_ms = clock.now_ms()
        self.has_exceeded_limit = False
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self._event_numbers = itertools.count(1)
        self._calls: deque[tuple[object, str, bytes]] = deque()
        self._replies: list[tuple[int, int, object, CallReply]] = []
        """A heap, ordered by due time."""
        self._steps: dict[str, tuple[Any, int, CallReply]] = {}
        """The config, due time and reply of each label."""

    async def submit_call(self, call_key: object, method: str, args: bytes) -> None:
        self._calls.append((call_key, method, args))

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        while self._calls and self._is_within_limits(number := next(self._event_numbers)):
            call_key, method, args = self._calls.popleft()
            if method.startswith(STEP_PREFIX):
                due_at, reply = await self._match_step(self._host.get_operation(method), args)
            else:
                due_at, reply = self._clock_ms, await self._host.handle_call(method, args)
            heapq.heappush(self._replies, (due_at, number, call_key, reply))
        if self.has_exceeded_limit or (returned and not self._replies):
            return None
        if self._replies and (timer_due is None or self._replies[0][0] < timer_due):
            due_at, _, call_key, reply = heapq.heappop(self._replies)
            self._clock_ms = max(self._clock_ms, due_at)
            return ReplayEvent(self._clock_ms, call_key, reply)
        if timer_due is None or not self._is_within_limits(next(self._event_numbers)):
            return None
        self._clock_ms = timer_due
        return ReplayEvent(timer_due)

    def _is_within_limits(self, event_number: int) -> bool:
        self.has_exceeded_limit = event_number > MAX_EVENTS or time.monotonic() > self._deadline
        return not self.has_exceeded_limit

    async def _match_step(self, operation: Operation, encoded_config: bytes) -> tuple[int, CallReply]:
        """Return the step's due time and reply. As in a real run, a repeated label gets its first result."""
        try:
            arguments = await json_codec.parse_request(encoded_config)
            config: Any = operation.parser.parse(arguments)
        except SwarmError as error:
            return self._clock_ms, CallReply(error_message=f"{operation.runtime} failed: {error.message}")
        if config.label not in self._steps:
            due_at = self._clock_ms + (round(config.ms) if isinstance(config, steps.SleepConfig) else 0)
            self._steps[config.label] = config, due_at, await self._plan_step(operation, config, arguments)
        first_config, due_at, reply = self._steps[config.label]
        if first_config != config:
            return self._clock_ms, build_step_failure(config.label, "its label is already used with another `config`.")
        return due_at, reply

    async def _plan_step(self, operation: Operation, config: Any, arguments: Any) -> CallReply:
        call, has_result = self._host.create_call(), config.label in self._step_results
        if isinstance(config, steps.SwarmScriptConfig) and not has_result:
            return config.build_reply(await dispatch(run_script, call, config.build_run_arguments()))
        response = await self._recorder.dispatch_write(operation, call, arguments)
        if response.error:
            return build_step_failure(config.label, response.message)
        value = self._step_results[config.label] if has_result else _build_placeholder(config, response.body)
        if isinstance(config, steps.RawLlmConfig):
            value = {"result": value, "model": config.model or call.services.settings.llm_model}
        return CallReply(orjson.dumps(value))


def _build_placeholder(config: Any, step_body: dict[str, Any]) -> Any:
    match config:
        case steps.AgentTaskConfig(wait_for_completion=False):
            return step_body["value"]
        case (
            steps.AgentTaskConfig(output_schema=schema)
            | steps.RawLlmConfig(reply_schema=schema)
            | HumanInTheLoopConfig(answer_schema=schema)
        ):
            return _PLACEHOLDER_TEXT if schema is None else build_example(schema)
    return None


@dataclass(slots=True)
class DryRunRecorder(RunRecorder):
    """Gives the run `ctx.step`. `write_recorder` lists its steps and writes."""

    write_recorder: WriteRecorder
    step_results: Mapping[str, Any]
    _event_source: _SimulatedEventSource | None = None

    def attach_run(self, job: SandboxJob, host: SdkHost) -> None:
        self.write_recorder.attach_run(job, host)
        job.event_source = self._event_source = _SimulatedEventSource(host, self.write_recorder, self.step_results)
        job.durable = build_durable_options(host.services.registry, host.caller.run_id or "", host.caller.id)

    async def detach_run(self, outcome: ExecutionResult | None) -> None:
        await self.write_recorder.detach_run(outcome)

    def build_result(
        self, run: RunRecord, outcome: ExecutionResult, duration_ms: int
    ) -> tuple[RunEnvelope, SwarmError | None]:
        if self._event_source and self._event_source.has_exceeded_limit:
            message = (
                f"The dry run exceeded {MAX_EVENTS:,} steps, calls and timers, or {TIMEOUT_SECONDS} s. "
                "It may be polling for a change that a dry run does not make."
            )
            outcome = replace(outcome, result=None, failure=ScriptFailure("timeout", "", message, report=message))
        return self.write_recorder.build_result(run, outcome, duration_ms)

    def store_final_state(self, tx: Transaction) -> None:
        """Do nothing: a dry run stores only its history row."""

    def handle_database_error(self) -> None:
        """Do nothing: a dry run has no writes to resume."""
