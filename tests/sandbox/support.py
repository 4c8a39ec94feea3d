"""Helpers for tests that use the sandbox without a server."""

import asyncio
import json
import os

import orjson

from swarmlet.sandbox.executor import SandboxExecutor
from swarmlet.sandbox.models import CallReply, SandboxJob
from swarmlet.sandbox.protocol import BLOCKING_CALLS
from swarmlet.supervisor import TaskSupervisor
from tests.harness import find_child_processes

METHODS = ["echo", "kv_get", "reject", "fail_write", "slow", "hang", "hook"]
CONFIG = {"apiKey": "run-token", "agentId": "agent-1", "mcpBaseUrl": "http://127.0.0.1:1"}
LONG_PADDING = f"enum Padding {{}} // {'x' * 64_000}"
"""A last line that makes a source long enough to be transpiled in segments."""


class RecordingHost:
    """A `SandboxHost` that records which calls finished and which were cancelled."""

    def __init__(self, hook=None):
        self.finished, self.cancelled, self.hook = [], [], hook
        self.in_flight_count = self.max_in_flight_count = 0

    async def handle_call(self, method, args):
        self.in_flight_count += 1
        self.max_in_flight_count = max(self.max_in_flight_count, self.in_flight_count)
        try:
            reply = await self._build_reply(method, args)
        except asyncio.CancelledError:
            self.cancelled.append(method)
            raise
        finally:
            self.in_flight_count -= 1
        self.finished.append((method, json.loads(args)))
        return reply

    async def _build_reply(self, method, args):
        match method:
            case "reject":
                return CallReply(error_message="rejected by the server")
            case "fail_write":
                return CallReply(
                    b'{"success":false,"data":{"error":"no space"}}', unread_error_message="fail_write: no space"
                )
            case "slow":
                await asyncio.sleep(0.02)
            case "hang":
                await asyncio.Event().wait()
            case "hook":
                return CallReply(json.dumps(await self.hook(self, json.loads(args))).encode())
        return CallReply(args)


def build_entry(body, prelude=""):
    return f"{prelude}export default async function (args: any, ctx: any) {{ {body} }}"


def create_executor(memory_mb=2048, **options):
    return SandboxExecutor(
        TaskSupervisor(), methods=METHODS, runtime_calls=BLOCKING_CALLS, memory_budget=memory_mb << 20, **options
    )


class SandboxClient:
    def __init__(self, executor):
        self.executor = executor

    async def run_script(self, source, *, args=None, host=None, identity="agent-1", timeout_seconds=20, parent=None):
        encoded_args = None if args is None else json.dumps(args).encode()
        return await self.executor.run_job(
            SandboxJob(identity, source, encoded_args, timeout_seconds, config=CONFIG, parent=parent),
            host or RecordingHost(),
        )

    async def run_for_result(self, source, **options):
        outcome = await self.run_script(source, **options)
        assert outcome.failure is None, outcome.failure.report
        return orjson.loads(orjson.dumps(outcome.result))  # A large result is an `orjson.Fragment`.

    async def run_for_failure(self, source, **options):
        outcome = await self.run_script(source, **options)
        assert outcome.failure is not None, outcome.result
        return outcome.failure


def list_sandbox_processes():
    """Return the Deno script processes that this test process started."""
    return set(find_child_processes(os.getpid(), "runtime.js"))


async def wait_until_async(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
