from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Text, bindparam, case, exists, select, type_coerce, update

from swarmlet.core.errors import ForbiddenError, InvalidError, NotFoundError, SwarmError
from swarmlet.core.identity import OPERATOR, OPERATOR_ID, WORKFLOW_ID, Caller, Role
from swarmlet.core.redaction import secret_source
from swarmlet.core.services import Services
from swarmlet.durable.service import get_creator_id
from swarmlet.durable.workflows.models import Workflow, WorkflowDefinition, WorkflowEdge
from swarmlet.durable.workflows.tables import workflow_runs, workflows
from swarmlet.durable.workflows.webhooks import is_literal_key
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.models import Scope, ScriptReference
from swarmlet.scripts.modules import resolve_script_modules
from swarmlet.scripts.repository import script_reference_finder
from swarmlet.scripts.tables import script_runs, script_versions
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent
from swarmlet.swarm.agents.service import agent_cleanup_hook

_version = script_versions.c
_SELECT_PINNED_VERSION = select(_version.source, _version.language, _version.version).where(
    _version.script_id == bindparam("id"), _version.content_hash == bindparam("hash")
)

_workflow = workflows.c
SELECT_BY_ID = select(workflows).where(_workflow.id == bindparam("id"))
SELECT_BY_NAME = select(workflows).where(_workflow.name == bindparam("name"))
UPDATE_WORKFLOW = update(workflows).where(_workflow.id == bindparam("workflow"))
LOCK_BY_ID = SELECT_BY_ID.with_for_update()
_SELECT_BY_TRIGGER_PATTERN = (
    select(_workflow.id, _workflow.name, _workflow.owner, _workflow.triggers)
    .where(_workflow.enabled, type_coerce(_workflow.triggers, Text).like(bindparam("like")))
    .order_by(_workflow.name)
)
_UPDATE_ENABLED_BY_OWNER = (
    update(workflows).where(_workflow.owner == bindparam("agent"), _workflow.enabled).returning(_workflow.name)
)
_SELECT_SECRETS = select(_workflow.id, _workflow.webhook_secret).where(_workflow.webhook_secret.is_not(None))

_run, _entry = script_runs.c, journal_entries.c
_has_waiting_step, _has_running_step = (
    exists().where(_entry.run_id == _run.id, _entry.scope == ROOT_SCOPE, _entry.status == status)
    for status in ("waiting", "running")
)
RUN_STATUS: ColumnElement[str] = case(
    (workflow_runs.c.skipped, "skipped"),
    (_run.status == "aborted_limit", "failed"),
    (_run.status != "running", _run.status),
    (_has_waiting_step & ~_has_running_step, "waiting"),
    else_="running",
)
SELECT_RUNS = select(
    workflow_runs.c.workflow_id,
    RUN_STATUS.label("status"),
    _run.args.label("trigger_data"),
    *(_run[name] for name in ("id", "agent_id", "trigger", "error", "started_at", "finished_at")),
).select_from(workflow_runs.join(script_runs))
_SELECT_RUN_BY_ID = SELECT_RUNS.where(workflow_runs.c.id == bindparam("id"))
_SELECT_TRIGGER = select(_run.trigger).where(_run.id == bindparam("run"))
_SELECT_CHILDREN = (
    select(_run.id, _run.trigger)
    .select_from(workflow_runs.join(script_runs))
    .where(workflow_runs.c.parent_run_id == bindparam("run"))
    .order_by(workflow_runs.c.seq)
)
_SELECT_RUNNING_CHILDREN = _SELECT_CHILDREN.where(_run.status == "running")
_SELECT_WAITING_STEP = select(_entry.key, _entry.due_at, _entry.state).where(
    _entry.run_id == bindparam("run"),
    _entry.scope == ROOT_SCOPE,
    _entry.key == bindparam("entry"),
    _entry.status == "waiting",
)


def get_owner(tx: Transaction, owner_id: str) -> Caller:
    """Return the owner of a workflow, with its current role."""
    if owner_id == OPERATOR_ID:
        return OPERATOR
    agent = find_agent(tx, owner_id)
    return Caller(owner_id, Role.LEAD if agent and agent.is_lead else Role.WORKER)


def resolve_node_script(tx: Transaction, owner: str, name: str, scope: Scope | None, pin_hash: str | None) -> Row:
    """Return the script version that a node runs in a workflow of `owner`, with its `modules`."""
    caller = Caller(owner, Role.WORKER)
    scripts_by_scope = scripts_repository.find_scripts_by_name(tx, caller, name)
    if owner == OPERATOR_ID and not pin_hash:
        if "agent" in scripts_by_scope and (scope == "agent" or "global" not in scripts_by_scope):
            raise InvalidError(
                f"The operator's workflows run as `{WORKFLOW_ID}`, so `{name}` must be global, or have a `pinHash`."
            )
        scope = scope or "global"
    script = scripts_repository.select_script(tx, caller, name, scope, scripts_by_scope)
    if pin_hash is not None:
        pinned = tx.first(_SELECT_PINNED_VERSION.order_by(_version.version).limit(1), id=script["id"], hash=pin_hash)
        if pinned is None:
            raise NotFoundError(f"No version of `{name}` has the hash `{pin_hash}`.", code="unknown_version")
        script = script | pinned
    graph = resolve_script_modules(tx, script)
    for module in graph["modules"] if graph and owner == OPERATOR_ID else ():
        if module["scope"] == "agent":
            raise InvalidError(
                f"The operator's workflows run as `{WORKFLOW_ID}`, so the module `{module['name']}` must be global."
            )
    return script | {"modules": graph}


def build_workflow_result(row: Row, services: Services, *, include_definition: bool = True) -> Workflow:
    url = row["webhook_secret"] and f"{services.public_url}/api/webhooks/{row['id']}"
    derived_fields = {
        "node_count": len(row["definition"]["nodes"]),
        "created_by_agent_id": get_creator_id(row),
        "webhook_url": url,
    }
    if not include_definition:
        return Workflow.model_validate(row | derived_fields | {"definition": None, "input": None})
    return Workflow.model_validate(row | derived_fields | {"edges": list_edges(row["definition"])})


def list_edges(definition: dict[str, Any]) -> list[WorkflowEdge]:
    return [
        WorkflowEdge(
            id=f"{node.id}→{target}:{port}".removesuffix(":default"), source=node.id, source_port=port, target=target
        )
        for node in WorkflowDefinition.model_validate(definition).nodes
        for port, target in node.list_links()
    ]


def get_workflow_row(tx: Transaction, id_or_name: str, *, for_update: bool = False) -> Row:
    row = tx.first(SELECT_BY_ID, id=id_or_name) or tx.first(SELECT_BY_NAME, name=id_or_name)
    if row and for_update:
        row = tx.first(LOCK_BY_ID, id=row["id"])
    if row is None:
        raise NotFoundError(f"There is no workflow `{id_or_name}`. list-workflows shows them.", code="unknown_workflow")
    return row


def get_authorized_workflow(tx: Transaction, caller: Caller, id_or_name: str, *, for_update: bool = False) -> Row:
    row = get_workflow_row(tx, id_or_name, for_update=for_update)
    if not caller.can_manage(row["owner"]):
        raise ForbiddenError(f"the workflow `{row['name']}` belongs to another agent.")
    return row


def list_workflows_triggered_by(tx: Transaction, schedule_id: str) -> list[str]:
    trigger = {"type": "schedule", "scheduleId": schedule_id}
    return [
        row["id"] for row in tx.all(_SELECT_BY_TRIGGER_PATTERN, like=f"%{schedule_id}%") if trigger in row["triggers"]
    ]


def get_authorized_run(tx: Transaction, caller: Caller, run_id: str) -> Row:
    if (run := tx.first(_SELECT_RUN_BY_ID, id=run_id)) is None:
        raise NotFoundError(f"Workflow run `{run_id}` does not exist or has expired.", code="unknown_run")
    if not caller.can_manage(run["agent_id"]):
        raise ForbiddenError(f"run `{run_id}` belongs to another agent.")
    return run


def get_run_trigger(tx: Transaction, run_id: str | None) -> Row:
    trigger: Row = tx.scalar(_SELECT_TRIGGER, run=run_id)
    return trigger


def list_running_children(tx: Transaction, run_id: str) -> list[str]:
    return [row["id"] for row in tx.all(_SELECT_RUNNING_CHILDREN, run=run_id)]


def map_child_run_ids(tx: Transaction, run_id: str) -> dict[str, str]:
    """Return the id of the latest run that each `sub-workflow` step started, by the step's id."""
    return {f"{run_id}:{row['trigger']['parentStep']}": row["id"] for row in tx.all(_SELECT_CHILDREN, run=run_id)}


def find_waiting_step(tx: Transaction, run_id: str, label: str) -> Row | None:
    return tx.first(_SELECT_WAITING_STEP, run=run_id, entry=f"step:{label}")


def list_event_triggers(tx: Transaction) -> list[tuple[Row, Row]]:
    """Return each event trigger of an enabled workflow, after that workflow."""
    rows = tx.all(_SELECT_BY_TRIGGER_PATTERN, like='%"eventName"%')
    return [(row, trigger) for row in rows for trigger in row["triggers"] if trigger["type"] == "event"]


@agent_cleanup_hook
def disable_workflows(tx: Transaction, agent_id: str) -> list[str]:
    return [f"the workflow `{row['name']}`" for row in tx.all(_UPDATE_ENABLED_BY_OWNER, agent=agent_id, enabled=False)]


@script_reference_finder
def list_workflows_using_script(tx: Transaction, script: Row) -> Iterator[ScriptReference]:
    def uses_script(owner: str, node_type: str, config: Row) -> bool:
        if node_type != "swarm-script" or config["scriptName"] != script["name"]:
            return False
        try:
            return bool(
                resolve_node_script(tx, owner, script["name"], config.get("scope"), config.get("pinHash"))["id"]
                == script["id"]
            )
        except SwarmError:
            return False

    for row in tx.all(
        select(_workflow.id, _workflow.name, _workflow.owner, _workflow.definition).order_by(_workflow.name)
    ):
        nodes = WorkflowDefinition.model_validate(row["definition"]).nodes
        if any(uses_script(row["owner"], *typed_config) for node in nodes for typed_config in node.iter_configs()):
            yield ScriptReference(kind="workflow", id=row["id"], name=row["name"])


@secret_source
def list_webhook_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_SELECT_SECRETS):
        if is_literal_key(secret := services.cipher.decrypt_secret(row["webhook_secret"])):
            yield f"webhook:{row['id']}", secret
