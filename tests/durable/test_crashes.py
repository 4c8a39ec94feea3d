"""`kill -9` at seeded points. For a long test: KILLS=100 SEED=7 pytest --timeout 0 tests/durable/test_crashes.py"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow

KILLS, SEED = int(os.environ.get("KILLS", 2)), int(os.environ.get("SEED", 1))

SUM_SOURCE = build_durable_source(
    """
    const id = crypto.randomUUID();
    await ctx.swarm.kv_incr({ key: "sum", by: args.square });
    await new Promise((resolve) => setTimeout(resolve, Math.random() * 30));
    await ctx.swarm.kv_set({ key: `summed/${args.n}/${id}`, value: Date.now() });
    return id;
    """
)
FAN_OUT = """
    const numbers = Array.from({ length: args.size }, (_, n) => n);
    const ids = await Promise.all(numbers.map(async (n) => {
      await ctx.swarm.kv_incr({ key: "started" });
      const square = Number(await ctx.step.agentTask(`square-${n}`, { task: `${n}` }));
      await ctx.step.sleep(`delay-${n}`, { ms: Math.random() * 30 });
      const { result } = await ctx.step.swarmScript(`addSquare-${n}`, { source: args.addSquare, args: { n, square } });
      await ctx.swarm.kv_incr({ key: "done" });
      return `summed/${n}/${result}`;
    }));
    return { ids, sum: (await ctx.swarm.kv_get({ key: "sum" })).data.value };
"""


@pytest.mark.fault_injection
def test_killed_fan_out_returns_the_correct_result_and_repeats_no_write(database_url, tmp_path):
    rng, size = random.Random(SEED), 4 * (KILLS + 1)
    with Server(tmp_path, database=database_url) as server:
        owner, worker = server.add_agent(), server.add_agent()

        def list_tasks(**filters):
            return worker.request_json("GET", "/api/tasks", params={"limit": 1000, **filters})["tasks"]

        def finish_tasks(count):
            for _ in range(count):
                task = rng.choice(wait_until(lambda: list_tasks(status="unassigned")))
                fields = {"status": "completed", "output": str(int(task["task"]) ** 2)}
                worker.request_json("POST", f"/api/tasks/{task['id']}/finish", fields)

        def count_entries():
            return run.get_details(limit=0, includeCalls=True).get("journalTotal", 0)

        run = DurableRun(owner, FAN_OUT, {"size": size, "addSquare": SUM_SOURCE})
        for _ in range(KILLS):
            # Each finished task adds five entries, so the kill happens while the run is executing.
            target_count = wait_until(count_entries) + rng.randint(1, 15)
            finish_tasks(4)
            wait_until(lambda: count_entries() >= target_count)  # noqa: B023
            time.sleep(rng.random() * 0.01)
            server.stop(signal.SIGKILL)
            server.start()
        finish_tasks(4)
        output = run.wait_for_output(60)
        assert output["sum"] == sum(n * n for n in range(size))
        assert (get_counter(owner, "started"), get_counter(owner, "done")) == (size, size)
        assert Counter(task["task"] for task in list_tasks()) == Counter(map(str, range(size)))
        summed = owner.request_json("GET", "/api/kv", params={"prefix": "summed/", "limit": 1000})["entries"]
        assert sorted(entry["key"] for entry in summed) == sorted(output["ids"])


def test_run_continues_after_its_sandbox_is_killed(server, worker):
    body = """
        await ctx.swarm.kv_incr({ key: "started" });
        while (!(await ctx.swarm.kv_getOrNull({ key: "go" }))) await new Promise((go) => setTimeout(go, 20));
    """
    run = DurableRun(
        worker,
        f'{body} await ctx.step.swarmScript("s", {{ source: args }});',
        build_durable_source(body.replace('"go"', '"on"')),
    )
    for started, key in enumerate(("go", "on"), start=1):
        wait_until(lambda: get_counter(worker, "started") == started)  # noqa: B023
        for child in server.find_children("runtime.js"):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        worker.request_json("PUT", f"/api/kv/{key}", {"value": True})
    run.wait_for_output()
    assert get_counter(worker, "started") == 2
