"""Checks what a well-formed definition refers to: scripts, workflows, events, schemas and its owner's rights."""

from collections.abc import Generator
from contextlib import contextmanager

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, SwarmError, UnavailableError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.services import Services
from swarmlet.durable.workflows import repository
from swarmlet.durable.workflows.event_matching import require_event_access
from swarmlet.durable.workflows.models import WorkflowDefinition
from swarmlet.durable.workflows.nodes import programs
from swarmlet.durable.workflows.templates import has_source_template, is_constant
from swarmlet.durable.workflows.validation import raise_if_errors
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals.models import Approvers, describe_approvers_warning


@contextmanager
def _report_for_node(node_id: str) -> Generator[None]:
    try:
        yield
    except UnavailableError:
        raise
    except SwarmError as error:
        raise_if_errors(iter([f"Node `{node_id}`: {error.message}"]))


def validate_references(tx: Transaction, services: Services, definition: WorkflowDefinition, workflow: Row) -> None:
    owner = repository.get_owner(tx, workflow["owner"])
    for node in definition.nodes:
        with _report_for_node(node.id):
            for node_type, config in node.iter_configs():
                _validate_config_references(tx, services, owner, workflow["id"], node_type, config)


def _validate_config_references(
    tx: Transaction, services: Services, owner: Caller, workflow_id: str, node_type: str, config: Row
) -> None:
    match node_type, config:
        case "swarm-script", _:
            repository.resolve_node_script(
                tx, owner.id, config["scriptName"], config.get("scope"), config.get("pinHash")
            )
        case "sub-workflow", _:
            if repository.get_authorized_workflow(tx, owner, config["workflowId"])["id"] == workflow_id:
                raise InvalidError("a workflow cannot be its own sub-workflow.")
        case ("notify", {"channel": "slack"}) | ("human-in-the-loop", {"notifications": [_, *_]}):
            owner.require_role(Role.LEAD, "own a workflow that posts to a Slack channel")
        case "wait", {"eventName": str(name)} if event := services.registry.find_post_event(name):
            require_event_access(owner, event)


async def validate_code_and_schemas(call: CallContext, definition: WorkflowDefinition) -> None:
    """Check the JSON Schemas of nodes, and the syntax of their JavaScript, which is compiled but not run."""
    services = call.services
    for node in definition.nodes:
        with _report_for_node(node.id):
            if node.output_schema is not None:
                await services.schema_validator.validate_schema(node.output_schema)
            for node_type, config in node.iter_configs():
                if node_type == "validate" and (schema := config.get("schema")) and is_constant(schema):
                    await services.schema_validator.validate_schema(schema, "schema")
                if node_type == "code-match" and not has_source_template(config["code"]):
                    source = programs.build_predicate_source(config["code"])
                    await services.script_runner.validate_script(call.caller, source, None)


def list_warnings(definition: WorkflowDefinition) -> list[str]:
    return [
        f"Node `{node.id}`: {warning}"
        for node in definition.nodes
        for node_type, config in node.iter_configs()
        if node_type == "human-in-the-loop"
        and isinstance(approvers := config.get("approvers"), dict)
        and (warning := describe_approvers_warning(Approvers.model_construct(**approvers)))
    ]
