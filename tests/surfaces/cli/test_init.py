import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_init_writes_a_directory_whose_tests_pass(server, tmp_path):
    (tmp_path / ".git").mkdir()
    assert server.run_command("init", str(tmp_path)).returncode == 0
    assert "DurableContext" in (tmp_path / "types" / "swarm-sdk.d.ts").read_text()
    process = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "2 passed" in process.stdout, process.stdout + process.stderr


def test_init_leaves_a_directory_with_files_unchanged(server, tmp_path):
    (path := tmp_path / "tsconfig.json").write_text("{}")
    process = server.run_command("init", str(tmp_path))
    assert (process.returncode, str(tmp_path) in process.stderr) == (1, True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "{}")
