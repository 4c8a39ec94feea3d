"""Real workers whose tasks are shell commands in a repository."""

from contextlib import contextmanager

from tests.harness import wait_until
from tests.worker.support import get_task, run_worker

SHELL_SCRIPT = """
prompt=$(cat)
complete_task() {
  curl -sSf -o /dev/null -H "Authorization: Bearer $AGENT_SWARM_API_KEY" -H 'Content-Type: application/json' \\
    -d '{"status": "completed", "output": "ok"}' "$MCP_BASE_URL/api/tasks/$TASK_ID/progress"
}
pause_task() { pwd > "$SIGNALS/$TASK_ID"; until [ -e "$SIGNALS/$TASK_ID.continue" ]; do sleep 0.02; done; }
set -e
exec > "$TASK_OUTPUT_FILE"
eval "$(printf '%s\\n' "$prompt" | sed -n 's/^run: //p' | head -n 1)"
"""
"""Runs the prompt's first line that starts with `run: `. Its standard output is the task's output."""


@contextmanager
def run_git_worker(server, agent, directory, *options, script=SHELL_SCRIPT, env=None):
    signals = directory.with_name("signals")
    signals.mkdir(exist_ok=True)
    arguments = ("--harness", "command", "--write-path", signals, "--env", f"SIGNALS={signals}", *options)
    env = {"HOME": str(directory.with_name("home")), **(env or {})}
    with run_worker(server, agent, directory, *arguments, "--", "sh", "-c", script, env=env) as worker:
        worker.signals, worker.repos_directory = signals, directory.with_name(f"{directory.name}-repos")
        yield worker


def run_commands(worker, remote, commands, **fields):
    """Returns the completed task."""
    task = worker.run_task(f"run: {commands}", **{"vcsRepo": remote.name, **fields})
    assert task["status"] == "completed", task["failureReason"]
    return task


def start_paused_task(worker, remote, commands, **fields):
    """Returns the id of a task once its `commands` have called `pause_task`."""
    task_id = worker.send_task(f"run: {commands}", vcsRepo=remote.name, **fields)
    wait_until((worker.signals / task_id).exists)
    return task_id


def continue_task(worker, task_id):
    (worker.signals / f"{task_id}.continue").touch()


def get_diff(server, task_id):
    return server.operator.request_json("GET", f"/api/tasks/{task_id}/diff")


def list_changed_paths(server, task_id):
    return sorted(file["path"] for file in get_diff(server, task_id)["files"])


def approve_change(server, task_id):
    """Returns the diff once the merge queue has a result."""
    server.operator.request_json("POST", f"/api/tasks/{task_id}/review", {"decision": "approve"})
    return wait_until(lambda: (diff := get_diff(server, task_id))["mergeStatus"] != "queued" and diff)


def wait_for_successor_id(server, task_id):
    return wait_until(lambda: get_task(server, task_id).get("supersededBy"))
