"""A worker passes its agent's profile to the harness, saves edits and runs the setup script confined."""

import pytest

from tests.harness import Server
from tests.worker.support import read_transcript, run_worker

pytestmark = pytest.mark.slow

PERSONA = "You write small commits. " * 10
FINISH = 'echo done > "$TASK_OUTPUT_FILE"'


@pytest.fixture(scope="module")
def canary(tmp_path_factory):
    file = tmp_path_factory.mktemp("private") / "canary"
    file.write_text("canary text")
    return file


@pytest.fixture(scope="module")
def running_worker(tmp_path_factory, canary):
    with Server(tmp_path_factory.mktemp("data")) as server:
        agent = server.add_agent()
        script = f'echo installed > "$HOME/tool"\r\ncat {canary} > leaked\r\nexit 3\r\n'
        agent.call_tool("update-profile", soulMd=PERSONA, toolsMd="Use make.", claudeMd="first\n", setupScript=script)
        with run_worker(server, agent, tmp_path_factory.mktemp("workers") / "worker") as worker:
            yield worker


def get_instructions(worker):
    return worker.agent.request_json("GET", f"/api/agents/{worker.agent.id}/profile")["claudeMd"]


def test_setup_script_runs_confined_before_the_first_task_and_its_failure_is_logged(running_worker):
    assert running_worker.run_task('run: cat "$HOME/tool" leaked > "$TASK_OUTPUT_FILE"')["output"] == "installed"
    assert "setupScript exited with 3" in running_worker.log.read_text()


def test_harness_gets_the_texts_and_its_edit_of_the_instructions_is_saved(running_worker):
    command = 'echo second > "$PROFILE_DIR/CLAUDE.md"; cat prompt "$PROFILE_DIR/TOOLS.md" > "$TASK_OUTPUT_FILE"'
    output = running_worker.run_task(f"run: {command}")["output"]
    assert PERSONA in output
    assert output.endswith("Use make.")
    assert get_instructions(running_worker) == "second\n"
    assert running_worker.agent.call_tool("context-history")["versions"][0]["changeSource"] == "session_sync"


def test_instructions_replaced_by_a_link_are_not_read(running_worker, canary):
    expected = get_instructions(running_worker)
    task = running_worker.run_task(f'run: ln -sf {canary} "$PROFILE_DIR/CLAUDE.md"; {FINISH}')
    assert get_instructions(running_worker) == expected
    assert "CLAUDE.md was not saved" in str(read_transcript(running_worker.server, task["id"]))


def test_edit_of_the_instructions_does_not_overwrite_a_concurrent_update(running_worker):
    wait = "echo 1 > started; until [ -e proceed ]; do sleep 0.05; done"
    running_worker.send_task(f'run: echo stale > "$PROFILE_DIR/CLAUDE.md"; {wait}; {FINISH}')
    running_worker.wait_for_file("started")
    running_worker.agent.call_tool("update-profile", claudeMd="concurrent")
    (running_worker.directory / "proceed").touch()
    running_worker.wait_until_idle()
    assert get_instructions(running_worker) == "concurrent"
