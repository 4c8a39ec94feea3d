"""The sandbox's entry point for the rest of the server."""

import asyncio
from collections.abc import Sequence
from typing import Self

from swarmlet.sandbox.error_report import add_report
from swarmlet.sandbox.execution import DeterministicExecution, Execution, ProcessTaintedError
from swarmlet.sandbox.models import ExecutionResult, Language, ModuleGraph, SandboxHost, SandboxJob, ScriptFailure
from swarmlet.sandbox.protocol import encode_setup_frame
from swarmlet.sandbox.python import shell
from swarmlet.sandbox.python.fork_server import ForkServer
from swarmlet.sandbox.scheduler import NoProcessError, Scheduler
from swarmlet.supervisor import TaskSupervisor

DESCRIBE_TIMEOUT_SECONDS = 10


class SandboxExecutor:
    """Runs scripts in warm processes. Entering it raises StartupError if no process can be started."""

    def __init__(
        self,
        supervisor: TaskSupervisor,
        *,
        methods: Sequence[str],
        runtime_calls: Sequence[str] = (),
        memory_budget: int,
        python_packages: str = "",
        preloads_zod: bool = False,
    ) -> None:
        """`methods` are the names on `ctx.swarm`. Runs queue once processes hold `memory_budget` bytes.

        `python_packages` lists the additional distributions that Python scripts may import. With `preloads_zod`, a
        process loads zod while it waits for its first run.
        """
        self.supervisor, self.fork_server = supervisor, ForkServer(python_packages)
        self._methods = {method: f"ctx.swarm.{method}" for method in methods} | {name: name for name in runtime_calls}
        self._methods_by_language = {
            "typescript": self._methods,
            "python": self._methods | {shell.METHOD: shell.METHOD},
        }
        self._setup, self._memory_budget = encode_setup_frame(methods), memory_budget
        self._preloads_zod = preloads_zod

    async def __aenter__(self) -> Self:
        self._scheduler = Scheduler(self._setup, self._memory_budget, self.fork_server, self._preloads_zod)
        await self._scheduler.open(self.supervisor)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._scheduler.close()
        await self.fork_server.close()

    def expect_identity(self, identity: str) -> None:
        """Start a process in advance, unless `identity` has one, because it may soon run a TypeScript script."""
        self._scheduler.expect_identity(identity)

    async def run_job(self, job: SandboxJob, host: SandboxHost) -> ExecutionResult:
        """Run `job`. Cancellation kills the script and cancels its calls to `host`."""
        if job.language == "python":
            job, host = shell.add_shell_support(job, host, self._execute)
        return await self._execute(job, host)

    async def describe_script(
        self,
        identity: str,
        source: str,
        language: Language = "typescript",
        modules: ModuleGraph | None = None,
        *,
        parent: object | None = None,
    ) -> ExecutionResult:
        """Evaluate the module but not its entry. The result is its `argsSchema` as JSON Schema, or None."""
        job = SandboxJob(identity, source, None, DESCRIBE_TIMEOUT_SECONDS, language, modules, parent=parent)
        return await self._execute(job, None)

    async def validate_args(
        self,
        identity: str,
        source: str,
        args: bytes | None,
        language: Language = "typescript",
        modules: ModuleGraph | None = None,
        *,
        parent: object | None = None,
    ) -> ExecutionResult:
        """Evaluate the module and parse `args`, as a run would before it calls the entry."""
        job = SandboxJob(
            identity, source, args, DESCRIBE_TIMEOUT_SECONDS, language, modules, parent=parent, validates_args=True
        )
        return await self._execute(job, None)

    async def _execute(self, job: SandboxJob, host: SandboxHost | None) -> ExecutionResult:
        while True:
            try:
                process = await self._scheduler.acquire_process(job.identity, job.language, job.parent)
            except NoProcessError as error:
                failure = ScriptFailure("executor_error", "SandboxError", str(error))
                return ExecutionResult(failure=add_report(failure, job, self._methods, "", ""))
            methods = self._methods_by_language[job.language]
            execution = (
                DeterministicExecution(process, job, host, methods, job.event_source)
                if job.event_source
                else Execution(process, job, host, methods)
            )
            try:
                if process.compaction:
                    await asyncio.shield(process.compaction)
                    if not process.is_usable:
                        continue
                return await execution.run()
            except ProcessTaintedError:
                continue
            finally:
                process.has_waited = execution.has_waited
                self._scheduler.release_process(process)
