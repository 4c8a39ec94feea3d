"""Starts a temporary server in a subprocess, and runs scripts and workflows on it."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from swarmlet.apply.layout import read_directory
from swarmlet.client.client import Client
from swarmlet.client.durable_runs import DurableRun

_STOP_TIMEOUT_SECONDS = 30


class ThrowawayServer:
    """Runs on loopback for the duration of a `with` block. Its data directory is deleted on exit."""

    url: str
    operator: Client

    def __init__(self, **settings: object) -> None:
        """`egress_allow="…"` sets `SWARMLET_EGRESS_ALLOW`, and so on."""
        self._settings = settings
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            data_directory, key = stack.enter_context(TemporaryDirectory()), secrets.token_urlsafe(32)
            settings = {
                "port": 0,
                "embedding_model": "none",
                "warm_up": "false",
                **self._settings,
                "operator_key": key,
            }
            # Inherit only these variables, so that the server cannot find a real database or key.
            environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
            environment |= {f"SWARMLET_{name.upper()}": str(value) for name, value in settings.items()}
            command = [sys.executable, "-m", "swarmlet.surfaces.testing_main"]
            self._process = process = subprocess.Popen(
                command,
                cwd=data_directory,
                env=environment | {"PYTHONUTF8": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
            )
            stack.callback(_stop_process, process)
            assert process.stdout
            self.url = process.stdout.readline().strip()
            if not self.url:
                raise RuntimeError("The server did not start. See its standard error for the cause.")
            self.operator = stack.enter_context(Client(self.url, key))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def add_agent(self, *, lead: bool = False) -> Client:
        """Register an agent, and return a client that uses its token."""
        agent = self.operator.register_agent(name=f"agent-{secrets.token_hex(6)}", isLead=lead)
        return self._exit_stack.enter_context(Client(self.url, agent["token"] or "", agent_id=agent["id"]))

    def apply_directory(self, directory: str | Path) -> None:
        """Do what `swarmlet apply` does. An invalid file raises `RefusedError`."""
        self.operator.apply_resources(files=read_directory(Path(directory)))

    def start_script(
        self, script: str | Path, args: Any = None, *, stubs: Mapping[str, Any] = {}, agent: Client | None = None
    ) -> DurableRun:
        """Launch `script`, a `.ts` or `.py` file or a saved script's name, as `agent` or the operator.

        `stubs` maps labels or glob patterns to a value, a `Response`, or a function of the `Step` that returns one.
        """
        self._send_command("intercept_steps")
        path = Path(script)
        arguments = _read_script(path) if path.suffix in (".ts", ".py") else {"name": str(script)}
        run = (agent or self.operator).launch_script_run(**arguments, args=args)
        return DurableRun(self.operator, self._send_command, run["id"], stubs)

    def start_workflow(self, name: str, trigger_data: Any = None, *, stubs: Mapping[str, Any] = {}) -> DurableRun:
        """Trigger the saved workflow `name`. `stubs` is as for `start_script`, by node id."""
        self._send_command("intercept_steps")
        run = self.operator.trigger_workflow(id=name, triggerData=trigger_data or {})
        return DurableRun(self.operator, self._send_command, run["runId"], stubs)

    def get_time(self) -> datetime:
        """Return the time on the server's clock."""
        return datetime.fromtimestamp(self._send_command("advance_clock", to_ms=0) / 1000, UTC)

    def set_time(self, time: datetime) -> None:
        """Move the server's clock forward to `time`, from which it continues. Use it before a run starts."""
        if time.astimezone(UTC) < (current_time := self.get_time()):
            raise ValueError(f"`time` is {time}, but the clock is at {current_time} and only moves forward.")
        self._send_command("advance_clock", to_ms=round(time.timestamp() * 1000))

    def _send_command(self, name: str, **arguments: Any) -> Any:
        if "database" in self._settings:
            raise RuntimeError("A server with the setting `database` has no controllable clock and no stubs.")
        assert self._process.stdout
        print(json.dumps([name, arguments]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("The server has exited. See its standard error for the cause.")
        if "error" in (reply := json.loads(line)):
            raise TimeoutError(reply["error"])
        return reply["result"]


def _stop_process(process: subprocess.Popen[str]) -> None:
    with process:
        process.terminate()
        try:
            process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def _read_script(path: Path) -> dict[str, Any]:
    language = "python" if path.suffix == ".py" else "typescript"
    return {"source": path.read_text(encoding="utf-8-sig"), "language": language}


def run_file(agent: Client, path: str | Path, args: Any = None) -> Any:
    """Run the script at `path` and return its result. If it fails, raise `AssertionError` with its message."""
    envelope = agent.script_run(**_read_script(Path(path)), args=args)
    if "error" in envelope:
        raise AssertionError(f"{path} failed. {envelope['message']}")
    return envelope["result"]
