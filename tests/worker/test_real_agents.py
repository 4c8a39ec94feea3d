"""Runs `real_agents*.py` for each agent that is installed, where nothing but loopback can be reached."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# Only copies installed for these tests are used, and never one that is on the PATH.
PROGRAMS = Path(os.environ.get("AGENTS_PREFIX", ROOT / ".agents-for-tests")).absolute() / "node_modules/.bin"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
TEST_FILES = ["tests/worker/real_agents.py", "tests/worker/real_agents_control.py", "tests/worker/real_agents_git.py"]
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def get_skip_reason(agent):
    if not (PROGRAMS / agent).exists():
        return f"{agent} is not installed in {PROGRAMS}"
    if subprocess.run(["env", *ISOLATED, "true"], env={"PATH": PATH}).returncode:
        return "this system cannot make a network namespace with `unshare` and `ip`"
    return None


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("agent", ["claude", "codex", "opencode", "codex-acp"])
def test_real_agent_passes_its_tests(agent, tmp_path):
    if reason := get_skip_reason(agent):
        assert agent != os.environ.get("REQUIRE_AGENT"), reason
        pytest.skip(reason)
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "t"]
    env = {"PATH": PATH, "HOME": str(tmp_path), "AGENT_PROGRAM": str(PROGRAMS / agent)}
    env |= {"SLOW": "1"} if os.environ.get("SLOW") else {}

    completed = subprocess.run([*ISOLATED, *tests, *TEST_FILES], env=env, cwd=ROOT, capture_output=True)

    assert completed.returncode == 0, (completed.stdout + completed.stderr).decode()
