"""Confinement of a real server's sandbox processes."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.extensions.support import InstalledExtension, build_bundle, build_python_bundle, post_task
from tests.harness import Server, wait_until
from tests.sandbox.confinement import probes
from tests.sandbox.confinement.support import deny_syscalls, has_exited, linux_only

pytestmark = [linux_only, pytest.mark.slow]

PROBES_SOURCE = Path(probes.__file__).read_text().partition("def main():")[0]
SPINNING_SCRIPTS = {
    "typescript": "export default async (_, ctx) => { await ctx.swarm.kv_set({key: 'spinning', value: 1}); for (;;); }",
    "python": "async def main(args, ctx):\n    await ctx.swarm.kv_set(key='spinning', value=1)\n    while True: pass",
}


class ServerWithoutLandlock(Server):
    @staticmethod
    def launch_process(arguments, **options):
        command = [sys.executable, "-m", "swarmlet", *arguments]
        return subprocess.Popen(deny_syscalls("landlock_create_ruleset", command), **options)


def count_seccomp_filters(pid):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["Seccomp_filters"])


def run_script(server, source, language, args=None):
    body = {"source": source, "language": language, "args": args}
    return server.operator.request("POST", "/api/scripts/run", body).json()


def test_the_script_extension_and_type_checker_processes_of_deno_are_confined(server, operator):
    extension = InstalledExtension(operator, build_bundle("")).enable()
    assert operator.evaluate_script("return 1;") == 1
    expected_count = count_seccomp_filters(server.process.pid) + 1
    for bundle_name in ("runtime.js", "extension.js", "checker.js"):
        processes = [process for process in server.find_children(bundle_name) if process.name() == "deno"]
        assert {count_seccomp_filters(process.pid) for process in processes} == {expected_count}
    extension.post("disable")


def test_native_code_in_a_python_script_reaches_no_canary_and_no_data_file(server, create_canaries):
    source = f"""{PROBES_SOURCE}
def main(args, ctx):
    descriptors = [descriptor for descriptor in range(256) if libc.fcntl(descriptor, fcntl.F_GETFD) >= 0]
    return run_probes(args), libc.open(args["data"].encode(), os.O_RDONLY), descriptors, list(os.environ)
"""
    envelope = run_script(server, source, "python", create_canaries() | {"data": str(server.data)})
    assert envelope["exitCode"] == 0, envelope
    results, data_directory_fd, descriptors, variable_names = envelope["result"]
    assert results == dict.fromkeys(results, False)
    assert (data_directory_fd, descriptors) == (-1, [0, 1, 2, 3])
    assert [name for name in variable_names if name.startswith("SWARMLET") or name in ("PATH", "HOME")] == []


def test_native_code_in_a_python_extension_reaches_no_canary(server, operator, create_canaries):
    source = f"""{PROBES_SOURCE}
def register(api):
    @api.on("pre.task.create")
    def probe_canaries(event, ctx):
        print(json.dumps(run_probes(ctx.config)))
"""
    extension = InstalledExtension(operator, build_python_bundle(source), config=create_canaries()).enable(
        mode="shadow"
    )
    post_task(operator, "task")
    results = json.loads(extension.wait_for_log_lines(1)[0])
    extension.post("disable")
    assert results == dict.fromkeys(results, False)


def test_without_landlock_python_is_rejected_with_the_reason_and_typescript_runs(tmp_path):
    source = "def main(args, ctx):\n    return 1\n"
    with ServerWithoutLandlock(tmp_path) as server:
        operator = server.operator
        responses = [
            run_script(server, source, "python"),
            operator.request(
                "POST", "/api/scripts/upsert", {"name": "a", "source": source, "language": "python"}
            ).json(),
            operator.request("POST", "/api/extensions/install", build_python_bundle("def register(api): ...")).json(),
        ]
        assert ["Landlock" in json.dumps(response) for response in responses] == [True] * 3, responses
        assert operator.evaluate_script("return 1;") == 1


@pytest.mark.fault_injection
@pytest.mark.parametrize(
    ("server_class", "language"), [(Server, "typescript"), (Server, "python"), (ServerWithoutLandlock, "typescript")]
)
def test_a_spinning_sandbox_exits_when_the_reaper_and_the_server_are_killed(tmp_path, server_class, language):
    with server_class(tmp_path) as server, ThreadPoolExecutor(1) as threads:
        threads.submit(run_script, server, SPINNING_SCRIPTS[language], language)
        wait_until(lambda: server.operator.call_tool("kv-get", key="spinning")["entry"])
        descendants = psutil.Process(server.process.pid).children(recursive=True)
        [reaper] = server.find_children("kill -s KILL 0")
        reaper.kill()
        server.stop(signal.SIGKILL)
        try:
            wait_until(lambda: all(map(has_exited, descendants)), timeout_seconds=20)
        finally:
            for process in descendants:
                if not has_exited(process):
                    process.kill()


@pytest.mark.parametrize(("server_class", "expected_sound"), [(Server, True), (ServerWithoutLandlock, False)])
def test_doctor_reports_whether_confinement_is_available(tmp_path, server_class, expected_sound):
    result = server_class(tmp_path / "data", database=None).run_command("doctor", "--json")
    findings = {finding["subject"]: finding for finding in json.loads(result.stdout)}
    assert findings["Confinement"]["sound"] is expected_sound
    assert "Landlock" in findings["Confinement"]["text"]
    assert findings["Sandbox, typescript"]["sound"]
