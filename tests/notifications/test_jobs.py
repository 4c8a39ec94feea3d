"""Which events a channel receives, and how deliveries are signed, redacted, retried and grouped."""

import base64
import hashlib
import hmac
import json
import math
import signal
import threading
import time

import pytest

from swarmlet.durable.schedules.jobs import FAILURE_DELAY_MINUTES
from swarmlet.notifications.jobs import BURST_SIZE, MAX_DELIVERY_SIZE
from tests.connections.mock_http_server import DISCONNECT, MockResponse, build_redirect
from tests.durable.support import DurableRun, build_durable_source
from tests.errors import assert_names
from tests.extensions.support import InstalledExtension, build_python_bundle, build_python_source
from tests.harness import Server, create_unique_name, wait_until
from tests.notifications.support import CHANNELS_PATH, Webhook, create_channel, fail_task, get_channel
from tests.slack.mock import generate_slack_id
from tests.surfaces.dashboard.support import DashboardClient
from tests.swarm.changes.support import Remote

pytestmark = pytest.mark.slow


def test_a_failed_task_is_delivered_signed_and_redacted(server, operator, worker, webhook):
    secret = create_unique_name("a-secret-value")
    operator.request_json("PUT", "/api/config", {"scope": "global", "key": "KEY", "value": secret, "isSecret": True})

    task_id = fail_task(worker, "Deploy\nthe site", f"{'x' * 490} {secret} {webhook.channel['secret']}")

    (notification,) = webhook.wait_for_notifications(task_id)
    assert notification | {"at": None, "detail": None} == {
        "event": "post.task.failed",
        "id": task_id,
        "summary": "Task failed: Deploy the site",
        "url": f"{server.url}/tasks/{task_id}",
        "at": None,
        "detail": None,
    }
    assert notification["detail"].startswith(f"{'x' * 490} [REDACTED")
    (request,) = webhook.list_requests()
    delivery_id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
    key = base64.b64decode(webhook.channel["secret"].removeprefix("whsec_"))
    digest = hmac.new(key, b".".join([delivery_id.encode(), timestamp.encode(), request.body]), hashlib.sha256).digest()
    assert request.headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()
    assert json.loads(request.body)["id"] == delivery_id


def test_a_default_channel_gets_failed_runs_and_firings_stalls_and_failing_extensions(
    server, operator, worker, webhook
):
    stalled_id = worker.request_json("POST", "/api/tasks", {"task": "Stall", "agentId": worker.id})["id"]
    worker.request_json("GET", "/api/poll")
    run = DurableRun(worker, 'throw new Error("No disk");')
    bundle = build_python_bundle(build_python_source('raise ValueError("Broken hook")'))
    extension = InstalledExtension(operator, bundle).enable()
    for _ in range(2):
        operator.request("POST", "/api/tasks", {"task": "Work"})
    wait_until(lambda: extension.get_record()["status"] == "auto-disabled")
    extension.post("disable")
    bundle = build_python_bundle(build_python_source('if event["origin"] == "schedule":\n    return block("Closed")'))
    guard = InstalledExtension(operator, bundle).enable()
    fields = {"name": create_unique_name("nightly"), "taskTemplate": "Report", "cronExpression": "0 0 1 1 *"}
    schedule = operator.request_json("POST", "/api/schedules", fields)
    firing_id = operator.request("POST", f"/api/schedules/{schedule['id']}/run").json()["runId"]
    guard.post("disable")

    extension_id, dashboard = extension.get_record()["id"], DashboardClient(server).sign_in()
    for subject_id, event, path, names in [
        (run.id, "post.run.failed", "/runs", ["No disk"]),
        (firing_id, "post.run.failed", "/runs", [schedule["name"], "Closed"]),
        (stalled_id, "post.task.stalled", "/tasks", ["Stall"]),
        (extension_id, "post.extension.failed", "/settings/extensions", [extension.name, "Broken hook"]),
    ]:
        notification = webhook.wait_for_notifications(subject_id)[0]
        assert (notification["event"], notification["url"]) == (event, f"{server.url}{path}/{subject_id}")
        assert_names(f"{notification['summary']} {notification['detail']}", *names)
        assert dashboard.get(notification["url"]).status_code == 200
    assert "disabled" in webhook.wait_for_notifications(extension_id, 2)[1]["summary"]


def test_a_default_channel_gets_questions_budget_stops_and_pending_reviews(
    server, operator, worker, other, webhook, tmp_path
):
    question = {"id": "ship", "type": "approval", "label": "Ship it?"}
    request_id = worker.call_tool("request-human-input", title="Release", questions=[question])["requestId"]
    operator.request_json("PUT", f"/api/budgets/agent/{other.id}", {"dailyBudgetUsd": 0})
    refused_id = operator.request_json("POST", "/api/tasks", {"task": "Work", "agentId": other.id})["id"]
    assert other.request_json("GET", "/api/poll")["trigger"]["type"] == "budget_refused"
    with Remote(server, tmp_path) as remote:
        task_id = remote.send_task(worker)
        # Without a session, this server supersedes the task if git takes more than a second.
        worker.request_json("POST", "/api/active-sessions", {"taskId": task_id, "triggerType": "task_assigned"})
        checkout = remote.open_checkout(worker, task_id)
        checkout.commit_files({"README.md": "Changed\n"})
        checkout.store_checkpoint(isFinal=True)
        checkout.report_completion()
        change_id = checkout.get_diff()["id"]

        dashboard = DashboardClient(server).sign_in()
        expected = {request_id: "approval.requested", refused_id: "task.budgetRefused", change_id: "change.ready"}
        for subject_id, event in expected.items():
            (notification,) = webhook.wait_for_notifications(subject_id)
            assert notification["event"] == f"post.{event}"
            assert dashboard.get(notification["url"]).status_code == 200


def test_a_default_channel_is_told_when_failures_disable_a_schedule(server, operator, webhook):
    name = create_unique_name("nightly")
    operator.call_tool(
        "script-upsert", name=name, scope="global", source=build_durable_source('throw new Error("No disk");')
    )
    fields = {"name": name, "targetType": "script", "scriptName": name, "cronExpression": "0 0 1 1 *"}
    schedule_id = operator.request_json("POST", "/api/schedules", fields)["id"]
    path = f"/api/schedules/{schedule_id}"
    for _ in FAILURE_DELAY_MINUTES:
        operator.request("POST", f"{path}/run")

    operator.request_json("PATCH", path, {"cronExpression": "* * * * * *"})

    (notification,) = webhook.wait_for_notifications(schedule_id)
    assert (notification["event"], notification["url"]) == (
        "post.schedule.disabled",
        f"{server.url}/schedules/{schedule_id}",
    )
    assert_names(notification["detail"], "No disk")


def test_a_channel_gets_only_its_events_and_none_from_a_dry_run(operator, worker, receiver, webhook):
    selective = Webhook(operator, receiver, events=["task.completed"])
    task_id = worker.request_json("POST", "/api/tasks", {"task": "Work", "agentId": worker.id})["id"]
    dry_run_body = 'return await ctx.swarm.task_storeProgress({ taskId: args, status: "failed", failureReason: "No" });'
    assert worker.evaluate_script(dry_run_body, task_id, dryRun=True)["success"]
    worker.call_tool("store-progress", taskId=task_id, status="completed", output="Done")
    failed_id = fail_task(worker)

    for channel, expected_id in ((selective, task_id), (webhook, failed_id)):
        channel.wait_until_idle()
        assert [notification["id"] for notification in channel.list_notifications()] == [expected_id]


def test_a_retry_repeats_the_delivery_and_later_notifications_wait_as_one_group(operator, worker, webhook):
    is_receiver_ready = threading.Event()
    webhook.set_responses(DISCONNECT, lambda _: MockResponse(status=200 if is_receiver_ready.is_set() else 503))
    first_id = fail_task(worker)
    wait_until(lambda: "503" in get_channel(operator, webhook.id).get("lastError", ""))
    later_ids = [fail_task(worker) for _ in range(3)]
    assert get_channel(operator, webhook.id)["pendingCount"] == 4

    is_receiver_ready.set()

    channel = webhook.wait_until_idle()
    assert (channel["consecutiveFailures"], channel.get("lastError")) == (0, None)
    *attempts, group = webhook.list_requests()
    assert len(attempts) >= 3
    assert len({(request.headers["webhook-id"], request.body) for request in attempts}) == 1
    assert [entry["id"] for entry in json.loads(group.body)["notifications"]] == later_ids
    assert webhook.list_notifications()[0]["id"] == first_id


def test_a_rejected_body_is_discarded_and_a_redirect_is_not_followed(operator, worker, receiver, webhook):
    webhook.set_responses(build_redirect("/moved"), MockResponse(status=422), MockResponse())
    fail_task(worker)
    assert_names(webhook.wait_until_idle()["lastError"], 422)

    webhook.wait_for_notifications(fail_task(worker))

    assert (len(webhook.list_requests()), receiver.count_requests("/moved")) == (3, 0)


def test_a_storm_is_grouped_and_no_notification_is_lost(operator, worker, webhook):
    started_at = time.monotonic()
    task_ids = [fail_task(worker) for _ in range(30)]
    root_id = worker.request_json("POST", "/api/tasks", {"task": "Root", "agentId": worker.id})["id"]
    dependent = {"task": "Dependent", "dependsOn": [root_id]}
    task_ids += [worker.request_json("POST", "/api/tasks", dependent)["id"] for _ in range(MAX_DELIVERY_SIZE)]
    worker.call_tool("store-progress", taskId=root_id, status="failed", failureReason="No disk")
    webhook.wait_until_idle()

    assert sorted(entry["id"] for entry in webhook.list_notifications()) == sorted([*task_ids, root_id])
    sizes = [len(json.loads(request.body)["notifications"]) for request in webhook.list_requests()]
    assert max(sizes) == MAX_DELIVERY_SIZE
    # One token per second, and one more delivery for the overflow of the full one.
    assert len(sizes) <= BURST_SIZE + math.ceil(time.monotonic() - started_at) + 1


def test_slack_gets_text_without_markup_once_despite_errors(server, operator, worker):
    slack, channel_id = server.slack, generate_slack_id("C")
    create_channel(operator, type="slack", channelId=channel_id)
    slack.post_failures[channel_id] = ["not_in_channel", 429]

    task_id = fail_task(worker, "<!channel> *now* & <@U123>", "See <https://example.com|the docs>")

    (post,) = wait_until(lambda: slack.list_posts(channel_id))
    assert post["text"].splitlines() == [
        "Task failed: &lt;!channel&gt; *now* &amp; &lt;@U123&gt;",
        "    See &lt;https://example.com|the docs&gt;",
        f"{server.url}/tasks/{task_id}",
    ]
    assert (post["mrkdwn"], post["unfurl_links"], len(slack.attempts[channel_id])) == (False, False, 3)


def test_deleting_a_channel_ends_its_retries(operator, worker, receiver, webhook):
    webhook.set_responses(MockResponse(status=500))
    fail_task(worker)
    wait_until(webhook.list_requests)

    operator.request_json("DELETE", f"{CHANNELS_PATH}/{webhook.channel['name']}")

    wait_until(lambda: 'kind="notification.deliver"' not in operator.request("GET", "/metrics").text)


@pytest.mark.fault_injection
def test_a_delivery_survives_a_crash_and_a_failed_run_is_logged(tmp_path, receiver, capfd):
    with Server(tmp_path) as server:
        webhook = Webhook(server.operator, receiver)
        webhook.set_responses(MockResponse(status=503))
        run = DurableRun(server.add_agent(), 'throw new Error("No disk");')
        wait_until(webhook.list_requests)
        server.stop(signal.SIGKILL)
        webhook.set_responses(MockResponse())
        server.start()

        assert webhook.wait_until_idle()["lastDeliveredAt"]
        assert [notification["id"] for notification in webhook.list_notifications()] == [run.id]
    records = [json.loads(line) for line in capfd.readouterr().err.splitlines() if run.id in line]
    assert any(record["level"] == "WARNING" and "No disk" in record["message"] for record in records)
