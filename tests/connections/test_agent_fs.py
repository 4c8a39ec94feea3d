"""TODO: describe this module."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.connections.mock_agent_fs import KEY, MockAgentFs
from tests.connections.support import create_agent_fs_agent
from tests.durable.support import DurableRun
from tests.errors import assert_names
from tests.harness import Server, wait_until
from tests.scripts.files.support import TemporaryScriptDirectory, assert_errno_names, assert_file_system_behavior

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service():
    with MockAgentFs() as running:
        yield running


@pytest.fixture(scope="module")
def agent(server, service):
    return create_agent_fs_agent(server, service, KEY)


@pytest.mark.parametrize("check", [assert_file_system_behavior, assert_errno_names])
def test_drive_behaves_as_a_file_system(agent, check):
    check(TemporaryScriptDirectory(agent))


def test_drive_files_are_stored_in_the_service_and_private_files_are_not(agent, service):
    directory = TemporaryScriptDirectory(agent)
    remote_path = directory.path.removeprefix("/afs")
    service.store(f"{remote_path}/long.txt", b"TODO\n" * 500)
    assert directory.evaluate_script("""
        await out("grep -c TODO long.txt > count; cp count /afs/private/mine; touch /tmp/a/private/b");
        return [await out("cat /afs/private/mine"), (await fs.readdir("/afs")).includes("private"),
            await code(fs.cp("/tmp/a", "/afs", { recursive: true })), await glob("*", d)];
    """) == ["500\n", True, "EXDEV", ["count", "long.txt"]]
    assert service.files[f"{remote_path}/count"][0] == b"500\n"
    assert not any("private" in path for path in service.files)


def test_concurrent_appends_are_all_stored(agent, service):
    directory = TemporaryScriptDirectory(agent)
    log = f"{directory.path.removeprefix('/afs')}/log"
    directory.evaluate_script("await fs.writeFile(`${d}/log`, '')")

    def append_from_another_client():
        service.before_put = lambda: None
        service.store(log, service.files[log][0] + b"!")

    service.before_put = append_from_another_client
    append = "for (let n = 0; n < 5; n++) await fs.appendFile(`${d}/log`, args.who)"
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda who: directory.evaluate_script(append, who=who), "abc"))
    assert bytes(sorted(service.files[log][0])) == b"!aaaaabbbbbccccc"


def test_agent_without_an_api_key_has_only_scratch_files(server, service):
    message, exists, redirect, scratch_output = create_agent_fs_agent(server, service, None).evaluate_script("""
        await ctx.fs.writeFile("note", "x");
        return [await ctx.fs.readFile("/afs/a").catch((error) => error.message), await ctx.fs.exists("/afs"),
            await ctx.sh("echo x > /afs/a"), (await ctx.sh("pwd; cat /note")).stdout];
    """)
    assert_names(message, "ENOENT", "AGENT_FS_API_KEY")
    assert (exists, redirect["exitCode"], scratch_output) == (False, 1, "/\nx")
    assert_names(redirect["stderr"], "AGENT_FS_API_KEY")


def test_rejected_api_key_raises_eacces(server, service):
    agent = create_agent_fs_agent(server, service, "af_another-made-up-key")
    assert agent.evaluate_script("return await ctx.fs.exists('a').catch((error) => error.code)") == "EACCES"
    assert agent.evaluate_script("return (await ctx.sh('echo works')).stdout") == "works\n"


def test_unknown_drive_raises_eacces(server, service):
    agent = create_agent_fs_agent(server, service, KEY)
    setting = "AGENT_FS_DEFAULT_DRIVE_ID"
    server.operator.call_tool("set-config", key=setting, value="another-drive", scope="agent", scopeId=agent.id)
    errors = agent.evaluate_script("""
        const { fs } = ctx;
        const calls = [fs.readdir("/afs"), fs.exists("/afs/a"), fs.readFile("/afs/a"), fs.writeFile("/afs/a", "")];
        return (await Promise.allSettled(calls)).map(({ reason }: any) => [reason?.code, reason?.message]);
    """)
    assert [(code, setting in message) for code, message in errors] == [("EACCES", True)] * 4


@pytest.mark.fault_injection
def test_durable_append_is_not_repeated_after_a_crash(tmp_path):
    has_launched, has_crashed = threading.Event(), threading.Event()

    def crash_server():
        service.before_put = lambda: None
        has_launched.wait(60)
        server.stop(signal.SIGKILL)
        has_crashed.set()

    with MockAgentFs() as service, Server(tmp_path) as server:
        service.before_put = crash_server
        run = DurableRun(create_agent_fs_agent(server, service, KEY), "await ctx.fs.appendFile('/afs/log', 'line')")
        has_launched.set()
        wait_until(lambda: has_crashed.is_set() and "/log" in service.files)
        server.start()

        assert "ctx.fs.appendFile" in run.wait_for_error()
        assert service.files["/log"][0] == b"line"
