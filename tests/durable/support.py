"""Launches durable runs, and completes their tasks."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import wait_until


def build_durable_source(body):
    return f"export default async function (args: any, ctx: any) {{\n{body}\n}}"


class DurableRun:
    def __init__(self, owner, body=None, args=None, **options):
        self.owner = owner
        source = {"source": build_durable_source(body)} if body else {}
        self.id = owner.request_json("POST", "/api/script-runs", {**source, "args": args, **options})["id"]
        self.path = f"/api/script-runs/{self.id}"

    def get_details(self, **options):
        return self.owner.request_json("GET", self.path, params=options)

    def get_steps(self):
        return {step["stepKey"]: step for step in self.get_details()["journal"]}

    def wait_for_step(self, label):
        """Return the step `label` once its status is `waiting`."""
        return wait_until(lambda: (step := self.get_steps().get(label)) and step["status"] == "waiting" and step)

    def wait_for_end(self, timeout_seconds=30):
        return wait_until(
            lambda: (run := self.get_details(limit=0)["run"])["status"] != "running" and run, timeout_seconds
        )

    def wait_for_output(self, timeout_seconds=30):
        run = self.wait_for_end(timeout_seconds)
        assert run["status"] == "completed", run.get("error")
        return run.get("output")

    def wait_for_error(self):
        run = self.wait_for_end()
        assert run["status"] == "failed", run
        return run["error"]

    def resume(self, body=None):
        self.owner.request_json("POST", f"{self.path}/resume", {"source": body and build_durable_source(body)})
        return self

    def finish_task(self, label, output=None, **fields):
        """Finish the task of the step `label` as the operator, and return its id."""
        task_id = self.wait_for_step(label)["taskId"]
        fields = {"status": "completed", "output": output, **fields}
        self.owner.server.operator.request_json("POST", f"/api/tasks/{task_id}/finish", fields)
        return task_id


def get_counter(agent, key):
    response = agent.request("GET", f"/api/kv/{key}")
    return response.json()["value"] if response.is_success else 0


@contextmanager
def serve_mock_api(respond):
    """A loopback service. `respond(path, headers, body)` returns a status, and JSON or an iterator of events."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, value = respond(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            if isinstance(value, Iterator):
                content_type = "text/event-stream"
                body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in value).encode()
            else:
                content_type, body = "application/json", json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
