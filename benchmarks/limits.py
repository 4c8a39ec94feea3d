"""The largest valid requests: the longest block of the event loop, and the server's peak memory.

A block is the time between two loop iterations. Elapsed time includes other processes' load, and the server's CPU time
includes threads that run without the GIL, so the smaller of the two is used. Another agent sends tasks meanwhile,
because the loop's own work is slower when it shares the GIL. Linux only.
"""

import asyncio
import hmac
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import orjson
import psutil

from benchmarks import environment
from benchmarks.timing import print_header, print_row
from swarmlet.surfaces.cli import server_runner
from tests.connections.mock_http_server import MockHttpServer
from tests.connections.support import register_tool

_MCP_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
_EMPTY_ARRAYS = "return Array(21e6).fill([])"
_SMALL_ROWS = "return Array.from({ length: 1e6 }, (_, id) => ({ id, name: `n${id}`, ok: true }))"
_APP = {"appId": "a", "name": "a", "definition": {"models": {"m": {"columns": {"text": {"kind": "string"}}}}}}
_WRONG_FILES = {"manifest": {}, "files": dict.fromkeys(map(str, range(200_000)), 0)}
_BULK_PATH = "/api/apps/a/models/m/rows/bulk"
_DENSE_BODY = orjson.dumps([[]] * 340_000)
_SIGNING_KEY = "signing-key-for-benchmarks"
_FILE_SCRIPT = "await ctx.fs.writeFile('/afs/large', 'x'.repeat(60 << 20)); await ctx.fs.readFile('/afs/large')"
_KV_SCRIPT = "for (let i = 0; i < 6; i++) await ctx.swarm.kv_set({ key: `k${i}`, value: Array(490_000).fill([]) })"


class MeasuredServer(environment.Server):
    """Runs `serve_measured`, which prints its readings for each line on its stdin."""

    @staticmethod
    def launch_process(_arguments, **options):
        return subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, **options)

    def start_measuring(self):
        """A case calls this again to exclude its own setup."""
        _, _, self.idle_bytes, self.idle_seconds = self.read_measurements()

    def read_measurements(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        return json.loads(self.output.readline())


async def serve_measured(server):
    loop, max_block_seconds, last_tick = asyncio.get_running_loop(), 0.0, (time.process_time(), time.monotonic())

    def record_tick():
        nonlocal max_block_seconds, last_tick
        now = time.process_time(), time.monotonic()
        block_seconds = min(end - start for start, end in zip(last_tick, now, strict=True))
        max_block_seconds, last_tick = max(max_block_seconds, block_seconds), now
        loop.call_later(0.001, record_tick)

    def print_measurements():
        nonlocal max_block_seconds
        sys.stdin.readline()
        peak_bytes = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        print(
            json.dumps([max_block_seconds, peak_bytes, psutil.Process().memory_info().rss, time.process_time()]),
            flush=True,
        )
        max_block_seconds = 0.0

    record_tick()
    loop.add_reader(sys.stdin, print_measurements)
    print(f"Swarmlet is serving on {server.url}", flush=True)
    await server_runner.wait_for_shutdown_signal()


def build_run(body, **options):
    return {"source": f"export default async function (args, ctx) {{ {body} }}", "timeoutMs": 120_000, **options}


def post_json(path, body, *, status=200, headers=None):
    """Return a case that returns the size of the larger of its request and its response."""

    def send_request(agent):
        content = orjson.dumps(body() if callable(body) else body)
        authorization = {"Authorization": f"Bearer {agent.token}", "Content-Type": "application/json"}
        url = agent.server.url + path
        response = agent.server.http.post(url, content=content, headers=authorization | (headers or {}), timeout=180)
        assert response.status_code == status, response.text[:500]
        assert b'"exitCode":1' not in response.content, response.text[:500]
        return max(len(content), len(response.content))

    return send_request


def run_script(body, **options):
    return post_json("/api/scripts/run", build_run(body, **options))


def call_tool(name, arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return post_json("/mcp", message, headers=_MCP_HEADERS)


def run_durably(body):
    def launch_and_read(agent):
        run_id = agent.request_json("POST", "/api/script-runs", {"source": build_run(body)["source"]})["id"]
        while agent.request_json("GET", "/api/script-runs")["runs"][0]["status"] == "running":
            time.sleep(0.2)
        content = agent.request_bytes("GET", f"/api/script-runs/{run_id}")
        assert b'"status":"completed"' in content[:1000], content[:1000]
        return len(content)

    return launch_and_read


def repeat_request(case):
    return lambda agent: max(case(agent), case(agent))


def fetch_file(content):
    """Return a case in which a script fetches `content` from a server on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    def serve_and_fetch(agent):
        with HTTPServer(("127.0.0.1", 0), Handler) as remote:
            threading.Thread(target=remote.handle_request, daemon=True).start()
            run_script(f"await (await fetch('http://127.0.0.1:{remote.server_port}/')).bytes()")(agent)
        return len(content)

    return serve_and_fetch


def call_remote_tool(result, media_type="application/json"):
    """Return a case in which a script calls an MCP server on loopback, which replies with `result`."""

    def serve_and_call(agent):
        with MockHttpServer() as remote:
            slug = register_tool(agent, remote, lambda _: result, media_type)
            agent.server.start_measuring()
            run_script(f"await ctx.mcp['{slug}'].read({{}})")(agent)
        return len(orjson.dumps(result))

    return serve_and_call


def run_workflow(body, webhook_body=b"{}"):
    """Return a case in which a webhook starts a workflow whose one node is a script with this `body`."""

    def deliver_and_wait(agent):
        agent.request_json(
            "POST", "/api/scripts/upsert", {"name": "node", "source": f"export default (args: any) => {{ {body} }}"}
        )
        definition = {"nodes": [{"id": "node", "type": "swarm-script", "config": {"scriptName": "node"}}]}
        triggers = [{"type": "webhook", "hmacSecret": _SIGNING_KEY}]
        workflow = agent.request_json(
            "POST", "/api/workflows", {"name": "w", "definition": definition, "triggers": triggers}
        )
        agent.server.start_measuring()
        headers = {"X-Hub-Signature-256": hmac.digest(_SIGNING_KEY.encode(), webhook_body, "sha256").hex()}
        url = f"{agent.server.url}/api/webhooks/{workflow['id']}"
        assert agent.server.http.post(url, content=webhook_body, headers=headers).is_success
        runs_path = f"/api/workflows/{workflow['id']}/runs"
        while agent.request_json("GET", f"{runs_path}?status=running&offset=1")["page"]["total"]:
            time.sleep(0.2)
        assert agent.request_json("GET", f"{runs_path}?status=completed&offset=1")["page"]["total"]
        return len(webhook_body)

    return deliver_and_wait


def call_endpoint(agent):
    agent.request_json("POST", "/api/scripts/upsert", {"name": "echo", "source": "export default (args: any) => args"})
    url = agent.request_json("POST", "/api/scripts/echo/apis", {"agentId": agent.id, "authMode": "none"})["url"]
    agent.server.start_measuring()
    assert agent.server.http.post(url, content=_DENSE_BODY).json()["ok"]
    return len(_DENSE_BODY)


def read_transcript(agent):
    task_id = agent.request_json("POST", "/api/tasks", {"task": "Print", "agentId": agent.id})["id"]
    for _ in range(30):
        agent.request_json(
            "POST", "/api/session-logs", {"sessionId": "s", "taskId": task_id, "lines": ["x" * 100] * 5000}
        )
    return len(agent.request_bytes("GET", f"/api/tasks/{task_id}/session-logs"))


def index_app_rows(agent):
    for _ in range(200):
        agent.request_json("POST", _BULK_PATH, {"rows": [{"values": {"text": "x" * 100}}] * 500})
    columns = {"text": {"kind": "string", "index": True}}
    agent.request_json("POST", "/api/apps", _APP | {"definition": {"models": {"m": {"columns": columns}}}})
    agent.request_json("DELETE", "/api/apps/a")
    return 10e6


def list_cases():
    """Yield each case's name, its function, and its size in MB where that is not the size on the wire."""
    yield "Result: 21 million empty arrays", run_script(_EMPTY_ARRAYS), None
    yield "Result: a million small rows", run_script(_SMALL_ROWS), None
    yield "Result: `task-` repeated", run_script("return 'task-'.repeat(6e6)"), None
    yield "Result: text with a token", run_script("return `😀 ghp_${'a1B2'.repeat(9)} ` + 'x '.repeat(3e7)"), None
    yield "Result over MCP: a million small rows", call_tool("script-run", build_run(_SMALL_ROWS)), 40
    yield "Result with an idempotency key, twice", repeat_request(run_script(_SMALL_ROWS, idempotencyKey="k")), None
    yield "Result of a durable run", run_durably(_SMALL_ROWS), None
    nested_run = f"await ctx.swarm.script_run({json.dumps(build_run(_SMALL_ROWS))})"
    yield "Result of a nested script", run_script(nested_run), 40
    yield "500,000 app rows, rejected", post_json(_BULK_PATH, {"rows": [{"values": {}}] * 500_000}, status=400), None
    yield "160,000 app rows, rejected", post_json(_BULK_PATH, {"rows": [{"values": {}}] * 160_000}, status=400), None
    yield "500 app rows of 32 kB", post_json(_BULK_PATH, {"rows": [{"values": {"text": "x" * 32_000}}] * 500}), None
    rows = [{"id": index, "text": "x" * 100} for index in range(99_000)]
    yield "Script arguments: 99,000 rows", run_script("return args.length", args=rows), None
    keys = dict.fromkeys((f"{index:050}" for index in range(249_000)), "😀")
    yield "Script arguments: 249,000 keys", run_script("return 1", args=keys), None
    transcript = {"sessionId": "s", "lines": ["x" * 3300] * 5000}
    yield "Transcript: 5,000 lines", post_json("/api/session-logs", transcript, status=201), None
    yield "SDK: write and read a file", run_script(_FILE_SCRIPT), 63
    yield "SDK: write and read a file in a durable run", run_durably(_FILE_SCRIPT), 63
    yield "SDK: set and list 6 keys", run_script(f"{_KV_SCRIPT}; await ctx.swarm.kv_list({{}})"), 9
    yield "Fetch: a response", fetch_file(b"[]," * 11_000_000), None
    text_result = {"content": [{"type": "text", "text": "x " * 15_000_000}]}
    yield "MCP connection: text", call_remote_tool(text_result), None
    yield "MCP connection: text in an event stream", call_remote_tool(text_result, "text/event-stream"), None
    yield "MCP connection: 99,000 rows", call_remote_tool({"content": [], "structuredContent": {"rows": rows}}), None
    rows_script = "return Array.from({ length: 99_000 }, (_, id) => ({ id, text: 'x'.repeat(100) }))"
    yield "Workflow: a node's output of 99,000 rows", run_workflow(rows_script), 12
    yield "Workflow: a webhook of 340,000 arrays", run_workflow("return 1", _DENSE_BODY), None
    yield "Endpoint: 340,000 arrays", call_endpoint, None
    yield "Transcript: read 150,000 lines", read_transcript, None
    yield "App: fill, index and delete 100,000 rows", index_app_rows, None
    yield "The first OpenAPI document", lambda agent: len(agent.request_bytes("GET", "/openapi.json")), None
    yield "Wrong types, rejected", post_json("/api/extensions/install", _WRONG_FILES, status=400), None


@contextmanager
def send_tasks_in_background(agent):
    def send_task():
        agent.request_json("POST", "/api/tasks", {"task": "Concurrent work"})

    def send_until_stopped():
        while not stop_event.wait(0.05):
            send_task()

    stop_event = threading.Event()
    send_task()  # The first call builds its models and statements.
    with ThreadPoolExecutor(1) as threads:
        sending = threads.submit(send_until_stopped)
        try:
            yield
        finally:
            stop_event.set()
    sending.result()


def measure_case(name, case, size_mb):
    with (
        environment.create_temporary_directory() as data_directory,
        MeasuredServer(data_directory, egress_allow="127.0.0.1") as server,
    ):
        agent = server.add_agent(isLead=True)
        agent.request_json("POST", "/api/apps", _APP)
        run_script("await ctx.fs.writeFile('/afs/small', ''); await ctx.swarm.kv_list({})")(agent)
        if "durable" in name or "Workflow" in name:
            run_durably("return 1")(agent)
        with send_tasks_in_background(server.add_agent()):
            server.start_measuring()
            wire_mb = case(agent) / 1e6
        block_seconds, peak_bytes, _, cpu_seconds = server.read_measurements()
    size_mb, memory_mb = size_mb or wire_mb, (peak_bytes - server.idle_bytes) / 1e6
    memory = f"{memory_mb:.0f} MB ({memory_mb / size_mb:.1f}x)"
    print_row(
        name,
        f"{size_mb:.0f} MB",
        f"{block_seconds * 1000:.0f} ms",
        memory,
        f"{cpu_seconds - server.idle_seconds:.1f} s",
    )


def run_benchmark():
    print_header("Request", "Size", "Longest block", "Added memory", "Server CPU")
    for case in list_cases():
        measure_case(*case)


if __name__ == "__main__":
    server_runner.run_server(serve_measured)
