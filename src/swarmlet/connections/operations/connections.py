"""The `script-connections` tool and its routes."""

from dataclasses import asdict, replace
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import model_validator

from swarmlet.connections.clients import compatibility
from swarmlet.connections.clients import repository as clients_repository
from swarmlet.connections.clients.models import Connection, ConnectionKind
from swarmlet.connections.clients.service import ConnectionSettings, refresh_catalog, save_settings
from swarmlet.connections.credentials.repository import reject_script_caller
from swarmlet.connections.egress.models import DEFAULT_TIMEOUT_SECONDS, EgressError
from swarmlet.connections.operations.clients import invoke_tool
from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError, format_suggestion
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.scripts.models import BrokenScript
from swarmlet.storage.database import Transaction
from swarmlet.swarm.config.models import Scope

Action = Literal["list", "upsert-openapi", "upsert-graphql", "upsert-mcp", "refresh", "disable", "enable", "delete"]
_KIND_BY_UPSERT_ACTION: dict[str, ConnectionKind] = {
    "upsert-openapi": "openapi",
    "upsert-graphql": "graphql",
    "upsert-mcp": "mcp",
}


class ScriptConnection(Result):
    id: str
    slug: str
    display_name: str | None
    kind: ConnectionKind
    scope: Scope
    scope_id: str | None
    base_url: str | None
    base_url_source: Literal["user", "spec"]
    openapi_spec_url: str | None
    allowed_hosts: list[str]
    credential_binding_id: str | None
    auth_type: str
    auth_config_key: str | None
    mcp_server_id: None
    operation_count: int
    generated_at: str | None
    generation_error: str | None
    enabled: bool
    version: int
    created_at: str
    updated_at: str

    @classmethod
    def from_connection(cls, connection: Connection) -> ScriptConnection:
        auth_type = "binding" if connection.shared_binding_id else connection.auth["type"]
        return cls(
            **asdict(connection),
            base_url=connection.url,
            base_url_source="user" if connection.given_url else "spec",
            openapi_spec_url=connection.spec_url,
            allowed_hosts=connection.hosts,
            credential_binding_id=None if auth_type == "none" else connection.binding_id,
            auth_type=auth_type,
            auth_config_key=connection.auth.get("configKey"),
            mcp_server_id=None,
        )


class ConnectionList(Result):
    connections: list[ScriptConnection]


class ManageConnectionsResult(ConnectionList):
    connection: ScriptConnection | None = None
    unmapped: list[str] = []
    """The spec's operations that cannot be called, each with the reason."""
    warnings: list[str] = []
    broken_scripts: list[BrokenScript] = []
    """The saved scripts that use the connection and no longer type-check."""
    error: str | None = None
    """Why the import of the connection's operations failed. The previous operations remain in use."""

    def get_failure_message(self) -> str | None:
        return self.error and f"The settings are saved, but the operations could not be imported. {self.error}"

    def format_message(self) -> str:
        if not (connection := self.connection):
            return f"Connections: {len(self.connections)}."
        if not connection.enabled:
            return f"`{connection.slug}` is disabled."
        broken_names = ", ".join(f"`{script.name}`" for script in self.broken_scripts)
        message = (
            f'`{connection.slug}` is ready. For its types, call script-query-types with topics: ["{connection.slug}"].'
        )
        return message + (f" These scripts no longer type-check: {broken_names}." if broken_names else "")


class _ActionArguments(Arguments):
    action: Action | None = None
    kind: ConnectionKind | None = None
    """Equivalent to the action `upsert-<kind>`."""


class ManageConnectionsArguments(ConnectionSettings, _ActionArguments):
    @model_validator(mode="after")
    def _validate_action(self) -> Self:
        if self.kind and self.action and _KIND_BY_UPSERT_ACTION.get(self.action) != self.kind:
            raise ValueError("`kind` does not match `action`")
        self.kind = self.kind or _KIND_BY_UPSERT_ACTION.get(self.action or "")
        if not (self.kind or self.action):
            raise ValueError("`action` is required, for example `list` or `upsert-openapi`")
        if self.is_write() and not (self.id or self.slug):
            raise ValueError("`slug` or `id` is required")
        return self

    def is_write(self) -> bool:
        return self.action != "list"


def _list_connection_results(tx: Transaction, call: CallContext) -> list[ScriptConnection]:
    return list(map(ScriptConnection.from_connection, clients_repository.list_visible_connections(tx, call.caller)))


@operation("GET /api/script-connections", name="list_connections", topic="connections", access=Access.READ)
def list_connections(call: CallContext, args: Arguments, tx: Transaction) -> ConnectionList:
    """List the global connections and your own. A lead and the operator see all."""
    return ConnectionList(connections=_list_connection_results(tx, call))


@operation(
    "POST /api/script-connections",
    name="manage_connections",
    topic="connections",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    writes_if=ManageConnectionsArguments.is_write,
    tool="script-connections",
    format_message=ManageConnectionsResult.format_message,
)
async def manage_connections(call: CallContext, args: ManageConnectionsArguments) -> ManageConnectionsResult:
    """List the APIs and MCP servers that scripts call as `ctx.api.<slug>` and `ctx.mcp.<slug>`. A lead registers
    them.

    `upsert-openapi` takes a spec's URL or text, and `upsert-graphql` and `upsert-mcp` take a `url`. Fields that an
    upsert omits are unchanged. `refresh` imports the operations again, and lists the scripts that no longer
    type-check.
    """
    database = call.services.database
    if not args.is_write():
        return ManageConnectionsResult(connections=await database.read(lambda tx: _list_connection_results(tx, call)))
    authorize_change(call.caller)
    connection = await database.write(lambda tx: _apply_change(tx, call, args))
    details: dict[str, Any] = {}
    if connection and (args.kind or args.action in ("refresh", "enable")):
        connection, report = await refresh_catalog(call, connection, args.openapi_spec_json)
        details = {"unmapped": report["unmapped"], "warnings": report["warnings"], "error": connection.generation_error}
        if connection.enabled and not connection.generation_error:
            details["broken_scripts"], unchecked_count = await compatibility.find_incompatible_scripts(
                call.services, connection
            )
            details["warnings"] += (
                [f"{unchecked_count} scripts were not checked within the time limit."] if unchecked_count else []
            )
    connection_result = ScriptConnection.from_connection(connection) if connection else None
    return ManageConnectionsResult(
        **details,
        connection=connection_result,
        connections=await database.read(lambda tx: _list_connection_results(tx, call)),
    )


def authorize_change(caller: Caller) -> None:
    caller.require_role(Role.LEAD, "change a connection. Put its slug, URL and auth in your task's output for one")
    reject_script_caller(caller)


def _apply_change(tx: Transaction, call: CallContext, args: ManageConnectionsArguments) -> Connection | None:
    if args.kind:
        return save_settings(tx, call, args.kind, args, str(uuid4()))
    tx.acquire_lock(clients_repository.CONNECTIONS_CHANGED)
    scoped = (
        clients_repository.find_connection_by_slug(tx, args.slug, args.scope, args.scope_id)
        if args.slug and args.scope
        else None
    )
    if args.scope and not (scoped or args.id):
        raise NotFoundError(f"No connection of that scope has the slug `{args.slug}`.", code="unknown_connection")
    connection = scoped or clients_repository.get_visible_connection(tx, call.caller, args.id or args.slug or "")
    if args.action == "delete":
        clients_repository.delete_connection(tx, connection)
        return None
    if args.action == "refresh":
        return connection
    return clients_repository.save_connection(tx, call, replace(connection, enabled=args.action == "enable"))


class ConnectionIdArguments(Arguments):
    id: Id
    """The connection's id or slug."""


class ConnectionResult(Result):
    connection: ScriptConnection


@operation("GET /api/script-connections/{id}", name="get_connection", topic="connections", access=Access.READ)
def get_connection(call: CallContext, args: ConnectionIdArguments, tx: Transaction) -> ConnectionResult:
    """Read one connection."""
    return ConnectionResult(
        connection=ScriptConnection.from_connection(clients_repository.get_visible_connection(tx, call.caller, args.id))
    )


async def _run_action(call: CallContext, action: Action, args: ConnectionIdArguments) -> ManageConnectionsResult:
    result: ManageConnectionsResult = await manage_connections.handler(
        call, ManageConnectionsArguments.model_validate({"action": action, "id": args.id})
    )
    return result


@operation(
    "POST /api/script-connections/{id}/refresh",
    name="refresh_connection",
    topic="connections",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def refresh_connection(call: CallContext, args: ConnectionIdArguments) -> ManageConnectionsResult:
    """Import a connection's operations again, and list the saved scripts that no longer type-check."""
    return await _run_action(call, "refresh", args)


@operation(
    "POST /api/script-connections/{id}/disable",
    name="disable_connection",
    topic="connections",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def disable_connection(call: CallContext, args: ConnectionIdArguments) -> ManageConnectionsResult:
    """Make a connection unavailable to scripts. Its settings are preserved."""
    return await _run_action(call, "disable", args)


class McpCallArguments(ConnectionIdArguments):
    tool: Id
    """The tool's exact name on the MCP server."""
    arguments: dict[str, Any] = {}


class McpCallResult(Result):
    ok: bool
    result: dict[str, Any] | None = None
    error: str | None = None

    def get_failure_message(self) -> str | None:
        return self.error


@operation(
    "POST /api/script-connections/{id}/mcp-call",
    name="call_connection_tool",
    topic="connections",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def call_connection_tool(call: CallContext, args: McpCallArguments) -> McpCallResult:
    """Call one tool of an MCP connection that your scripts could use."""
    usable = await clients_repository.get_usable_connections(call.services, call.caller.agent_id)
    connection = next((candidate for candidate in usable.values() if args.id in (candidate.id, candidate.slug)), None)
    if connection is None or connection.kind != "mcp":
        raise NotFoundError(f"No MCP connection `{args.id}` is enabled for you.", code="unknown_connection")
    plans = await call.services.connection_catalogs.get_plans(connection.id, connection.catalog_id)
    plans_by_tool = {plan["key"]: plan for plan in plans.values()}
    if args.tool not in plans_by_tool:
        raise NotFoundError(
            f"`{connection.slug}` has no tool `{args.tool}`.{format_suggestion(args.tool, plans_by_tool)}"
        )
    try:
        return McpCallResult(
            ok=True,
            result=await invoke_tool(
                call, connection, plans_by_tool[args.tool], args.arguments, DEFAULT_TIMEOUT_SECONDS
            ),
        )
    except EgressError as error:
        return McpCallResult(ok=False, error=error.message)
