"""Runs a script in the sandbox with its caller's permissions and its own token, and dispatches its SDK calls."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Protocol

import orjson

from swarmlet.core import json_codec
from swarmlet.core.context import CallContext, RunScope
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import InvalidError, SwarmError, UnavailableError
from swarmlet.core.identity import Caller
from swarmlet.core.json_long_strings import encode_large_value
from swarmlet.core.large_requests import is_large_request, run_in_thread
from swarmlet.core.operations import Access, Operation, Shape
from swarmlet.core.responses import OperationResponse
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply, ExecutionResult, Language, ModuleGraph, SandboxJob
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.models import ResumeStoppedError, RunEnvelope
from swarmlet.storage.database import DeferredCommit, Transaction

MAX_DEPTH = 8
INFRASTRUCTURE_FAILURES = ("killed", "executor_error")
_SHUTDOWN_GRACE_SECONDS = 8
"""Less than the 10 s after which the HTTP server cancels its requests."""


@dataclass(slots=True, eq=False)
class SdkHost:
    """The server side of `ctx`. It dispatches each call as the agent that runs the script."""

    services: Services
    caller: Caller
    scope: RunScope
    language: Language = "typescript"
    script_id: str | None = None
    deferred_commit: DeferredCommit | None = None
    """Set by a recorder that fails the run if this commit fails."""

    async def handle_call(self, method: str, args: bytes) -> CallReply:
        operation = self.get_operation(method)
        try:
            arguments = await json_codec.parse_request(args)
        except InvalidError as error:
            return self.build_reply(method, OperationResponse.from_error(operation, error))
        recorder = self.scope.write_recorder
        dispatch_call = recorder.dispatch_write if recorder and operation.access is Access.WRITE else dispatch
        try:
            response = await dispatch_call(operation, self.create_call(), {} if arguments is None else arguments)
        except ResumeStoppedError as stop_error:
            return CallReply(error_message=stop_error.message)
        return (
            await run_in_thread(lambda: self.build_reply(method, response))
            if response.is_large or is_large_request()
            else self.build_reply(method, response)
        )

    def get_operation(self, method: str) -> Operation:
        registry = self.services.registry
        return registry.methods.get(method) or registry.runtime_calls[method]

    def create_call(self) -> CallContext:
        return CallContext(self.caller, "script", self.services, run=self.scope, deferred_commit=self.deferred_commit)

    def build_reply(self, method: str, response: OperationResponse) -> CallReply:
        operation = response.operation
        if self.language == "python":
            return self._build_python_reply(method, response)
        if method == operation.runtime:
            encode = encode_large_value if response.is_large else orjson.dumps
            return CallReply(error_message=response.message) if response.error else CallReply(encode(response.body))
        shape = operation.sdk[method]
        failure = None if response.success or response.is_absent else f"ctx.swarm.{method} failed: {response.message}"
        if failure and response.error and shape in (Shape.BARE, Shape.BODY_OR_THROW):
            return CallReply(error_message=failure)
        value = orjson.dumps(response.to_sdk_result(shape, self.caller))
        return CallReply(value, unread_error_message=failure if operation.access is Access.WRITE else None)

    def _build_python_reply(self, method: str, response: OperationResponse) -> CallReply:
        """Return the bare data. A failure that TypeScript reports in `success` is raised, prefixed with its code."""
        operation = response.operation
        shape = Shape.BARE if method == operation.runtime else operation.sdk[method]
        if response.is_absent and operation.sdk.get(method) is Shape.BARE:
            return CallReply()
        if response.error and response.is_absent and operation.access is Access.WRITE:
            return CallReply(orjson.dumps({"deleted": False, **response.error.details}))
        if response.error or (not response.success and operation.access is Access.WRITE):
            prefix = f"{response.error.code if response.error else response.body.get('error', 'failed')}: "
            return CallReply(error_message=prefix + response.message.removeprefix(prefix))
        value = response.to_sdk_result(shape, self.caller)
        encode = encode_large_value if response.is_large else orjson.dumps
        return CallReply(encode(value["data"] if value and shape is not Shape.BARE else value))


class RunInterruptedError(UnavailableError):
    default_code = "run_interrupted"

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"The server shut down before run {run_id} ended. To continue it without repeating its writes, retry "
            f'with the same `idempotencyKey`, or with `resumeFrom: "{run_id}"`.',
            runId=run_id,
        )


class ShutdownDeadline:
    """Interrupts the runs that outlast the shutdown grace period, so that their callers get a response."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        self._timeouts: set[asyncio.Timeout] = set()

    async def start_when_set(self, shutdown_event: asyncio.Event) -> None:
        await shutdown_event.wait()
        self._deadline = asyncio.get_running_loop().time() + _SHUTDOWN_GRACE_SECONDS
        for timeout in self._timeouts:
            timeout.reschedule(self._deadline)

    async def wait_for_run[T](self, run_id: str, execution: Awaitable[T]) -> T:
        """Return the result of `execution`, or cancel it at the deadline and raise RunInterruptedError."""
        timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                return await execution
        except TimeoutError:
            if timeout.expired():
                raise RunInterruptedError(run_id) from None
            raise
        finally:
            self._timeouts.discard(timeout)


class RunRecorder(Protocol):
    """Records a run's calls: `WriteRecorder` the writes of an ordinary run, `DurableRecorder` every call."""

    def attach_run(self, job: SandboxJob, host: SdkHost) -> None:
        """Route the run's calls, clock and random seed through this recorder."""

    async def detach_run(self, outcome: ExecutionResult | None) -> None:
        """End the calls in flight. `outcome` is None if the run was cancelled or the sandbox raised."""

    def build_result(
        self, run: RunRecord, outcome: ExecutionResult, duration_ms: int
    ) -> tuple[RunEnvelope, SwarmError | None]:
        """Return the envelope, and the error whose code and details the history stores."""

    def store_final_state(self, tx: Transaction) -> None:
        """Store the remaining state, in the transaction that inserts the run's history row."""

    def handle_database_error(self) -> None:
        """Called if that transaction failed. May raise an error that tells the caller how to resume."""


class ScriptRunner:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._sandbox, self._authenticator = services.sandbox, services.authenticator
        self._hosts_by_run_id: dict[str | None, SdkHost] = {}

    def describe_invoker(self, invoker: Caller) -> dict[str, str] | None:
        """Return `ctx.caller` for a run that `invoker` starts. It is None unless an agent or a script started it."""
        if invoker.run_id:
            host = self._hosts_by_run_id.get(invoker.run_id)
            saved_script = {"scriptId": host.script_id} if host and host.script_id else {}
            return {"kind": "script", "agentId": invoker.id, **saved_script}
        return {"kind": "agent", "agentId": invoker.id} if invoker.agent_id else None

    async def execute_job(self, caller: Caller, run_id: str, job: SandboxJob, recorder: RunRecorder) -> ExecutionResult:
        """Run `job` as `caller`, without inserting a history row. Sets `job.config` and `job.parent`."""
        job.parent = parent = self._hosts_by_run_id.get(caller.run_id)
        depth = parent.scope.depth + 1 if parent else 0
        if depth > MAX_DEPTH:
            raise InvalidError(f"Script runs can be nested at most {MAX_DEPTH} levels deep.", code="too_deep")
        scope = RunScope(parent.scope.redactions if parent else RunRedactions(), depth)
        scope.redactions.record_inputs(self._services.redactor, job.source, job.args)
        host, outcome = SdkHost(self._services, caller.bind_to_run(run_id), scope, job.language, job.script_id), None
        self._hosts_by_run_id[run_id] = host
        token = self._authenticator.issue_run_token(host.caller)
        try:
            job.config = {"apiKey": token, "agentId": caller.id, "mcpBaseUrl": self._services.own_url}
            recorder.attach_run(job, host)
            outcome = await self._sandbox.run_job(job, host)
        finally:
            self._authenticator.revoke_run_token(token)
            # A superseded attempt can end after the next attempt with this `run_id` has started.
            if self._hosts_by_run_id.get(run_id) is host:
                del self._hosts_by_run_id[run_id]
            await recorder.detach_run(outcome)
        return outcome

    async def validate_script(
        self,
        caller: Caller,
        source: str,
        args: bytes | None,
        language: Language = "typescript",
        modules: ModuleGraph | None = None,
    ) -> None:
        """Raise if the script would fail before its entry is called, because of its syntax, imports or `args`."""
        outcome = await self._sandbox.validate_args(
            caller.id, source, args, language, modules, parent=self._hosts_by_run_id.get(caller.run_id)
        )
        if failure := outcome.failure:
            if failure.kind in INFRASTRUCTURE_FAILURES:
                raise UnavailableError(
                    f"The script could not be checked. {failure.message} Try again.", code=failure.kind
                )
            code = "invalid_arguments" if failure.name == "ArgsError" else failure.kind
            raise InvalidError(f"The script cannot start. {failure.report}", code=code)

    async def describe_script(
        self, caller: Caller, source: str, language: Language, modules: ModuleGraph | None
    ) -> ExecutionResult:
        """Load the module without calling its entry. The result is its `argsSchema` as JSON Schema."""
        return await self._sandbox.describe_script(
            caller.id, source, language, modules, parent=self._hosts_by_run_id.get(caller.run_id)
        )
