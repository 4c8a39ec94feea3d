"""Imports the plans and types of a connection in a subprocess, and caches the stored ones."""

from collections import OrderedDict
from copy import copy
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import bindparam, delete, insert, select

from swarmlet.connections.clients.tables import connection_catalogs
from swarmlet.connections.specs.models import CatalogTypes, ImportReport, OperationPlan, SpecError
from swarmlet.core.subprocess_pool import (
    FrameTooLargeError,
    SubprocessExitedError,
    SubprocessPool,
    build_module_command,
)
from swarmlet.storage.database import Database, Transaction

_IMPORT_TIMEOUT_SECONDS = 60
_MAX_CACHE_ENTRIES = 64

_columns = connection_catalogs.c
_INSERT = insert(connection_catalogs)
_DELETE = delete(connection_catalogs).where(_columns.connection_id == bindparam("id"))
_SELECT_COLUMN = {
    part: select(_columns[part]).where(_columns.connection_id == bindparam("id")) for part in ("plans", "types")
}


@dataclass(frozen=True)
class ImportedCatalog:
    report: ImportReport
    operation_count: int
    plans: str
    types: str

    def store_catalog(self, tx: Transaction, connection_id: str, inline_spec: str | None) -> None:
        tx.run(_DELETE, id=connection_id)
        tx.run(_INSERT, connection_id=connection_id, plans=self.plans, types=self.types, inline_spec=inline_spec)


class CatalogService:
    def __init__(self, database: Database) -> None:
        self._database = database
        importer = build_module_command("swarmlet.connections.specs.import_main")
        self._importer_pool = SubprocessPool(importer, size=2, idle_seconds=2, data_limit=2 << 30)
        self._cache: OrderedDict[tuple[str, str], tuple[str | None, Any]] = OrderedDict()

    def with_database(self, database: Database) -> CatalogService:
        """Return a service that reads `database`. It has its own cache, and shares this one's subprocesses."""
        service = copy(self)
        service._database, service._cache = database, OrderedDict()
        return service

    async def get_plans(self, connection_id: str, catalog_id: str | None) -> dict[str, OperationPlan]:
        plans: dict[str, OperationPlan] = await self._load_column("plans", connection_id, catalog_id)
        return plans

    async def get_types(self, connection_id: str, catalog_id: str | None) -> CatalogTypes:
        types: CatalogTypes | None = await self._load_column("types", connection_id, catalog_id)
        return types or {"operations": {}, "named": {}}

    async def import_catalog(self, content: bytes, **options: Any) -> ImportedCatalog:
        """`options` are the keyword arguments of `build_catalog`. Raises SpecError."""
        try:
            frame = await self._importer_pool.send_request(
                b"%b\n%b" % (orjson.dumps(options), content), timeout_seconds=_IMPORT_TIMEOUT_SECONDS, use_cpu_time=True
            )
        except TimeoutError:
            raise SpecError(f"Importing the spec took more than {_IMPORT_TIMEOUT_SECONDS} s.", code="timeout") from None
        except SubprocessExitedError as exit_error:
            raise SpecError(f"The process that imports the spec {exit_error}.", code="importer_failed") from None
        except FrameTooLargeError:
            raise SpecError("The operations and types imported from the spec exceed 64 MiB.") from None
        header, *lines = frame.split(b"\n")
        if error := (report := orjson.loads(header)).get("error"):
            raise SpecError(error)
        return ImportedCatalog(report, report.pop("count"), *(line.decode() for line in lines))

    async def aclose(self) -> None:
        await self._importer_pool.aclose()

    async def _load_column(self, column: str, connection_id: str, catalog_id: str | None) -> Any:
        """Each import has a new `catalog_id`, so a cache entry with a matching id is never stale."""
        key = column, connection_id
        entry = self._cache.pop(key, None)
        if entry is None or entry[0] != catalog_id:
            stored = await self._database.read(lambda tx: tx.scalar(_SELECT_COLUMN[column], id=connection_id))
            entry = catalog_id, orjson.loads(stored or "{}")
        self._cache[key] = entry
        if len(self._cache) > _MAX_CACHE_ENTRIES:
            self._cache.popitem(last=False)
        return entry[1]
