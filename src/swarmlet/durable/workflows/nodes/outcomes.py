"""The steps that follow a node's attempt: checking its output, and continuing after its failure."""

from typing import Any

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.durable.steps import require_recorder
from swarmlet.durable.workflows.models import NodeType
from swarmlet.durable.workflows.nodes.base import node_operation, read_step_output
from swarmlet.scripts.journal.models import StepArguments, StepValue
from swarmlet.storage.statements import Row

_MAX_REASON_LENGTH = 2000


class OutputCheck(StepArguments):
    """Fails if a node's output does not match its `outputSchema`, or did not pass a `validation` with `mustPass`."""

    step_type = "output-check"

    output_label: str
    output_schema: dict[str, Any] | None = None
    has_passed: bool | None = None
    """The result of the node's `validation`, if it has one."""
    must_pass: bool = False
    reason: str = ""


@node_operation("check_node_output")
async def check_node_output(call: CallContext, args: OutputCheck) -> StepValue:
    if args.output_schema is not None:
        await call.services.schema_validator.validate_value(
            read_step_output(call, args.output_label), args.output_schema, "The output does not match `outputSchema`"
        )
    if args.must_pass and not args.has_passed:
        raise InvalidError(f"The output did not pass its `validation`. {args.reason[:_MAX_REASON_LENGTH]}")
    return StepValue(value={"validationPassed": args.has_passed})


def has_validator_passed(node_type: NodeType, output: Row) -> bool:
    """Return whether the output of a `validation`'s executor accepts the node's output."""
    match node_type:
        case "script":
            return True
        case "property-match":
            return output["passed"] is True
        case "code-match":
            return output["port"] in ("pass", "true")
        case "validate":
            return output["pass"] is True
    result = output["result"]
    return result is True or (isinstance(result, dict) and result.get("pass") is True)


class SkippedNode(StepArguments):
    """Continues the run after a node's failure. This step's value replaces the node's output, also in a retried run."""

    step_type = "passed-over"

    failed: str
    """The label of the step that failed in the node's last attempt."""
    node_type: NodeType
    port: str | None = None
    model: str | None = None


@node_operation("pass_over")
async def skip_node(call: CallContext, args: SkippedNode) -> StepValue:
    entry = require_recorder(call).journal.entries[f"step:{args.failed}"]
    output: Row = {"error": entry.reply and entry.reply.error_message}
    if args.node_type == "agent-task":
        output |= {"taskId": entry.task_id, "taskOutput": f"[FAILED: {output['error']}]"}
    else:
        output["result"] = None
    if args.node_type == "raw-llm":
        output["model"] = args.model or call.services.settings.llm_model
    return StepValue(value=output)
