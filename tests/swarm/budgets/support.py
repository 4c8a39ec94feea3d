"""Sets budgets, sends tasks and reports costs."""

from tests.harness import create_unique_name


def set_budget(agent, usd):
    return agent.server.operator.request_json("PUT", f"/api/budgets/agent/{agent.id}", {"dailyBudgetUsd": usd})


def get_budget(agent):
    return agent.request_json("GET", f"/api/budgets/agent/{agent.id}")


def send_task(agent, text="work", **fields):
    fields = {"task": text, "agentId": agent.id, "followUpConfig": {"disabled": True}, **fields}
    return agent.server.operator.request_json("POST", "/api/tasks", fields)["id"]


def poll_task(agent):
    return agent.request_json("GET", "/api/poll")["trigger"]


def start_task(agent, **fields):
    task_id = send_task(agent, **fields)
    assert poll_task(agent)["task"]["id"] == task_id
    return task_id


def get_task(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}")


def finish_task(agent, task_id, status="completed"):
    agent.call_tool("store-progress", taskId=task_id, status=status)


def supersede_task(agent, task_id):
    return agent.request_json("POST", f"/api/tasks/{task_id}/supersede", {"reason": "crash_recovery"})["resumeTaskId"]


def record_cost(agent, usd=None, **fields):
    body = {"sessionId": create_unique_name("session"), "totalCostUsd": usd, **fields}
    return agent.request_json("POST", "/api/session-costs", body)["cost"]


def update_cost(agent, task_id, usd=None, **fields):
    """Report the totals of the task's only session."""
    return agent.request_json(
        "PUT", f"/api/session-costs/{task_id}", {"taskId": task_id, "totalCostUsd": usd, **fields}
    )
