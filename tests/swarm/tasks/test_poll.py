import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.harness import wait_until

pytestmark = [pytest.mark.usefixtures("empty_pool"), pytest.mark.slow]


def poll_task(agent, wait_ms=0):
    return agent.request_json("GET", "/api/poll", params={"waitMs": wait_ms})["trigger"]


def wait_until_polling(agent):
    """Detects only the first call that an agent makes."""
    wait_until(lambda: "lastActivityAt" in agent.request_json("GET", "/me"))


def test_poll_order_is_offers_assigned_then_pool_by_priority_and_age(server, send_task):
    worker = server.add_agent(maxTasks=9)
    old, new, urgent = send_task(), send_task(), send_task(priority=51)
    own, own_urgent = send_task(to=worker, priority=1), send_task(to=worker, priority=2)
    offer = send_task(to=worker, offerMode=True, priority=0)

    claimed = list(iter(lambda: poll_task(worker), None))
    assert [entry["taskId"] for entry in claimed] == [task["id"] for task in (offer, own_urgent, own, urgent, old, new)]
    assert [(entry["type"], entry["task"]["status"]) for entry in claimed[:2]] == [
        ("task_offered", "reviewing"),
        ("task_assigned", "in_progress"),
    ]
    assert worker.request_json("GET", "/api/poll") == {"trigger": None}


def test_poll_skips_tasks_that_the_agent_cannot_claim(server, send_task, lead, other):
    capable = server.add_agent(capabilities=["go", "rust"])
    first = send_task(to=other)
    send_task(dependsOn=[first["id"]], priority=99)
    send_task(to=capable, dependsOn=[first["id"]])
    send_task(requiredCapabilities=["rust", "zig"], priority=99)
    matching_task = send_task(requiredCapabilities=["rust"])
    assert (poll_task(lead), poll_task(server.add_agent())) == (None, None)
    assert poll_task(capable)["taskId"] == matching_task["id"]
    send_task(priority=100)
    assert poll_task(capable) is None


@pytest.mark.parametrize("cause", ["sent", "pooled", "offered", "dependency", "capacity"])
def test_long_poll_returns_when_a_task_becomes_available(send_task, worker, other, cause):
    blocker = None
    if cause == "dependency":
        blocker = send_task(to=other)
        task = send_task(to=worker, dependsOn=[blocker["id"]])
    elif cause == "capacity":
        blocker, task = send_task(to=worker, priority=99), send_task(to=worker)
        poll_task(worker)
    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(poll_task, worker, 20_000)
        wait_until_polling(worker)
        time.sleep(0.02)
        if blocker:
            worker.server.operator.request_json("POST", f"/api/tasks/{blocker['id']}/finish", {"status": "completed"})
        else:
            task = send_task(to=None if cause == "pooled" else worker, offerMode=cause == "offered")
        assert future.result()["taskId"] == task["id"]


def test_task_wakes_the_poller_with_the_required_capabilities(server, send_task):
    incapable, capable = server.add_agent(), server.add_agent(capabilities=["rust"])
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(poll_task, incapable, 20_000)
        wait_until_polling(incapable)
        second = threads.submit(poll_task, capable, 20_000)
        wait_until_polling(capable)
        assert send_task(requiredCapabilities=["rust"])["id"] == second.result()["taskId"]
        assert send_task()["id"] == first.result()["taskId"]


def test_disconnected_poller_claims_no_task(server, send_task, worker, other):
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        request = f"GET /api/poll?waitMs=20000 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {worker.token}\r\n\r\n"
        connection.sendall(request.encode())
        wait_until_polling(worker)
    task = send_task()
    assert poll_task(other, 20_000)["taskId"] == task["id"]


def test_twenty_workers_claim_each_of_a_hundred_tasks_once(server, operator):
    workers = [server.add_agent(maxTasks=100) for _ in range(20)]
    create = {"action": "create", "task": "work"}
    task_ids = [operator.request_json("POST", "/api/tasks/action", create)["id"] for _ in range(100)]
    with ThreadPoolExecutor(20) as threads:
        claimed = list(threads.map(lambda worker: list(iter(lambda: poll_task(worker), None)), workers))
    assert sorted(entry["taskId"] for triggers in claimed for entry in triggers) == sorted(task_ids)
    assert [len(triggers) for triggers in claimed] == [
        entry.request_json("GET", "/me")["capacity"]["current"] for entry in workers
    ]


def test_concurrent_polls_of_one_agent_do_not_exceed_its_capacity(send_task, worker):
    for _ in range(6):
        send_task()
    with ThreadPoolExecutor(6) as threads:
        assert len(list(filter(None, threads.map(poll_task, [worker] * 6)))) == 1


def test_mcp_poll_returns_additional_keys(send_task, worker):
    empty = worker.call_tool("poll-task", waitMs=10)
    assert (empty["shouldExit"], empty["offeredTasks"], empty["availableCount"]) == (True, [], 0)
    task, _ = send_task(), send_task()
    result = worker.call_tool("poll-task")
    assert (result["task"]["id"], result["shouldExit"], result["availableCount"]) == (task["id"], False, 1)
    assert worker.request("GET", "/api/poll?waitMs=55001").status_code == 400


def test_agent_is_offline_from_close_until_its_next_ping_or_poll(worker):
    for reconnect in (lambda: worker.request_json("POST", "/ping"), lambda: poll_task(worker)):
        assert worker.request("POST", "/close").status_code == 204
        assert worker.request_json("GET", "/me")["status"] == "offline"
        reconnect()
        assert worker.request_json("GET", "/me")["status"] == "idle"
