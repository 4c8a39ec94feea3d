"""The report scripts. They read the whole swarm, so their server contains only the fixture's data."""

import json
from types import SimpleNamespace

import pytest

from tests.errors import assert_names
from tests.harness import Server
from tests.scripts.builtin.support import create_task, run_builtin_script, run_expecting_error

pytestmark = pytest.mark.slow

REASONS = {
    "Timed out after 30 s": "timeout",
    "TimeoutError: read": "timeout",
    "Connection timeout": "timeout",
    "Lacks precision in 14 specs": "lacks precision in N specs",
    "Lacks precision in 1437 specs": "lacks precision in N specs",
    "Exited with code 137": "sigterm/killed",
    "constructor": "constructor",
    "": "(no reason given)",
}


def build_claude_event(*names):
    return {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": name} for name in names]}}


def build_acp_event(**update):
    return {"method": "session/update", "params": {"update": update}}


@pytest.fixture(scope="module")
def swarm(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as server:
        ada, bob = server.add_agent(name="ada", role="tester"), server.add_agent(name="bob")
        for number, reason in enumerate(REASONS):
            agent = ada if number < 5 else bob
            agent.call_tool(
                "store-progress", taskId=create_task(server, agentId=agent.id), status="failed", failureReason=reason
            )
        create_task(server)
        yield SimpleNamespace(server=server, ada=ada, bob=bob, lead=server.add_agent(name="lea", isLead=True))


def test_the_overview_counts_every_task(swarm):
    overview = run_builtin_script(swarm.bob, "swarm-overview")
    roles = {agent["name"]: agent["role"] for agent in overview["agents"]}
    assert roles == {"ada": "tester", "bob": "worker", "lea": "lead"}
    assert overview["tasksByStatus"] == {"failed": 8, "unassigned": 1}


def test_audit_groups_failures_and_counts_the_total_beyond_the_limit(swarm):
    def run_audit(**args):
        result = run_builtin_script(swarm.bob, "task-failure-audit", **args)
        return result["totalFailed"], result["scanned"], {group["key"]: group["count"] for group in result["groups"]}

    causes = list(REASONS.values())
    assert run_audit() == (8, 8, {cause: causes.count(cause) for cause in causes})
    assert run_audit(groupBy="agent") == (8, 8, {swarm.ada.id: 5, swarm.bob.id: 3})
    assert run_audit(groupBy="schedule", limit=2) == (8, 2, {"(not scheduled)": 2})
    assert run_audit(days=1e-9) == (0, 0, {})
    largest = run_builtin_script(swarm.bob, "task-failure-audit")["groups"][0]
    assert (REASONS[largest["sampleReason"]], len(largest["taskIds"])) == ("timeout", 3)


def test_audit_publishes_its_groups_as_a_page_unless_disabled(swarm):
    assert "page" not in run_builtin_script(swarm.ada, "task-failure-audit", publishPage=False)
    page = run_builtin_script(swarm.ada, "task-failure-audit")["page"]
    assert "<td>timeout</td><td>3</td>" in swarm.ada.request("GET", f"/p/{page['id']}").text


def test_tool_calls_of_every_harness_are_counted_once(swarm):
    call = {"type": "mcp_tool_call", "server": "swarm", "tool": "kv-get"}
    quoted = {"type": "user", "message": {"content": json.dumps(build_claude_event("Quoted"))}}
    transcripts = {
        swarm.ada: [*[build_claude_event("Bash")] * 450, build_claude_event("Read", "mcp__swarm__kv-get"), quoted],
        swarm.bob: [
            {"type": "item.started", "item": call},
            {"type": "item.completed", "item": call},
            {"type": "item.completed", "item": {"type": "command_execution"}},
            {"type": "item.completed", "item": {"type": "agent_message"}},
            build_acp_event(sessionUpdate="tool_call", kind="execute", title="ls -l"),
            build_acp_event(sessionUpdate="tool_call_update", kind="execute"),
            build_acp_event(sessionUpdate="tool_call", title="swarm_kv-set"),
        ],
    }
    for agent, events in transcripts.items():
        lines = [*map(json.dumps, events), json.dumps(build_claude_event("Cut"))[:-5], "plain text"]
        agent.request_json("POST", "/api/session-logs", {"sessionId": agent.id, "lines": lines})

    assert run_builtin_script(swarm.lead, "tool-usage", limit=2) == {
        "days": 7,
        "agentId": "all",
        "totalDistinctTools": 6,
        "totalCalls": 456,
        "unreadableLines": 2,
        "tools": [{"tool": "Bash", "calls": 450, "pct": 98.7}, {"tool": "mcp__swarm__kv-get", "calls": 2, "pct": 0.4}],
    }
    own = run_builtin_script(swarm.bob, "tool-usage")
    assert [item["tool"] for item in own["tools"]] == [
        "command_execution",
        "execute",
        "mcp__swarm__kv-get",
        "swarm_kv-set",
    ]
    assert run_builtin_script(swarm.server.operator, "tool-usage", agentId=swarm.bob.id) == own
    assert_names(run_expecting_error(swarm.bob, "tool-usage", agentId=swarm.ada.id), "lead")
    assert_names(run_expecting_error(swarm.lead, "tool-usage", agentId="' OR 1=1"), "' OR 1=1")
