"""Drives a durable run on a `ThrowawayServer`: responds to its steps from stubs, and advances the server's clock."""

import json
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, Literal

from swarmlet.client.client import Client
from swarmlet.client.requests import RefusedError

_MILLISECOND = timedelta(milliseconds=1)
_DEFAULT_TIMEOUT = timedelta(days=366)


@dataclass(frozen=True)
class Step:
    """A step that needs an agent, a model or a person."""

    label: str
    """In a workflow, the node's id. For an item of a `foreach`: that id, `#` and the item's key."""
    kind: Literal["task", "model", "approval"]
    text: str
    """The task's description, the prompt or the question."""
    started_at: datetime


@dataclass(frozen=True)
class Response:
    """A stub's `value`, or the `error` of a failed task or model request, after `delay` on the server's clock."""

    value: Any = None
    _: KW_ONLY
    error: str | None = None
    delay: timedelta = timedelta()


NO_RESPONSE = Response(delay=timedelta.max)
"""The stub of a task or question that stays open, so that its timeout applies."""


class DurableRun:
    """The methods raise `AssertionError` at a step that has no stub, or whose stub the server rejects."""

    def __init__(
        self, operator: Client, send_command: Callable[..., Any], run_id: str, stubs: Mapping[str, Any]
    ) -> None:
        self.id = run_id
        self.steps: list[Step] = []
        """The stubbed steps that have started, in order, including those of the runs that this one started."""
        self._operator, self._send_command, self._stubs = operator, send_command, stubs
        self._responses: dict[str, tuple[int, Response]] = {}
        """The due time and response of each step, by its id."""
        self._now_ms = 0
        self._respond_to_due_steps()

    @property
    def status(self) -> str:
        return self.get_details()["status"]  # type: ignore[no-any-return]

    def get_details(self) -> Any:
        """Return the `run` of `get-script-run`, which has `error`, `output` and `stdout`."""
        return self._operator.get_script_run(id=self.id, limit=0)["run"]

    def advance_clock(self, duration: timedelta) -> None:
        """Advance the server's clock by `duration`, stopping at each timer and delayed response."""
        if duration < timedelta():
            raise ValueError(f"`duration` must not be negative, but is {duration}.")
        due_at = self._respond_to_due_steps()
        end_ms = self._now_ms + duration // _MILLISECOND
        while self._now_ms < end_ms:
            self._send_command("advance_clock", to_ms=min(due_at or end_ms, end_ms))
            due_at = self._respond_to_due_steps()

    def wait_for_result(self, timeout: timedelta = _DEFAULT_TIMEOUT) -> Any:
        """Advance the clock until the run ends, by at most `timeout`. Return its output, or raise `AssertionError`."""
        due_at = self._respond_to_due_steps()
        deadline_ms = self._now_ms + timeout // _MILLISECOND
        while (run := self.get_details())["status"] == "running":
            if due_at is None or due_at > deadline_ms:
                waiting_steps = self._operator.get_script_run(id=self.id, stepStatus="waiting")["journal"]
                labels = [step["stepKey"] for step in waiting_steps]
                raise AssertionError(f"The run does not end within {timeout}. Its waiting steps are {labels}.")
            self._send_command("advance_clock", to_ms=due_at)
            due_at = self._respond_to_due_steps()
        if run["status"] != "completed":
            raise AssertionError(f"The run's status is {run['status']}. {run['error']}")
        return run.get("output")

    def _respond_to_due_steps(self) -> int | None:
        """Run until every step waits for a later time. Return the earliest such time, in epoch milliseconds."""
        while True:
            state = self._send_command("wait_until_idle")
            self._now_ms = state["now_ms"]
            scheduled = [(*self._get_response(step), step) for step in state["steps"]]
            if not (due_steps := [(response, step) for due_at, response, step in scheduled if due_at <= self._now_ms]):
                times = [due_at for due_at, _, _ in scheduled] + [state["next_due_ms"]]
                return min(filter(None, times), default=None)
            # One at a time, so that a race has a fixed winner, and a step that was cancelled gets no response.
            response, step = due_steps[0]
            try:
                self._send_response(step, response)
            except RefusedError as error:
                raise AssertionError(f'The stub of the step "{step["label"]}" was rejected. {error}') from None

    def _get_response(self, fields: dict[str, Any]) -> tuple[int, Response]:
        if fields["id"] not in self._responses:
            started_at = datetime.fromtimestamp(fields["started_ms"] / 1000, UTC)
            step = Step(fields["label"], fields["kind"], fields["text"], started_at)
            self.steps.append(step)
            response = self._call_stub(step)
            if step.kind == "model" and response.delay:
                raise ValueError(f'The stub of the model step "{step.label}" cannot have a `delay`.')
            if step.kind == "approval" and response.error:
                raise ValueError(f'The stub of the approval step "{step.label}" cannot have an `error`.')
            self._responses[fields["id"]] = fields["started_ms"] + response.delay // _MILLISECOND, response
        return self._responses[fields["id"]]

    def _call_stub(self, step: Step) -> Response:
        patterns = (pattern for pattern in self._stubs if fnmatchcase(step.label, pattern))
        if (key := step.label if step.label in self._stubs else next(patterns, None)) is None:
            raise AssertionError(f'The {step.kind} step "{step.label}" has no stub. The stubs are {[*self._stubs]}.')
        stub = self._stubs[key]
        value = stub(step) if callable(stub) else stub
        return value if isinstance(value, Response) else Response(value)

    def _send_response(self, step: dict[str, Any], response: Response) -> None:
        value, error = response.value, response.error
        if step["kind"] == "approval":
            self._operator.respond_to_approval_request(requestId=step["id"], responses=_build_answers(step, value))
            return
        text = value if isinstance(value, str) and not step["has_schema"] else json.dumps(value)
        if step["kind"] == "model":
            self._send_command("complete_model_request", request_id=step["id"], text=text, error=error)
        elif error:
            self._operator.store_progress(taskId=step["id"], status="failed", failureReason=error)
        else:
            self._operator.store_progress(taskId=step["id"], status="completed", output=text)


def _build_answers(step: dict[str, Any], value: Any) -> Any:
    """For a workflow's node, a boolean approves or rejects, and any other `value` is the answers by question id."""
    if not step["is_node"]:
        return {step["questions"][0]["id"]: value}
    if isinstance(value, bool):
        return {question["id"]: {"approved": value} for question in step["questions"] if question["type"] == "approval"}
    return value
