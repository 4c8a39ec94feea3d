from dataclasses import asdict, replace

from sqlalchemy import and_, bindparam, delete, or_, select

from swarmlet.connections.clients.models import Connection
from swarmlet.connections.clients.tables import script_connections
from swarmlet.connections.credentials.models import Auth, Binding
from swarmlet.connections.credentials.repository import find_binding
from swarmlet.connections.credentials.service import delete_connection_binding, save_connection_binding
from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError, format_suggestion
from swarmlet.core.identity import Caller
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Upsert
from swarmlet.swarm.config.models import Scope

CONNECTIONS_CHANGED = "connections"

_columns = script_connections.c
_SELECT_ALL = select(script_connections).order_by(_columns.slug, _columns.scope.desc(), _columns.id)
_SELECT_BY_ID = _SELECT_ALL.where(_columns.id == bindparam("id"))
_SELECT_BY_SLUG = _SELECT_ALL.where(_columns.slug == bindparam("slug"))
_SELECT_IN_SCOPE = _SELECT_ALL.where(
    or_(_columns.scope == "global", and_(_columns.scope == "agent", _columns.scope_id == bindparam("id")))
)
_UPSERT = Upsert(script_connections, [column.name for column in _columns if column.name != "id"])
_DELETE = delete(script_connections).where(_columns.id == bindparam("id"))


def list_visible_connections(tx: Transaction, caller: Caller) -> list[Connection]:
    return [
        Connection(**row)
        for row in (tx.all(_SELECT_ALL) if caller.can_manage() else tx.all(_SELECT_IN_SCOPE, id=caller.id))
    ]


def get_visible_connection(tx: Transaction, caller: Caller, id_or_slug: str) -> Connection:
    """If several connections have the slug, return the caller's own, or else the global one."""
    visible = list_visible_connections(tx, caller)
    by_slug = {
        connection.slug: connection
        for connection in visible
        if connection.scope == "global" or connection.scope_id == caller.id
    }
    if match := next((connection for connection in visible if connection.id == id_or_slug), by_slug.get(id_or_slug)):
        return match
    message = f"No connection has the id or slug `{id_or_slug}`.{format_suggestion(id_or_slug, by_slug)}"
    raise NotFoundError(f"{message} The action `list` lists them.", code="unknown_connection")


def find_connection(tx: Transaction, connection_id: str) -> Connection | None:
    row = tx.first(_SELECT_BY_ID, id=connection_id)
    return Connection(**row) if row else None


def find_connection_by_slug(tx: Transaction, slug: str, scope: Scope, scope_id: str | None) -> Connection | None:
    rows = tx.all(_SELECT_BY_SLUG, slug=slug)
    return next((Connection(**row) for row in rows if (row["scope"], row["scope_id"]) == (scope, scope_id)), None)


def list_usable_connections(tx: Transaction, agent_id: str | None) -> dict[str, Connection]:
    """Return the callable connections by slug. An agent's own connection shadows a global one."""
    connections = (Connection(**row) for row in tx.all(_SELECT_IN_SCOPE, id=agent_id))
    return {
        connection.slug: connection
        for connection in connections
        if connection.enabled and connection.url and connection.catalog_id
    }


async def get_usable_connections(services: Services, agent_id: str | None) -> dict[str, Connection]:
    return await services.database.lookup_cached(
        CONNECTIONS_CHANGED, ("usable", agent_id), lambda tx: list_usable_connections(tx, agent_id)
    )


async def get_connection_binding(services: Services, connection: Connection) -> Binding:
    def read_binding(tx: Transaction) -> Binding | None:
        return find_binding(tx, connection.binding_id)

    if binding := await services.database.lookup_cached(
        SECRETS_CHANGED, ("binding", connection.binding_id), read_binding
    ):
        return binding
    raise NotFoundError(f"The binding of `{connection.slug}` was deleted. A lead can set a new `auth`.")


def save_connection(tx: Transaction, call: CallContext, connection: Connection, auth: Auth | None = None) -> Connection:
    """Store the next version of `connection`, and its binding. `auth`, if set, replaces the stored `auth`."""
    auth = auth or Auth.model_validate(connection.auth)
    own_binding = Binding(
        id=connection.id,
        source="connection",
        scope=connection.scope,
        scope_id=connection.scope_id,
        active=connection.enabled,
        allowed_hosts=connection.hosts,
        vouched_hosts=connection.vouched_hosts,
    )
    key = save_connection_binding(tx, call, own_binding, connection.slug, auth).config_key
    stored_auth = auth.model_copy(update={"secret": None, "config_key": key}).model_dump(
        by_alias=True, exclude_none=True
    )
    tx.notify(CONNECTIONS_CHANGED)
    updated = replace(connection, auth=stored_auth, version=connection.version + 1, updated_at=clock.now())
    return Connection(**tx.one(_UPSERT, **asdict(updated)))


def delete_connection(tx: Transaction, connection: Connection) -> None:
    tx.run(_DELETE, id=connection.id)
    delete_connection_binding(tx, connection.id)
    tx.notify(CONNECTIONS_CHANGED)
