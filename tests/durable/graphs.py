"""Builds, creates and triggers workflows."""

from tests.durable.support import DurableRun
from tests.errors import assert_error
from tests.harness import create_unique_name


def build_node(name, node_type, config, **fields):
    return {"id": name, "type": node_type, "config": config, **fields}


def build_program_node(name, runtime, script, config=None, **fields):
    return build_node(name, "script", {"runtime": runtime, "script": script, **(config or {})}, **fields)


def build_wait_node(name, event_name, config=None, **fields):
    return build_node(name, "wait", {"mode": "event", "eventName": event_name, **(config or {})}, **fields)


def build_script_node(name, script_name="echo", args=None, **fields):
    return {"id": name, "type": "swarm-script", "config": {"scriptName": script_name, "args": args or {}}, **fields}


def build_task_node(name, template="Do it.", **fields):
    return {"id": name, "type": "agent-task", "config": {"template": template}, **fields}


def build_match_node(name, field, op, value=None, **fields):
    conditions = [{"field": field, "op": op, "value": value}]
    return {"id": name, "type": "property-match", "config": {"conditions": conditions}, **fields}


def assert_definition_error(owner, node, *names):
    error = owner.call_tool_expecting_error("create-workflow", name="invalid", definition={"nodes": [node]})
    assert_error(error, "invalid_definition", *names)


def create_workflow(owner, *nodes, on_failure="fail", **fields):
    definition = {"nodes": nodes, "onNodeFailure": on_failure}
    return owner.call_tool("create-workflow", name=create_unique_name("workflow"), definition=definition, **fields)[
        "workflow"
    ]


class WorkflowRun(DurableRun):
    def __init__(self, owner, run_id):
        self.owner, self.id, self.path = owner, run_id, f"/api/script-runs/{run_id}"

    def get_workflow_details(self):
        return self.owner.call_tool("get-workflow-run", id=self.id)

    def list_nodes(self):
        return [(step["nodeId"], step["status"], step["retryCount"]) for step in self.get_workflow_details()["steps"]]

    def retry(self):
        self.owner.call_tool("retry-workflow-run", id=self.id)
        return self

    def send_event(self, name, **payload):
        return self.owner.request_json(
            "POST", f"/api/workflow-runs/{self.id}/events", {"name": name, "payload": payload}
        )


def run_nodes(owner, *nodes, data=None, **options):
    return trigger_workflow(owner, create_workflow(owner, *nodes, **options), **(data or {}))


def trigger_workflow(owner, workflow, **data):
    return WorkflowRun(owner, owner.call_tool("trigger-workflow", id=workflow["id"], triggerData=data)["runId"])
