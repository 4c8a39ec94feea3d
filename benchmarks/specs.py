"""The cost of registering large OpenAPI specs and of saving scripts that use them.

Usage: `python -m benchmarks.specs SPEC...`
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.environment import start_server
from benchmarks.timing import Timing, measure_calls, print_header, report_result, time_call
from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.connections.support import build_typed_script
from tests.harness import Client


def measure_spec(lead: Client, remote: MockHttpServer, slug: str, path: Path) -> None:
    settings = {
        "slug": slug,
        "baseUrl": remote.url,
        "openapiSpecUrl": remote.set_responses(f"/{slug}", MockResponse(path.read_bytes())),
    }
    started_at, concurrent_seconds = time.perf_counter(), []
    with ThreadPoolExecutor() as pool:
        registration = pool.submit(
            lead.clone_client().call_tool, "script-connections", action="upsert-openapi", **settings
        )
        while not registration.done():
            concurrent_seconds.append(time_call(lead.evaluate_script, "return 1"))
            time.sleep(0.02)
    seconds, outcome = time.perf_counter() - started_at, registration.result()
    count, unmapped = outcome["connection"]["operationCount"], outcome.get("unmapped", [])
    report_result(f"{path.name}, {path.stat().st_size / 1e6:.1f} MB", f"{count} operations in {seconds:.2f} s")
    report_result("… unmapped", "; ".join(unmapped) or "none")
    report_result("… an empty script meanwhile", Timing.from_seconds(concurrent_seconds))
    names = lead.evaluate_script(f"return Object.keys(ctx.api.{slug})")

    def save_script(number: int) -> None:
        method = f"ctx.api.{slug}.{names[number * 37 % len(names)]}"
        source = build_typed_script(f"const input: Parameters<typeof {method}>[0] = _; return await {method}(input);")
        lead.call_tool("script-upsert", name=slug, source=source)

    report_result("… saving a script, with another operation each time", measure_calls(save_script, 30))


if __name__ == "__main__":
    print_header("Case", "Result")
    with MockHttpServer() as remote, start_server() as server:
        lead = server.add_agent(isLead=True)
        for number, path in enumerate(sys.argv[1:]):
            measure_spec(lead, remote, f"spec{number}", Path(path))
