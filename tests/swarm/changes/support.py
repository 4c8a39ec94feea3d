"""A bare repository, and a client that follows the worker's protocol with real git."""

import base64
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.harness import create_unique_name, wait_until

GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "agent" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "agent@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def run_git(directory, *arguments):
    result = subprocess.run(["git", *arguments], cwd=directory, env=GIT_ENVIRONMENT, capture_output=True)
    assert result.returncode == 0, result.stderr + result.stdout
    return result.stdout.decode(errors="backslashreplace").strip()


def commit_files(directory, files, message):
    """Writes `files`, deletes those whose content is None, and returns the new commit."""
    for name, content in files.items():
        path = directory / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--quiet", "--allow-empty", "--message", message)
    return run_git(directory, "rev-parse", "HEAD")


class Remote:
    """A bare repository that is registered with `server`."""

    def __init__(self, server, directory, files=None, **guidelines):
        self.operator, self.directory, self.name = server.operator, directory, create_unique_name("repo")
        self.path, self.clone = directory / "remote.git", directory / "clone"
        run_git(directory, "init", "--quiet", "--bare", "--initial-branch=main", self.path)
        run_git(directory, "init", "--quiet", "--initial-branch=main", self.clone)
        commit_files(self.clone, files or {"README.md": "one\ntwo\nthree\n"}, "Start")
        run_git(self.clone, "push", "--quiet", self.path, "main")
        fields = {"url": str(self.path), "name": self.name, "guidelines": {"allowMerge": True, **guidelines}}
        self.id = self.operator.request_json("POST", "/api/repos", fields)["id"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.operator.request("DELETE", f"/api/repos/{self.id}?force=true")

    def set_guidelines(self, **guidelines):
        self.operator.request_json("PUT", f"/api/repos/{self.id}", {"guidelines": guidelines})

    def push_files(self, files, message="Someone else's commit"):
        run_git(self.clone, "pull", "--quiet", "--ff-only", self.path, "main")
        commit = commit_files(self.clone, files, message)
        run_git(self.clone, "push", "--quiet", self.path, "main")
        return commit

    def get_commit(self, branch="main"):
        return run_git(self.path, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def list_subjects(self):
        return run_git(self.path, "log", "--format=%s", "--reverse", "main").split("\n")

    def read_file(self, name):
        return run_git(self.path, "show", f"main:{name}")

    def send_task(self, agent, text="Change the code", **fields):
        fields = {"task": text, "agentId": agent.id, "vcsRepo": self.name, **fields}
        return self.operator.request_json("POST", "/api/tasks", fields)["id"]

    def start_task(self, agent, text="Change the code", **fields):
        return self.open_checkout(agent, self.send_task(agent, text, **fields))

    def open_checkout(self, agent, task_id):
        agent.request_json("POST", f"/api/tasks/{task_id}/progress", {"status": "in_progress", "progress": "Started"})
        result = agent.request_json("POST", f"/api/tasks/{task_id}/checkout", {"waitMs": 30_000})
        assert result["status"] == "ready", result
        fields, path = result["checkout"], self.directory / create_unique_name("checkout")
        download_commits(agent, self.id, path, fields["startCommit"], fields["tipCommit"])
        run_git(path, "checkout", "--quiet", "-b", fields["branch"], fields["startCommit"])
        return Checkout(agent, task_id, path, fields)

    def make_change(self, agent, files, message="Change the code", **fields):
        """Returns the checkout of a completed task."""
        checkout = self.start_task(agent, message, **fields)
        checkout.commit_files(files, message)
        checkout.complete_task()
        return checkout


def download_commits(agent, repo_id, path, *commits):
    run_git(path.parent, "init", "--quiet", "--template=", path)
    response = agent.request("GET", f"/api/repos/{repo_id}/bundle", params={"commit": list(commits)})
    assert response.status_code == 200, response.text
    (path / ".git/download.bundle").write_bytes(response.content)
    run_git(path, "bundle", "unbundle", ".git/download.bundle")


@dataclass
class Checkout:
    agent: object
    task_id: str
    path: Path
    fields: dict

    @property
    def head(self):
        return run_git(self.path, "rev-parse", "HEAD")

    def commit_files(self, files, message="Change the code"):
        return commit_files(self.path, files, message)

    def send_checkpoint(self, **fields):
        """Returns the response."""
        body, start = {"headCommit": self.head}, self.fields["startCommit"]
        if body["headCommit"] != start:
            run_git(self.path, "bundle", "create", "--quiet", ".git/upload.bundle", "HEAD", f"^{start}")
            body["bundle"] = base64.b64encode((self.path / ".git/upload.bundle").read_bytes()).decode()
        return self.agent.request("POST", f"/api/checkouts/{self.fields['id']}/checkpoints", body | fields)

    def store_checkpoint(self, **fields):
        response = self.send_checkpoint(**fields)
        assert response.status_code == 200, response.text

    def report_completion(self):
        self.agent.request_json("POST", f"/api/tasks/{self.task_id}/progress", {"status": "completed", "output": "ok"})

    def complete_task(self):
        self.report_completion()
        self.store_checkpoint(isFinal=True)

    def get_diff(self, **params):
        return self.agent.server.operator.request_json("GET", f"/api/tasks/{self.task_id}/diff", params=params)

    def send_review(self, reviewer, decision="approve", **fields):
        return reviewer.request("POST", f"/api/tasks/{self.task_id}/review", {"decision": decision, **fields})

    def review_change(self, decision="approve", **fields):
        response = self.send_review(self.agent.server.operator, decision, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_for_diff(self, **expected):
        return wait_until(lambda: (diff := self.get_diff()) | expected == diff and diff)

    def merge_change(self):
        self.review_change()
        return self.wait_for_diff(mergeStatus="merged")


def claim_check(agent, runner_id="runner", wait_ms=30_000):
    return agent.request_json("POST", "/api/checks/claim", {"runnerId": runner_id, "waitMs": wait_ms})["check"]


def report_check(agent, check, passed=True, output=""):
    return agent.request("POST", f"/api/checks/{check['id']}/result", {"passed": passed, "output": output})
