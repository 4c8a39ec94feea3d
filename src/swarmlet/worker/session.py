"""Runs one task, from the start of its harness to its result."""

import asyncio
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

from swarmlet.client.requests import RefusedError
from swarmlet.swarm.repos.git import GitError
from swarmlet.worker import prompt
from swarmlet.worker.agent_profile import ProfileFiles
from swarmlet.worker.api_client import ApiClient, Json
from swarmlet.worker.approvals import defer_until_answer
from swarmlet.worker.conversation import Conversation
from swarmlet.worker.failure_reason import format_failure_reason
from swarmlet.worker.git.storage import RepoStorage
from swarmlet.worker.git.task_worktree import TaskWorktree
from swarmlet.worker.harness_process import HarnessProcess
from swarmlet.worker.harnesses.base import Harness, HarnessJob, TurnResult
from swarmlet.worker.home import prepare_home
from swarmlet.worker.models import Assignment, WorkerError
from swarmlet.worker.steering import SteeringInbox
from swarmlet.worker.transcript import CredentialRedactor, TranscriptUploader, find_credentials
from swarmlet.worker.usage_reporter import UsageReporter
from swarmlet.worker.workspace import Workspace, build_swarm_variables, get_inherited_variables

_EXIT_GRACE_SECONDS = 30

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerContext:
    assignment: Assignment
    harness: type[Harness]
    api: ApiClient
    workspace: Workspace
    agent: Json
    repo_storage: RepoStorage

    def is_running_task(self, task: Json) -> bool:
        return bool(task["status"] == "in_progress" and task["agentId"] == self.agent["id"])

    async def supersede_task(self, task_id: str, reason: str) -> None:
        """Ask the server to create a task that resumes `task_id`."""
        await self.api.try_call("supersede_task", taskId=task_id, reason=reason)
        logger.info("Superseded task %s.", task_id)


class Session:
    def __init__(self, context: WorkerContext, task: Json) -> None:
        self._context, self._api, self._task = context, context.api, task
        self._id, self._task_id = str(uuid4()), task["id"]
        self._harness: Harness | None = None
        self._worktree = TaskWorktree(context.repo_storage, task, self._report_warning)
        self._profile_files = ProfileFiles(self._api, context.agent["id"], self._report_warning)
        self._usage_reporter = UsageReporter(self._api, self._id, self._task_id)
        self._redact = CredentialRedactor({})
        self._transcript = TranscriptUploader(
            self._api,
            lambda line: self._redact(line),
            sessionId=self._id,
            taskId=task["id"],
            cli=context.assignment.profile.harness,
        )
        self._is_stopped = self._has_failed = self.is_task_paused = False

    def stop(self) -> None:
        """Stop the harness. If the task is still in progress afterwards, it is superseded."""
        self._is_stopped = True
        self._worktree.stop()
        if self._harness:
            self._harness.stop()

    async def run(self, process: HarnessProcess) -> bool:
        """Run the task. Return False if the worker had to fail it because the harness did not finish it."""
        failed_attempts = self._api.failed_attempts
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(self._watch_task())
            group.create_task(self._transcript.run_upload_loop())
            try:
                result = await self._run_turns(process)
            except WorkerError:
                raise
            except Exception as error:  # An error in one task must not stop the worker.
                logger.exception("Task %s could not be run.", self._task_id)
                result = TurnResult(error=f"The worker could not run the task: {error!r}")
            finally:
                if self._harness:
                    await self._harness.aclose()
            await self._worktree.close(result)
            await self._profile_files.close(self._redact)
            self._transcript.close()
            task = await self._fetch_task()
            watcher.cancel()
            self.is_task_paused = task["status"] == "paused"
            if self._context.is_running_task(task):
                await self._resolve_unfinished_task(
                    result, was_server_unavailable=self._api.failed_attempts > failed_attempts
                )
            else:
                logger.info("Task %s is %s.", task["id"], task["status"])
            if self._harness:
                await self._usage_reporter.send_report(self._harness, is_running=False, is_error=self._has_failed)
        await self._api.try_call("close_session", taskId=self._task_id)
        return not self._has_failed

    async def _fetch_task(self) -> Json:
        """Return the task's current state, or its initial state if an extension rejects the read."""
        return await self._api.try_call("get_task_details", taskId=self._task_id) or self._task

    async def _run_turns(self, process: HarnessProcess) -> TurnResult:
        try:
            await self._worktree.open(self._context.agent)
            job, prompt_text = self._worktree.configure_job(*await self._prepare_job())
            job, prompt_text = await self._profile_files.configure_job(job, prompt_text)
        except (GitError, OSError, RefusedError) as error:
            return TurnResult(error=f"The task could not be started: {error}")
        if self._is_stopped:
            return TurnResult()
        self._harness = self._context.harness(job, process)
        inbox = SteeringInbox(self._api, self._task_id, self._transcript.add_line)
        conversation = Conversation(
            self._harness,
            inbox,
            self._usage_reporter,
            self._is_task_running,
            lambda last_message: defer_until_answer(self._api, self._task_id, self._redact(last_message)),
        )
        return await conversation.run(prompt_text)

    async def _is_task_running(self) -> bool:
        return self._context.is_running_task(await self._fetch_task())

    async def _prepare_job(self) -> tuple[HarnessJob, str]:
        context, task = self._context, self._task
        profile = context.assignment.profile
        prompt_text, exported, skill_page = await asyncio.gather(
            prompt.build_task_prompt(self._api, task),
            self._api.call("get_environment"),
            self._api.try_call("skill_list", installed=True, includeContent=True),
        )
        skills = context.workspace.install_skills(context.harness.skills_directory, skill_page.get("skills", ()))
        inherited_variables = get_inherited_variables(
            context.harness.credential_patterns, profile.env, include_git_credentials=not self._worktree.path
        )
        swarm_variables = build_swarm_variables(context.assignment, task["id"])
        env = prepare_home(context.assignment, inherited_variables) | exported["env"] | swarm_variables
        self._redact = CredentialRedactor(
            find_credentials(inherited_variables | swarm_variables) | {name: env[name] for name in exported["secrets"]}
        )
        job = HarnessJob(
            command=profile.command,
            env=env,
            workspace=context.workspace,
            cwd=context.workspace.get_task_directory(task, self._worktree.path),
            model=await self._select_model(),
            model_tier=task.get("modelTier"),
            effort=task.get("effort"),
            task_id=task["id"],
            mcp_url=f"{context.assignment.url}/mcp?tools=core",
            instructions="\n\n".join(
                filter(None, [prompt.format_instructions(context.agent), prompt.format_skill_list(skills)])
            ),
            record_line=self._transcript.add_line,
            report_warning=self._report_warning,
            assignment=context.assignment,
        )
        return job, prompt_text

    async def _select_model(self) -> str | None:
        """Return the task's `model`, else the model of its `modelTier`, else the worker's default."""
        profile, harness = self._context.assignment.profile, self._context.harness
        model: str | None = self._task.get("model")
        if not model and (tier := self._task.get("modelTier")):
            model = profile.model_tiers.get(tier) or harness.default_model_tiers.get(tier)
            if not (model or harness.receives_model_tier):
                await self._report_warning(
                    f"`modelTier` has no effect: this worker has no `--model-tier {tier}=MODEL`."
                )
        return model or profile.model

    async def _report_warning(self, message: str) -> None:
        """Write `message` to the worker's log, and to the task's log, where the task's sender can read it."""
        logger.warning("Task %s: %s", self._task_id, message)
        self._transcript.add_line(json.dumps({"type": "warning", "text": message}))
        if not (self._is_stopped or self._task.get("progress")):  # A resumed task's progress must not be overwritten.
            await self._api.try_call("store_progress", taskId=self._task_id, progress=f"Warning: {message}")

    async def _watch_task(self) -> None:
        """Send heartbeats while the task is in progress for this agent, then stop the harness."""
        task, wait_ms = self._task, round(self._context.assignment.profile.heartbeat_seconds * 1000)
        await self._api.try_call("open_session", triggerType="task_assigned", taskId=task["id"])
        # For a superseded task, the server returns its successor.
        while task["id"] == self._task_id and self._context.is_running_task(task):
            if current_task := await self._api.try_call(
                "wait_task", taskId=self._task_id, status="in_progress", waitMs=wait_ms
            ):
                task = current_task
            else:
                await asyncio.sleep(1)
            if self._context.is_running_task(task):
                await self._api.try_call("beat_session", taskId=self._task_id)
        if task["id"] != self._task_id:
            task = await self._fetch_task()  # A deferred task has a successor too, but it is `completed`.
        is_reported = task["status"] in ("completed", "failed", "skipped") and "exceededLimit" not in task
        if is_reported:
            await asyncio.sleep(_EXIT_GRACE_SECONDS)  # The agent has finished the task, and is ending its turn.
        self.stop()

    async def _resolve_unfinished_task(self, result: TurnResult, *, was_server_unavailable: bool) -> None:
        """Complete, supersede or fail a task that is still in progress after its harness has exited."""
        if result.output is not None:
            try:
                return await self._finish_task("completed", output=self._redact(result.output))
            except RefusedError as error:
                result.error = error.message
        if self._is_stopped:
            return await self._context.supersede_task(self._task_id, "graceful_shutdown")
        if was_server_unavailable:  # The MCP tools were unavailable, so the task should not fail.
            return await self._context.supersede_task(self._task_id, "crash_recovery")
        self._has_failed = True
        reason = format_failure_reason(result, self._redact)
        if result.output_file:
            with suppress(OSError):  # The next task would delete it.
                reason += f"\nThe output is kept in {self._context.workspace.keep_output_file(self._task_id)}"
        try:
            await self._finish_task("failed", failureReason=reason)
        except RefusedError as error:
            logger.warning("Task %s could not be finished: %s", self._task_id, error)

    async def _finish_task(self, status: str, **fields: str) -> None:
        await self._api.call("store_progress", taskId=self._task_id, status=status, **fields)
        logger.info("Task %s is %s. %s", self._task_id, status, fields.get("failureReason", ""))
