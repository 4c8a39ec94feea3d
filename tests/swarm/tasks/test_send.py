from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.errors import assert_error
from tests.harness import create_unique_name

ROUTING = {"routingReason": "skill", "routingNote": "It knows this code."}


def test_initial_status_depends_on_the_recipient(send_task, worker):
    pooled, assigned, offered = send_task(), send_task(to=worker), send_task(to=worker, offerMode=True)
    assert (pooled["status"], pooled["agentId"], pooled["source"]) == ("unassigned", None, "mcp")
    assert (assigned["status"], assigned["agentId"], assigned["routingReason"]) == ("pending", worker.id, "skill")
    assert (offered["status"], offered["agentId"], offered["offeredTo"]) == ("offered", None, worker.id)
    assert "output" not in pooled


@pytest.mark.parametrize(
    "routing",
    [
        {},
        {"routingReason": "skill"},
        {"routingNote": "It knows this code."},
        {"routingReason": "skill", "routingNote": "   short    "},
        {"routingReason": "skill", "routingNote": "x" * 201},
        {"routingReason": "whim", "routingNote": "It knows this code."},
    ],
)
def test_agent_id_requires_routing_reason_and_note(lead, worker, routing):
    assert (
        "routing" in lead.call_tool_expecting_error("send-task", task="work", agentId=worker.id, **routing)["message"]
    )


def test_a_script_can_send_a_task_to_its_own_agent(worker):
    arguments = {"task": "work", "agentId": worker.id, **ROUTING}
    task = worker.evaluate_script("return (await ctx.swarm.task_send(args)).data.task", arguments)
    assert (task["status"], task["agentId"], task["creatorAgentId"]) == ("pending", worker.id, worker.id)


def test_routing_fields_are_optional_over_rest(operator, worker):
    response = operator.request("POST", "/api/tasks", {"task": "work", "agentId": worker.id})
    assert (response.status_code, response.json()["source"]) == (201, "api")
    assert (
        operator.request_json("POST", "/api/tasks", {"task": "w", "agentId": worker.id, **ROUTING})["routingReason"]
        == "skill"
    )


def test_rest_task_without_an_agent_is_assigned_to_the_lead(operator, lead):
    first_lead = next(agent["id"] for agent in operator.request_json("GET", "/api/agents")["agents"] if agent["isLead"])
    assert operator.request_json("POST", "/api/tasks", {"task": "work"})["agentId"] == first_lead


def test_self_unknown_and_full_recipients_are_rejected(send_task, lead, worker):
    assert_error(
        lead.call_tool_expecting_error("send-task", task="w", agentId=lead.id, **ROUTING),
        "invalid_request",
        "task-action",
    )
    assert lead.call_tool_expecting_error("send-task", task="w", agentId="nobody", **ROUTING)["code"] == "unknown_agent"
    worker.call_tool("task-action", action="claim", taskId=send_task()["id"])
    assert lead.call_tool_expecting_error("send-task", task="w", agentId=worker.id, **ROUTING)["code"] == "agent_full"
    assert send_task(to=worker, offerMode=True)["status"] == "offered"


def test_child_is_assigned_to_the_parents_agent_unless_that_agent_sends_it(send_task, worker):
    parent = send_task(to=worker, slackChannelId="C1")
    child = send_task(parentTaskId=parent["id"])
    assert (child["agentId"], child["slackChannelId"]) == (worker.id, "C1")
    assert worker.call_tool("send-task", task="a part", parentTaskId=parent["id"])["task"]["status"] == "unassigned"


def test_a_child_inherits_a_thread_only_in_the_same_channel(send_task):
    parent = send_task(slackChannelId="C1", slackThreadTs="1.1")["id"]
    children = [send_task(parentTaskId=parent, slackChannelId=channel) for channel in (None, "C1", "C2")]
    assert [child.get("slackThreadTs") for child in children] == ["1.1", "1.1", None]


def test_identical_tasks_are_not_deduplicated(send_task, worker):
    assert len({send_task("Fix the login test", to=worker)["id"] for _ in range(3)}) == 3


def test_lone_surrogate_and_nul_are_stored_as_replacement_characters(operator):
    task = operator.request_json("POST", "/api/tasks", content=rb'{"task": "a\ud83d b\u0000"}')
    assert task["task"] == operator.request_json("GET", f"/api/tasks/{task['id']}")["task"] == "a\ufffd b\ufffd"


def test_concurrent_calls_with_one_idempotency_key_create_one_task(worker):
    text = create_unique_name("once")
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda _: worker.call_tool("send-task", task=text, idempotencyKey="k"), range(8)))
    assert len({result["task"]["id"] for result in results}) == 1
    assert worker.call_tool("get-tasks", search=text)["total"] == 1


def test_idempotency_key_is_scoped_to_one_agent_and_one_set_of_arguments(worker, other):
    first = worker.call_tool("send-task", task="a", idempotencyKey="k")["task"]
    assert (
        worker.call_tool_expecting_error("send-task", task="b", idempotencyKey="k")["code"] == "idempotency_key_reused"
    )
    assert other.call_tool("send-task", task="a", idempotencyKey="k")["task"]["id"] != first["id"]


def test_rejected_call_does_not_consume_its_idempotency_key(worker):
    assert (
        worker.call_tool_expecting_error("send-task", task="a", dependsOn=["none"], idempotencyKey="k")["code"]
        == "unknown_task"
    )
    assert worker.call_tool("send-task", task="a", idempotencyKey="k")["task"]["task"] == "a"


def test_recipient_is_resolved_by_id_then_by_exact_name_then_ignoring_case(server, lead):
    name = f"Reviewer {lead.id}"
    named, upper_case = server.add_agent(name=name), server.add_agent(name=f"OTHER {lead.id}")
    server.add_agent(name=named.id)
    routing = {"task": "work", **ROUTING}

    for recipient, expected in [(name, named), (named.id, named), (f"other {lead.id}", upper_case)]:
        assert lead.call_tool("send-task", agentId=recipient, **routing)["task"]["agentId"] == expected.id
    assert lead.call_tool("send-task", offeredTo=name, agentId=named.id, **routing)["task"]["offeredTo"] == named.id


def test_ambiguous_recipient_name_is_rejected_with_the_ids(server, lead):
    name = f"twin {lead.id}"
    agent_ids = [server.add_agent(name=name).id for _ in range(2)]

    error = lead.call_tool_expecting_error("send-task", task="work", agentId=name)

    assert_error(error, "ambiguous_agent", name, *agent_ids)
