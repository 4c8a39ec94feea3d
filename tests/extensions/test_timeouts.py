"""Handlers that exceed their timeout, on a server with a timeout of 1 s."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import BOTH_DATABASES, create_database
from tests.extensions.support import post_task
from tests.harness import Server, wait_until

pytestmark = [pytest.mark.one_database, pytest.mark.slow]


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def extension_server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory), extension_timeout_seconds=1) as server:
        yield server


def test_busy_loop_is_one_failure_and_concurrent_events_are_resent(server, operator, install):
    extension = install("""
      api.on("pre.task.create", async (e, ctx) => {
        if (e.description === "spin") for (;;);
        if (await ctx.state.incr("sends") === 1) await new Promise((done) => setTimeout(done, 60_000));
        return modify({ priority: 9 });
      });
    """).enable()
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(post_task, operator, "wait")
        wait_until(lambda: extension.get_state("sends"))
        assert post_task(operator, "spin").json()["code"] == "guard_failed"
        assert waiting.result().json()["priority"] == 9
    assert sorted(run["action"] for run in extension.list_runs()) == ["modify", "timeout"]


def test_only_the_hanging_event_of_a_batch_fails(operator, install):
    extension = install("""
      api.on("pre.task.create", (e) => {
        if (e.description === "spin") for (;;);
        for (const end = Date.now() + 50; Date.now() < end;);
        return modify({ priority: e.description.length });
      });
    """).enable()
    texts = ["a", "b\nb", "c\0c\n", "spin", "ddddd", "eeeeee"]
    with ThreadPoolExecutor(len(texts)) as threads:
        tasks = list(threads.map(lambda text: post_task(operator, text).json(), texts))
    assert [task.get("priority") or task["code"] for task in tasks] == [1, 3, 4, "guard_failed", 5, 6]
    assert [run["subject"] for run in extension.list_runs() if run["action"] != "modify"] == ["spin"]


def test_timed_out_handler_is_signalled_and_cannot_write(operator, install):
    extension = install("""
      let late = "";
      api.on("pre.task.create", async (e, ctx) => {
        if (e.description === "report") return block(late);
        await new Promise((done) => ctx.signal.addEventListener("abort", done));
        await ctx.state.set("late", 1).catch((error) => late = error.name);
      });
    """).enable()
    assert post_task(operator, "slow").json()["code"] == "guard_failed"
    assert (post_task(operator, "report").json()["error"], extension.get_state("late")) == (
        "ExtensionAbortedError",
        None,
    )


def test_python_handler_is_cancelled_at_its_timeout_and_cannot_write_afterwards(operator, enable_handler):
    body = """
        if event["description"] == "check":
            return block(" ".join(steps))
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            steps.append("cancelled")
            await ctx.state.set("late", 1)
            steps.append("written")"""
    extension = enable_handler(body, prelude="steps: list[str] = []\n")
    post_task(operator, "sleep")
    post_task(operator, "check")
    runs = wait_until(lambda: len(runs := extension.list_runs()) == 2 and runs)
    assert (runs[0]["action"], runs[1]["message"], extension.get_state("late")) == ("timeout", "cancelled", None)


@pytest.mark.parametrize("loop_body", ["pass", "time.sleep(1)", "await asyncio.sleep(0)"])
def test_endless_python_handler_fails_and_the_next_event_is_handled(operator, enable_handler, loop_body):
    body = f"while event['description'] == 'spin':\n    {loop_body}\nreturn modify(priority=9)"
    extension = enable_handler(body, options=", onError='continue'")
    assert [post_task(operator, text).json()["priority"] for text in ("spin", "next")] == [50, 9]
    assert wait_until(extension.list_runs)[0]["action"] == "timeout"
