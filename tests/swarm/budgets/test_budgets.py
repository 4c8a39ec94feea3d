"""Daily budgets: their routes, the check on each path that starts a task, and the hooks."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from swarmlet.core import clock
from tests.errors import assert_error, assert_names
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import create_unique_name
from tests.swarm.budgets.support import (
    finish_task,
    get_budget,
    get_task,
    poll_task,
    record_cost,
    send_task,
    set_budget,
    start_task,
    update_cost,
)

GLOBAL_PATH = "/api/budgets/global/_global"


@contextmanager
def enable_extension(operator, body):
    extension = InstalledExtension(operator, build_bundle(body)).enable()
    try:
        yield extension
    finally:
        extension.post("disable")


def list_refusals(agent):
    refusals = agent.request_json("GET", "/api/budgets/refusals")["refusals"]
    return [refusal for refusal in refusals if refusal["agentId"] == agent.id]


def test_only_the_operator_sets_and_deletes_a_budget(operator, worker, lead):
    path = f"/api/budgets/agent/{worker.id}"
    assert lead.request("PUT", path, {"dailyBudgetUsd": 9}).status_code == 403
    set_budget(worker, 9)
    record_cost(worker, 1.5)
    record_cost(worker)
    budget = set_budget(worker, 5)
    assert (budget["dailyBudgetUsd"], budget["spendUsd"], budget["unpricedCount"]) == (5, 1.5, 1)
    assert budget in worker.request_json("GET", "/api/budgets")["budgets"]
    sql = "SELECT daily_budget_usd FROM budgets WHERE scope_id = ?"
    assert lead.request_json("POST", "/api/db-query", {"sql": sql, "params": [worker.id]})["rows"] == [[5]]

    assert lead.request("DELETE", path).status_code == 403
    assert operator.request("DELETE", path).status_code == 204
    assert_error(operator.request("GET", path).json(), "unknown_budget", worker.id)


@pytest.mark.parametrize(
    ("path", "usd", "code", "name"),
    [
        ("agent/nobody", 1, "unknown_agent", "nobody"),
        ("global/other", 1, "invalid_arguments", "_global"),
        ("user/ada", 1, "invalid_arguments", "scope"),
        ("global/_global", -1, "invalid_arguments", "dailyBudgetUsd"),
    ],
)
def test_invalid_budget_is_rejected(operator, path, usd, code, name):
    assert_error(operator.request("PUT", f"/api/budgets/{path}", {"dailyBudgetUsd": usd}).json(), code, name)


def test_poll_is_refused_until_the_budget_is_raised(worker):
    set_budget(worker, 0.3)
    for _ in range(3):  # In floating point, their sum is above 0.3.
        record_cost(worker, 0.1)
    task_id = send_task(worker)

    trigger = poll_task(worker)
    assert (trigger["type"], trigger["cause"], "task" in trigger) == ("budget_refused", "agent", False)
    assert (trigger["agentSpend"], trigger["agentBudget"]) == (0.3, 0.3)
    assert 0 < clock.to_epoch_ms(trigger["resetAt"]) - clock.now_ms() <= 24 * 3600_000
    assert worker.call_tool("poll-task")["shouldExit"] is True
    ((refused_id, spend_usd),) = [(refusal["taskId"], refusal["agentSpendUsd"]) for refusal in list_refusals(worker)]
    assert (refused_id, spend_usd) == (task_id, 0.3)

    set_budget(worker, 1)
    assert poll_task(worker)["task"]["id"] == task_id


def prepare_start(agent, path):
    """Return a task, and a function that tries to start it by `path`."""
    if path == "resume":
        task_id = start_task(agent)
        agent.request_json("POST", f"/api/tasks/{task_id}/pause")
        return task_id, lambda: agent.request("POST", f"/api/tasks/{task_id}/resume")
    if path == "progress":
        task_id = send_task(agent)
        return task_id, lambda: agent.request("POST", f"/api/tasks/{task_id}/progress", {"progress": "Started"})
    task_id = (
        send_task(agent, offerMode=True)
        if path == "accept"
        else agent.call_tool("task-action", action="create", task="work")["task"]["id"]
    )
    return task_id, lambda: agent.request("POST", "/api/tasks/action", {"action": path, "taskId": task_id})


@pytest.mark.parametrize("path", ["claim", "accept", "resume", "progress"])
def test_spent_budget_refuses_each_path_that_starts_a_task(worker, path):
    task_id, send_start_request = prepare_start(worker, path)
    set_budget(worker, 0)
    assert_error(send_start_request().json(), "budget_refused", worker.id, "dailyBudgetUsd")
    assert [refusal["taskId"] for refusal in list_refusals(worker)] == [task_id]
    set_budget(worker, 1)
    assert send_start_request().status_code == 200


def test_agent_over_its_budget_gets_one_refusal_for_all_pool_tasks(server, operator):
    capability = create_unique_name("capability")
    agent = server.add_agent(capabilities=[capability])
    set_budget(agent, 0)
    for _ in range(3):
        task = agent.call_tool("send-task", task="work", requiredCapabilities=[capability], priority=100)["task"]
        assert poll_task(agent)["type"] == "budget_refused"
        operator.request_json("POST", f"/api/tasks/{task['id']}/cancel")
    assert len(list_refusals(agent)) == 1


def test_dry_run_reports_a_refusal_and_records_none(worker):
    set_budget(worker, 0)
    send_task(worker)
    poll = worker.evaluate_script("return (await ctx.swarm.task_poll({})).data;", dryRun=True)
    assert (poll["trigger"]["type"], list_refusals(worker)) == ("budget_refused", [])


def test_concurrent_claims_overshoot_the_global_budget_by_at_most_the_tasks_in_flight(server, operator):
    def work_until_refused(agent):
        while (trigger := poll_task(agent))["type"] == "task_assigned":
            update_cost(agent, trigger["taskId"], 4)
            agent.request("POST", f"/api/tasks/{trigger['taskId']}/finish", {"status": "completed"})
        return trigger["cause"]

    agents = [server.add_agent() for _ in range(3)]
    for agent in agents * 4:
        send_task(agent)
    initial_usd = operator.request_json("GET", "/api/budgets")["today"]["spendUsd"]
    operator.request_json("PUT", GLOBAL_PATH, {"dailyBudgetUsd": initial_usd + 5})
    try:
        with ThreadPoolExecutor() as executor:
            assert set(executor.map(work_until_refused, agents)) == {"global"}
        assert 5 < operator.request_json("GET", GLOBAL_PATH)["spendUsd"] - initial_usd <= 5 + 4 * len(agents)
    finally:
        operator.request_json("DELETE", GLOBAL_PATH)


def test_running_task_is_stopped_when_its_agent_passes_the_daily_budget(worker):
    set_budget(worker, 5)
    task_id = start_task(worker)
    assert update_cost(worker, task_id, 4)["hasCostLimit"] is True
    assert get_task(worker, task_id)["status"] == "in_progress"
    update_cost(worker, task_id, 6)
    task = get_task(worker, task_id)
    assert (task["status"], task["exceededLimit"]) == ("failed", "dailyBudgetUsd")
    assert_names(task["failureReason"], "dailyBudgetUsd", "$5.00", "$6.00")


def test_agent_cannot_lower_its_spend(worker):
    set_budget(worker, 5)
    task_id = start_task(worker)
    update_cost(worker, task_id)
    assert get_budget(worker)["unpricedCount"] == 1
    for usd in (3, 1, None):
        assert update_cost(worker, task_id, usd)["cost"]["totalCostUsd"] == 3
    assert (get_budget(worker)["spendUsd"], get_budget(worker)["unpricedCount"]) == (3, 0)


def test_start_hook_blocks_each_path_and_a_poll_skips_the_blocked_task(server, operator, worker):
    agents = {path: server.add_agent() for path in ("claim", "resume", "progress")}
    starts = [prepare_start(agent, path) for path, agent in agents.items()]
    blocked_ids = json.dumps([agent.id for agent in agents.values()])
    tag = create_unique_name("held")
    body = f"""api.on("pre.task.start", ({{ task, agentId }}) => {{
        if ({blocked_ids}.includes(agentId) || task.tags.includes("{tag}")) return block("Not now.");
        if (task.status === "unassigned") return block("Another test's task.");
    }});"""
    held_ids = [send_task(worker, tags=[tag], priority=90) for _ in range(2)]
    allowed_id = send_task(worker)
    with enable_extension(operator, body):
        for _, send_start_request in starts:
            assert_error(send_start_request().json(), "blocked", "Not now.")
        assert poll_task(worker)["task"]["id"] == allowed_id
        finish_task(worker, allowed_id)
        assert poll_task(worker) == {"type": "start_blocked", "taskId": held_ids[0], "reason": "Not now."}
    assert poll_task(worker)["task"]["id"] == held_ids[0]
    assert [send_start_request().status_code for _, send_start_request in starts] == [200] * 3


def test_extension_gets_one_event_for_a_stop_and_one_for_repeated_refusals(operator, worker):
    body = """
        api.on("post.task.limitExceeded", (event) => console.log(event.task.id, event.limit));
        api.on("post.task.budgetRefused", (event) => console.log(event.task.id, event.cause, event.agentBudgetUsd));
        api.on("post.task.cancelled", (event) => console.log(event.task.id, "cancelled"));"""
    set_budget(worker, 1)
    with enable_extension(operator, body) as extension:
        update_cost(worker, stopped_id := start_task(worker), 2)
        refused_id = send_task(worker)
        assert [poll_task(worker)["type"] for _ in range(3)] == ["budget_refused"] * 3
        operator.request_json("POST", f"/api/tasks/{refused_id}/cancel")
        expected = [f"{stopped_id} dailyBudgetUsd", f"{refused_id} agent 1", f"{refused_id} cancelled"]
        assert sorted(extension.wait_for_log_lines(3)) == sorted(expected)
