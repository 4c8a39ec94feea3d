"""On PostgreSQL a transaction runs in a thread, so it can commit after its call was cancelled."""

import psycopg
import pytest

from tests import databases
from tests.conftest import require_postgres
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.harness import Server, wait_until

pytestmark = pytest.mark.postgresql

SEND_TASK = build_durable_source('await ctx.swarm.task_send({ task: "Once" }); return "sent";')
FAIL_AFTER_THE_LATE_COMMIT = """
  try {
    return (await ctx.step.swarmScript("script", { source: args, timeoutMs: 3000 })).result;
  } catch (error) {
    await ctx.swarm.kv_incr({ key: "timeouts" });
    while (!(await ctx.swarm.task_list({})).data.total) await new Promise((resolve) => setTimeout(resolve, 50));
    throw error;
  }
"""


def test_resume_does_not_repeat_a_write_that_committed_after_its_script_timed_out(tmp_path):
    require_postgres()
    url = databases.create_migrated_database("postgresql", tmp_path)
    with Server(tmp_path, database=url, takeover_seconds=90) as server:
        worker = server.add_agent()
        with psycopg.connect(url) as connection:
            connection.execute("LOCK TABLE tasks IN EXCLUSIVE MODE")
            run = DurableRun(worker, FAIL_AFTER_THE_LATE_COMMIT, SEND_TASK)
            wait_until(lambda: get_counter(worker, "timeouts"))
        run.wait_for_error()

        resumed = run.resume('return (await ctx.step.swarmScript("script", { source: args, timeoutMs: 3000 })).result;')
        assert (resumed.wait_for_output(), worker.request_json("GET", "/api/tasks")["total"]) == ("sent", 1)
