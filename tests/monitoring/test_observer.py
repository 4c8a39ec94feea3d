import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Server

pytestmark = pytest.mark.slow

TRACE_ID, PARENT_SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SEND_TASK_SCRIPT = "return (await ctx.swarm.task_send({task: 'Look at it'})).data.task.id;"


def read_samples(client):
    families = text_string_to_metric_families(client.request("GET", "/metrics").text)
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value for family in families for sample in family.samples
    }


def test_metrics_count_calls_and_tasks(each_server):
    worker = each_server.add_agent()
    before = read_samples(worker)
    worker.request_json("POST", f"/api/tasks/{worker.evaluate_script(SEND_TASK_SCRIPT)}/cancel")
    worker.run_script("throw new Error('no')")
    worker.request("GET", "/api/audit")
    after = read_samples(worker)
    for series in (
        ("swarmlet_calls_total", "ok", "script", "send_task"),
        ("swarmlet_calls_total", "failed", "rest", "run_script"),
        ("swarmlet_calls_total", "list_audit_trail", "refused", "rest"),
        ("swarmlet_call_seconds_bucket", "60.0", "list_audit_trail"),
        ("swarmlet_call_seconds_count", "list_audit_trail"),
        ("swarmlet_tasks", "cancelled"),
    ):
        assert after[series] - before.get(series, 0) == 1, series
    assert after["swarmlet_call_seconds_sum", "run_script"] > before.get(("swarmlet_call_seconds_sum", "run_script"), 0)
    assert not [name for name, *_ in after if name.endswith("_created")]
    assert each_server.http.get(f"{each_server.url}/metrics").status_code == 401


@pytest.fixture
def collector():
    """An OTLP/HTTP collector. Yields its URL and the list of received spans."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(
                span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever).start()
        yield f"http://127.0.0.1:{http.server_port}", spans
        http.shutdown()


def test_logs_and_traces_link_a_request_to_the_calls_of_its_script(tmp_path, collector, capfd, monkeypatch):
    url, spans = collector
    monkeypatch.setenv("no_proxy", "*")
    with Server(tmp_path, otlp_url=url, log_level="info") as server:
        body = {"source": f"export default async function (args: any, ctx: any) {{ {SEND_TASK_SCRIPT} }}"}
        headers = {"traceparent": f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01"}
        envelope = server.add_agent().request_json("POST", "/api/scripts/run", body, headers=headers)

    run, send = (next(span for span in spans if span.name == name) for name in ("run_script", "send_task"))
    assert (run.trace_id.hex(), run.parent_span_id.hex()) == (TRACE_ID, PARENT_SPAN_ID)
    assert (send.trace_id, send.parent_span_id) == (run.trace_id, run.span_id)
    lines = {line.get("operation"): line for line in map(json.loads, capfd.readouterr().err.splitlines())}
    assert lines["run_script"]["runId"] == lines["send_task"]["runId"] == envelope["runId"]
    assert (lines["send_task"]["taskId"], lines["send_task"]["level"]) == (envelope["result"], "INFO")
