"""The warning in the response that creates a task whose `modelTier` or `effort` can have no effect."""

import pytest

from tests.harness import Server, wait_until
from tests.worker.support import run_worker


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A dedicated server, because the warning for a pool task depends on the tiers of every worker."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="module")
def agent_id(server, tmp_path_factory):
    """An agent whose stopped worker had a model for `smol` only."""
    agent, directory = server.add_agent(), tmp_path_factory.mktemp("tiers") / "work"
    with run_worker(
        server, agent, directory, "--harness", "codex", "--model-tier", "smol=small", "--", "true"
    ) as worker:
        wait_until(lambda: "waiting for tasks" in worker.log.read_text())
    return agent.id


def send_task(server, **fields):
    return server.operator.request_json("POST", "/api/tasks", {"task": "Anything", **fields})


@pytest.mark.parametrize("fields", [{}, {"modelTier": "smol"}, {"effort": "high"}])
def test_options_that_the_worker_applies_give_no_warning(server, agent_id, fields):
    assert "warning" not in send_task(server, agentId=agent_id, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"modelTier": "ultra"}, "--model-tier ultra="), ({"modelTier": "smol", "model": "large"}, "`model`")],
)
def test_a_tier_that_the_worker_does_not_apply_gives_a_warning(server, agent_id, fields, expected):
    assert expected in send_task(server, agentId=agent_id, **fields)["warning"]


def test_an_agent_without_a_worker_gives_a_warning(server, agent_id):
    assert "`effort`" in send_task(server, agentId=server.add_agent().id, effort="high")["warning"]


def test_a_pool_task_gives_a_warning_only_if_no_worker_applies_its_tier(agent_id, lead):
    assert "warning" not in lead.call_tool("send-task", task="Anything", modelTier="smol")["task"]
    assert "--model-tier ultra=" in lead.call_tool("send-task", task="Anything", modelTier="ultra")["message"]
