"""The worker's main loop: wait for a new or resumed task, run it, and repeat until shutdown."""

import asyncio
import logging
import signal
from contextlib import aclosing, suppress
from typing import get_args

from swarmlet.client.requests import RefusedError
from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.terminal_text import escape_control_characters
from swarmlet.worker.agent_profile import run_setup_script
from swarmlet.worker.api_client import MAX_WAIT_SECONDS, ApiClient, Json
from swarmlet.worker.git.checkpoints import clean_up_worktrees
from swarmlet.worker.git.checks import CheckRunner
from swarmlet.worker.git.storage import RepoStorage
from swarmlet.worker.harness_process import HarnessProcess
from swarmlet.worker.harnesses import load_harness_class
from swarmlet.worker.harnesses.base import Harness
from swarmlet.worker.models import Assignment, ModelTier, WorkerError
from swarmlet.worker.session import Session, WorkerContext
from swarmlet.worker.waiting import wait_for_first
from swarmlet.worker.workspace import Workspace

_WAIT_MS = MAX_WAIT_SECONDS * 1000
_MAX_PAUSED_TASKS = 20
_REFUSAL_DELAY_SECONDS = 2


class TaskPoller:
    def __init__(self, api: ApiClient, agent_id: str) -> None:
        self._api, self._agent_id = api, agent_id
        self._paused_ids: set[str] = set()

    def watch_paused_task(self, task_id: str) -> None:
        """Record `task_id`, because it may be resumed before the next listing of paused tasks."""
        self._paused_ids.add(task_id)

    async def wait_for_task(self) -> Json:
        task = await wait_for_first(_poll_for_task(self._api), self._wait_for_any_resume())
        self._paused_ids.discard(task["id"])
        return task

    async def _wait_for_any_resume(self) -> Json:
        """`poll-task` never returns a resumed task, because resuming sets `in_progress` directly."""
        page = await self._api.try_call("get_tasks", mineOnly=True, status="paused", limit=_MAX_PAUSED_TASKS)
        self._paused_ids.update(task["id"] for task in page.get("tasks", ()))
        return await wait_for_first(*map(self._wait_for_resume, self._paused_ids), asyncio.Future[Json]())

    async def _wait_for_resume(self, task_id: str) -> Json:
        task: Json = {"status": "paused"}
        while task.get("status") == "paused":
            task = await self._api.try_call("wait_task", taskId=task_id, status="paused", waitMs=_WAIT_MS)
        if (task.get("id"), task.get("status"), task.get("agentId")) == (task_id, "in_progress", self._agent_id):
            return task
        self._paused_ids.discard(task_id)
        return await asyncio.Future[Json]()


async def _poll_for_task(api: ApiClient) -> Json:
    logged_reason = None
    while True:
        match await api.try_call("poll_task", waitMs=_WAIT_MS):
            case {"trigger": {"type": "task_offered", "taskId": task_id}}:
                await api.try_call("task_action", action="accept", taskId=task_id)
            case {"trigger": {"task": dict(task)}}:
                return task
            case {"trigger": {"reason": reason}}:
                if reason != logged_reason:
                    logger.warning("No task can start now. %s", logged_reason := reason)
                await asyncio.sleep(_REFUSAL_DELAY_SECONDS)
            case response if not response:
                await asyncio.sleep(1)


SHUTDOWN_TIMEOUT_SECONDS = 8
"""Below the 10 seconds that container runtimes allow before SIGKILL."""
_FAILURES_BEFORE_BACKOFF = 3
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 5, 300

logger = logging.getLogger(__name__)


class _EscapingFormatter(logging.Formatter):
    """Prevents a task's text from sending terminal control sequences or forging a log line."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record)).replace("\n", "\n    ")


def run_worker(assignment: Assignment, workspace: Workspace, *, control_fd: int | None = None) -> None:
    """Run until SIGTERM or SIGINT, or until the other end of `control_fd` is closed."""

    async def main() -> None:
        stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signal_number, stop_event.set)

        def handle_close(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            stop_event.set()

        if control_fd is not None:
            loop.add_reader(control_fd, handle_close, control_fd)
        async with aclosing(ApiClient(assignment.url, assignment.token)) as api:
            worker = _Worker(assignment, workspace, api, stop_event)
            worker_task = asyncio.create_task(worker.run())
            await wait_for_first(asyncio.shield(worker_task), stop_event.wait())
            worker.stop_session()
            try:
                await asyncio.wait_for(worker_task, SHUTDOWN_TIMEOUT_SECONDS if worker.session else 2)
            except TimeoutError:
                logger.warning("Stopping without a response from the server.")

    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter(f"%(asctime)s {assignment.agent_id}: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        asyncio.run(main())
    except* (WorkerError, RefusedError) as errors:
        raise WorkerError(str(errors.exceptions[0])) from None


class _Worker:
    def __init__(self, assignment: Assignment, workspace: Workspace, api: ApiClient, stop_event: asyncio.Event) -> None:
        self._assignment, self._workspace, self._api, self._stop_event = assignment, workspace, api, stop_event
        self._poller = TaskPoller(api, assignment.agent_id)
        self.session: Session | None = None

    def stop_session(self) -> None:
        if self.session:
            self.session.stop()

    async def run(self) -> None:
        agent = await self._api.call("my_agent_info")
        harness = load_harness_class(self._assignment.profile.harness)
        repo_storage = RepoStorage(self._assignment, self._api)
        # With the agent's own token, a harness could report the checks of its own change.
        harness_token = (await self._api.call("get_harness_token"))["token"]
        assignment = self._assignment.model_copy(update={"token": harness_token})
        context = WorkerContext(assignment, harness, self._api, self._workspace, agent, repo_storage)
        await self._declare_model_tiers(harness)
        await self._api.try_call("declare_steer_modes", steerModes=["queue", "steer"] if harness.can_continue else [])
        await self._recover_task(context)
        await run_setup_script(self._api, assignment)
        logger.info("%s is waiting for tasks from %s, in %s", agent["name"], self._api.url, self._workspace.path)
        await wait_for_first(self._run_tasks(context), self._run_checks(repo_storage))

    async def _run_checks(self, repo_storage: RepoStorage) -> None:
        """Never returns. A check that the shutdown signal has killed must not be reported as failed."""
        await wait_for_first(self._stop_event.wait(), CheckRunner(repo_storage).run_claim_loop())
        await asyncio.Future[None]()

    async def _run_tasks(self, context: WorkerContext) -> None:
        failure_count = 0
        while not self._stop_event.is_set():
            failure_count = 0 if await self._run_next_task(context) else failure_count + 1
            if failure_count >= _FAILURES_BEFORE_BACKOFF:
                await self._wait_for_backoff(failure_count)
        await self._api.try_call("mark_offline")

    async def _declare_model_tiers(self, harness: type[Harness]) -> None:
        """Lets the server warn the sender of a task whose `modelTier` this worker does not map."""
        mapped_tiers = {*harness.default_model_tiers, *self._assignment.profile.model_tiers}
        tiers = get_args(ModelTier) if harness.receives_model_tier else mapped_tiers
        await self._api.try_call("declare_model_tiers", modelTiers=sorted(tiers))

    async def _recover_task(self, context: WorkerContext) -> None:
        """Upload the worktree of a killed worker and supersede its task, instead of waiting for the server's sweep."""
        await clean_up_worktrees(context.repo_storage)
        if task_id := self._workspace.task_id:
            task = await self._api.try_call("get_task_details", taskId=task_id)
            if task and context.is_running_task(task):
                await context.supersede_task(task_id, "crash_recovery")
            self._workspace.task_id = ""

    async def _run_next_task(self, context: WorkerContext) -> bool:
        """Wait for a task and run it. Return False if the harness failed."""
        process = await HarnessProcess.start_subreaper()
        try:
            if not isinstance(
                task := await wait_for_first(self._poller.wait_for_task(), self._stop_event.wait()), dict
            ):
                return True
            logger.info("Starting task %s.", task["id"])
            self._workspace.task_id = task["id"]
            self.session = Session(context, task)
            if self._stop_event.is_set():
                self.session.stop()
            has_succeeded = await self.session.run(process)
            if self.session.is_task_paused:
                self._poller.watch_paused_task(task["id"])
            if not self._stop_event.is_set():  # Deleting a large worktree would exceed the shutdown timeout.
                await clean_up_worktrees(context.repo_storage)
            self.session, self._workspace.task_id = None, ""
            return has_succeeded
        finally:
            process.stop()
            await process.wait()

    async def _wait_for_backoff(self, failure_count: int) -> None:
        """Without a delay, a harness with no API credit would fail every pool task within seconds."""
        delay_seconds = compute_backoff_delay(
            failure_count - _FAILURES_BEFORE_BACKOFF, _MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS
        )
        logger.warning(
            "The harness has failed %d times in a row. Polling is paused for %d s.", failure_count, delay_seconds
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_event.wait(), delay_seconds)
