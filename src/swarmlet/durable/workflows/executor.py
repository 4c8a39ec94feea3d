"""The workflow driver. Each attempt starts at the entry node, and replays completed nodes from the journal."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import orjson

from swarmlet.core.context import RunScope
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES, run_in_thread
from swarmlet.core.operations import Operation
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.durable.executor import Attempt, run_driver
from swarmlet.durable.steps import run_sleep_step
from swarmlet.durable.workflows.graph import Graph
from swarmlet.durable.workflows.models import DRIVER_NAME, NodeExecution, WorkflowDefinition
from swarmlet.durable.workflows.node_runner import NodeResult, NodeRunner, StepCall, Steps
from swarmlet.durable.workflows.nodes.registry import STEP_OPERATIONS
from swarmlet.sandbox.models import CallReply, ExecutionResult, ScriptFailure
from swarmlet.scripts.journal.durable_recorder import JournalEventSource
from swarmlet.scripts.runner import SdkHost
from swarmlet.storage.statements import Row

MAX_ITERATIONS = 100
MAX_NODE_EXECUTIONS = 1000

_OPERATIONS = {step.name: step for step in (*STEP_OPERATIONS, run_sleep_step)}


class _NodeHost(SdkHost):
    def get_operation(self, method: str) -> Operation:
        return _OPERATIONS[method]


@run_driver(DRIVER_NAME)
async def execute_workflow_attempt(attempt: Attempt) -> ExecutionResult:
    execution = _GraphExecution(attempt)
    try:
        while await execution.start_ready_nodes() and (event := await execution.replay.wait_for_event()):
            assert isinstance(event.call_key, str)
            assert event.reply
            await execution.advance_node(event.call_key, event.reply)
    except SwarmError as error:
        return ExecutionResult(
            failure=ScriptFailure("eval_error", "WorkflowError", error.message, report=error.message)
        )
    if execution.has_large_outputs:
        return ExecutionResult(result=orjson.Fragment(await run_in_thread(lambda: orjson.dumps(execution.outputs))))
    return ExecutionResult(result=execution.outputs)


class _GraphExecution:
    def __init__(self, attempt: Attempt) -> None:
        plan = orjson.loads(attempt.source)
        definition = WorkflowDefinition.model_validate(plan["definition"])
        builtin_variables = {
            "trigger": attempt.args,
            "input": plan["input"],
            "workflow": plan["workflow"],
            "swarm": {"agentId": attempt.owner.id},
            "run": {"id": attempt.run_id},
        }
        caller = replace(attempt.owner, run_id=attempt.run_id)
        self.replay = JournalEventSource(
            attempt.journal, _NodeHost(attempt.services, caller, RunScope(RunRedactions()))
        )
        self.outputs: Row = {}
        self._graph = Graph(definition)
        self._runner = NodeRunner(attempt.journal, definition.on_node_failure, builtin_variables, self.outputs)
        self._reply_bytes = 0
        self._reached = {self._graph.entry_ids[0]}
        self._running: dict[str, Steps[NodeResult]] = {}
        self._iteration_counts: Counter[str] = Counter()

    @property
    def has_large_outputs(self) -> bool:
        return self._reply_bytes > LARGE_PAYLOAD_BYTES

    async def start_ready_nodes(self) -> bool:
        """Start each reached node that need not wait for a join. Return whether any node is running."""
        for name in sorted(self._reached - self._running.keys()):
            if self._graph.must_wait(name, self._reached | self._running.keys()):
                continue
            self._iteration_counts[name] += 1
            if self._iteration_counts[name] > MAX_ITERATIONS or self._iteration_counts.total() > MAX_NODE_EXECUTIONS:
                raise InvalidError(
                    f"The loop through `{name}` was stopped: a node may run {MAX_ITERATIONS} times, "
                    f"and all nodes together {MAX_NODE_EXECUTIONS:,} times."
                )
            self._reached.remove(name)
            steps = self._running[name] = self._runner.execute_node(
                self._graph.nodes[name], NodeExecution(name, self._iteration_counts[name])
            )
            await self._submit_next_steps(name, partial(next, steps))
        return bool(self._running)

    async def advance_node(self, label: str, reply: CallReply) -> None:
        self._reply_bytes += len(reply.value)
        name = NodeExecution.from_label(label).graph_node_id
        await self._submit_next_steps(name, partial(self._running[name].send, (label, reply)))

    async def _submit_next_steps(self, name: str, resume_node: Callable[[], list[StepCall]]) -> None:
        """Submit the node's next steps. `resume_node` parses or renders outputs, so large ones need a thread."""

        def encode_next_calls() -> list[tuple[str, str, bytes]]:
            try:
                calls = resume_node()
            except StopIteration as stop:
                del self._running[name]
                result: NodeResult = stop.value
                self.outputs[name] = result.output
                self._reached.update(self._graph.nodes[name].list_successors(result.port))
                return []
            return [(call.label, call.operation.name, call.encode_arguments()) for call in calls]

        needs_thread = self.has_large_outputs or self._graph.nodes[name].type == "foreach"
        for call in await run_in_thread(encode_next_calls) if needs_thread else encode_next_calls():
            await self.replay.submit_call(*call)
