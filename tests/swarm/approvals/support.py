"""Questions of each type, and functions that ask and answer them."""

from tests.harness import wait_until

OPTIONS = [{"value": "eu", "label": "Europe"}, {"value": "us", "label": "America", "description": "Two zones"}]
APPROVAL = {"id": "deploy", "type": "approval", "label": "Deploy?"}
TEXT = {"id": "notes", "type": "text", "label": "Which notes?"}
SINGLE_SELECT = {"id": "region", "type": "single-select", "label": "Which region first?", "options": OPTIONS}
MULTI_SELECT = {"id": "backups", "type": "multi-select", "label": "Which backups?", "options": OPTIONS}
BOOLEAN = {"id": "announce", "type": "boolean", "label": "Announce it?"}
APPROVED = {"deploy": {"approved": True}}


def build_config_question(key):
    return {"id": "token", "type": "config", "config": {"key": key, "scope": "global", "isSecret": True}}


def start_task(agent, text="Deploy the service", **fields):
    """Return a new task that `agent` has claimed."""
    task = agent.server.operator.request_json("POST", "/api/tasks", {"task": text, "agentId": agent.id, **fields})
    return agent.call_tool("store-progress", taskId=task["id"], progress="Started")["task"]


def claim_next_task(agent):
    return agent.call_tool("poll-task", waitMs=20_000)["task"]


def create_request(agent, *questions, **fields):
    arguments = {"title": "Deployment", "questions": questions or [APPROVAL], **fields}
    return agent.call_tool("request-human-input", **arguments)["requestId"]


def get_request(server, request_id):
    return server.operator.request_json("GET", f"/api/approval-requests/{request_id}")["approvalRequest"]


def send_responses(caller, request_id, responses, **options):
    return caller.request("POST", f"/api/approval-requests/{request_id}/respond", {"responses": responses}, **options)


def wait_for_resolution(server, request_id):
    return wait_until(lambda: (request := get_request(server, request_id))["status"] != "pending" and request)


def wait_for_pending_request(server, **filters):
    path, params = "/api/approval-requests", {"status": "pending", **filters}
    return wait_until(lambda: server.operator.request_json("GET", path, params=params)["approvalRequests"])[0]


def defer_until_answer(agent, task, request_id):
    wake_on = {"event": "approval.resolved", "requestId": request_id}
    return agent.call_tool("defer-task", taskId=task["id"], summary="Built", note="Apply the answer", wakeOn=wake_on)
