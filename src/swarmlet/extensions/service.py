"""An extension's public record, and its agent, which has no token and acts only while it is enabled."""

import orjson
from sqlalchemy import insert

from swarmlet.core import clock
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.core.services import Services
from swarmlet.extensions import config_secrets, repository
from swarmlet.extensions.models import Extension
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent
from swarmlet.swarm.agents.service import stop_agent_resources
from swarmlet.swarm.agents.tables import agents


def can_call_operations(extension: Row) -> bool:
    """Fail-closed handlers keep their `ctx.swarm` after the extension is auto-disabled."""
    return repository.is_active(extension) and not extension["shadow"]


def ensure_extension_agent(tx: Transaction, name: str) -> None:
    if not find_agent(tx, agent_id := EXTENSION_PREFIX + name):
        times = dict.fromkeys(("offline_since", "created_at", "last_updated_at"), clock.now())
        tx.run(insert(agents), id=agent_id, name=agent_id, is_lead=False, capabilities=[], max_tasks=0, **times)


def stop_extension_resources(tx: Transaction, services: Services, name: str) -> list[str]:
    """Stop the runs, schedules, workflows and endpoints of the extension's agent, and return their descriptions."""
    return stop_agent_resources(tx, services.registry, EXTENSION_PREFIX + name)


async def require_extension_enabled(services: Services, agent_id: str) -> None:
    """Raise `ForbiddenError` unless the extension may act. This covers work that is in progress or was re-enabled."""
    name = agent_id.removeprefix(EXTENSION_PREFIX)

    def check_enabled(tx: Transaction) -> bool | None:
        # None is not cached, so a server that has not yet been notified of an enabling does not reject the call.
        return True if (row := repository.find_extension(tx, name)) and can_call_operations(row) else None

    if not await services.database.lookup_cached(repository.EXTENSIONS_CHANGED, name, check_enabled):
        raise ForbiddenError(f"`{agent_id}` cannot make calls while that extension is not enabled.")


def build_extension_record(tx: Transaction, services: Services, row: Row) -> Extension:
    newest = repository.get_version(tx, row, row["version"])
    return Extension(
        **row,
        enabled=row["status"] == "enabled",
        mode="shadow" if row["shadow"] else "enforce",
        blocking=repository.is_fail_closed(row),
        runtime="api",
        manifest_json=orjson.dumps(newest["manifest"]).decode(),
        content_hash=newest["content_hash"],
        config_json=orjson.dumps(config_secrets.get_redacted_config(services, row)).decode(),
        agent_id=EXTENSION_PREFIX + row["name"],
    )
