"""Three workers change one repository with 20 tasks, while workers and the server are killed at random.

`KILL_SEED` selects another order of tasks and kills.
"""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.harness import Server, wait_until
from tests.swarm.changes.support import Remote, run_git
from tests.worker.git.support import run_git_worker

pytestmark = [pytest.mark.fault_injection, pytest.mark.slow]

SEED = int(os.environ.get("KILL_SEED", "1"))
TASK_KINDS = ["independent"] * 11 + ["conflict", "broken", "port"] * 3
KILL_TARGETS = [0, 1, 2, "server"] * 3
SETTINGS = {
    "check_lease_seconds": 3,
    # A kill can lose the response to a claim. Only the sweep resumes such a task.
    "heartbeat_interval_seconds": 1,
    "stall_no_session_minutes": 0.1,
}

CHECK_SCRIPT = """
set -e
test ! -e broken
test -z "$(grep '^[<=>]' list.txt)"
test -z "$(cat ports/* | sort | uniq -d)"
"""
AGENT_SCRIPT = r"""
set -e
set -- $(sed -n 's/^Add \([0-9]*\) as \([a-z]*\)\.$/\1 \2/p' | head -n 1) revision
choose_port() { rm -f "$1"; port=$(cat ports/* | sort -n | tail -n 1); echo $((port + 1)) > "$1"; }
if [ "$1" = revision ]; then
  git merge -q --no-edit origin/main || true
  grep -v '^[<=>]' list.txt > list.new && mv list.new list.txt
  rm -f broken
  for file in $(git diff --name-only origin/main -- ports); do choose_port "$file"; done
else
  mkdir -p done; echo "$2" > "done/$1"
  git add --all; git commit -q --allow-empty -m "Add $1"
  sleep 0.1
  case $2 in
    conflict) grep -qx "$1" list.txt || echo "$1" >> list.txt ;;
    broken) touch broken ;;
    port) choose_port "ports/$1" ;;
  esac
fi
echo done > "$TASK_OUTPUT_FILE"
"""
"""A `conflict` appends to one file. A `port` takes the next free number, so two pass separately and fail together."""


class Cluster:
    def __init__(self, server, directory, stack):
        self.server, self.directory, self.stack = server, directory, stack
        self.agents = [server.add_agent() for _ in range(3)]
        self.workers = [self.start_worker(index) for index in range(3)]

    def start_worker(self, index):
        arguments = (self.server, self.agents[index], self.directory / f"worker-{index}", "--heartbeat-seconds", "0.3")
        return self.stack.enter_context(run_git_worker(*arguments, script=AGENT_SCRIPT))

    def kill_and_restart(self, target):
        if target == "server":
            self.server.stop(signal.SIGKILL)
            self.server.start()
        else:
            self.workers[target].stop(signal.SIGKILL)
            self.workers[target] = self.start_worker(target)


@pytest.mark.timeout(600)
def test_main_always_passes_its_checks_and_each_approved_change_is_merged_once(tmp_path):
    rng = random.Random(SEED)
    kinds, kill_targets = rng.sample(TASK_KINDS, len(TASK_KINDS)), rng.sample(KILL_TARGETS, len(KILL_TARGETS))
    files = {"check.sh": CHECK_SCRIPT, "list.txt": "start\n", "ports/first": "1\n"}
    approved_commits, merge_failures = set(), set()
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path / "data", **SETTINGS))
        remote, operator = Remote(server, tmp_path, files, prChecks=["sh check.sh"]), server.operator
        run_git(remote.path, "config", "core.logAllRefUpdates", "always")
        cluster = Cluster(server, tmp_path, stack)
        for number, kind in enumerate(kinds):
            task = {"action": "create", "task": f"Add {number} as {kind}.", "vcsRepo": remote.name}
            operator.request_json("POST", "/api/tasks/action", task)

        def review_and_kill():
            """Returns the changes once all are merged. A kill follows every third step of the changes' progress."""
            changes = operator.request_json("GET", "/api/changes")["changes"]
            merge_failures.update(item["mergeStatus"] for item in changes if item.get("output"))
            # Every change starts from the first commit, so that the conflicts do not depend on timing.
            if approved_commits or sum(not item["isActive"] for item in changes) == len(kinds):
                for change in (item for item in changes if item["reviewStatus"] == "awaiting_review"):
                    review = {"decision": "approve", "commit": change["headCommit"]}
                    operator.request_json("POST", f"/api/tasks/{change['taskId']}/review", review)
                    approved_commits.add(change["headCommit"])
            merged_count = sum(item["mergeStatus"] == "merged" for item in changes)
            time.sleep(rng.uniform(0, 0.2))
            if kill_targets and len(changes) + merged_count >= 3 * (len(KILL_TARGETS) - len(kill_targets) + 1):
                cluster.kill_and_restart(kill_targets.pop())
            return merged_count == len(kinds) and changes

        changes = wait_until(review_and_kill, timeout_seconds=500, interval_seconds=0.02)

    commits = run_git(remote.path, "rev-list", "--reverse", "main").split()
    assert run_git(remote.path, "reflog", "--format=%H", "main").split()[::-1] == commits[1:]
    assert sorted(change["mergedCommit"] for change in changes) == sorted(commits[1:])
    assert {change["headCommit"] for change in changes} <= approved_commits
    assert (merge_failures >= {"checks_failed", "conflict"}, kill_targets) == (True, [])
    run_git(remote.clone, "fetch", "-q", remote.path, "main")
    for index, commit in enumerate(commits):
        run_git(remote.clone, "checkout", "-q", commit)
        subprocess.run(["sh", "check.sh"], cwd=remote.clone, check=True)
        assert len(list(remote.clone.glob("done/*"))) == index
    numbers_by_kind = {kind: {str(number) for number, item in enumerate(kinds) if item == kind} for kind in kinds}
    assert Counter((remote.clone / "list.txt").read_text().split()) == Counter({"start", *numbers_by_kind["conflict"]})
    assert {file.name for file in remote.clone.glob("ports/*")} == {"first", *numbers_by_kind["port"]}
