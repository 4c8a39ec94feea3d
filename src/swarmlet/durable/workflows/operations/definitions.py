import asyncio
from collections.abc import Callable
from typing import ClassVar
from uuid import uuid4

from pydantic import Field
from pydantic.alias_generators import to_camel
from sqlalchemy import delete, insert, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, InvalidError, NotFoundError, format_suggestion
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, QuotaCharge, Shape, SideEffects, operation
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.durable.models import DefinitionName, ScheduleAuthorizer
from swarmlet.durable.workflows import references, repository, validation
from swarmlet.durable.workflows.event_matching import SUBSCRIPTIONS_CHANGED, require_event_access, validate_match
from swarmlet.durable.workflows.models import (
    MAX_NODES,
    NodeFields,
    OnFailure,
    Trigger,
    WebhookTrigger,
    Workflow,
    WorkflowArguments,
    WorkflowDefinition,
    WorkflowNode,
    WorkflowSettings,
)
from swarmlet.durable.workflows.tables import workflows
from swarmlet.durable.workflows.webhooks import resolve_signing_key
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_DEFAULT_ROW = dict.fromkeys(workflows.c.keys()) | {"enabled": True, "triggers": []}
_COPIED_FIELDS = {"name", "description", "enabled", "input", "trigger_schema"}

_OPTIONAL_NODE_FIELDS = ("label", "next", "inputs", "retry", "output_schema", "validation")


class NewWorkflow(WorkflowSettings):
    name: DefinitionName
    definition: WorkflowDefinition


class WorkflowChanges(WorkflowSettings, WorkflowArguments):
    clearable: ClassVar = ("description", "input", "triggerSchema", "cooldown")

    name: DefinitionName | None = None


class WorkflowUpdate(WorkflowChanges):
    definition: WorkflowDefinition | None = None


def _format_saved_message(workflow: Workflow) -> str:
    return f"Saved the workflow `{workflow.name}`, with id {workflow.id}. {' '.join(workflow.warnings)}".rstrip()


@operation(
    "POST /api/workflows",
    name="create_workflow",
    topic="workflows",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["triggers"],
    tool="create-workflow",
    sdk={"workflow_create": Shape.BODY},
    status=201,
    mcp_result_key="workflow",
    mcp_top_level_keys=["id"],
    format_message=_format_saved_message,
)
async def create_workflow(call: CallContext, args: NewWorkflow) -> Workflow:
    """Save a graph of nodes, which runs durably with your permissions.

    A node's `config` and ports, by its `type`: swarm-script `{scriptName, args?, scope?, pinHash?, timeoutMs?}`;
    script `{runtime: bash|ts|python, script, args?, env?}`; agent-task `{template, agentId?, outputSchema?, …}`;
    raw-llm `{prompt, model?, schema?, fallbackPort?}`; property-match `{conditions: [{field, op, value?}], mode?}`,
    true/false; code-match `{code: "(input) => port", outputPorts}`; validate `{targetNodeId, schema?, prompt?}`,
    pass/fail; foreach `{over, itemKey, body: {type, config}, concurrency?, failurePolicy?}`; human-in-the-loop
    `{title, questions, timeout?: {seconds}}`, approved/rejected/timeout; notify `{channel: swarm|slack, target?,
    template}`; wait `{mode: "time", durationMs}` or `{mode: "event", eventName, filter?, scope?, timeoutMs?}`,
    event/timeout; sub-workflow `{workflowId, inputs?}`.
    """
    default_row = _DEFAULT_ROW | {"id": str(uuid4()), "owner": call.caller.id, "created_at": clock.now()}
    await _validate_workflow(call, args, args.definition)
    return await call.commit(lambda tx: _save_workflow(tx, call, default_row, args, args.definition))


@operation(
    "PUT /api/workflows/{id}",
    name="update_workflow",
    topic="workflows",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["triggers"],
    quota=QuotaCharge(is_update=True),
    tool="update-workflow",
    sdk={"workflow_update": Shape.BODY},
    mcp_result_key="workflow",
    format_message=_format_saved_message,
)
async def update_workflow(call: CallContext, args: WorkflowUpdate) -> Workflow:
    """Replace the given fields of a workflow. Null removes an optional one. For its owner or a lead."""
    return await _apply_changes(call, args, lambda _: args.definition)


async def _apply_changes(
    call: CallContext, args: WorkflowChanges, build_definition: Callable[[Row], WorkflowDefinition | None]
) -> Workflow:
    """Update a workflow under its advisory lock. `build_definition` receives the stored definition."""
    database = call.services.database
    workflow_id = (await database.lookup(lambda tx: repository.get_workflow_row(tx, args.id)))["id"]
    async with database.advisory_lock(f"workflow:{workflow_id}"):
        old = await database.lookup(lambda tx: repository.get_authorized_workflow(tx, call.caller, args.id))
        definition = build_definition(old["definition"])
        await _validate_workflow(call, args, definition)

        def save_if_unchanged(tx: Transaction) -> Workflow:
            current = repository.get_workflow_row(tx, old["id"], for_update=True)
            if current["definition"] != old["definition"]:
                raise ConflictError("The workflow was changed concurrently. Read it again, and retry.")
            return _save_workflow(tx, call, current, args, definition)

        return await call.commit(save_if_unchanged)


async def _validate_workflow(call: CallContext, args: WorkflowSettings, definition: WorkflowDefinition | None) -> None:
    if definition:
        await asyncio.to_thread(validation.validate_definition, definition)
        await references.validate_code_and_schemas(call, definition)
    if args.trigger_schema:
        await call.services.schema_validator.validate_schema(args.trigger_schema, "triggerSchema")


def _save_workflow(
    tx: Transaction, call: CallContext, old: Row, args: WorkflowSettings, definition: WorkflowDefinition | None
) -> Workflow:
    changes = args.model_dump(include=_COPIED_FIELDS, exclude_unset=True) | {"last_updated_at": clock.now()}
    if "cooldown" in args.model_fields_set:
        changes["cooldown"] = args.cooldown and args.cooldown.model_dump(by_alias=True, exclude_unset=True)
    if definition:
        references.validate_references(tx, call.services, definition, old)
        changes["definition"] = definition.to_dict()
    if args.triggers is not None:
        changes |= _build_trigger_columns(tx, call, old, args.triggers)
    if (name := changes.get("name", old["name"])) != old["name"]:
        tx.acquire_lock(f"workflow-name:{name}")
        if tx.first(repository.SELECT_BY_NAME, name=name):
            raise ConflictError(f"A workflow named `{name}` already exists.", code="name_taken")
    if old["name"] is None:
        tx.run(insert(workflows), **old | changes)
    else:
        tx.run(repository.UPDATE_WORKFLOW, workflow=old["id"], **changes)
    saved_row: Row = old | changes
    if any(trigger["type"] == "event" for trigger in saved_row["triggers"]):
        tx.notify(SUBSCRIPTIONS_CHANGED)
    workflow = repository.build_workflow_result(saved_row, call.services)
    workflow.warnings = references.list_warnings(definition) if definition else []
    return workflow


def _build_trigger_columns(tx: Transaction, call: CallContext, old: Row, triggers: list[Trigger]) -> Row:
    stored = [trigger.model_dump(by_alias=True, exclude={"hmac_secret"}, exclude_none=True) for trigger in triggers]
    for trigger in stored:
        if trigger["type"] == "schedule" and trigger not in old["triggers"]:
            (authorizer,) = call.services.registry.list_contributions(ScheduleAuthorizer)
            authorizer.authorize(tx, call.caller, trigger["scheduleId"])
        elif trigger["type"] == "event":
            event = call.services.registry.get_post_event(trigger["eventName"])
            require_event_access(repository.get_owner(tx, old["owner"]), event)
            validate_match(event, trigger.get("match", {}))
    secret = None
    for webhook in (trigger for trigger in triggers if isinstance(trigger, WebhookTrigger)):
        if secret:
            raise ArgumentsError("A workflow has one webhook URL, so `triggers` may contain only one webhook.")
        if webhook.hmac_secret:
            resolve_signing_key(tx, call.services, old["owner"], webhook.hmac_secret)
        secret = call.services.cipher.encrypt(webhook.hmac_secret) if webhook.hmac_secret else old["webhook_secret"]
        if not secret:
            raise ArgumentsError("A webhook trigger requires `hmacSecret`, which authenticates its requests.")
    if secret != old["webhook_secret"]:
        tx.notify(SECRETS_CHANGED)
    return {"triggers": stored, "webhook_secret": secret}


@operation(
    "GET /api/workflows/{id}",
    name="get_workflow",
    topic="workflows",
    access=Access.LOOKUP,
    tool="get-workflow",
    sdk={"workflow_get": Shape.BODY},
    mcp_result_key="workflow",
    mcp_top_level_keys=["edges"],
)
def get_workflow(call: CallContext, args: WorkflowArguments, tx: Transaction) -> Workflow:
    """Read a workflow, with its definition and edges. For its owner or a lead."""
    return repository.build_workflow_result(repository.get_authorized_workflow(tx, call.caller, args.id), call.services)


class WorkflowFilters(Arguments):
    enabled: bool | None = None
    include_full: bool = False
    """Include the definitions."""


class WorkflowList(Result):
    workflows: list[Workflow]


@operation(
    "GET /api/workflows",
    name="list_workflows",
    topic="workflows",
    access=Access.READ,
    tool="list-workflows",
    sdk={"workflow_list": Shape.BODY},
    rest_body_key="workflows",
    format_message=lambda result: f"Workflows: {len(result.workflows)}.",
)
def list_workflows(call: CallContext, args: WorkflowFilters, tx: Transaction) -> WorkflowList:
    """List the swarm's workflows by name."""
    conditions = [] if args.enabled is None else [workflows.c.enabled == args.enabled]
    rows = tx.all(select(workflows).where(*conditions).order_by(workflows.c.name))
    can_manage, services = call.caller.can_manage, call.services
    return WorkflowList(
        workflows=[
            repository.build_workflow_result(
                row, services, include_definition=args.include_full and can_manage(row["owner"])
            )
            for row in rows
        ]
    )


@operation(
    "DELETE /api/workflows/{id}",
    name="delete_workflow",
    topic="workflows",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="delete-workflow",
    sdk={"workflow_delete": Shape.BODY},
    status=204,
    format_message=lambda _: "Deleted.",
)
def delete_workflow(call: CallContext, args: WorkflowArguments, tx: Transaction) -> Result:
    """Delete a workflow. Its runs continue and stay in the history. For its owner or a lead."""
    workflow = repository.get_authorized_workflow(tx, call.caller, args.id, for_update=True)
    tx.run(delete(workflows).where(workflows.c.id == workflow["id"]))
    if workflow["webhook_secret"]:
        tx.notify(SECRETS_CHANGED)
    return Result()


class NodeUpdate(Arguments):
    node_id: Id
    node: NodeFields
    """Each field that is passed replaces the node's value."""


class WorkflowPatch(WorkflowChanges):
    delete: list[Id] = Field([], max_length=MAX_NODES)
    create: list[WorkflowNode] = Field([], max_length=MAX_NODES)
    update: list[NodeUpdate] = Field([], max_length=MAX_NODES)
    on_node_failure: OnFailure | None = None

    def patch_definition(self, stored: Row) -> WorkflowDefinition:
        old = WorkflowDefinition.model_validate(stored)
        for node_id in self.delete:
            _get_node_index(old.nodes, node_id)
        nodes = [node for node in old.nodes if node.id not in self.delete] + self.create
        if not 0 < len(nodes) <= MAX_NODES:
            raise InvalidError(f"A workflow has 1 to {MAX_NODES} nodes.", code="invalid_definition")
        for update in self.update:
            fields = {name: value for name, value in update.node if value is not None or name in _OPTIONAL_NODE_FIELDS}
            index = _get_node_index(nodes, update.node_id)
            nodes[index] = nodes[index].model_copy(
                update={name: fields[name] for name in update.node.model_fields_set & fields.keys()}
            )
        return old.model_copy(update={"nodes": nodes, "on_node_failure": self.on_node_failure or old.on_node_failure})


def _get_node_index(nodes: list[WorkflowNode], node_id: str) -> int:
    if node_id not in (ids := [node.id for node in nodes]):
        raise NotFoundError(
            f"The workflow has no node `{node_id}`.{format_suggestion(node_id, ids)}", code="unknown_node"
        )
    return ids.index(node_id)


@operation(
    "PATCH /api/workflows/{id}",
    name="patch_workflow",
    topic="workflows",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["triggers"],
    quota=QuotaCharge(is_update=True),
    tool="patch-workflow",
    sdk={"workflow_patch": Shape.BODY},
    mcp_result_key="workflow",
    format_message=_format_saved_message,
)
async def patch_workflow(call: CallContext, args: WorkflowPatch) -> Workflow:
    """Delete, create and update a workflow's nodes, atomically and in that order. For its owner or a lead."""
    touches_nodes = args.delete or args.create or args.update or args.on_node_failure
    return await _apply_changes(call, args, args.patch_definition if touches_nodes else lambda _: None)


class NodePatch(NodeFields, WorkflowArguments):
    clearable: ClassVar = tuple(map(to_camel, _OPTIONAL_NODE_FIELDS))

    node_id: Id


@operation(
    "PATCH /api/workflows/{id}/nodes/{nodeId}",
    name="patch_workflow_node",
    topic="workflows",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=QuotaCharge(is_update=True),
    tool="patch-workflow-node",
    sdk={"workflow_patchNode": Shape.BODY},
    mcp_result_key="workflow",
    format_message=_format_saved_message,
)
async def patch_workflow_node(call: CallContext, args: NodePatch) -> Workflow:
    """Replace the given fields of one node. Null removes an optional one. For its owner or a lead."""
    node = args.model_dump(by_alias=True, exclude={"id", "node_id"}, exclude_unset=True)
    patch = WorkflowPatch.model_validate({"id": args.id, "update": [{"nodeId": args.node_id, "node": node}]})
    return await _apply_changes(call, patch, patch.patch_definition)
