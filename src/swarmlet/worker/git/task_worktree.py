"""Gives a task's harness a worktree of the task's repository, and checkpoints it until the harness has exited."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from swarmlet.worker.api_client import MAX_WAIT_SECONDS, Json
from swarmlet.worker.git.checkpoints import CheckpointUploader
from swarmlet.worker.git.command import quote_value
from swarmlet.worker.git.models import Checkout
from swarmlet.worker.git.storage import RepoStorage
from swarmlet.worker.harnesses.base import HarnessJob, TurnResult
from swarmlet.worker.waiting import wait_for_first

_GLOBAL_CONFIG_FILE = ".git/global-config"
"""Receives `git config --global`, which would otherwise reach later tasks through the home directory."""
_EXCLUDED_PATTERN = "**/.claude/settings.local.json"
"""Claude Code creates this file for its own use."""

_REPOSITORY_SECTION = """\
# Repository {name}
You are in a git worktree for this task only, on the branch {branch}. `origin/{default_branch}` is the default branch \
as of now. There is no remote to fetch from or push to.
Stay on the branch and commit your work. HEAD and uncommitted files are saved for review. Ignored files and stashes \
are deleted when the task ends. Do not leave a nested repository, unless it is ignored or a submodule."""
_GUIDELINE_HEADINGS = {
    "prChecks": "These commands must succeed before the change is merged:",
    "mergeChecks": "Conditions for merging:",
    "review": "Reviewers check:",
}


class TaskWorktree:
    """For a task without a registered repository, no method has an effect."""

    def __init__(self, storage: RepoStorage, task: Json, report_warning: Callable[[str], Awaitable[None]]) -> None:
        self._storage, self._task, self._report_warning = storage, task, report_warning
        self._stop_event = asyncio.Event()
        self._uploader: CheckpointUploader | None = None
        self._periodic_uploads: asyncio.Task[None] | None = None

    @property
    def path(self) -> Path | None:
        """None until the worktree is complete."""
        return self._uploader.worktree.path if self._uploader and self._periodic_uploads else None

    async def open(self, agent: Json) -> None:
        """Create the worktree. A child or dependent task can inherit a repository, so the server decides."""
        if any(self._task.get(name) for name in ("vcsRepo", "parentTaskId", "dependsOn")):
            await wait_for_first(self._create_worktree(agent), self._stop_event.wait())

    def stop(self) -> None:
        """Interrupt `open`."""
        self._stop_event.set()

    async def _create_worktree(self, agent: Json) -> None:
        if (fields := await self._wait_for_checkout()) is None:
            if name := self._task.get("vcsRepo"):
                await self._report_warning(f"`vcsRepo` `{name}` is not a registered repository, so it is not cloned.")
            return
        fields |= {"agentId": agent["id"], "agentName": agent["name"], "openedAt": int(time.time())}
        checkout = Checkout.model_validate(fields)
        storage, repo = self._storage, checkout.repo
        worktree = storage.allocate_worktree(storage.tasks_directory, self._task["id"][:8], repo["id"])
        self._uploader = uploader = CheckpointUploader(storage, worktree, checkout)
        uploader.save_state()
        await storage.check_out(
            worktree, repo, tip_commit=checkout.tip_commit, branch=checkout.branch, commit=checkout.start_commit
        )
        _configure_repository(worktree.path / ".git", repo)
        uploader.mark_ready()
        self._periodic_uploads = asyncio.create_task(uploader.run_periodic_uploads(self._report_warning))

    async def _wait_for_checkout(self) -> Json | None:
        """The server's status is `waiting` until it has the final checkpoint of each task that this one continues."""
        response: Json = {"status": "waiting"}
        while response["status"] == "waiting":
            response = await self._storage.api.call(
                "open_checkout", taskId=self._task["id"], waitMs=MAX_WAIT_SECONDS * 1000
            )
        return response.get("checkout")

    def configure_job(self, job: HarnessJob, prompt_text: str) -> tuple[HarnessJob, str]:
        """Return `job` with write access to the worktree instead of the worker's directory, and the full prompt."""
        if not (self._uploader and self.path):
            return job, prompt_text
        config_file = self.path / _GLOBAL_CONFIG_FILE
        config_file.write_text(_format_global_config(self._uploader.checkout, job.env))
        job = replace(
            job,
            env={**job.env, "GIT_CONFIG_GLOBAL": str(config_file)},
            write_paths=[self.path],
            read_paths=[job.workspace.path, *self._uploader.worktree.object_directories],
        )
        return job, f"{prompt_text}\n\n{_format_repository_section(self._uploader.checkout)}"

    async def close(self, result: TurnResult) -> None:
        """Upload the final checkpoint. If it is incomplete, make `result` an error. The harness must have exited."""
        if self._periodic_uploads:
            self._periodic_uploads.cancel()
            await asyncio.wait([self._periodic_uploads])
        if self._uploader and (error := await self._uploader.upload_final_checkpoint()):
            await self._report_warning(error)
            result.output, result.error = None, result.error or error


def _configure_repository(git_directory: Path, repo: Json) -> None:
    if (repo.get("hooks") or {}).get("enabled"):
        with (git_directory / "config").open("a") as config:
            config.write("[core]\nhooksPath = .githooks\n")
    (git_directory / "info").mkdir(exist_ok=True)
    (git_directory / "info/exclude").write_text(f"{_EXCLUDED_PATTERN}\n")


def _format_global_config(checkout: Checkout, env: Mapping[str, str]) -> str:
    """Include the user's own files, which may override the identity. Ignore the same files as a checkpoint does."""
    home = env.get("HOME", "/")
    default_files = [Path(env.get("XDG_CONFIG_HOME") or f"{home}/.config", "git/config"), Path(home, ".gitconfig")]
    user_files = [Path(env["GIT_CONFIG_GLOBAL"])] if "GIT_CONFIG_GLOBAL" in env else default_files
    settings = [
        ("user", "name", checkout.author_name),
        ("user", "email", checkout.author_email),
        *(("include", "path", str(file)) for file in user_files),
        ("core", "excludesFile", os.devnull),
    ]
    return "".join(f"[{section}]\n{key} = {quote_value(value)}\n" for section, key, value in settings)


def _format_repository_section(checkout: Checkout) -> str:
    repo, guidelines = checkout.repo, checkout.repo.get("guidelines") or {}
    lines = [
        _REPOSITORY_SECTION.format(name=repo["name"], branch=checkout.branch, default_branch=repo["defaultBranch"]),
        *checkout.notes,
    ]
    for name, heading in _GUIDELINE_HEADINGS.items():
        if entries := guidelines.get(name):
            lines += [heading, *(f"- {entry}" for entry in entries)]
    return "\n".join(lines)
