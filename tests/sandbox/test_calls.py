"""SDK calls, logs, and the conditions that end a run."""

import asyncio

import pytest

from swarmlet.sandbox.execution import TRUNCATION_MARKER, Execution
from swarmlet.sandbox.protocol import MAX_CALLS_IN_FLIGHT, MAX_LOG_BYTES
from tests.errors import assert_names
from tests.sandbox.support import RecordingHost, build_entry

pytestmark = pytest.mark.anyio


async def test_concurrent_calls_are_limited_to_max_calls_in_flight(sandbox, host):
    body = "return await Promise.all(Array.from({ length: 200 }, (_, i) => ctx.swarm.slow([i])))"
    assert await sandbox.run_for_result(build_entry(body), host=host) == [[i] for i in range(200)]
    assert host.max_in_flight_count == MAX_CALLS_IN_FLIGHT


@pytest.fixture
def sent_frames(monkeypatch):
    """The frames with which the server gives the guest its turn."""
    frames, give_turn = [], Execution._give_turn
    monkeypatch.setattr(Execution, "_give_turn", lambda self, frame: (frames.append(frame), give_turn(self, frame)))
    return frames


@pytest.mark.parametrize(("text_length", "frame_count"), [(1, 2), (100_000, 50)])
async def test_concurrent_replies_share_a_frame_unless_they_are_large(sandbox, sent_frames, text_length, frame_count):
    body = """
      const calls = Array.from({ length: 50 }, (_, i) => ctx.swarm.echo([i, "x".repeat(args)]));
      return (await Promise.all(calls)).map(([i, text]) => [i, text.length]);
    """
    assert await sandbox.run_for_result(build_entry(body), args=text_length) == [[i, text_length] for i in range(50)]
    assert len(sent_frames) == frame_count


async def test_each_reply_in_a_batch_is_a_separate_event(sandbox, sent_frames):
    body = """
      const events = [];
      const calls = [ctx.swarm.echo(args), ctx.swarm.reject(), ctx.swarm.fail_write()];
      await Promise.all(calls.map(async (call) => {
        events.push(await call.catch((error) => error.message));
        for (let i = 0; i < 10; i++) await null;
        events.push("end");
      }));
      return events;
    """
    text = 'é\0\n"\\😀'
    failed_write = {"success": False, "data": {"error": "no space"}}
    events = await sandbox.run_for_result(build_entry(body), args=text)
    assert events == [text, "end", "rejected by the server", "end", failed_write, "end"]
    assert len(sent_frames) == 1


async def test_a_reply_does_not_wait_for_a_slower_call(sandbox):
    body = 'ctx.swarm.hook(); await ctx.swarm.echo(); return await ctx.swarm.hook("release")'
    released = asyncio.Event()

    async def wait_or_release(_, args):
        return released.set() if args == "release" else await released.wait()

    host = RecordingHost(wait_or_release)
    await sandbox.run_for_result(build_entry(body), host=host)
    assert host.finished == [("echo", {}), ("hook", "release"), ("hook", {})]


async def test_calls_whose_arguments_exceed_the_limit_together_run_sequentially(sandbox, host):
    body = 'const big = ["a".repeat(33 << 20)]; await Promise.all([ctx.swarm.slow(big), ctx.swarm.slow(big)])'
    await sandbox.run_for_result(build_entry(body), host=host)
    assert (len(host.finished), host.max_in_flight_count) == (2, 1)


async def test_unawaited_calls_finish_before_the_run_ends(sandbox, host):
    assert (
        await sandbox.run_for_result(
            build_entry("ctx.swarm.slow().then(() => ctx.swarm.slow([2])); return 1"), host=host
        )
        == 1
    )
    assert host.finished == [("slow", {}), ("slow", [2])]


async def test_a_call_finishes_although_the_script_throws(sandbox, host):
    await sandbox.run_for_failure(build_entry("ctx.swarm.slow().then(() => ctx.swarm.echo()); throw 1"), host=host)
    assert host.finished == [("slow", {})]


async def test_timers_and_calls_do_not_starve_each_other(sandbox):
    body = """
      const spin = () => { for (const end = Date.now() + 3; Date.now() < end;); };
      setInterval(spin), setInterval(spin);
      return await Promise.all([ctx.swarm.slow([1]), new Promise((resolve) => setTimeout(resolve, 5, 2))])
    """
    assert await sandbox.run_for_result(build_entry(body)) == [[1], 2]


async def test_an_argument_that_is_not_json_rejects_that_call(sandbox):
    body = "const a: any = {}; a.a = a; return await ctx.swarm.echo(a).catch((error) => error.message)"
    assert_names(await sandbox.run_for_result(build_entry(body)), "echo", "JSON")


@pytest.mark.parametrize("call", ["await ctx.swarm.reject()", "      ctx.swarm.reject()"])
async def test_a_rejected_call_has_the_stack_frame_of_its_call_site(sandbox, call):
    failure = await sandbox.run_for_failure(build_entry(f"\n{call}"))
    assert failure.stack == "Error: rejected by the server\n    at default (user-script.ts:2:17)"


@pytest.mark.parametrize("body", ["\nawait ctx.swarm.fail_write()", "\nctx.swarm.fail_write()"])
async def test_an_unread_failed_write_fails_the_run(sandbox, body):
    failure = await sandbox.run_for_failure(build_entry(body))
    assert (failure.kind, failure.message, failure.frames[0].line) == ("eval_error", "fail_write: no space", 2)


@pytest.mark.parametrize("use", ["r.success", "const { data } = r", "return [r]", "structuredClone(r)", "({ ...r })"])
async def test_a_failed_write_that_is_read_does_not_fail_the_run(sandbox, use):
    assert (await sandbox.run_script(build_entry(f"const r = await ctx.swarm.fail_write(); {use}"))).failure is None


async def test_logging_a_failed_write_reads_it(sandbox):
    outcome = await sandbox.run_script(build_entry("console.log(await ctx.swarm.fail_write())"))
    assert (outcome.failure, outcome.stdout) == (None, '{ success: false, data: { error: "no space" } }\n')


@pytest.mark.parametrize(
    "body",
    [
        "Promise.reject(new Error('lost'))",
        "Promise.reject(new Error('lost')); await new Promise(() => {})",
        "await new Promise(() => setTimeout(() => { throw new Error('lost') }))",
        "queueMicrotask(() => { throw new Error('lost') })",
        "const c = new AbortController(); c.signal.onabort = () => { throw new Error('lost') }; c.abort()",
    ],
)
async def test_an_uncaught_error_fails_the_run(sandbox, body):
    assert (await sandbox.run_for_failure(build_entry(body))).message == "lost"


async def test_a_rejection_that_is_handled_later_does_not_fail_the_run(sandbox):
    body = "const early = ctx.swarm.reject(); await ctx.swarm.slow(); return await early.catch(() => 1)"
    assert await sandbox.run_for_result(build_entry(body)) == 1


async def test_a_host_exception_fails_the_run_without_exposing_its_message(sandbox):
    async def raise_error(host, args):
        raise RuntimeError("private detail")

    failure = await sandbox.run_for_failure(build_entry("await ctx.swarm.hook()"), host=RecordingHost(raise_error))
    assert failure.kind == "executor_error"
    assert "private detail" not in failure.report


async def test_log_calls_are_formatted_to_stdout_and_stderr(sandbox):
    body = """
      ctx.logger.log("a", { b: [1] }, "😀".slice(1)); console.info("%d!", 2);
      ctx.logger.warn("w"); ctx.logger.error(new Error("e"))"""
    outcome = await sandbox.run_script(build_entry(body))
    assert outcome.stdout == "a { b: [ 1 ] } \ufffd\n2!\n"
    assert outcome.stderr == "w\nError: e\n    at default (user-script.ts:3:46)\n"


@pytest.mark.parametrize("padding", range(4))
async def test_logs_are_truncated_at_a_character_boundary(sandbox, padding):
    body = f'console.log("{"a" * padding}" + "😀".repeat(1 << 20)); console.log("more"); console.warn("w"); return 1'
    outcome = await sandbox.run_script(build_entry(body))
    assert (outcome.result, outcome.stdout_truncated, outcome.stderr_truncated) == (1, True, False)
    assert outcome.stdout.endswith("😀" + TRUNCATION_MARKER)
    assert MAX_LOG_BYTES - 4 < len(outcome.stdout.encode()) <= MAX_LOG_BYTES


async def test_a_log_at_the_limit_is_not_truncated(sandbox):
    outcome = await sandbox.run_script(build_entry(f'console.log("a".repeat({MAX_LOG_BYTES - 1}))'))
    assert (len(outcome.stdout), outcome.stdout_truncated) == (MAX_LOG_BYTES, False)
