"""Turns one execution of a node into journal steps: its attempts, their checks, and the items of a `foreach`.

The generators do no I/O, and decide only from replies and the journal, so a replay takes the same path.
"""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import orjson

from swarmlet.core import json_codec
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.operations import Operation
from swarmlet.durable.steps import run_sleep_step
from swarmlet.durable.workflows.models import (
    CHECK_SUFFIX,
    JOIN_SUFFIX,
    VALIDATOR_SUFFIX,
    NodeExecution,
    NodeType,
    OnFailure,
    WorkflowNode,
)
from swarmlet.durable.workflows.nodes.foreach import DEFAULT_CONCURRENCY, MAX_ITEMS, join_foreach_items
from swarmlet.durable.workflows.nodes.outcomes import check_node_output, has_validator_passed, skip_node
from swarmlet.durable.workflows.nodes.registry import NODE_HANDLERS
from swarmlet.durable.workflows.templates import TemplateRenderer
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.journal import Journal
from swarmlet.storage.statements import Row


class StepCall(NamedTuple):
    operation: Operation
    label: str
    arguments: Row

    def encode_arguments(self) -> bytes:
        return orjson.dumps(self.arguments | {"label": self.label})


type Steps[T] = Generator[list[StepCall], tuple[str, CallReply], T]
"""Yields the steps to submit, and receives the label and reply of each step that ends."""


class NodeResult(NamedTuple):
    output: Any
    output_label: str
    """The step whose value is `output`."""
    port: str | None
    has_failed: bool = False


class _Failure(NamedTuple):
    label: str
    message: str
    is_output_rejected: bool = False
    is_validation: bool = False


class NodeRunner:
    def __init__(self, journal: Journal, on_failure: OnFailure, builtin_variables: Row, outputs: Row) -> None:
        self._journal, self._continues_after_failure = journal, on_failure == "continue"
        self._builtin_variables, self._outputs = builtin_variables, outputs

    def execute_node(self, node: WorkflowNode, execution: NodeExecution) -> Steps[NodeResult]:
        renderer = TemplateRenderer(self._builtin_variables, self._outputs, node.inputs or {})
        return self._execute_attempts(node, execution, renderer, can_continue=self._continues_after_failure)

    def _execute_attempts(
        self, node: WorkflowNode, execution: NodeExecution, renderer: TemplateRenderer, *, can_continue: bool
    ) -> Steps[NodeResult]:
        arguments = _render_arguments(execution, node.type, node.config, renderer)
        fallback_port = arguments.pop("fallbackPort", None)
        retry_count, skipped_label = self._find_first_attempt(execution)
        failure_counts = {False: 0, True: 0}
        while skipped_label is None:
            label = execution.get_attempt_label(retry_count)
            outcome = yield from self._execute_attempt(node, label, arguments, renderer)
            if isinstance(outcome, NodeResult):
                return outcome
            delay_ms: float | None = None
            if node.type == "foreach":
                pass  # Its `retry` applies to each item.
            elif outcome.is_output_rejected and self._predates_resume(label):
                delay_ms = 0  # A retried run checks the recorded output again, and replaces it if that fails.
            elif policy := node.validation.retry if outcome.is_validation and node.validation else node.retry:
                failure_count = failure_counts[outcome.is_validation] = failure_counts[outcome.is_validation] + 1
                delay_ms = policy.compute_delay_ms(failure_count) if failure_count <= policy.max_retries else None
            if delay_ms is not None:
                retry_count += 1
                yield [StepCall(run_sleep_step, execution.get_delay_label(retry_count), {"ms": delay_ms})]
            elif (fallback_port or can_continue) and not outcome.is_validation and _can_continue(node):
                skipped_label = outcome.label
            else:
                raise InvalidError(outcome.message)
        port = fallback_port or NODE_HANDLERS[node.type].failure_port
        skip_config = {"failed": skipped_label, "nodeType": node.type, "port": port, "model": arguments.get("model")}
        reply = yield from self._run_step(skip_node, execution.skip_label, skip_config)
        if reply.error_message:
            raise InvalidError(reply.error_message)
        return NodeResult(orjson.loads(reply.value), execution.skip_label, port, has_failed=True)

    def _find_first_attempt(self, execution: NodeExecution) -> tuple[int, str | None]:
        """Return the retry count to start at, and the failed step's label if the node was skipped before a resume."""
        # Retrying the run deletes the entries of failed steps, so count the attempts by the delays that followed.
        # The entry of a failed script that had written is kept, with the status `cancelled`.
        retry_count = 0
        while self._get_status(delay_label := execution.get_delay_label(retry_count + 1)):
            status = self._get_status(execution.get_attempt_label(retry_count))
            if status and not (status in ("completed", "cancelled") and self._predates_resume(delay_label)):
                break
            retry_count += 1
        label = execution.get_attempt_label(retry_count)
        if self._get_status(execution.skip_label) != "completed":
            return retry_count, None
        if (status := self._get_status(label)) == "completed" and self._predates_resume(execution.skip_label):
            return retry_count, label + CHECK_SUFFIX
        return retry_count, label if status in (None, "cancelled") else None

    def _execute_attempt(
        self, node: WorkflowNode, label: str, arguments: Row, renderer: TemplateRenderer
    ) -> Steps[NodeResult | _Failure]:
        handler, output_label = NODE_HANDLERS[node.type], label
        reply = yield from self._run_step(handler.operation, label, arguments)
        if node.type == "foreach" and reply.error_message is None:
            items = yield from self._execute_items(node, label, arguments["over"], orjson.loads(reply.value), renderer)
            output_label = label + JOIN_SUFFIX
            reply = yield from self._run_step(join_foreach_items, output_label, {"items": items})
        if reply.error_message is not None:
            return _Failure(output_label, reply.error_message)
        output = _decode_output(node.id, reply.value)
        is_accepted = self._predates_resume(label + CHECK_SUFFIX)  # A resume deletes the entry of a failed check.
        if is_accepted or (node.output_schema is None and node.validation is None):
            return NodeResult(output, output_label, handler.get_port(output))
        check: Row = {"outputLabel": output_label, "outputSchema": node.output_schema}
        check |= yield from self._run_validator(node, label, output)
        reply = yield from self._run_step(check_node_output, label + CHECK_SUFFIX, check)
        if reply.error_message is None:
            return NodeResult(output, output_label, handler.get_port(output))
        is_validation = check.get("mustPass", False) and not check["hasPassed"]
        return _Failure(label + CHECK_SUFFIX, reply.error_message, is_output_rejected=True, is_validation=is_validation)

    def _run_validator(self, node: WorkflowNode, label: str, output: Any) -> Steps[Row]:
        """Return the arguments of the check step that report the result of the node's `validation`."""
        if not (validation := node.validation):
            return {}
        renderer = TemplateRenderer(
            self._builtin_variables, self._outputs | {node.id: output}, {node.id: node.id} | (node.inputs or {})
        )
        execution, config = NodeExecution.from_label(label), validation.build_config(node.id)
        arguments = _render_arguments(execution, validation.executor, config, renderer)
        call = StepCall(NODE_HANDLERS[validation.executor].operation, label + VALIDATOR_SUFFIX, arguments)
        _, reply = yield [call]
        has_passed = not reply.error_message and has_validator_passed(validation.executor, orjson.loads(reply.value))
        reason = "" if has_passed else reply.error_message or reply.value[:2000].decode(errors="ignore")
        return {"hasPassed": has_passed, "mustPass": validation.must_pass, "reason": reason}

    def _execute_items(
        self, node: WorkflowNode, label: str, items: list[Row], plan: Row, renderer: TemplateRenderer
    ) -> Steps[list[Row]]:
        """Run the body for each item, and return the `items` argument of the join step."""
        body = WorkflowNode.model_validate({"id": node.id, **node.config["body"]})
        body.retry = node.retry
        policy = node.config.get("failurePolicy")
        can_continue = policy == "collect-outcomes" if policy else self._continues_after_failure
        execution, keys = NodeExecution.from_label(label), plan["itemKeys"]
        item_renderers = renderer.create_item_renderers(items)
        item_steps = (
            self._execute_attempts(body, execution.get_item(key), item_renderer, can_continue=can_continue)
            for key, item_renderer in zip(keys, item_renderers, strict=True)
        )
        concurrency = plan["concurrency"] or (MAX_ITEMS if NODE_HANDLERS[body.type].is_waiting else DEFAULT_CONCURRENCY)
        results = yield from _run_concurrently(item_steps, concurrency)
        return [
            {"itemKey": key, "outputLabel": result.output_label, "hasFailed": result.has_failed}
            for key, result in zip(keys, results, strict=True)
        ]

    def _run_step(self, operation: Operation, label: str, arguments: Row) -> Steps[CallReply]:
        """Return the step's reply, which may be a recorded failure. Raise if the journal rejected the step."""
        _, reply = yield [StepCall(operation, label, arguments)]
        if reply.error_message is None or (status := self._get_status(label)) == "failed":
            return reply
        node_id = NodeExecution.from_label(label).public_node_id
        if status == "completed":
            raise InvalidError(
                f"Node `{node_id}` has finished in this run, and its config has changed since. "
                "Undo that change and retry, or trigger a new run."
            )
        raise InvalidError(f"Node `{node_id}` cannot run. {reply.error_message}")

    def _get_status(self, label: str) -> str | None:
        entry = self._journal.entries.get(f"step:{label}")
        return entry.status if entry else None

    def _predates_resume(self, label: str) -> bool:
        """Return whether the step ended before the run was last retried."""
        entry = self._journal.entries.get(f"step:{label}")
        return bool(entry and entry.position and entry.position <= self._journal.scope.optional_through)


def _can_continue(node: WorkflowNode) -> bool:
    """A failed node that chooses between ports, and has no port for a failure, cannot select its successor."""
    handler = NODE_HANDLERS[node.type]
    return handler.failure_port is not None or not (node.next and len(handler.list_ports(node.config)) > 1)


def _run_concurrently[T](generators: Iterable[Steps[T]], concurrency: int) -> Steps[list[T]]:
    """Run at most `concurrency` generators at a time, each of which has one step in flight. Results keep the order."""
    unstarted = enumerate(generators)
    running: dict[str, tuple[int, Steps[T]]] = {}
    results: dict[int, T] = {}
    calls: list[StepCall] = []

    def resume_generator(index: int, steps: Steps[T], event: Any) -> None:
        try:
            (call,) = steps.send(event)
        except StopIteration as stop:
            results[index] = stop.value
        else:
            running[call.label] = index, steps
            calls.append(call)

    while True:
        while len(running) < concurrency and (pair := next(unstarted, None)):
            resume_generator(*pair, None)
        if not running:
            return [results[index] for index in range(len(results))]
        event = yield calls
        calls = []
        resume_generator(*running.pop(event[0]), event)


def _render_arguments(execution: NodeExecution, node_type: NodeType, config: Row, renderer: TemplateRenderer) -> Row:
    handler = NODE_HANDLERS[node_type]
    try:
        arguments = {
            name: renderer.render_source(value)
            if name == handler.source_field
            else renderer.render_value(value, typed=name in handler.typed_fields)
            for name, value in config.items()
            if (node_type, name) != ("foreach", "body")
        }
        return arguments | handler.read_variables(config, renderer)
    except SwarmError as error:
        raise InvalidError(f"Node `{execution.public_node_id}` cannot run: {error.message}") from None


def _decode_output(node_id: str, output: bytes) -> Any:
    """Parse a node's output for templates. The limit on the number of JSON values in a request applies."""
    try:
        return json_codec.parse_json(output, framing=2)
    except InvalidError as error:
        raise InvalidError(f"The output of node `{node_id}` cannot be read. {error.message}", code=error.code) from None
