"""The tool list at `/mcp?tools=core`: the tools that take, do and finish a task, with short schemas."""

from collections.abc import Mapping

from swarmlet.core.operations import Operation
from swarmlet.core.schemas import Schema, get_json_schema

CORE = "core"
"""The name of this list in `/mcp?tools=`."""

CORE_ARGUMENTS: Mapping[str, str] = {
    "poll-task": "waitMs",
    "task-action": "action taskId reason task",
    "get-task-details": "taskId",
    "get-tasks": "status mineOnly search limit",
    "store-progress": "taskId progress status output failureReason",
    "request-human-input": "title questions timeoutSeconds",
    "accept-steer": "steeringMessageId note",
    "defer-task": "taskId summary note delayMs runAt output wakeOn",
    "await-tasks": "taskIds mode note output",
    "my-agent-info": "",
    "get-swarm": "",
    "send-task": "task agentId routingReason routingNote offerMode priority dependsOn vcsRepo outputSchema",
    "cancel-task": "taskId reason",
    "get-task-diff": "taskId offset patchOffset",
    "review-change": "taskId decision commit body comments",
    "memory-store": "content name scope",
    "memory-search": "query",
    "memory-get": "memoryId",
    "slack-read": "taskId",
    "slack-reply": "taskId message",
    "script-run": "name source language args timeoutMs dryRun resumeFrom",
    "script-search": "query",
    "script-query-types": "methods topics name language",
    "script-upsert": "name scope source language description",
    "script-get": "name scope version",
    "script-rollback": "name scope version",
    "script-delete": "name scope",
    "launch-script-run": "source language name args",
    "resume-script-run": "id source",
    "get-script-run": "id",
    "list-script-runs": "status limit",
}
"""By tool, the arguments that are listed. A call may still pass the others."""

_STRUCTURAL_KEYWORDS = ("type", "enum", "const", "required")


def build_core_schema(operation: Operation) -> Schema:
    """Return the tool's input schema without the rarely used arguments and without the bounds, which an error names."""
    assert operation.tool is not None
    schema = get_json_schema(operation.arguments)
    properties = {name: schema["properties"][name] for name in CORE_ARGUMENTS[operation.tool].split()}
    return _shorten_schema(schema | {"properties": properties, "description": ""}, schema)


def _shorten_schema(schema: Schema, root: Schema) -> Schema:
    if "$ref" in schema:
        definition = root["$defs"][schema["$ref"].rpartition("/")[2]]
        return _shorten_schema(definition | {"description": schema.get("description", "")}, root)
    shortened = {keyword: schema[keyword] for keyword in _STRUCTURAL_KEYWORDS if keyword in schema}
    default = f" Default: {schema['default']}." if schema.get("default") else ""
    if description := " ".join(f"{schema.get('description', '')}{default}".split()):
        shortened["description"] = description
    if "properties" in schema:
        shortened["properties"] = {name: _shorten_schema(field, root) for name, field in schema["properties"].items()}
    if "items" in schema:
        shortened["items"] = _shorten_schema(schema["items"], root)
    if "anyOf" in schema:
        shortened["anyOf"] = [_shorten_schema(member, root) for member in schema["anyOf"]]
    if isinstance(schema.get("additionalProperties"), dict):
        shortened["additionalProperties"] = _shorten_schema(schema["additionalProperties"], root)
    return shortened
