"""A workload that runs during fault injection, and the invariants that must hold afterwards."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx2
import sqlalchemy as sa

from swarmlet.scripts.tables import script_runs
from swarmlet.swarm.kv.tables import kv_entries
from swarmlet.swarm.tasks.tables import tasks
from tests.durable.support import build_durable_source
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import wait_until
from tests.servers.support import connect_to_server, retry_on_timeout

HARNESS = ["sh", "-c", 'cat > prompt; echo "$TASK_ID" >> begun; sleep 0.1; echo done > "$TASK_OUTPUT_FILE"']
HOOKS = """
    api.on("post.task.completed", async (event, ctx) => {
      await ctx.state.set(`received/${event.task.id}/${ctx.event.id}`, true);
    });
"""
STEP = build_durable_source("""
    await ctx.swarm.kv_incr({ key: `once/${args}/within` });
    await new Promise((resolve) => setTimeout(resolve, 50));
    return args;
""")
RUN = build_durable_source("""
    await ctx.swarm.kv_incr({ key: `once/${args.n}/before` });
    const { result } = await ctx.step.swarmScript("script", { source: args.step, args: args.n });
    await ctx.step.sleep("nap", { ms: 300 });
    const output = await ctx.step.agentTask("task", { task: `step ${args.n}` });
    await ctx.swarm.kv_incr({ key: `once/${args.n}/after` });
    return [result, output];
""")
CLIENT_COUNT = 2
TIMEOUT_SECONDS = 120


class Workload:
    """Each round sends a task, launches a durable run and waits for both. A counter and a schedule run concurrently."""

    def __init__(self, servers):
        self._servers, self._owner = servers, servers[0].add_agent()
        retry_on_timeout(lambda: InstalledExtension(servers[0].operator, build_bundle(HOOKS))).enable()
        self._owner.call_tool(
            "create-schedule", name="tick", intervalMs=2000, taskTemplate="tick", targetAgentId=self._owner.id
        )
        self._numbers, self._stop_event = itertools.count(), Event()
        self.rounds = []
        """The numbers of the finished rounds."""
        self.increments, self.error_counts = Counter(), Counter()

    def __enter__(self):
        self._threads = ThreadPoolExecutor(CLIENT_COUNT + 1)
        self._clients = [
            self._threads.submit(run_client) for run_client in (self._run_counter, *[self._run_rounds] * CLIENT_COUNT)
        ]
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._threads.shutdown()

    def wait_for_round(self):
        """Returns the elapsed seconds."""
        started_at, round_count = time.monotonic(), len(self.rounds)

        def has_finished_round():
            for client in filter(lambda client: client.done(), self._clients):
                client.result()
            return len(self.rounds) > round_count

        wait_until(has_finished_round, TIMEOUT_SECONDS)
        return time.monotonic() - started_at

    def finish(self):
        self._stop_event.set()
        for client in self._clients:
            client.result()
        self._owner.call_tool("update-schedule", name="tick", enabled=False)

    def _try_request(self, method, path, body=None):
        """Returns `(body, None)`, or `(None, code)` for an outage. Any other error fails the test."""
        try:
            response = connect_to_server(random.choice(self._servers), self._owner).request(method, path, body)
        except httpx2.TransportError as error:
            return None, "not_sent" if isinstance(error, httpx2.ConnectError) else "no_response"
        if response.is_success:
            return response.json(), None
        assert response.status_code in (503, 507), f"{method} {path}: {response.status_code} {response.text}"
        self.error_counts[response.json()["code"]] += 1
        return None, response.json()["code"]

    def _request_until(self, method, path, body=None, is_done=lambda response_body: True):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (response_body := self._try_request(method, path, body)[0]) is None or not is_done(response_body):
            assert time.monotonic() < deadline, f"{path} is stuck at {response_body}"
            time.sleep(0.2)
        return response_body

    def _run_counter(self):
        while not self._stop_event.wait(0.1):
            response_body, error_code = self._try_request("POST", "/api/kv/count/incr", {})
            self.increments[
                "committed"
                if response_body
                else "unknown"
                if error_code in ("no_response", "write_unconfirmed")
                else "failed"
            ] += 1
            if response_body:
                assert 0 <= response_body["value"] - self.increments["committed"] <= self.increments["unknown"], (
                    self.increments
                )

    def _run_rounds(self):
        while not self._stop_event.is_set():
            number = next(self._numbers)
            key = {"idempotencyKey": f"round-{number}"}
            task = self._request_until("POST", "/api/tasks", {"task": f"sent {number}", **key})
            run = self._request_until(
                "POST", "/api/script-runs", {"source": RUN, "args": {"n": number, "step": STEP}, **key}
            )
            path = f"/api/script-runs/{run['id']}?limit=0"
            run = self._request_until("GET", path, is_done=lambda details: details["run"]["status"] != "running")["run"]
            assert run.get("output") == [number, "done"], run
            self._request_until("GET", f"/api/tasks/{task['id']}", is_done=lambda task: task.get("finishedAt"))
            self.rounds.append(number)

    def assert_consistent(self, engine, list_started_tasks, *, killed_hook_count):
        """Returns the number of completed tasks. `list_started_tasks` returns a task's id once per harness start."""

        def select_rows(*columns):
            with engine.connect() as connection:
                return connection.execute(sa.select(*columns)).all()

        def read_entries(prefix):
            entries = select_rows(kv_entries.c.key, kv_entries.c.value)
            return {key.partition(prefix)[2]: value for key, value in entries if prefix in key}

        # A round does not wait for the task that resumes its task.
        wait_until(
            lambda: all(
                finished_at or text == "tick" for text, finished_at in select_rows(tasks.c.task, tasks.c.finished_at)
            )
        )
        all_tasks = select_rows(tasks.c.id, tasks.c.task, tasks.c.status)
        completed = {task.id: task.task for task in all_tasks if task.status == "completed"}
        firings = [trigger["dueAt"] for (trigger,) in select_rows(script_runs.c.trigger) if trigger]
        assert len(firings) == len(set(firings)) > 0
        expected = [f"{kind} {number}" for number in self.rounds for kind in ("sent", "step")]
        counts = Counter(completed.values())
        assert counts == Counter(expected), {text: counts[text] for text in (*expected, *counts) if counts[text] != 1}
        assert [task.task for task in all_tasks if task.status not in ("completed", "superseded")] == ["tick"] * len(
            firings
        )
        assert set(completed) <= set(list_started_tasks())
        assert [task_id for task_id, counts in Counter(list_started_tasks()).items() if counts > 1] == []

        steps = [f"{number}/{step}" for number in self.rounds for step in ("before", "within", "after")]
        assert {key: int(value) for key, value in read_entries("once/").items()} == dict.fromkeys(steps, 1)

        def count_hook_calls():
            return Counter(key.partition("/")[0] for key in read_entries("received/"))

        # A killed handler counts as failed, and is not called again.
        wait_until(lambda: len(completed.keys() - count_hook_calls().keys()) <= killed_hook_count)
        assert count_hook_calls().keys() <= completed.keys()
        assert set(count_hook_calls().values()) == {1}
        return len(completed)
