"""The declaration of a node type, which the executor and the validation of definitions read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import orjson

from swarmlet.core.context import CallContext
from swarmlet.core.identity import OPERATOR, WORKFLOW_ID, Caller
from swarmlet.core.operations import Access, ArgumentPolicy, Operation, operation
from swarmlet.durable.steps import require_recorder
from swarmlet.durable.workflows.templates import TemplateRenderer
from swarmlet.scripts.journal.models import StepArguments
from swarmlet.storage.statements import Row


@dataclass(frozen=True)
class NodeHandler:
    operation: Operation
    _: KW_ONLY
    typed_fields: Collection[str] = ()
    """In these config fields, a string that is a single template keeps its value's type."""
    literal_fields: Collection[str] = ()
    """These fields select code or a port, so trigger data and node outputs must not reach them."""
    source_field: str | None = None
    """The field that holds code. See `render_source`."""
    executor_fields: Collection[str] = ()
    """The arguments that `read_variables` returns, which a config cannot set."""
    read_variables: Callable[[Row, TemplateRenderer], Row] = lambda config, renderer: {}
    list_ports: Callable[[Row], Sequence[str]] = lambda config: ()
    """Returns the ports of a config. With none, `next` may use any port name, and follows all of them."""
    get_port: Callable[[Any], str | None] = lambda output: None
    """Returns the port that an output selects."""
    failure_port: str | None = None
    """The port that a failed node takes if the run continues."""
    is_waiting: bool = False
    """Whether the step waits without using a process or a connection."""

    @property
    def arguments(self) -> type[StepArguments]:
        return cast(type[StepArguments], self.operation.arguments)


def node_operation(name: str) -> Callable[[Callable[..., Any]], Operation]:
    return operation(name=name, topic="workflows", access=Access.WRITE, argument_policy=ArgumentPolicy.UNCHECKED)


def get_workflow_owner(call: CallContext) -> Caller:
    """Return the owner of the workflow whose run made `call`. The operator's workflows run as `WORKFLOW_ID`."""
    return OPERATOR if call.caller.id == WORKFLOW_ID else call.caller


def read_step_output(call: CallContext, label: str) -> orjson.Fragment:
    """Return the value of the run's completed step `label`, unparsed."""
    reply = require_recorder(call).journal.entries[f"step:{label}"].reply
    assert reply
    return orjson.Fragment(reply.value)
