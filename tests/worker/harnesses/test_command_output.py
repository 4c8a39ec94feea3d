"""The output file of a `command` whose task fails."""

import pytest

from tests.worker.support import run_worker

SCRIPT = 'grep -q NO-OUTPUT || cp result "$TASK_OUTPUT_FILE"'


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        pytest.param("café".encode("latin-1"), {}, id="latin-1"),
        pytest.param("done".encode("utf-16-le"), {}, id="utf-16-without-bom"),
        pytest.param(b"a" * 1_000_001, {}, id="too-large"),
        pytest.param(b"not JSON", {"outputSchema": {"type": "object"}}, id="schema-mismatch"),
    ],
)
def test_rejected_output_is_kept_and_the_failure_names_its_path(server, tmp_path, content, fields):
    directory = tmp_path / "work"
    with run_worker(server, server.add_agent(), directory, "--harness", "command", "--", "sh", "-c", SCRIPT) as worker:
        directory.mkdir(exist_ok=True)
        (directory / "result").write_bytes(content)
        task = worker.run_task("Anything", **fields)
        next_task = worker.run_task("NO-OUTPUT")
    kept_file = directory / f".swarmlet/output-{task['id']}"
    assert task["status"] == "failed"
    assert str(kept_file) in task["failureReason"]
    assert kept_file.read_bytes() == content
    assert ".swarmlet/output" not in next_task["failureReason"]
