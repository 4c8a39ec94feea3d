"""The events that features declare in the catalog, as an extension receives them."""

import json

import pytest

from swarmlet.core.events import MAX_CAUSES
from tests.durable.graphs import build_task_node, create_workflow, trigger_workflow
from tests.durable.support import DurableRun, build_durable_source
from tests.errors import assert_names
from tests.extensions.support import post_task
from tests.harness import create_unique_name, wait_until
from tests.swarm.apps.support import App

pytestmark = pytest.mark.slow


@pytest.fixture
def record_events(install):
    """Return a function that enables an extension, which logs the events `names` and has the handlers in `body`."""

    def enable(*names, body=""):
        logging_handlers = f"""
          for (const name of {json.dumps(names)} as const) {{
            api.on(name, (event: any, ctx: any) => ctx.log.info(JSON.stringify([name, event])), {{ priority: 0 }});
          }}"""
        return install(logging_handlers + body).enable()

    return enable


def wait_for_events(extension, name, subject, count=1):
    """Return the payloads of the event `name` that contain the text `subject`, once there are `count`."""

    def list_payloads():
        events = [json.loads(line) for line in extension.wait_for_log_lines() if subject in line]
        payloads = [payload for event_name, payload in events if event_name == name]
        return len(payloads) >= count and payloads

    return wait_until(list_payloads, 30)


def create_schedule(operator, **fields):
    defaults = {"name": create_unique_name("schedule"), "taskTemplate": "Report"}
    return operator.request_json("POST", "/api/schedules", defaults | fields)


def test_task_events_report_status_changes_releases_and_blocks(operator, worker, record_events):
    extension = record_events(
        "post.task.updated",
        "post.task.unassigned",
        "post.task.blocked",
        body='api.on("pre.task.create", (e) => e.description === "Forbidden" ? block("Not today") : undefined);',
    )
    task_id = post_task(operator, "Work", agentId=worker.id).json()["id"]
    worker.call_tool("task-action", taskId=task_id, action="release")
    operator.request_json("POST", f"/api/tasks/{task_id}/cancel")
    dry_run = worker.run_script('await ctx.swarm.task_send({ task: "Forbidden" });', dryRun=True)
    assert "Not today" in json.dumps(dry_run)
    assert post_task(worker, "Forbidden", contextKey="release").status_code == 422

    updates = wait_for_events(extension, "post.task.updated", task_id, 3)
    assert [(event["before"]["status"], event["after"]["status"]) for event in updates] == [
        (None, "pending"),
        ("pending", "unassigned"),
        ("unassigned", "cancelled"),
    ]
    (unassigned,) = wait_for_events(extension, "post.task.unassigned", task_id)
    assert unassigned["task"]["agentId"] is None
    assert wait_for_events(extension, "post.task.blocked", "Forbidden") == [
        {
            "extension": {"id": extension.get_record()["id"], "name": extension.name},
            "reason": "Not today",
            "origin": "rest",
            "source": "api",
            "requester": {"agentId": worker.id},
            "context": {"contextKey": "release"},
            "description": "Forbidden",
        }
    ]


def test_memory_writes_can_be_blocked_and_changes_omit_private_text(worker, record_events):
    guard = """api.on("pre.memory.write", (e) =>
      e.content?.includes("rumor") || (e.operation === "delete" && e.target.tags?.length) ? block("No") : undefined);"""
    extension = record_events("pre.memory.write", "post.memory.changed", "post.memory.rated", body=guard)
    (memory_id,) = worker.call_tool("memory-store", content="A fact")["memoryIds"]
    (shared_id,) = worker.call_tool("memory-store", content="Shared", scope="swarm", tags=["keep"])["memoryIds"]
    errors = [
        worker.call_tool_expecting_error("memory-store", content="A rumor"),
        worker.call_tool_expecting_error(
            "memory-edit", memoryId=memory_id, mode="exact", oldString="fact", newString="rumor"
        ),
        worker.call_tool_expecting_error("memory-delete", memoryId=shared_id),
    ]
    assert [error["code"] for error in errors] == ["blocked"] * 3
    for _ in range(2):
        worker.call_tool("memory-edit", memoryId=memory_id, content="A corrected fact")
    worker.call_tool("memory_rate", id=memory_id, useful=False)
    worker.call_tool("memory-delete", memoryId=memory_id)

    changes = wait_for_events(extension, "post.memory.changed", memory_id, 3)
    assert [event["changeId"].removeprefix(memory_id) for event in changes] == [":stored", ":v2", ":deleted"]
    assert "fact" not in json.dumps(changes)
    assert wait_for_events(extension, "post.memory.changed", shared_id)[0]["memory"]["name"] == "Shared"
    (rated,) = wait_for_events(extension, "post.memory.rated", memory_id)
    assert (rated["ratings"][0]["signal"], rated["actorAgentId"]) == (-1, worker.id)
    edit = wait_for_events(extension, "pre.memory.write", memory_id)[0]
    assert (edit["content"], edit["writer"]) == ("A rumor", {"agentId": worker.id, "isLead": False, "origin": "mcp"})


def test_a_memory_that_changes_while_hooks_run_is_not_edited(worker, install):
    (memory_id,) = worker.call_tool("memory-store", content="First", scope="swarm")["memoryIds"]
    install("""api.on("pre.memory.write", async (e, ctx) => {
      if (e.writer.origin !== "extension") await ctx.swarm.memory_edit({ memoryId: e.target.id, content: "Second" });
    });""").enable()

    error = worker.call_tool_expecting_error("memory-edit", memoryId=memory_id, content="Third")

    assert error["code"] == "version_conflict"
    assert worker.call_tool("memory-get", memoryId=memory_id)["memory"]["content"] == "Second"


def test_row_events_have_the_changed_columns_and_skip_an_update_without_changes(worker, record_events):
    extension = record_events("post.app.row.created", "post.app.row.updated", "post.app.row.deleted")
    app = App(worker, {"title": {"kind": "string"}, "owner": {"kind": "string"}})
    (row,) = app.create_rows({"title": "Crash"})
    for _ in range(2):
        worker.request_json("PATCH", f"{app.path}/{row['id']}", {"values": {"title": "Crash", "owner": "qa"}})
    worker.request_json("DELETE", f"{app.path}/{row['id']}")

    (deleted,), (updated,), (created,) = (
        wait_for_events(extension, f"post.app.row.{name}", row["id"]) for name in ("deleted", "updated", "created")
    )
    identity = {"appId": app.id, "model": "bug", "rowId": row["id"]}
    assert created == identity | {"op": "created", "before": None, "after": row, "changed": ["title"]}
    assert (updated["before"], updated["after"]["owner"], updated["changed"]) == (row, "qa", ["owner"])
    assert (deleted["before"]["owner"], deleted["after"]) == ("qa", None)


def test_a_blocked_firing_starts_nothing_and_counts_no_failure(operator, record_events):
    guard = 'api.on("pre.schedule.fire", (e) => e.schedule.tags.includes("frozen") ? block("Freeze") : undefined);'
    extension = record_events("post.schedule.fired", body=guard)
    timed = create_schedule(operator, scheduleType="one_time", delayMs=50, tags=["frozen"])
    manual = create_schedule(operator, cronExpression="0 0 1 1 *", tags=["frozen"])
    allowed = create_schedule(operator, cronExpression="0 0 1 1 *")

    response = operator.request("POST", f"/api/schedules/{manual['id']}/run")
    task = operator.request_json("POST", f"/api/schedules/{allowed['id']}/run")["task"]

    assert (response.status_code, response.json()["code"]) == (422, "blocked")
    for schedule, trigger in ((timed, "timer"), (manual, "manual")):
        (event,) = wait_for_events(extension, "post.schedule.fired", schedule["id"])
        assert (event["trigger"], event["outcome"], event["reason"]) == (trigger, "blocked", "Freeze")
        (run,) = operator.request_json("GET", f"/api/schedules/{schedule['id']}/runs")["runs"]
        assert run["status"] == "cancelled"
        assert_names(run["error"], extension.name, "Freeze")
        assert operator.request_json("GET", f"/api/schedules/{schedule['id']}")["consecutiveErrors"] == 0
        assert operator.call_tool("get-tasks", scheduleId=schedule["id"])["total"] == 0
    (event,) = wait_for_events(extension, "post.schedule.fired", allowed["id"])
    assert (event["outcome"], event["taskId"]) == ("dispatched", task["id"])


def test_run_events_report_failed_runs_and_finished_workflows(operator, worker, record_events):
    extension = record_events("post.run.failed", "post.workflow.run.finished")
    run = DurableRun(worker, 'throw new Error("No disk");')
    workflow = create_workflow(operator, build_task_node("work"), cooldown={"hours": 1})
    cancelled_id, skipped_id = (trigger_workflow(operator, workflow).id for _ in range(2))
    operator.request_json("POST", f"/api/workflow-runs/{cancelled_id}/cancel")

    (failure,) = wait_for_events(extension, "post.run.failed", run.id)
    assert (failure["status"], failure["agentId"]) == ("failed", worker.id)
    assert "No disk" in failure["error"]
    finished = wait_for_events(extension, "post.workflow.run.finished", workflow["id"], 2)
    assert {event["runId"]: event["status"] for event in finished} == {cancelled_id: "cancelled", skipped_id: "skipped"}


def test_a_handler_that_relaunches_each_failed_run_stops_at_the_loop_limit(worker, install):
    source = build_durable_source('throw new Error("Relaunch me");')
    extension = install(f"""api.on("post.run.failed", async (e, ctx) => {{
      if (!e.error?.includes("Relaunch me")) return;
      const response = await ctx.swarm.script_launchRun({{ source: {json.dumps(source)} }});
      ctx.log.info(`${{ctx.event.causes.length}} ${{response.success}}`);
    }});""").enable()

    DurableRun(worker, source=source)

    lines = extension.wait_for_log_lines(MAX_CAUSES + 2)
    assert lines[:MAX_CAUSES] == [f"{cause_count} true" for cause_count in range(MAX_CAUSES)]
    assert lines[-1] == f"{MAX_CAUSES} false"


def test_a_modify_for_a_block_only_event_fails_the_handler(worker, enable_handler):
    extension = enable_handler('return modify({"content": "Other"})', event="pre.memory.write")

    assert worker.call_tool_expecting_error("memory-store", content="A fact")["code"] == "guard_failed"
    assert_names(wait_until(extension.list_runs)[0]["message"], "pre.memory.write")
