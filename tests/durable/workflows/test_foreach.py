"""The `foreach` node."""

from tests.durable.graphs import assert_definition_error, build_node, run_nodes
from tests.durable.support import build_durable_source, get_counter
from tests.errors import assert_names

TASK_BODY = {
    "type": "agent-task",
    "config": {"template": "Review {{item.id}}, number {{index}}.", "agentId": "{{item.agentId}}"},
}


def build_foreach_node(body, over="{{trigger.items}}", config=None, **fields):
    return build_node("each", "foreach", {"over": over, "itemKey": "id", "body": body, **(config or {})}, **fields)


def build_items(*keys):
    return {"items": [{"id": key} for key in keys]}


def test_items_run_within_concurrency_and_results_keep_their_order(worker):
    node = build_foreach_node(TASK_BODY, config={"concurrency": 2, "failurePolicy": "collect-outcomes"})
    run = run_nodes(worker, node, data=build_items("a", "b.1", "c", "d"))
    task_id = run.wait_for_step("each.b.1")["taskId"]
    run.wait_for_step("each.a")
    assert worker.request_json("GET", f"/api/tasks/{task_id}")["task"] == "Review b.1, number 1."
    assert run.list_nodes() == [("each", "waiting", 0), ("each#a", "waiting", 0), ("each#b.1", "waiting", 0)]
    run.finish_task("each.b.1", "second")
    run.finish_task("each.c", status="failed", failureReason="no access")
    worker.call_tool("cancel-task", taskId=run.wait_for_step("each.d")["taskId"])
    run.finish_task("each.a", "first")
    output = run.wait_for_output()["each"]
    results = output.pop("results")
    assert output == {"okCount": 2, "failedCount": 2, "cancelledCount": 1}
    statuses = {result["itemKey"]: result["status"] for result in results}
    assert list(statuses.items()) == [("a", "completed"), ("b.1", "completed"), ("c", "failed"), ("d", "cancelled")]
    assert [result["output"]["taskOutput"] for result in results[:2]] == ["first", "second"]
    assert_names(results[2]["output"]["error"], "no access")


def test_failed_item_cancels_the_others_and_a_retry_keeps_completed_items(worker):
    run = run_nodes(worker, build_foreach_node(TASK_BODY), data=build_items("a", "b", "c"))
    first_task_id, open_task_id = run.finish_task("each.a", "done"), run.wait_for_step("each.c")["taskId"]
    run.finish_task("each.b", status="failed", failureReason="no access")
    assert_names(run.wait_for_error(), "no access")
    assert worker.request_json("GET", f"/api/tasks/{open_task_id}")["status"] == "cancelled"
    assert run.list_nodes()[0] == ("each", "failed", 0)
    run.retry()
    task_ids = [first_task_id, run.finish_task("each.b"), run.finish_task("each.c")]
    assert [result["output"]["taskId"] for result in run.wait_for_output()["each"]["results"]] == task_ids


def test_retry_applies_to_each_item_and_constant_items_may_name_the_script(worker):
    source = "if ((await ctx.swarm.kv_incr({ key: args.key })).data.value < args.needs) throw new Error('again');"
    worker.call_tool("script-upsert", name="count", source=build_durable_source(source))
    over = [
        {"id": "#" * 100, "script": "count", "args": {"key": "first", "needs": 1}},
        {"id": "b", "script": "count", "args": {"key": "second", "needs": 2}},
    ]
    body = {"type": "swarm-script", "config": {"scriptName": "{{item.script}}", "args": "{{item.args}}"}}
    output = run_nodes(worker, build_foreach_node(body, over, retry={"baseDelayMs": 0})).wait_for_output()["each"]
    assert [result["itemKey"] for result in output["results"]] == ["#" * 100, "b"]
    assert (get_counter(worker, "first"), get_counter(worker, "second")) == (1, 2)
    assert_definition_error(worker, build_foreach_node(body), "config.body.config.scriptName")
    assert_definition_error(worker, build_foreach_node(body, [{"id": "a", "script": "absent"}]), "absent")


def test_over_must_be_a_list_of_objects_with_unique_keys(worker):
    node = build_foreach_node(TASK_BODY)
    empty_output = run_nodes(worker, node, data=build_items()).wait_for_output()
    assert empty_output == {"each": {"results": [], "okCount": 0, "failedCount": 0}}
    assert_names(run_nodes(worker, node, data=build_items("a", "a")).wait_for_error(), "over", "`a`")
    assert_names(run_nodes(worker, node, data=build_items("a", 7)).wait_for_error(), "over.1.id")
    assert_names(run_nodes(worker, node).wait_for_error(), "over")


def test_invalid_body_is_rejected_on_save(worker):
    assert_definition_error(worker, build_foreach_node({"type": "foreach", "config": {}}), "config.body")
    assert_definition_error(worker, build_foreach_node({"type": "agent-task"}), "config.body.config")
    body = {"type": "agent-task", "config": {"template": "{{itme.id}}"}}
    assert_definition_error(worker, build_foreach_node(body), "itme", "item")
