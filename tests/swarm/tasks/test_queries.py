import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


def test_each_filter_selects_the_expected_tasks(send_task, worker):
    marker = create_unique_name("mark")
    assigned = send_task(f"{marker} mine", to=worker, tags=["red", "blue"], taskType="bug")
    time.sleep(0.002)
    offered = send_task(f"{marker} offered 100%", to=worker, offerMode=True, source="slack")
    blocked = send_task(f"{marker} blocked", dependsOn=[assigned["id"]], tags=["blueish"])
    heartbeat = send_task(f"{marker} routine", taskType="heartbeat")
    in_berlin = datetime.fromisoformat(offered["createdAt"]).astimezone(timezone(timedelta(hours=1))).isoformat()

    for filters, expected in [
        ({}, [blocked, offered, assigned]),
        ({"status": "pending"}, [assigned]),
        ({"status": "pending,offered"}, [offered, assigned]),
        ({"agentId": worker.id}, [assigned]),
        ({"mineOnly": True}, [assigned]),
        ({"unassigned": True}, [blocked]),
        ({"offeredToMe": True}, [offered]),
        ({"readyOnly": True}, [offered, assigned]),
        ({"taskType": "bug"}, [assigned]),
        ({"tags": ["blue", "green"]}, [assigned]),
        ({"source": "slack"}, [offered]),
        ({"scheduleId": "none"}, []),
        ({"search": f"{marker} OFFERED 100%"}, [offered]),
        ({"search": f"{marker}%"}, []),
        ({"createdAfter": in_berlin}, [blocked, offered]),
        ({"createdBefore": in_berlin}, [assigned]),
        ({"includeHeartbeat": True}, [heartbeat, blocked, offered, assigned]),
        ({"taskType": "heartbeat"}, [heartbeat]),
    ]:
        arguments = {"search": marker, **filters}
        for page in (
            worker.call_tool("get-tasks", **arguments),
            worker.request_json("GET", "/api/tasks", params=arguments),
        ):
            assert [task["id"] for task in page["tasks"]] == [task["id"] for task in expected], filters
            assert page["total"] == len(expected)


def test_order_by_limit_and_offset_select_the_expected_page(send_task, worker):
    first, second, third = (send_task(to=worker)["id"] for _ in range(3))
    time.sleep(0.002)
    worker.call_tool("store-progress", taskId=first, progress="touched")

    def list_task_ids(**arguments):
        return [task["id"] for task in worker.call_tool("get-tasks", mineOnly=True, **arguments)["tasks"]]

    assert list_task_ids() == [first, third, second]
    assert list_task_ids(orderBy="createdAt", limit=2, offset=1) == [second, first]


@pytest.mark.parametrize("filters", [{}, {"createdAfter": "0001-01-01T02:00:00+02:00", "limit": 1}])
def test_repeated_filters_return_the_current_tasks_of_each_caller(send_task, worker, other, filters):
    for agent, expected_total in ((worker, 1), (other, 1), (worker, 2)):
        task = send_task(to=agent)
        page = agent.call_tool("get-tasks", mineOnly=True, **filters)
        assert (page["tasks"][0]["id"], page["total"]) == (task["id"], expected_total)


def test_slim_task_is_truncated_and_keeps_its_failure_reason(send_task, worker):
    task = send_task("😀" * 400, to=worker)
    worker.call_tool("store-progress", taskId=task["id"], status="failed", failureReason="No disk", output="log")

    (slim,) = worker.call_tool("get-tasks", mineOnly=True)["tasks"]
    assert (slim["task"], slim["failureReason"], "output" in slim) == ("😀" * 300 + "…", "No disk", False)
    (full,) = worker.call_tool("get-tasks", mineOnly=True, includeFull=True)["tasks"]
    assert (full["task"], full["output"]) == ("😀" * 400, "log")


def test_total_counts_finished_and_open_tasks_on_all_pages(send_task, worker):
    for status, fields in [("completed", {})] * 3 + [
        ("failed", {"taskType": "bug"}),
        ("failed", {"tags": ["heartbeat"]}),
    ]:
        worker.call_tool("store-progress", taskId=send_task(to=worker, **fields)["id"], status=status)
    send_task(to=worker, taskType="bug")
    for filters, total in [
        ({}, 5),
        ({"includeHeartbeat": True}, 6),
        ({"status": "completed"}, 3),
        ({"status": "failed,pending"}, 2),
        ({"taskType": "bug"}, 2),
        ({"source": "mcp", "offset": 50}, 5),
        ({"source": "api", "offset": 50}, 0),
    ]:
        assert worker.call_tool("get-tasks", mineOnly=True, limit=1, **filters)["total"] == total, filters
