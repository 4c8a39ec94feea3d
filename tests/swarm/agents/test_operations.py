import pytest

from tests.harness import Client, create_unique_name


@pytest.fixture
def server(each_module_server):
    return each_module_server


def test_token_is_returned_once_and_an_existing_id_is_updated(operator):
    header = {"X-Agent-ID": create_unique_name("id")}
    first = operator.request("POST", "/api/agents", {"name": "a", "maxTasks": 3}, headers=header)
    second = operator.request("POST", "/api/agents", {"name": "b"}, headers=header)

    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json()["id"] == header["X-Agent-ID"]
    assert "token" not in second.json()
    assert (second.json()["name"], second.json()["maxTasks"]) == ("b", 3)
    assert first.json()["token"] not in operator.request("GET", "/api/agents").text


def test_agent_token_ignores_the_agent_id_header(worker, lead):
    assert worker.request_json("GET", "/me", headers={"X-Agent-ID": lead.id})["id"] == worker.id


def test_operator_key_with_agent_id_header_has_only_that_agents_permissions(operator, worker):
    as_worker = {"X-Agent-ID": worker.id}
    assert operator.request_json("GET", "/me", headers=as_worker)["id"] == worker.id
    assert operator.request("POST", f"/api/agents/{worker.id}/token", headers=as_worker).status_code == 403
    assert operator.request("GET", "/me", headers={"X-Agent-ID": "nobody"}).status_code == 404
    assert operator.request("GET", "/me").status_code == 400


def test_agent_token_cannot_add_an_agent_or_change_a_role(worker, lead):
    for caller in (worker, lead):
        response = caller.request(
            "POST", "/api/agents", {"name": "x", "isLead": True}, headers={"X-Agent-ID": worker.id}
        )
        assert response.status_code == 403
    assert worker.request_json("GET", "/me")["isLead"] is False


def test_role_change_applies_to_the_next_call(operator, worker):
    def can_read_foreign_namespace():
        return worker.request("GET", "/api/kv/_/task:agent:another").is_success

    assert not can_read_foreign_namespace()
    operator.request_json("POST", "/api/agents", {"id": worker.id, "name": "promoted", "isLead": True})
    assert can_read_foreign_namespace()


def test_operator_id_cannot_be_registered(operator):
    assert operator.request("POST", "/api/agents", {"name": "x", "id": "operator"}).status_code == 400


def test_token_rotation_and_revocation_apply_immediately(server, operator, worker):
    worker.request_json("GET", "/me")
    renewed = Client(server, operator.request_json("POST", f"/api/agents/{worker.id}/token")["token"])
    assert worker.request("GET", "/me").status_code == 401
    assert renewed.request_json("GET", "/me")["id"] == worker.id

    assert operator.request_json("DELETE", f"/api/agents/{worker.id}/token") == {"revoked": True}
    assert renewed.request("GET", "/me").status_code == 401


def test_status_and_capacity_reflect_the_agents_tasks(worker):
    task = worker.call_tool("task-action", action="create", task="work")["task"]
    worker.call_tool("task-action", action="claim", taskId=task["id"])
    busy = worker.call_tool("my-agent-info")["yourAgentInfo"]
    assert (busy["status"], busy["shouldBlockPolling"]) == ("busy", True)
    assert busy["capacity"] == {"current": 1, "max": 1, "available": 0}

    worker.call_tool("store-progress", taskId=task["id"], status="completed")
    listed_agent = next(agent for agent in worker.call_tool("get-swarm")["agents"] if agent["id"] == worker.id)
    assert (listed_agent["status"], listed_agent["capacity"]["available"]) == ("idle", 1)


def test_join_updates_the_callers_profile_but_not_its_permissions(operator, worker, other):
    joined = worker.call_tool("join-swarm", name="Renamed", lead=False, requestedId=worker.id, capabilities=["go"])[
        "agent"
    ]
    assert (joined["id"], joined["name"], joined["capabilities"]) == (worker.id, "Renamed", ["go"])
    for forbidden_fields in ({"lead": True}, {"requestedId": other.id}, {"maxTasks": 5}):
        assert worker.call_tool_expecting_error("join-swarm", name="x", **forbidden_fields)["code"] == "forbidden"
    assert operator.call_tool("join-swarm", name="New")["agent"]["token"]
