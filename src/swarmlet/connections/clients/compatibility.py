"""Finds the saved scripts that fail the type check against a connection's new types."""

import re

from sqlalchemy import bindparam

from swarmlet.connections.clients.declarations import connection_types
from swarmlet.connections.clients.models import Connection
from swarmlet.core.services import Services
from swarmlet.scripts.dependants import find_broken_scripts, get_author_id
from swarmlet.scripts.models import BrokenScript
from swarmlet.scripts.repository import WITH_SOURCE
from swarmlet.scripts.tables import script_versions

_SELECT_MATCHING_SCRIPTS = WITH_SOURCE.where(script_versions.c.source.like(bindparam("pattern")))


async def find_incompatible_scripts(services: Services, connection: Connection) -> tuple[list[BrokenScript], int]:
    """Return the failing scripts, and the number left unchecked at the time limit."""
    rows = await services.database.read(lambda tx: tx.all(_SELECT_MATCHING_SCRIPTS, pattern=f"%{connection.slug}%"))
    slug_pattern = re.compile(rf"\b{connection.slug}\b")
    candidates = [
        row
        for row in sorted(rows, key=lambda row: (row["name"], row["owner"]))
        if connection.scope_id in (None, get_author_id(row))
        and slug_pattern.search(row["source"])
        and connection_types.trigger.search(row["source"])
    ]
    return await find_broken_scripts(services, candidates)
