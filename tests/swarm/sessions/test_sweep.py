"""The sweep with default thresholds. Tests simulate elapsed time by changing stored timestamps."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from swarmlet.core import clock
from swarmlet.storage.engine import parse_url
from swarmlet.swarm.agents.tables import agents
from swarmlet.swarm.sessions.tables import active_sessions
from swarmlet.swarm.tasks.tables import tasks
from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def server(each_server):
    return each_server


@pytest.fixture
def update_row(server):
    url = parse_url(server.settings["database"])
    engine = sa.create_engine(url if url.drivername == "sqlite" else url.set(drivername="postgresql+psycopg"))

    def update_row(column, key, **values):
        with engine.begin() as connection:
            connection.execute(sa.update(column.table).where(column == key).values(values))

    yield update_row
    engine.dispose()


@pytest.fixture
def run_sweep(operator, update_row):
    """Return a function that backdates a task and its session's heartbeat, runs a sweep and returns the task."""

    def run_sweep(task, idle_minutes, heartbeat_age_minutes=0):
        update_row(tasks.c.id, task["id"], last_updated_at=clock.get_past_timestamp(minutes=idle_minutes))
        update_row(
            active_sessions.c.task_id,
            task["id"],
            last_heartbeat_at=clock.get_past_timestamp(minutes=heartbeat_age_minutes),
        )
        operator.request_json("POST", "/api/heartbeat/sweep")
        return get_task(operator, task["id"])

    return run_sweep


def get_task(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}")


def start_task(worker, *, has_session=False, **fields):
    worker.server.operator.request_json("POST", "/api/tasks", {"task": "work", "agentId": worker.id, **fields})
    task = worker.request_json("GET", "/api/poll")["trigger"]["task"]
    if has_session:
        worker.request_json("POST", "/api/active-sessions", {"taskId": task["id"], "triggerType": "task_assigned"})
    return task


@pytest.mark.parametrize(
    ("has_session", "idle_minutes", "heartbeat_age_minutes", "expected_status"),
    [
        (False, 4, 0, "in_progress"),
        (False, 6, 0, "superseded"),
        (True, 14, 16, "in_progress"),
        (True, 16, 14, "in_progress"),
        (True, 16, 16, "superseded"),
    ],
)
def test_task_is_superseded_only_past_the_stall_thresholds(
    run_sweep, worker, has_session, idle_minutes, heartbeat_age_minutes, expected_status
):
    assert (
        run_sweep(start_task(worker, has_session=has_session), idle_minutes, heartbeat_age_minutes)["status"]
        == expected_status
    )


def test_inactive_task_with_a_live_session_is_logged_once(run_sweep, worker):
    task = start_task(worker, has_session=True)
    for idle_minutes, expected_count in ((29, 0), (31, 1), (31, 1)):
        swept = run_sweep(task, idle_minutes)
        assert swept["status"] == "in_progress"
        assert [log["eventType"] for log in swept["logs"]].count("task_stalled") == expected_count


def test_concurrent_sweeps_return_an_offline_workers_task_to_the_pool_once(operator, update_row, worker):
    task, expired_at = start_task(worker), clock.get_past_timestamp(minutes=6)
    update_row(tasks.c.id, task["id"], last_updated_at=expired_at)
    stalled = {
        entry["task"]["id"]: entry["classification"]
        for entry in operator.request_json("GET", "/api/stalled-tasks")["stalled"]
    }
    assert stalled[task["id"]] == "no-session"
    update_row(agents.c.id, worker.id, last_seen_at=expired_at, last_activity_at=expired_at)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: operator.request_json("POST", "/api/heartbeat/sweep"), range(4)))

    (resumed,) = operator.call_tool("get-tasks", parentTaskId=task["id"])["tasks"]
    assert (resumed["status"], worker.request_json("GET", "/me")["status"]) == ("unassigned", "offline")


def test_task_fails_after_three_resumes(run_sweep, worker):
    task = start_task(worker)
    for _ in range(3):
        assert run_sweep(task, 6)["status"] == "superseded"
        task = worker.request_json("GET", "/api/poll")["trigger"]["task"]
        assert "crash-recovery-pin" in task["tags"]
    assert run_sweep(task, 6).items() >= {"status": "failed", "failureReason": "resume_budget_exhausted"}.items()


def test_heartbeat_tasks_and_workflow_steps_fail_instead_of_resuming(run_sweep, update_row, worker):
    assert run_sweep(start_task(worker, taskType="boot-triage"), 6)["status"] == "failed"
    for interrupt_task in (
        lambda task: run_sweep(task, 6),
        lambda task: worker.request_json("POST", f"/api/tasks/{task['id']}/supersede", {"reason": "context_limits"})[
            "task"
        ],
    ):
        step = start_task(worker)
        update_row(tasks.c.id, step["id"], workflow_run_id="run", workflow_run_step_id="step")
        assert interrupt_task(step).items() >= {"status": "failed", "failureReason": "superseded_workflow_task"}.items()


def test_expired_pin_returns_the_task_to_the_pool_and_notifies_the_lead(run_sweep, lead, worker):
    pinned = get_task(worker, run_sweep(start_task(worker), 6)["supersededBy"])
    assert run_sweep(pinned, 9)["agentId"] == worker.id
    assert run_sweep(pinned, 11)["status"] == "unassigned"
    (decision,) = wait_until(lambda: lead.call_tool("get-tasks", parentTaskId=pinned["id"])["tasks"])
    assert decision["taskType"] == "reroute-decision"


def test_pin_is_removed_when_its_agent_is_offline(run_sweep, worker):
    pinned = get_task(worker, run_sweep(start_task(worker), 6)["supersededBy"])
    worker.request_json("POST", "/close")
    assert run_sweep(pinned, 0)["status"] == "unassigned"


def test_unanswered_offer_returns_to_offered(run_sweep, worker):
    task = start_task(worker, offerMode=True)
    assert [run_sweep(task, idle_minutes)["status"] for idle_minutes in (4, 6)] == ["reviewing", "offered"]


def test_server_sweeps_and_deletes_transcripts_periodically_and_ends_polls_at_shutdown(tmp_path):
    short_intervals = {"heartbeat_interval_seconds": 0.05, "stall_no_session_minutes": 0.002, "transcript_days": 1e-8}
    with Server(tmp_path, **short_intervals) as server, ThreadPoolExecutor(1) as threads:
        dead, successor, idle = server.add_agent(), server.add_agent(), server.add_agent()
        for agent in (dead, successor):
            agent.call_tool("join-swarm", name="able", capabilities=["rust"])
        task = start_task(dead, requiredCapabilities=["rust"])
        dead.request_json("POST", "/api/session-logs", {"sessionId": "s", "taskId": task["id"], "lines": ["old"]})
        resumed = successor.request_json("GET", "/api/poll?waitMs=20000")["trigger"]["task"]
        assert resumed["parentTaskId"] == task["id"]

        future = threads.submit(idle.request_json, "GET", "/api/poll?waitMs=55000")
        wait_until(lambda: "lastActivityAt" in idle.request_json("GET", "/me"))
        server.stop()
        assert future.result() == {"trigger": None}
        server.start()
        wait_until(
            lambda: dead.request_json("GET", f"/api/tasks/{task['id']}/session-logs") == {"logs": [], "total": 0}
        )
