"""A durable Python run sees the same values and the same order of events on every replay."""

import ast
import signal

import pytest

from swarmlet.sandbox.models import SandboxJob
from swarmlet.sandbox.python.runtime.step_handlers import can_catch_step_failure
from tests.durable.support import DurableRun, get_counter
from tests.harness import Server, create_unique_name
from tests.sandbox.support import RecordingHost, create_executor
from tests.scripts.languages.support import build_python_script

pytestmark = pytest.mark.slow

OBSERVER = """
import asyncio, dataclasses, datetime, logging, os, pathlib, random, secrets, tempfile, time, uuid

class Node:
    def __init__(self, name):
        self.name = name

@dataclasses.dataclass(frozen=True)
class Edge:
    target: Node

def read_values():
    nodes = {Node(name) for name in "abcdefgh"}
    return [
        time.time(), str(time.time_ns()), time.monotonic(), time.perf_counter(), time.process_time(), time.ctime(),
        datetime.datetime.now(), datetime.datetime.now(datetime.UTC), datetime.datetime.today(), datetime.date.today(),
        random.random(), random.Random().random(), random.SystemRandom().random(), os.urandom(9).hex(),
        secrets.token_hex(), uuid.uuid1(), uuid.uuid4(), uuid.uuid7(), tempfile.mkdtemp(),
        list({"pear", "fig", "apple", "kiwi", None}), [node.name for node in nodes],
        [edge.target.name for edge in set(map(Edge, nodes))], logging.makeLogRecord({}).relativeCreated,
    ]

async def main(args, ctx):
    events = []

    async def work(name):
        await asyncio.sleep(random.random() / 100)
        await ctx.swarm.kv_incr(key=args["key"])
        events.append([name, time.time()])
        return name

    events.append(read_values())
    events.append(await asyncio.gather(*map(work, "abc")))
    done, _ = await asyncio.wait([asyncio.create_task(work(name)) for name in "defghijk"])
    events.append([task.result() for task in done])
    events.append([await each for each in asyncio.as_completed([work(name) for name in "lmno"])])
    events.append(await asyncio.gather(*{ctx.sh(f"echo {name}") for name in "stuvw"}))
    async with asyncio.TaskGroup() as group:
        for name in "pqr":
            group.create_task(work(name))
    try:
        async with asyncio.timeout(0.02):
            await ctx.step.agentTask("late", task="Never finished")
    except TimeoutError:
        events.append("timeout")
    timer, spin_count = asyncio.create_task(work("s")), 0
    while not timer.done():
        spin_count += 1
        await asyncio.sleep(0)
    open("/tmp/log", "a").write("once")
    events.append(await ctx.fs.readFile("/tmp/log"))
    time.sleep(0.002)
    events += [spin_count, read_values()]
    await ctx.swarm.kv_set(key=args["key"] + "-events", value=events)
    try:
        await ctx.step.agentTask("review", task="Review")
    finally:
        await ctx.swarm.kv_incr(key=args["key"])
    return [events, pathlib.Path("/tmp/log").read_text()]
"""


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


def launch_run(agent, source, **options):
    return DurableRun(agent, source=source, language="python", **options)


@pytest.mark.fault_injection
def test_a_replay_after_a_server_crash_repeats_every_value_and_no_write(tmp_path):
    with Server(tmp_path) as server:
        agent = server.add_agent()
        run = launch_run(agent, OBSERVER, args={"key": "count"})
        run.wait_for_step("review")
        assert get_counter(agent, "count") == 19
        server.stop(signal.SIGKILL)
        server.start()
        run.finish_task("review", "done")
        assert run.wait_for_output() == [get_counter(agent, "count-events"), "once"]
        assert get_counter(agent, "count") == 20


@pytest.mark.parametrize(
    "statement", ["pass", "# except, finally, wait", "wait = 'except'", "try: int('1')\nexcept ValueError: pass"]
)
def test_a_failed_step_that_nothing_can_catch_fails_the_run_at_once(agent, statement):
    body = f'a, b = ctx.step.agentTask("a"), ctx.step.agentTask("b")\n{statement}\nawait b\nawait a'
    run = launch_run(agent, build_python_script(body))
    run.wait_for_step("b")
    run.finish_task("a", status="failed", failureReason=(reason := create_unique_name("reason")))
    assert reason in run.wait_for_error()


def test_a_failed_step_raises_where_it_is_awaited_later(agent):
    body = """
        a, b = ctx.step.agentTask("a"), ctx.step.agentTask("b")
        await b
        try:
            await a
        except StepFailedError as error:
            return error.code"""
    run = launch_run(agent, build_python_script(body, "from swarm_sdk import StepFailedError\n"))
    run.finish_task("a", status="failed", failureReason="the disk is full")
    run.finish_task("b", "done")
    assert run.wait_for_output() == "step_failed"


@pytest.mark.parametrize(
    "body",
    [
        "with suppress(RuntimeError): await step",
        "await asyncio.gather(step, return_exceptions=True)",
        "await asyncio.wait([task])",
        "from asyncio import wait as wait_for_all",
        "while not task.done(): await asyncio.sleep(1)",
        "async with asyncio.TaskGroup(): pass",
        "try: asyncio.run(work())\nexcept RuntimeError: pass",
    ],
)
def test_each_way_to_capture_an_exception_is_recognized(body):
    assert can_catch_step_failure(ast.parse(build_python_script(body)))


class IdleEventSource:
    seed, started_at = "ab" * 32, 1_799_359_098_581


@pytest.mark.anyio
async def test_legacy_semantics_reproduce_the_values_recorded_from_monty():
    body = """
        first = os.urandom(3).hex()
        drawn = [random.random(), random.randint(1, 100), random.choice("abcdef"), random.uniform(1, 2)]
        drawn += [random.sample(range(10), 3), random.gauss(0, 1), os.urandom(3).hex(), random.Random().random()]
        a, b, visited = {9, 3, 7, 1, 5}, set([5, 8, 3]), []
        any(visited.append(n) or True for n in range(3))
        async def visit(n): visited.append(n)
        await asyncio.gather(visit(3), asyncio.gather(visit(4), visit(5)), visit(6))
        visited += {9: 0, 8: 0, 1: 0, 7: 0}.keys() - {1}
        return [first, drawn, str(time.time_ns()), list(a | b), list(a & b), list(a ^ b), a.pop(), visited]"""
    durable = {"run": {"id": "run", "agentId": "agent"}, "steps": [], "usesLegacySemantics": True}
    job = SandboxJob(
        "agent",
        build_python_script(body, "import asyncio, os, random, time\n"),
        None,
        30,
        "python",
        event_source=IdleEventSource(),
        durable=durable,
    )
    async with create_executor() as executor:
        outcome = await executor.run_job(job, RecordingHost())
    # Recorded from Monty 1.7.0 with the same seed and time.
    drawn = [0.7497998566546027, 69, "b", 1.9699672787860658, [2, 6, 3], -0.5698574346706222, "c74467"]
    sets = [9, 3, 7, 1, 5, 8], [5, 3], [9, 7, 1, 8], 5
    assert outcome.result == [
        "173f8a",
        [*drawn, 0.13108609395597937],
        "1799359098581000090",
        *sets,
        [*range(7), 9, 8, 7],
    ]
