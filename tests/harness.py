"""Starts a real server in a separate process, and provides clients for it."""

import os
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import httpx2
import mcp
import psutil
from mcp.client.streamable_http import streamable_http_client

from tests import databases, processes

SELECTED_DATABASE = os.environ.get("TEST_DATABASE")
"""`postgresql` or `sqlite` selects the database of every server. The default is SQLite, unless a test uses both."""
OPERATOR_KEY = "operator-key-for-tests"
ENCRYPTION_KEY = "encryption-key-for-tests-0123456789abcdefgg="
CLOSED_URL = "http://127.0.0.1:1"
"""A loopback port on which nothing listens."""
PROVIDER_SETTINGS = {
    name: f"{CLOSED_URL}/{name}"
    for name in ("anthropic_url", "openrouter_url", "openai_url", "github_api_url", "slack_api_url")
}
"""Replaces the hosted services that a server calls by default."""


class Client:
    """One caller. `request` returns the response. `request_json` asserts success and returns the body."""

    def __init__(self, server, token, agent_id=None):
        self.server, self.token, self.id = server, token, agent_id

    def request(self, method, path, body=None, *, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.server.http.request(method, self.server.url + path, json=body, headers=headers, **options)

    def request_json(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        assert response.is_success, f"{response.status_code} {response.text[:2000]}"
        return response.json() if response.content else None

    def call_tool_raw(self, tool, /, **arguments):
        """Returns the complete result of a `tools/call`."""
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
        return self.request_json("POST", "/mcp", message, headers=headers)["result"]

    def call_tool(self, tool, /, **arguments):
        """Asserts that the tool call succeeds, and returns its structured content."""
        result = self.call_tool_raw(tool, **arguments)
        assert not result["isError"], result["content"][0]["text"]
        return result["structuredContent"]

    def call_tool_expecting_error(self, tool, /, **arguments):
        """Asserts that the tool call fails, and returns its structured content."""
        result = self.call_tool_raw(tool, **arguments)
        assert result["isError"], result["content"][0]["text"]
        return result["structuredContent"]

    def list_follow_ups(self, task_id):
        """Returns the lead's follow-ups that have an entry for `task_id`, which need not be their parent."""
        query = {"taskType": "follow-up", "search": task_id, "fields": "full"}
        return self.request_json("GET", "/api/tasks", params=query)["tasks"]

    def run_script(self, body, args=None, **options):
        """Runs an inline script with `body` as its entry function's body, and returns the run's response."""
        source = f"export default async function (args: any, ctx: any) {{\n{body}\n}}"
        return self.request_json("POST", "/api/scripts/run", {"source": source, "args": args, **options})

    def evaluate_script(self, body, args=None, **options):
        envelope = self.run_script(body, args, **options)
        assert envelope["exitCode"] == 0, envelope
        return envelope["result"]


@cache
def _get_database_url(data):
    return databases.create_migrated_database("postgresql", data)


class Server:
    launch_process = staticmethod(processes.spawn_process)
    """The benchmarks spawn a process. `conftest.py` replaces this with the faster `ForkedProcess`."""
    uses_template_database = False
    """Whether the default SQLite database starts as a copy of a migrated one. `conftest.py` sets this."""

    def __init__(self, data, **settings):
        self.data = data
        self.settings = {"operator_key": OPERATOR_KEY, "data": data, "port": 0, "embedding_model": "none"}
        self.settings |= {"warm_up": False, **PROVIDER_SETTINGS, **settings}
        self.settings.setdefault("encryption_key", ENCRYPTION_KEY)
        if SELECTED_DATABASE == "postgresql" and "database" not in settings:
            self.settings["database"] = _get_database_url(data)
        self.http = httpx2.Client(timeout=60, trust_env=False)
        self.operator = Client(self, OPERATOR_KEY)

    def build_environment(self):
        variables = {
            f"SWARMLET_{name.upper()}": str(value) for name, value in self.settings.items() if value is not None
        }
        prefixes = ("SWARMLET_", "AGENT_SWARM_", "MCP_BASE_URL")
        return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)} | variables

    def start(self):
        """A restart reuses the port of the first start."""
        if self.uses_template_database and not self.settings.get("database"):
            databases.copy_sqlite_template(self.data)
        read_end, write_end = os.pipe()
        self.output = os.fdopen(read_end)
        with os.fdopen(write_end, "w") as stdout:
            self.process = self.launch_process(["serve"], env=self.build_environment(), stdout=stdout)
        first_line = self.output.readline()
        assert "serving on" in first_line, "the server did not start"
        self.url = first_line.split()[-1]
        self.settings.update(url=self.url, port=self.url.rpartition(":")[2])
        return self

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        self.process.wait(60)
        self.output.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self.http.close()

    def run_command(self, *arguments, input=""):
        """Runs `swarmlet` with this server's settings in its environment."""
        with ExitStack() as stack:
            stdin, stdout, stderr = (stack.enter_context(tempfile.NamedTemporaryFile("w+")) for _ in range(3))
            Path(stdin.name).write_text(input)
            process = self.launch_process(
                arguments, env=self.build_environment(), stdin=stdin, stdout=stdout, stderr=stderr
            )
            stack.callback(process.kill)
            status = process.wait(120)
            return subprocess.CompletedProcess(
                arguments, status, *(Path(stream.name).read_text() for stream in (stdout, stderr))
            )

    def find_children(self, command_text):
        return find_child_processes(self.process.pid, command_text)

    def add_agent(self, **fields):
        agent = self.operator.request_json("POST", "/api/agents", {"name": create_unique_name("agent"), **fields})
        return Client(self, agent["token"], agent["id"])


@asynccontextmanager
async def connect_mcp_client(agent, path="/mcp", **options):
    """Yields a client of the `mcp` package, authenticated as `agent`."""
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {agent.token}"}, trust_env=False, timeout=60) as http,
        mcp.Client(streamable_http_client(agent.server.url + path, http_client=http), **options) as client,
    ):
        yield client


def find_child_processes(pid, command_text):
    """Returns the running child processes whose command line contains `command_text`."""
    matches = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if command_text in " ".join(child.cmdline()):
                matches.append(child)
    return matches


def create_unique_name(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def wait_until(condition, timeout_seconds=60, *, interval_seconds=None):
    """Polls `condition`, and returns its first true value.

    By default the interval grows from 20 to 100 ms, so that polling takes little CPU time from the awaited work.
    """
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed_seconds = time.monotonic() - start_time
        assert elapsed_seconds < timeout_seconds, f"the condition was still false after {timeout_seconds} s"
        time.sleep(interval_seconds or min(0.02 + elapsed_seconds / 10, 0.1))
    return value
