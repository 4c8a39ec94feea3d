"""The kernel's confinement alone, with native code and with a Deno that has every permission."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from deno import find_deno_bin

from swarmlet.sandbox import deno
from swarmlet.sandbox.confinement import Policy, compile_policy, get_interpreter_paths, launcher, macos
from tests.sandbox.confinement import probes
from tests.sandbox.confinement.support import deny_syscalls, linux_only

pytestmark = linux_only

NAMESPACE_SYSCALLS = "unshare setns mount umount2 pivot_root chroot clone3 bpf keyctl io_uring_setup"
DENO_PROBES = """
const { file, directory, socket, port, pid } = JSON.parse(Deno.args[0]);
const probes = {
  read: () => Deno.readTextFileSync(file),
  list: () => [...Deno.readDirSync(directory)],
  write: () => Deno.writeTextFileSync(file, "changed"),
  remove: () => Deno.removeSync(file),
  tcp: async () => (await Deno.connect({ hostname: "127.0.0.1", port })).close(),
  unix: async () => (await Deno.connect({ transport: "unix", path: socket })).close(),
  signal: () => Deno.kill(pid, "SIGCONT"),
  environment: () => Deno.readFileSync(`/proc/${pid}/environ`),
  spawn: () => new Deno.Command(Deno.execPath(), { args: ["--version"] }).outputSync(),
};
const results = {};
for (const [name, probe] of Object.entries(probes)) {
  results[name] = await Promise.try(probe).then(() => true, () => false);
}
console.log(JSON.stringify(results));
"""


def read_json_output(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def build_probe_command(mode, canaries):
    return [sys.executable, "-P", probes.__file__, mode, json.dumps(canaries)]


def test_every_native_probe_succeeds_without_confinement(create_canaries):
    results = read_json_output(build_probe_command("unconfined", create_canaries(unprivileged=True)))
    assert results == dict.fromkeys(results, True)


@pytest.mark.parametrize("host", ["current user", "unprivileged user", "container"])
def test_every_native_probe_is_denied_in_a_confined_process(create_canaries, host):
    canaries = create_canaries(unprivileged=host != "current user")
    command = build_probe_command("confined", canaries)
    results = read_json_output(deny_syscalls(NAMESPACE_SYSCALLS, command) if host == "container" else command)
    assert results == dict.fromkeys(results, False)
    assert Path(canaries["file"]).read_text() == "canary"


def test_a_confined_interpreter_imports_native_modules_and_uses_threads_and_asyncio(tmp_path):
    (tmp_path / "readable.txt").write_text("text")
    source = """
import asyncio, os, signal, sqlite3, ssl, json, sys
signals = []
signal.signal(signal.SIGUSR1, lambda number, frame: signals.append(number))
os.kill(os.getpid(), signal.SIGUSR1)
text = asyncio.run(asyncio.to_thread(open(sys.argv[1]).read))
print(json.dumps([text, sqlite3.connect(":memory:").execute("select 2").fetchone()[0], len(signals)]))
"""
    executable = str(Path(sys.executable).resolve())
    confinement = compile_policy(Policy(read_paths=[*get_interpreter_paths(), tmp_path], executable=executable))
    command = confinement.wrap_command([executable, "-I", "-S", "-c", source, str(tmp_path / "readable.txt")])
    assert read_json_output(command) == ["text", 2, 1]


def test_a_confined_process_has_a_thread_limit_just_above_the_hosts_thread_count():
    source = "import resource; print(resource.getrlimit(resource.RLIMIT_NPROC)[1])"
    executable = str(Path(sys.executable).resolve())
    confinement = compile_policy(Policy(read_paths=get_interpreter_paths(), executable=executable))
    thread_limit = read_json_output(confinement.wrap_command([executable, "-I", "-S", "-c", source]))
    host_thread_count = int(Path("/proc/loadavg").read_text().split("/")[1].split()[0])
    assert 0 < thread_limit < host_thread_count + 2 * launcher.MAX_ADDITIONAL_THREADS


@pytest.mark.parametrize("confined", [True, False])
def test_deno_with_all_permissions_reaches_the_canaries_only_when_unconfined(create_canaries, confined):
    command = [find_deno_bin(), "run", "--allow-all", "--no-config", "--ext=js", "-", json.dumps(create_canaries())]
    command = deno.confine_command(command) if confined else command
    results = read_json_output(command, input=DENO_PROBES, env=deno.ENVIRONMENT, cwd="/")
    assert results == dict.fromkeys(results, not confined)


def test_the_seatbelt_profile_denies_by_default_and_quotes_paths(tmp_path):
    profile = macos.SeatbeltConfinement(Policy(read_paths=[tmp_path / 'a "b") (allow default'])).profile
    assert "(deny default)" in profile
    assert profile.endswith(f'(subpath "{tmp_path}/a \\"b\\") (allow default"))')
