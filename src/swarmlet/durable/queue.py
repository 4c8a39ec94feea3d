"""The attempt queue, on DBOS. `durable_runs` is authoritative: an attempt that DBOS loses is enqueued again."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import func, literal_column, select

from swarmlet.core.errors import StartupError
from swarmlet.core.services import Services
from swarmlet.durable.models import AttemptKey
from swarmlet.storage.database import Database
from swarmlet.storage.errors import DatabaseUnavailableError

_APPLICATION_NAME = "swarmlet"
_QUEUE_NAME = "attempts"
_SCHEMA = "dbos"
_APPLICATION_VERSION = "1"
"""DBOS runs a workflow only under the application version that enqueued it, so this must not change."""
_FINAL_STATUSES = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_POLL_INTERVAL_SECONDS = 0.5
_SLOT_FREE_SECONDS = 0.02
"""The approximate time until DBOS records that an attempt has ended."""

_SCHEMA_OID = func.to_regnamespace(literal_column(f"'{_SCHEMA}'"))
_SELECT_PRIVILEGES = select(
    func.quote_ident(func.current_user()).label("name"),
    func.has_database_privilege(func.current_database(), "CREATE").label("can_create_schema"),
    # NULL if the schema does not exist.
    func.has_schema_privilege(_SCHEMA_OID, "USAGE")
    .op("AND")(func.has_schema_privilege(_SCHEMA_OID, "CREATE"))
    .label("can_use_schema"),
)


async def check_queue_privileges(database: Database) -> None:
    """Raise `StartupError` if the PostgreSQL role can neither use DBOS's schema nor create it."""
    if database.url.drivername == "sqlite":
        return
    role = await database.read(lambda tx: tx.first(_SELECT_PRIVILEGES))
    assert role
    if role["can_use_schema"] is False:
        raise StartupError(
            f"Durable runs, schedules and workflows need access to the schema `{_SCHEMA}`. "
            f"As its owner, run: GRANT USAGE, CREATE ON SCHEMA {_SCHEMA} TO {role['name']};"
        )
    if not (role["can_use_schema"] or role["can_create_schema"]):
        raise StartupError(
            f"Durable runs, schedules and workflows need the schema `{_SCHEMA}`, and the role has no CREATE privilege "
            f"on the database. As an administrator, run: CREATE SCHEMA {_SCHEMA} AUTHORIZATION {role['name']};"
        )


def _get_workflow_id(key: AttemptKey) -> str:
    return f"{key.run_id}:{key.number}"


class _NonDurableConnection(sqlite3.Connection):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")


class AttemptQueue:
    """Imports and launches DBOS on first use, and calls it in threads."""

    BATCH_SIZE = 500

    def __init__(self, services: Services, execute_attempt: Callable[[AttemptKey], Awaitable[None]]) -> None:
        self._services, self._execute_attempt = services, execute_attempt
        self._loop = asyncio.get_running_loop()
        self._launch_task: asyncio.Task[None] | None = None
        self._running: dict[asyncio.Task[Any], AttemptKey] = {}
        self._taskless_attempts: set[AttemptKey] = set()
        self._is_closed = False
        self._dbos_instance: Any = None
        self.has_enqueued_active_runs = False
        """Whether recovery has enqueued the runs that were active when DBOS was launched."""

    @property
    def is_launched(self) -> bool:
        return self._launch_task is not None

    async def enqueue(self, key: AttemptKey) -> None:
        """Enqueue the attempt. DBOS ignores a duplicate."""
        await self._call_dbos(self._enqueue_workflow, key)

    async def list_orphaned_attempts(self) -> list[AttemptKey]:
        """Return the attempts whose DBOS workflow has finished, or is `PENDING` with nothing executing it.

        Nothing executes a workflow whose server's lease has expired, or one that has no task on this server.
        """
        lease = self._services.lease
        pending = await self._call_dbos(self._list_workflows, ["PENDING"])
        expired = await lease.find_expired_leases(executor for _, executor in pending)
        ended = await self._call_dbos(self._list_workflows, _FINAL_STATUSES)
        # In an outage, DBOS can fail to start a claimed workflow or to record its end. A workflow may also be about to
        # start, so it must lack a task in two consecutive calls.
        taskless = {key for key, executor in pending if executor == lease.id} - {*self._running.values()}
        dropped, self._taskless_attempts = taskless & self._taskless_attempts, taskless
        return [*(key for key, executor in pending if executor in expired), *dropped, *(key for key, _ in ended)]

    async def delete_workflows(self, attempt_keys: list[AttemptKey]) -> None:
        await self._call_dbos(self._dbos.delete_workflows, [_get_workflow_id(key) for key in attempt_keys])

    async def aclose(self) -> None:
        self._is_closed = True
        for task in self._running:
            task.cancel()
        if self._launch_task:
            await asyncio.wait([self._launch_task, *self._running])
            if self._dbos_instance and (system_database := self._dbos_instance._sys_db_field):
                # DBOS otherwise retries an unreachable database forever, in threads that block the process's exit.
                system_database._retry_connection_errors = False
            await asyncio.to_thread(self._dbos.destroy, destroy_registry=True)

    async def _call_dbos(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._launch_task is None or (self._launch_task.done() and self._launch_task.exception()):
            # Building a statement can fail while another thread is importing this module for DBOS.
            import_module("sqlalchemy.orm")
            self._launch_task = asyncio.create_task(asyncio.to_thread(self._launch_dbos))
        await asyncio.shield(self._launch_task)
        return await asyncio.to_thread(function, *arguments)

    def _launch_dbos(self) -> None:
        # If its logger has a handler, DBOS adds none, so its records reach the server log and are redacted.
        logging.getLogger("dbos").addHandler(logging.NullHandler())
        logging.getLogger("dbos").addFilter(self._should_log_record)
        from dbos import DBOS, DBOSClient

        self._dbos = DBOS
        DBOS.destroy(destroy_registry=True)  # Resets the state left by a failed launch.
        url, options = self._prepare_system_database()
        self._dbos_instance = DBOS(
            config={
                "name": _APPLICATION_NAME,
                "system_database_url": url,
                "db_engine_kwargs": options,
                "sys_db_pool_size": 4,
                "sys_db_idle_transaction_timeout_sec": self._services.settings.takeover_seconds,
                "application_version": _APPLICATION_VERSION,
                "executor_id": self._services.lease.id,
                "use_listen_notify": False,
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(name="attempt")
        def run_workflow(run_id: str, number: int) -> None:
            if not self._is_closed:
                with suppress(CancelledError, DatabaseUnavailableError):
                    asyncio.run_coroutine_threadsafe(self._run_attempt(AttemptKey(run_id, number)), self._loop).result()

        self._workflow = run_workflow
        # Register the queue before the launch. Otherwise DBOS takes up to a second to start polling it.
        DBOS.migrate(url)
        client = DBOSClient(system_database_url=url, application_name=_APPLICATION_NAME)
        try:
            concurrency = self._services.settings.durable_concurrency
            client.register_queue(
                _QUEUE_NAME, worker_concurrency=concurrency, polling_interval_sec=_POLL_INTERVAL_SECONDS
            )
        finally:
            client.destroy()
        DBOS.launch()

    def _should_log_record(self, record: logging.LogRecord) -> bool:
        """Drop the errors that DBOS logs at shutdown, and at the end of an attempt whose workflow was deleted."""
        is_deleted_workflow = record.exc_info and type(record.exc_info[1]).__name__ == "DBOSNonExistentWorkflowError"
        return not (self._is_closed or is_deleted_workflow)

    def _prepare_system_database(self) -> tuple[str, dict[str, Any]]:
        url = self._services.database.url
        if url.drivername != "sqlite":
            return url.set(drivername="postgresql").render_as_string(hide_password=False), {}
        # Sharing the SQLite file would block DBOS for seconds, so it has its own, recreated at each start.
        path = f"{url.database}.queue"
        for suffix in ("", "-wal", "-shm"):
            Path(path + suffix).unlink(missing_ok=True)
        return f"sqlite:///{path}", {"connect_args": {"factory": _NonDurableConnection}}

    def _enqueue_workflow(self, key: AttemptKey) -> None:
        from dbos import SetWorkflowID

        with SetWorkflowID(_get_workflow_id(key)):
            self._dbos.enqueue_workflow(_QUEUE_NAME, self._workflow, *key)
        self._dbos.wake_queue(_QUEUE_NAME)

    def _list_workflows(self, statuses: list[str]) -> list[tuple[AttemptKey, str]]:
        workflows = self._dbos.list_workflows(
            status=statuses, limit=self.BATCH_SIZE, load_input=False, load_output=False
        )
        parsed_ids = ((workflow.workflow_id.rpartition(":"), workflow.executor_id or "") for workflow in workflows)
        return [(AttemptKey(run_id, int(number)), executor) for (run_id, _, number), executor in parsed_ids]

    async def _run_attempt(self, key: AttemptKey) -> None:
        if self._is_closed or (task := asyncio.current_task()) is None:
            return
        self._running[task] = key
        try:
            await self._execute_attempt(key)
        finally:
            # Polling the queue costs 1 ms. With over half of the slots free, no attempt is waiting for this one.
            if 2 * len(self._running) >= self._services.settings.durable_concurrency:
                self._loop.call_later(_SLOT_FREE_SECONDS, self._wake_queue)
            del self._running[task]

    def _wake_queue(self) -> None:
        if not self._is_closed:
            self._dbos.wake_queue(_QUEUE_NAME)
