"""Runs queries in a pool of subprocesses, which enforces the timeout and the memory limit."""

import asyncio
import os
from collections.abc import Iterable
from weakref import WeakValueDictionary

import orjson
from sqlalchemy import URL

from swarmlet.core.errors import InvalidError, SwarmError, TimedOutError, TooLargeError
from swarmlet.core.identity import Caller
from swarmlet.core.redaction import SecretRedactor
from swarmlet.core.subprocess_pool import SubprocessExitedError, SubprocessPool, build_module_command
from swarmlet.storage.errors import DatabaseUnreachableError
from swarmlet.swarm.sql import protocol, view_compiler
from swarmlet.swarm.sql.views import View

_MAX_PROCESSES = 4
_MAX_PROCESSES_PER_CALLER = 2
"""Less than `_MAX_PROCESSES`, so that one caller's slow queries do not block other callers."""

_ERRORS_BY_STATUS = {error_class.status: error_class for error_class in (InvalidError, TooLargeError, SwarmError)}


class QueryRunner:
    def __init__(self, url: URL, views: Iterable[View], timeout_seconds: float, redactor: SecretRedactor) -> None:
        self._url, self._views, self._redactor = url, views, redactor
        self._timeout_seconds = timeout_seconds
        self._pool: SubprocessPool | None = None
        self._semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def _create_pool(self) -> SubprocessPool:
        """Called by the first query, because compiling the views would be most of the services' start-up time."""
        setup = _build_setup(self._url, self._views, self._timeout_seconds)
        # libpq uses these variables to locate passwords and certificates.
        libpq_env = {name: value for name, value in os.environ.items() if name.startswith("PG") or name == "HOME"}
        return SubprocessPool(
            build_module_command("swarmlet.swarm.sql.query_main"),
            size=_MAX_PROCESSES,
            env={protocol.SETUP_VARIABLE: orjson.dumps(setup).decode()} | ({} if setup["is_sqlite"] else libpq_env),
            data_limit=protocol.MEMORY_LIMIT,
        )

    async def run_query(
        self, caller: Caller, sql: str, params: protocol.Parameters, *, row_limit: int | None
    ) -> tuple[protocol.QuerySummary, bytes]:
        """Return the summary and a JSON array of up to `row_limit` rows."""
        self._pool = self._pool or self._create_pool()
        await self._redactor.refresh()
        secrets = dict(self._redactor.matcher.names)
        request = protocol.QueryRequest(
            sql=sql, params=params, row_limit=row_limit, caller_id=caller.id, caller_role=caller.role, secrets=secrets
        )
        try:
            async with self._semaphores.setdefault(caller.id, asyncio.Semaphore(_MAX_PROCESSES_PER_CALLER)):
                response = await self._pool.send_request(orjson.dumps(request), timeout_seconds=self._timeout_seconds)
        except TimeoutError:
            raise TimedOutError(
                f"The query timed out after {self._timeout_seconds:g} s. "
                "Narrow it with WHERE, and check that each join has a condition and each recursion terminates.",
                code="db_query_timeout",
            ) from None
        except SubprocessExitedError:
            raise SwarmError("The query process exited without a response. Retry the query.") from None
        line, _, rows = response.partition(b"\n")
        header = orjson.loads(line)
        if header.get("status") == protocol.DisconnectedError.status:
            raise DatabaseUnreachableError
        if "status" in header:
            raise _ERRORS_BY_STATUS[header["status"]](header["message"], code=header["code"])
        return header, rows

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()


def _build_setup(url: URL, views: Iterable[View], timeout_seconds: float) -> protocol.QuerySetup:
    if is_sqlite := url.drivername == "sqlite":
        address, compile_view = str(url.database), view_compiler.compile_sqlite_view
    else:
        from swarmlet.storage.postgres import build_conninfo

        address, compile_view = build_conninfo(url), view_compiler.compile_postgres_view
    return protocol.QuerySetup(
        is_sqlite=is_sqlite,
        address=address,
        timeout_seconds=timeout_seconds,
        views={view.name: compile_view(view) for view in views},
    )
