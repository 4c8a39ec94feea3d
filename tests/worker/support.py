"""Runs real worker processes, and queries the results of their tasks."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.harness import wait_until

SHELL_HARNESS = ["sh", "-c", 'cat > prompt; eval "$(sed -n "s/^run: //p" prompt | head -n 1)"']
"""A harness that saves its prompt, and runs the first line of it that starts with `run: `."""

LONG_RUNNING_TASK = "run: " + " ".join(
    [
        f"""{sys.executable} -c 'import os, time; os.setsid(); os.fork() and os._exit(0);""",
        """open("daemon", "w").write(str(os.getpid())); time.sleep(60)';""",
        "echo $$ > harness; sleep 60",
    ]
)
"""A task that keeps running, and starts a daemon that leaves its session and its parent."""


class Worker:
    def __init__(self, server, agent, directory, *arguments, env=None):
        self.server, self.agent, self.directory = server, agent, directory
        self.log = directory.with_name(f"{directory.name}.log")
        command = ["worker", "--url", server.url, "--folder", directory, *arguments]
        search_path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])  # Makes Python readable.
        environment = {"PATH": search_path, "AGENT_SWARM_API_KEY": agent.token, **(env or {})}
        with self.log.open("w") as log:
            self.process = server.launch_process(command, env=environment, stdout=log, stderr=log)

    def send_task(self, text, **fields):
        return self.server.operator.request_json(
            "POST", "/api/tasks", {"task": text, "agentId": self.agent.id, **fields}
        )["id"]

    def run_task(self, text, **fields):
        """Send a task, and return it once it has finished and the worker is idle."""
        task_id = self.send_task(text, **fields)
        task = wait_for_finished_task(self.server, task_id)
        self.wait_until_idle()
        return task

    def wait_until_idle(self):
        wait_until(lambda: not (self.directory / ".swarmlet/task").read_text(), timeout_seconds=30)

    def wait_for_file(self, name):
        """Return the content of a file once the harness has written it."""
        file = self.directory / name
        return wait_until(lambda: file.exists() and file.read_text())

    def start_long_running_task(self, **fields):
        """Return the id of a running task, and the processes that it has started."""
        for name in ("harness", "daemon"):
            (self.directory / name).unlink(missing_ok=True)
        task_id = self.send_task(LONG_RUNNING_TASK, **fields)
        return task_id, [psutil.Process(int(self.wait_for_file(name))) for name in ("harness", "daemon")]

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(30)


@contextmanager
def run_worker(server, agent, directory, *arguments, env=None):
    worker = Worker(server, agent, directory, *(arguments or ("--harness", "command", "--", *SHELL_HARNESS)), env=env)
    try:
        yield worker
    except BaseException:
        print(worker.log.read_text())
        raise
    finally:
        worker.stop()


def get_task(server, task_id):
    return server.operator.request_json("GET", f"/api/tasks/{task_id}")


def wait_for_finished_task(server, task_id):
    return wait_until(lambda: (task := get_task(server, task_id)).get("finishedAt") and task, timeout_seconds=120)


def list_child_tasks(server, task_id):
    return server.operator.request_json("GET", f"/api/tasks?parentTaskId={task_id}&fields=full")["tasks"]


def read_transcript(server, task_id):
    return [row["content"] for row in server.operator.request_json("GET", f"/api/tasks/{task_id}/session-logs")["logs"]]


def list_costs(server, task_id):
    return server.operator.request_json("GET", f"/api/session-costs?taskId={task_id}")["costs"]


def have_exited(processes):
    def has_exited(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_exited, processes))
