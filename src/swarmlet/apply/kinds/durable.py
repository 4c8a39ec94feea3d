"""Workflows and recurring schedules."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from pydantic.alias_generators import to_camel
from sqlalchemy import select

from swarmlet.apply import documents
from swarmlet.apply.kinds.base import NamesByKind, ResourceKind, list_strings
from swarmlet.apply.layout import Document
from swarmlet.apply.models import OperationCall, ResourceKey, Secret, StoredResource
from swarmlet.apply.server_state import ServerState, list_secrets
from swarmlet.durable.schedules.operations.definitions import create_schedule, delete_schedule, update_schedule
from swarmlet.durable.schedules.tables import schedules
from swarmlet.durable.workflows.operations.definitions import create_workflow, delete_workflow, update_workflow
from swarmlet.durable.workflows.tables import workflows
from swarmlet.durable.workflows.webhooks import is_literal_key, parse_reference

_SELECT_WORKFLOWS = select(workflows)
_SELECT_SCHEDULES = select(schedules).where(schedules.c.schedule_type == "recurring")
_COMMON_SCHEDULE_COLUMNS = ("description", "enabled", "cron_expression", "interval_ms", "timezone")
_COLUMNS_BY_TARGET = {
    "script": ("script_name", "script_args"),
    "workflow": (),
    "agent-task": ("task_template", "task_type", "tags", "priority", "model"),
}


def _list_node_configs(value: Any, node_type: str, field: str) -> Iterator[dict[str, Any]]:
    """Yield the config of each node or `foreach` body of `node_type` whose `field` is a string."""
    match value:
        case {"nodes": list(nodes)}:
            for node in nodes:
                yield from _list_node_configs(node, node_type, field)
        case {"type": "foreach", "config": {"body": body}}:
            yield from _list_node_configs(body, node_type, field)
        case {"type": str(value_type), "config": dict(config)} if value_type == node_type:
            yield from [config] if isinstance(config.get(field), str) else ()


class WorkflowKind(ResourceKind):
    name, model = "workflows", documents.WorkflowDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for row in state.tx.all(_SELECT_WORKFLOWS):
            for config in _list_node_configs(row["definition"], "sub-workflow", "workflowId"):
                config["workflowId"] = state.workflows.get_name(config["workflowId"])
            for config in _list_node_configs(row["definition"], "agent-task", "agentId"):
                config["agentId"] = state.agents.get_name(config["agentId"])
            triggers = []
            for trigger in row["triggers"]:
                if trigger["type"] == "webhook":
                    secret = state.services.cipher.decrypt(row["webhook_secret"])
                    if is_literal_key(secret):
                        secret = state.build_secret(secret, "workflow", row["name"], "hmac", "secret")
                    triggers.append(trigger | {"hmacSecret": secret})
                elif trigger["type"] != "schedule":
                    triggers.append(trigger)
                elif schedule_id := state.schedules.find_id(trigger["scheduleId"]):
                    triggers.append({"type": "schedule", "schedule": state.schedules.get_name(schedule_id)})
            columns = ("description", "enabled", "input", "trigger_schema", "cooldown")
            document = {to_camel(name): row[name] for name in columns}
            document |= {"triggers": triggers, "definition": row["definition"]}
            yield row["name"], StoredResource(row["id"], document, row["owner"])

    def resolve_secrets(self, state: ServerState, document: Document, stored: Document) -> Document:
        """The server resolves a reference for each request. One that an export made keeps the stored literal key."""
        literal_keys: dict[str | None, Secret] = {secret.key: secret for secret in list_secrets(stored)}
        resolved = deepcopy(document)
        for trigger in resolved.get("triggers", ()):
            if secret := literal_keys.get(parse_reference(trigger.get("hmacSecret") or "")):
                trigger["hmacSecret"] = state.resolve_secrets({documents.SECRET_FIELD: secret.key}, secret)
        return resolved

    def list_references(self, document: Document, names: NamesByKind) -> Iterator[ResourceKey]:
        # A `foreach` may take the name of its script from any of its items.
        yield from (ResourceKey("scripts", text) for text in list_strings(document["definition"]))
        for config in _list_node_configs(document["definition"], "sub-workflow", "workflowId"):
            yield ResourceKey("workflows", config["workflowId"])

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        definition = deepcopy(document["definition"])
        for config in _list_node_configs(definition, "agent-task", "agentId"):
            config["agentId"] = state.agents.find_id(config["agentId"]) or config["agentId"]
        triggers = [trigger for trigger in document["triggers"] if trigger["type"] != "schedule"]
        arguments = document | {"name": name, "definition": definition, "triggers": triggers}
        if stored:
            yield OperationCall(update_workflow, arguments | {"id": stored.id})
        else:
            yield OperationCall(create_workflow, arguments)

    def list_late_references(self, document: Document) -> list[ResourceKey]:
        triggers = document.get("triggers", ())
        return [ResourceKey("schedules", trigger["schedule"]) for trigger in triggers if trigger["type"] == "schedule"]

    def build_link_calls(self, state: ServerState, name: str, document: Document) -> Iterator[OperationCall]:
        triggers = [
            {"type": "schedule", "scheduleId": state.schedules.get_id(trigger["schedule"])}
            if trigger["type"] == "schedule"
            else trigger
            for trigger in document["triggers"]
        ]
        yield OperationCall(update_workflow, {"id": name, "triggers": triggers})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_workflow, {"id": stored.id})


class ScheduleKind(ResourceKind):
    name, model = "schedules", documents.ScheduleDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for row in state.tx.all(_SELECT_SCHEDULES):
            target, warning = row["target_type"], None
            document = {to_camel(name): row[name] for name in (*_COMMON_SCHEDULE_COLUMNS, *_COLUMNS_BY_TARGET[target])}
            if target == "workflow":
                document["workflow"] = state.workflows.get_name(row["workflow_id"])
                warning = None if state.workflows.find_id(row["workflow_id"]) else "Its workflow was deleted."
            elif target == "agent-task" and row["target_agent_id"]:
                document["targetAgent"] = state.agents.get_name(row["target_agent_id"])
            elif target == "script" and row["script_version"]:
                warning = "Its `scriptVersion` is not exported, because version numbers differ between servers."
            yield row["name"], StoredResource(row["id"], document, row["owner"], export_warning=warning)

    def list_references(self, document: Document, names: NamesByKind) -> list[ResourceKey]:
        fields = (("scripts", "scriptName"), ("workflows", "workflow"))
        return [ResourceKey(kind, document[field]) for kind, field in fields if field in document]

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        arguments = document | {"name": name}
        agent, workflow = arguments.pop("targetAgent"), arguments.pop("workflow")
        arguments |= {
            "targetType": "workflow" if workflow else "script" if document["scriptName"] else "agent-task",
            "targetAgentId": agent and state.agents.get_id(agent),
            "workflowId": workflow,
        }
        if stored:
            yield OperationCall(update_schedule, arguments | {"id": stored.id})
        else:
            yield OperationCall(create_schedule, arguments)

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_schedule, {"id": stored.id})
