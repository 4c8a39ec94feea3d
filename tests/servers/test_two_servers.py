"""Two servers on one PostgreSQL database."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import psycopg
import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.connections.mock_http_server import MockHttpServer
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.extensions.support import InstalledExtension, build_bundle, post_task
from tests.harness import Server, create_unique_name, wait_until
from tests.notifications.support import CHANNELS_PATH, Webhook, fail_task
from tests.servers.support import connect_to_server, pause_server, retry_on_timeout
from tests.swarm.budgets import support as budgets

pytestmark = pytest.mark.fault_injection

SETTINGS = {"heartbeat_interval_seconds": 3600, "stall_no_session_minutes": 0.001, "notification_interval_seconds": 0.2}
GATED_RUN = """
    await ctx.swarm.kv_incr({ key: "before" });
    await ctx.step.swarmScript("step", { source: args });
    await ctx.swarm.kv_incr({ key: "after" });
    return ctx.stdlib.Redacted.value(ctx.swarm.config.mcpBaseUrl);
"""
GATED_STEP = build_durable_source("""
    await ctx.swarm.kv_incr({ key: "within" });
    while (!(await ctx.swarm.kv_getOrNull({ key: "go" }))) await new Promise((go) => setTimeout(go, 200));
""")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    require_postgres()
    directory, url = tmp_path_factory.mktemp("data"), postgres.get_shared_cluster().create_database()
    with (
        Server(directory, database=url, takeover_seconds=6, **SETTINGS) as first,
        Server(directory, database=f"{url}?application_name=second", takeover_seconds=6, **SETTINGS) as second,
    ):
        yield first, second


@pytest.fixture
def server(pair):
    return pair[0]


@pytest.fixture
def second(pair):
    return pair[1]


@contextmanager
def drop_notifications(second):
    """The server never receives the notifications that are sent within the block."""
    with pause_server(second):
        postgres.get_shared_cluster().terminate_sessions("application_name = 'second'")
        yield


with_and_without_notifications = pytest.mark.parametrize(
    "fault", [nullcontext, drop_notifications], ids=["listening", "disconnected"]
)


@with_and_without_notifications
def test_change_applies_on_the_other_server_within_one_second(server, second, operator, worker, other, fault):
    second_client, key, secret = (
        connect_to_server(second, worker),
        create_unique_name("SETTING").replace("-", "_"),
        create_unique_name("a-secret-value"),
    )
    read_config = "return ctx.stdlib.Redacted.value(ctx.swarm.config.get(args))"

    def set_value(value):
        retry_on_timeout(lambda: worker.call_tool("script-upsert", name="s", source=f"export default () => '{value}';"))
        operator.call_tool("set-config", scope="global", key=key, value=value)

    def read_state():
        echoed = second_client.evaluate_script("return args", secret)
        revoked = connect_to_server(second, other).request("GET", "/api/me").status_code == 401
        script_result = second_client.request_json("POST", "/api/scripts/run", {"name": "s"})["result"]
        return script_result, second_client.evaluate_script(read_config, key), echoed, revoked

    set_value("old")
    time.sleep(1)
    assert read_state() == ("old", "old", secret, False)
    guard = InstalledExtension(operator, build_bundle('api.on("pre.task.create", () => block("Not now."));'))
    with fault(second):
        set_value("new")
        operator.call_tool("set-config", scope="global", key=f"{key}_2", value=secret, isSecret=True)
        operator.request_json("DELETE", f"/api/agents/{other.id}/token")
        guard.enable()
    time.sleep(1)  # A fixed delay: a server that is further behind must bypass its caches.
    try:
        assert post_task(second_client, "x", agentId=worker.id).status_code == 422
        assert read_state() == ("new", "new", f"[REDACTED:config:{key}_2]", True)
    finally:
        guard.post("disable")


def test_schedule_firing_passes_a_guard_that_the_other_server_enabled(pair, operator):
    first, second = pair
    name = create_unique_name("guarded")
    guard = InstalledExtension(operator, build_bundle('api.on("pre.task.create", (event) => block(event.origin));'))
    fields = {"name": name, "taskTemplate": name, "scheduleType": "one_time", "delayMs": 1500}
    with psycopg.connect(first.settings["database"]) as connection:
        with drop_notifications(second):
            guard.enable()
            runs_path = f"/api/schedules/{operator.request_json('POST', '/api/schedules', fields)['id']}/runs"
            first.stop()
            connection.execute("LOCK TABLE extension_versions")
        time.sleep(4)  # The firing becomes due on `second` while the lock keeps it from loading the guard.
    try:
        (run,) = wait_until(lambda: second.operator.request("GET", runs_path).json().get("runs"))
        assert run["status"] == "failed"
        assert second.operator.request_json("GET", "/api/tasks", params={"search": name})["tasks"] == []
    finally:
        first.start()
        guard.post("disable")


@with_and_without_notifications
def test_long_poll_is_woken_by_a_write_on_the_other_server(second, operator, worker, fault):
    second_client = connect_to_server(second, worker)
    with ThreadPoolExecutor() as threads:
        polling = threads.submit(second_client.request_json, "GET", "/api/poll?waitMs=55000")
        wait_until(lambda: worker.request_json("GET", "/api/me").get("lastActivityAt"))
        with fault(second):
            task = post_task(operator, "x", agentId=worker.id).json()
        assert polling.result()["trigger"]["taskId"] == task["id"]
    worker.request_json("POST", f"/api/tasks/{task['id']}/finish", {"status": "completed"})


def test_claims_post_events_and_idempotent_writes_happen_once(pair, operator):
    tag, hooks = (
        create_unique_name("can"),
        'api.on("post.task.completed", async (_, ctx) => { await ctx.state.incr("received"); });',
    )
    extension = InstalledExtension(operator, build_bundle(hooks)).enable()
    workers = [connect_to_server(server, pair[0].add_agent(capabilities=[tag])) for server in pair * 2]
    time.sleep(1)

    def process_tasks(worker):
        for number in range(12):
            fields = {"requiredCapabilities": [tag], "idempotencyKey": f"{tag}-{number}"}
            assert post_task(worker.server.operator, f"{tag} {number}", **fields).is_success
        claimed = []
        while trigger := worker.request_json("GET", "/api/poll")["trigger"]:
            worker.request_json("POST", f"/api/tasks/{trigger['taskId']}/finish", {"status": "completed"})
            claimed.append(trigger["task"]["task"])
        return claimed

    with ThreadPoolExecutor(4) as threads:
        claimed = Counter(
            text for texts in threads.map(process_tasks, workers) for text in texts if text.startswith(tag)
        )
    assert claimed == Counter(f"{tag} {number}" for number in range(12))
    wait_until(
        lambda: (extension.get_state("received") or 0) >= 12 and not has_outbox_rows(operator, "extension.event")
    )
    assert extension.get_state("received") == 12
    extension.post("disable")


def has_outbox_rows(operator, kind):
    lines = operator.request("GET", "/metrics").text.splitlines()
    return any(line.startswith(f'swarmlet_outbox_rows{{kind="{kind}"}}') and float(line.split()[-1]) for line in lines)


def test_schedule_fires_once_per_due_time(worker):
    fields = {"intervalMs": 1000, "taskTemplate": "Tick.", "targetAgentId": worker.id}
    schedule = worker.call_tool("create-schedule", name=create_unique_name("schedule"), **fields)["schedule"]
    path = f"/api/schedules/{schedule['id']}/runs"
    wait_until(lambda: len(worker.request_json("GET", path)["runs"]) >= 3)
    worker.call_tool("update-schedule", name=schedule["name"], enabled=False)
    runs = [
        worker.request_json("GET", f"/api/script-runs/{run['id']}")["run"]
        for run in worker.request_json("GET", path)["runs"]
    ]
    created_tasks = worker.request_json("GET", "/api/tasks", params={"agentId": worker.id})["tasks"]
    assert len({run["trigger"]["dueAt"] for run in runs}) == len(runs) == len(created_tasks)


def test_concurrent_sweeps_resume_a_task_once(pair, operator, worker):
    task = post_task(operator, "x", agentId=worker.id).json()
    assert worker.request_json("GET", "/api/poll")["trigger"]["taskId"] == task["id"]
    time.sleep(0.1)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda server: server.operator.request_json("POST", "/api/heartbeat/sweep"), pair * 2))
    (resumed,) = operator.request_json("GET", "/api/tasks", params={"parentTaskId": task["id"]})["tasks"]
    operator.call_tool("cancel-task", taskId=resumed["id"])


@contextmanager
def kill_server(server):
    server.stop(signal.SIGKILL)
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("stop_server", [pause_server, kill_server])
def test_other_server_finishes_a_run_without_repeating_writes(pair, worker, stop_server):
    first, successor = pair
    with pause_server(successor):
        run = DurableRun(worker, GATED_RUN, GATED_STEP)
        wait_until(lambda: get_counter(worker, "within"))
    run.owner = worker = connect_to_server(successor, worker)
    with stop_server(first):
        worker.request_json("PUT", "/api/kv/go", {"value": True})
        assert run.wait_for_output(60) == successor.url
    final_details = run.get_details(includeCalls=True)
    # Once the first server has finished a new run, its attempt at the old run has ended.
    with pause_server(successor):
        DurableRun(connect_to_server(first, worker), "return 1;").wait_for_output(60)
    assert run.get_details(includeCalls=True) == final_details
    assert [get_counter(worker, key) for key in ("before", "within", "after")] == [1, 1, 1]


def test_events_on_both_servers_reach_a_channel_once_and_follow_ups_share_a_digest(server, second, operator, lead):
    workers = [connect_to_server(instance, server.add_agent()) for instance in (server, second) * 2]
    fail_task(workers[1])  # The second server caches that no channel exists.
    with MockHttpServer() as receiver:
        webhook = Webhook(operator, receiver, events=["task.failed"])
        wait_until(lambda: fail_task(workers[1]) and webhook.list_requests())
        with ThreadPoolExecutor(len(workers)) as pool:
            task_ids = list(pool.map(fail_task, workers * 10))
        webhook.wait_until_idle()
        operator.request_json("DELETE", f"{CHANNELS_PATH}/{webhook.id}")

    delivered_counts = Counter(notification["id"] for notification in webhook.list_notifications())
    assert [delivered_counts[task_id] for task_id in task_ids] == [1] * len(task_ids)
    follow_up_ids = [task["id"] for task_id in task_ids for task in wait_until(partial(lead.list_follow_ups, task_id))]
    assert (len(follow_up_ids), len(set(follow_up_ids))) == (len(task_ids), 1)


def test_claims_on_both_servers_overshoot_a_budget_by_at_most_the_tasks_in_flight(server, second, operator):
    def work_until_refused(connection):
        while (trigger := budgets.poll_task(connection))["type"] == "task_assigned":
            budgets.record_cost(connection, 1, taskId=trigger["taskId"])
            connection.request("POST", f"/api/tasks/{trigger['taskId']}/finish", {"status": "completed"})
            claimed_ids.append(trigger["taskId"])

    agent, claimed_ids = server.add_agent(maxTasks=4), []
    connections = [connect_to_server(instance, agent) for instance in (server, second) * 2]
    budgets.poll_task(connections[1])  # The second server caches that no budget exists.
    budgets.set_budget(agent, 0)
    for _ in range(20):
        budgets.send_task(agent)
    assert budgets.poll_task(connections[1])["type"] == "budget_refused"
    budgets.set_budget(agent, 10)
    with ThreadPoolExecutor(len(connections)) as pool:
        list(pool.map(work_until_refused, connections))

    assert len(set(claimed_ids)) == len(claimed_ids) == budgets.get_budget(agent)["spendUsd"]
    assert 10 <= len(claimed_ids) < 10 + len(connections)
