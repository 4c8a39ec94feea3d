import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.connections.mock_http_server import DISCONNECT, MockResponse
from tests.errors import assert_names
from tests.harness import create_unique_name
from tests.scripts.journal.support import get_kv_value, list_effect_statuses, list_tasks_with_prefix

pytestmark = pytest.mark.slow

TWO_TASKS = {
    "typescript": """export default async function (args, ctx) {
        const ids = [];
        for (const n of [1, 2]) {
          const task = `${args} ${n} ${new Date().toISOString()} ${Math.random()} ${crypto.randomUUID()}`;
          ids.push((await ctx.swarm.task_send({task})).data.task.id);
          await new Promise((wake) => setTimeout(wake, 3));
        }
        return mistake;
    }""",
    "python": """import asyncio, random, time
from datetime import datetime

async def main(args, ctx):
    ids = []
    for n in (1, 2):
        sent = await ctx.swarm.task_send(task=f"{args} {n} {datetime.now()} {time.time()} {random.random()}")
        ids.append(sent["task"]["id"])
        await asyncio.sleep(0.003)
    return mistake
""",
}
COUNT = 'await ctx.swarm.kv_incr({key: "count"});'


@pytest.mark.parametrize("language", TWO_TASKS)
def test_resume_does_not_resend_tasks_with_random_content(worker, language):
    marker, source = create_unique_name("task"), TWO_TASKS[language]
    failed = worker.call_tool_expecting_error("script-run", source=source, args=marker, language=language)
    assert "resumeFrom" in failed["message"]
    assert list_effect_statuses(failed["data"]) == [("task_send", "done")] * 2
    resumed = worker.call_tool(
        "script-run", source=source.replace("mistake", "ids"), resumeFrom=failed["data"]["runId"]
    )
    tasks = [worker.request_json("GET", f"/api/tasks/{item}")["task"] for item in resumed["data"]["result"]]
    assert len(tasks) == 2
    assert list_tasks_with_prefix(worker, marker) == tasks


def test_independent_runs_get_different_random_values(worker):
    draw = "return [Math.random(), Math.random(), crypto.randomUUID(), crypto.randomUUID()]"
    assert len({*worker.evaluate_script(draw), *worker.evaluate_script(draw)}) == 8


def test_writes_match_in_any_order_and_by_occurrence(worker):
    other = 'await ctx.swarm.kv_incr({key: "other"});'
    failed = worker.run_script(f"{COUNT} {COUNT} {other} throw 1")
    worker.evaluate_script(other + COUNT * 3, resumeFrom=failed["runId"])
    assert (get_kv_value(worker, "count"), get_kv_value(worker, "other")) == (3, 1)


def test_deleting_a_missing_key_is_not_repeated(worker):
    script = 'const {status} = await ctx.swarm.kv_del({key: "a"}); await ctx.swarm.kv_set({key: "a", value: 1});'
    failed = worker.run_script(f"{script} throw 1")
    assert list_effect_statuses(failed) == [("kv_delete", "done"), ("kv_set", "done")]
    assert (
        worker.evaluate_script(f"{script} return status", resumeFrom=failed["runId"]),
        get_kv_value(worker, "a"),
    ) == (
        404,
        1,
    )


def test_concurrent_resumes_repeat_no_write(worker):
    first = worker.run_script(f"{COUNT} throw 1")
    second = worker.run_script("throw 1", resumeFrom=first["runId"])
    assert second["effects"] == [{"op": "kv_incr", "args": {"key": "count"}, "status": "done", "reused": True}]
    third = worker.run_script(f"{COUNT * 2} throw 1", resumeFrom=second["runId"])
    source = f"export default async (_, ctx) => {{ {COUNT * 3} }}"
    with ThreadPoolExecutor(3) as threads:
        responses = threads.map(
            lambda run: worker.request("POST", "/api/scripts/run", {"source": source, "resumeFrom": run["runId"]}),
            (first, second, third),
        )
    assert {item.json().get("code") for item in responses} <= {None, "resume_in_progress"}
    assert get_kv_value(worker, "count") == 3


def test_a_changed_write_stops_the_run_even_if_caught(worker):
    failed = worker.run_script('await ctx.swarm.kv_set({key: "a", value: 1}); throw 1')
    changed = f'await ctx.swarm.kv_set({{key: "a", value: 2}}).catch(() => {{}}); try {{ {COUNT} }} catch {{}}'
    stopped = worker.run_script(changed, resumeFrom=failed["runId"])
    assert (stopped["runtimeError"]["name"], "result" in stopped) == ("ResumeStopped", False)
    assert "onUnmatched" in stopped["message"]
    assert (get_kv_value(worker, "a"), get_kv_value(worker, "count")) == (1, None)
    worker.evaluate_script(changed, resumeFrom=stopped["runId"], onUnmatched="continue")
    assert (get_kv_value(worker, "a"), get_kv_value(worker, "count")) == (2, 1)


def test_new_write_first_in_a_batch_does_not_stop_the_resume(worker):
    batch = "await Promise.all(args.map((key: string) => ctx.swarm.kv_incr({key})));"
    failed = worker.run_script(f"{batch} throw 1", ["a", "b"])
    worker.evaluate_script(batch, ["new", "b", "a"], resumeFrom=failed["runId"])
    assert [get_kv_value(worker, key) for key in ("new", "a", "b")] == [1, 1, 1]


def test_resume_resends_failed_requests_and_unknown_ones_only_with_repeat(worker, remote):
    urls = [
        remote.set_responses("/refused", MockResponse(status=503), MockResponse("later")),
        remote.set_responses("/made", MockResponse("first"), MockResponse("second")),
        remote.set_responses("/lost", DISCONNECT, MockResponse("found")),
    ]
    script = """const texts = [], headers = {Authorization: `Bearer ${performance.now()}`};
        for (const url of args) texts.push(await (await fetch(url, {method: "POST", headers})).text());
        return texts"""
    failed = worker.run_script(script, urls)
    stopped = worker.request_json("POST", "/api/scripts/run", {"resumeFrom": failed["runId"]})
    assert_names(stopped["runtimeError"]["message"], "fetch", "onUnknown")
    assert worker.evaluate_script(script, resumeFrom=stopped["runId"], onUnknown="repeat") == [
        "later",
        "first",
        "found",
    ]
    assert [remote.count_requests(path) for path in ("/refused", "/made", "/lost")] == [2, 1, 2]


def test_files_and_the_writes_of_a_nested_script_are_not_repeated(worker):
    script = """await ctx.sh("echo $RANDOM > /tmp/x; echo line >> /afs/private/log");
        const child = await ctx.swarm.script_run({source: `export default async (_, ctx) => {
          await ctx.swarm.kv_incr({key: Date.now() + crypto.randomUUID()}); ENDING }`});
        if (!child.success) throw new Error(child.data.runId);
        return await ctx.fs.readFile("/afs/private/log")"""
    failed = worker.run_script(script.replace("ENDING", "throw 1"))
    child = worker.call_tool_expecting_error("script-run", resumeFrom=failed["runtimeError"]["message"])
    assert failed["runId"] in child["message"]
    assert worker.evaluate_script(script.replace("ENDING", ""), resumeFrom=failed["runId"]) == "line\n"
    assert [entry["value"] for entry in worker.call_tool("kv-list")["entries"]] == [1]


def test_resume_reapplies_the_scratch_side_of_a_move(worker):
    worker.evaluate_script("await ctx.sh('mkdir -p private/inbox; echo //4A | base64 -d > private/inbox/mail')")
    script = """await ctx.sh("mv private/inbox /tmp/taken; echo reply > /tmp/draft");
        await ctx.fs.mv("/tmp/draft", "/afs/private/sent");
        throw new Error((await ctx.sh("base64 /tmp/taken/mail; ls /tmp; ls private")).stdout)"""
    first = worker.run_script(script)
    second = worker.run_script(script, resumeFrom=first["runId"])
    third = worker.run_script(script, resumeFrom=second["runId"], dryRun=True)
    assert [run["runtimeError"]["message"] for run in (first, second, third)] == ["//4A\ntaken\nsent\n"] * 3


def test_dry_run_of_a_resume_lists_the_remaining_writes(worker):
    failed = worker.run_script(f"{COUNT} throw 1")
    dry_run = worker.run_script(COUNT * 2, resumeFrom=failed["runId"], dryRun=True)
    assert (list_effect_statuses(dry_run), get_kv_value(worker, "count")) == (
        [("kv_incr", "done"), ("kv_incr", "planned")],
        1,
    )
    worker.evaluate_script(COUNT * 2, resumeFrom=failed["runId"])
    assert get_kv_value(worker, "count") == 2


def test_only_the_owner_resumes(worker, other, lead, operator):
    run_id = worker.run_script(f"{COUNT} throw 1")["runId"]
    for caller in (other, lead, operator):
        assert caller.request("POST", "/api/scripts/run", {"resumeFrom": run_id}).status_code == 403
    assert worker.request("POST", "/api/scripts/run", {"resumeFrom": "no-such-run"}).status_code == 404


def test_a_python_script_reads_the_real_clock(worker):
    source = "import time\n\nasync def main(args, ctx):\n    return time.time()"
    before = time.time() - 0.001
    assert before <= worker.call_tool("script-run", source=source, language="python")["data"]["result"] <= time.time()
