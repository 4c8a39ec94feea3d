import signal

import pytest

from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def server(each_server):
    return each_server


def test_history_stores_source_args_output_and_logs(worker):
    run_id = worker.run_script("console.log('a\\0'); return { n: args.n };", {"n": "\0"}, intent="why")["runId"]
    run = worker.call_tool("get-script-run", id=run_id)["data"]["run"]
    assert (run["status"], run["intent"], run["stdout"]) == ("completed", "why", "a\ufffd\n")
    assert run["args"] == run["output"] == {"n": "\0"}
    assert "console.log" in run["source"]


def test_runs_are_listed_newest_first_and_filtered(worker):
    ids = [worker.run_script(body)["runId"] for body in ("return 1;", "throw new Error('no');", "return 3;")]
    page = worker.request_json("GET", "/api/script-runs", params={"limit": 2})
    assert ([run["id"] for run in page["runs"]], page["total"]) == (ids[:0:-1], 3)
    (failed,) = worker.request_json("GET", "/api/script-runs", params={"status": "failed"})["runs"]
    assert (failed["id"], "source" in failed) == (ids[1], False)


def test_run_is_readable_only_by_its_owner_and_a_lead(worker, other, lead):
    run_id = worker.run_script("return 1;")["runId"]
    assert other.call_tool_expecting_error("get-script-run", id=run_id)["status"] == 403
    assert other.call_tool("list-script-runs", agentId=worker.id)["data"]["total"] == 0
    assert lead.call_tool("get-script-run", id=run_id)["data"]["run"]["output"] == 1


def test_large_result_is_returned_but_not_stored(worker):
    envelope = worker.run_script("return 'x'.repeat(3_000_000);")
    assert len(envelope["result"]) == 3_000_000
    assert "notKept" in worker.request_json("GET", f"/api/script-runs/{envelope['runId']}")["run"]["output"]


def test_history_limit_deletes_the_oldest_runs(tmp_path):
    with Server(tmp_path, history_runs=2) as server:
        ids = [server.operator.run_script("return 1;")["runId"] for _ in range(5)]
        server.stop(signal.SIGTERM)
        server.start()
        wait_until(lambda: server.operator.request_json("GET", "/api/script-runs")["total"] == 2)
        assert [run["id"] for run in server.operator.request_json("GET", "/api/script-runs")["runs"]] == ids[:2:-1]
