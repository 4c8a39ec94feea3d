"""The cost of recording a run's writes: one server alternately runs a script with and without a write recorder."""

import asyncio
import operator
import statistics
import time
from unittest.mock import patch

import httpx2
import uvloop

from benchmarks.environment import create_temporary_directory
from benchmarks.timing import Timing, print_header, report_result
from swarmlet.core.settings import Settings
from swarmlet.sandbox.models import ExecutionResult, SandboxJob
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.write_recorder import create_write_recorder
from swarmlet.scripts.models import RunEnvelope, build_envelope
from swarmlet.scripts.operations.runs import run_script
from swarmlet.scripts.runner import RunRecorder, SdkHost
from swarmlet.storage.database import Transaction
from swarmlet.surfaces.server import run_http_server

KEY = "a-key-for-this-benchmark"
HEADERS = {"Authorization": f"Bearer {KEY}"}
ROUNDS = 300
SCRIPTS = {
    "No calls": "export default () => 1",
    "13 writes and 13 reads": """export default async function (number, { swarm }) {
      let sum = 0;
      for (let n = 0; n < 13; n++) {
        await swarm.kv_set({ namespace: "race", key: `k${n}`, value: number });
        sum += (await swarm.kv_get({ namespace: "race", key: `k${n}` })).data.value;
      }
      return sum;
    }""",
}


class NullRecorder(RunRecorder):
    def attach_run(self, job: SandboxJob, host: SdkHost) -> None: ...

    async def detach_run(self, outcome: ExecutionResult | None) -> None: ...

    def build_result(self, run: RunRecord, outcome: ExecutionResult, duration_ms: int) -> tuple[RunEnvelope, None]:
        return build_envelope(outcome, run.id, run.script.identity, duration_ms), None

    def store_final_state(self, tx: Transaction) -> None: ...

    def handle_database_error(self) -> None: ...


async def compare_script(http: httpx2.AsyncClient, name: str, source: str) -> None:
    recorders = {"recorded": create_write_recorder, "not recorded": lambda *_: NullRecorder()}
    seconds: dict[str, list[float]] = {kind: [] for kind in recorders}
    for number in range(2 * ROUNDS):
        kind = list(recorders)[number % 2]
        with patch(f"{run_script.handler.__module__}.{create_write_recorder.__name__}", recorders[kind]):
            started_at = time.perf_counter()
            response = await http.post("/api/scripts/run", json={"source": source, "args": number})
            seconds[kind].append(time.perf_counter() - started_at)
        assert response.json()["exitCode"] == 0
    for kind, samples in seconds.items():
        report_result(f"{name}, {kind}", Timing.from_seconds(samples))
    ratio = statistics.median(map(operator.truediv, *seconds.values(), strict=False))
    report_result(f"{name}, cost of recording", f"{ratio - 1:.1%} (the median of {ROUNDS} pairs)")


async def compare_scripts() -> None:
    with create_temporary_directory() as data:
        async with (
            run_http_server(Settings(data=data, port=0, operator_key=KEY, embedding_model="none")) as server,
            httpx2.AsyncClient(base_url=server.url, headers=HEADERS, trust_env=False) as http,
        ):
            await asyncio.sleep(1)
            for name, source in SCRIPTS.items():
                await compare_script(http, name, source)


def run_benchmark() -> None:
    print_header("Case", "Result")
    uvloop.run(compare_scripts())
