import pytest


@pytest.fixture
def server(each_server):
    return each_server


@pytest.fixture
def send_task(lead):
    """Return a function that sends a task as a lead, to the agent `to` or to the pool."""

    def send_task(text="work", to=None, **fields):
        if to:
            fields.update(agentId=to.id, routingReason="skill", routingNote="It knows this code.")
        return lead.call_tool("send-task", task=text, **fields)["task"]

    return send_task


@pytest.fixture
def empty_pool(operator):
    """Cancel the pool tasks that other tests left on the shared server, which a poll would claim."""
    for task in operator.request_json("GET", "/api/tasks?status=unassigned&includeHeartbeat=true&limit=10000")["tasks"]:
        operator.request("POST", f"/api/tasks/{task['id']}/cancel")
