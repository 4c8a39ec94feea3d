"""Applies an upsert's arguments to a connection, and refreshes its catalog from the remote service."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar
from uuid import uuid4

import orjson
from pydantic import AfterValidator, Field

from swarmlet.connections.clients import repository
from swarmlet.connections.clients.catalogs import ImportedCatalog
from swarmlet.connections.clients.models import Connection, ConnectionKind
from swarmlet.connections.credentials.models import CONNECTION_KEY_PREFIX, Auth, Template
from swarmlet.connections.credentials.repository import get_standalone_binding
from swarmlet.connections.egress.hosts import Host, HostName, HttpUrl, get_origin
from swarmlet.connections.egress.models import EgressError, EgressRequest
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.connections.specs.models import ImportReport, SpecError
from swarmlet.connections.specs.names import to_camel_case
from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError
from swarmlet.core.models import Arguments, Id, Trimmed
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.config.models import ConfigKey, Scope


async def import_operations(
    call: CallContext, connection: Connection, inline_spec: str | None
) -> tuple[Connection, ImportedCatalog | None]:
    """Return the updated connection and its new catalog, and store nothing. A failure sets `generation_error`."""
    catalog, updated = None, replace(connection, generation_error=None)
    try:
        if catalog := await _import_catalog(call, connection, inline_spec):
            updated = replace(
                _apply_spec_server(updated, catalog.report, is_inline=bool(inline_spec)),
                operation_count=catalog.operation_count,
            )
        if catalog or connection.kind == "graphql":
            updated = replace(updated, catalog_id=str(uuid4()), generated_at=clock.now())
    except (SpecError, EgressError) as error:
        catalog, updated = None, replace(connection, generation_error=call.services.redactor.redact_text(str(error)))
    return updated, catalog


async def refresh_catalog(
    call: CallContext, connection: Connection, inline_spec: str | None
) -> tuple[Connection, ImportReport]:
    updated, catalog = await import_operations(call, connection, inline_spec)
    report: ImportReport = catalog.report if catalog else {"server": None, "unmapped": [], "warnings": []}

    def save_result(tx: Transaction) -> Connection:
        tx.acquire_lock(repository.CONNECTIONS_CHANGED)
        if repository.find_connection(tx, connection.id) != connection:
            raise ConflictError(f"Another call changed `{connection.slug}` during its import. Try again.")
        if catalog:
            catalog.store_catalog(tx, connection.id, inline_spec)
        return repository.save_connection(tx, call, updated)

    return await call.services.database.write(save_result), report


async def _import_catalog(call: CallContext, connection: Connection, inline_spec: str | None) -> ImportedCatalog | None:
    """Return None if the connection has no spec or tool listing to import."""
    services = call.services
    if connection.kind == "mcp" and connection.enabled:
        agent_id = connection.scope_id if connection.scope == "agent" else call.caller.agent_id
        content = orjson.dumps(await services.mcp_sessions.list_tools(connection, agent_id))
    elif inline_spec:
        content = inline_spec.encode()
    elif connection.spec_url:
        content = await _download_spec(services, connection.spec_url)
    else:
        return None
    plans = await services.connection_catalogs.get_plans(connection.id, connection.catalog_id)
    binding = await repository.get_connection_binding(services, connection)
    return await services.connection_catalogs.import_catalog(
        content,
        kind=connection.kind,
        previous_names={plan["key"]: (name, plan["given_name"]) for name, plan in plans.items()},
        spec_url=connection.spec_url,
        supplied=[
            f"{location} {name.lower()}"
            for location, pairs in (("header", binding.headers), ("query", binding.query))
            for name, _ in pairs
        ],
    )


async def _download_spec(services: Services, url: str) -> bytes:
    response = await services.egress.send_request(EgressRequest("GET", url), EgressPolicy([Host.from_url(url)]))
    if not response.ok:
        raise SpecError(f"`openapiSpecUrl` returned {response.status} {response.reason}.")
    return response.body


def _apply_spec_server(connection: Connection, report: ImportReport, *, is_inline: bool) -> Connection:
    server, previous_server = report["server"], connection.spec_server
    try:
        origin = get_origin(server or "")
    except ValueError:
        if connection.kind == "openapi" and not connection.url:
            raise SpecError("The spec has no absolute http or https server URL. Pass `baseUrl`.") from None
        return connection
    if previous_server and not (connection.given_url or is_inline) and origin != get_origin(previous_server):
        # Otherwise the spec's publisher could redirect the secret to any host.
        report["warnings"].insert(
            0, f"The spec's server changed to {server}. Calls go to {previous_server} until you pass `baseUrl`."
        )
        return connection
    return replace(connection, spec_server=server)


def _normalize_slug(text: str) -> str:
    if slug := to_camel_case(text):
        return slug
    raise ValueError("must contain a letter from a to z")


class ConnectionSettings(Arguments):
    aliases: ClassVar = {"url": "baseUrl", "openapiSpec": "openapiSpecJson"}

    id: Id | None = None
    """The id of an existing connection."""
    slug: Annotated[str, Field(max_length=80), AfterValidator(_normalize_slug)] | None = None
    """The name in `ctx.api` or `ctx.mcp`. `my-crm` becomes `myCrm`."""
    display_name: Annotated[str, Field(max_length=160), Trimmed] | None = None
    scope: Scope | None = None
    """Defaults to `global`."""
    scope_id: Id | None = None
    enabled: bool | None = None
    base_url: HttpUrl | None = None
    """The GraphQL or MCP endpoint. For OpenAPI, it replaces the spec's server."""
    openapi_spec_url: HttpUrl | None = None
    openapi_spec_json: str | None = Field(None, min_length=1)
    """The spec itself, as JSON or YAML text."""
    allowed_hosts: list[HostName] | None = Field(None, max_length=100)
    """The hosts that may receive the secret. Defaults to the base URL's host."""
    auth: Auth | None = None
    credential_binding_id: Id | None = None
    """Instead of `auth`: the id of a binding from credential-bindings."""
    config_key: ConfigKey | None = None
    """With `headerTemplate` or `queryTemplate`: a legacy alternative to `auth`."""
    header_template: Template | None = None
    query_template: Template | None = None
    mcp_server_id: Id | None = None
    """Not supported: use `url`."""
    spec_source: dict[str, Any] | None = None
    """Not supported: use `openapiSpecUrl`."""


def save_settings(
    tx: Transaction, call: CallContext, kind: ConnectionKind, args: ConnectionSettings, new_id: str
) -> Connection:
    """`new_id` is used if the connection does not exist."""
    tx.acquire_lock(repository.CONNECTIONS_CHANGED)
    current = _get_or_create_connection(tx, call, kind, args, new_id)
    scope = args.scope or current.scope
    values = {
        "slug": args.slug,
        "display_name": args.display_name,
        "enabled": args.enabled,
        "given_url": args.base_url,
        "given_hosts": args.allowed_hosts,
    }
    changes: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    updated = replace(
        current,
        scope=scope,
        scope_id=args.scope_id or (current.scope_id if scope == current.scope else None),
        **changes,
    )
    if args.openapi_spec_url or args.openapi_spec_json:
        updated = replace(updated, spec_url=args.openapi_spec_url)
    _check_sources(updated, args)
    if (
        duplicate := repository.find_connection_by_slug(tx, updated.slug, updated.scope, updated.scope_id)
    ) and duplicate.id != updated.id:
        raise ConflictError(f"Another connection of that scope has the slug `{updated.slug}`.")
    if auth := _resolve_auth(tx, args):
        updated = replace(updated, shared_binding_id=args.credential_binding_id)
    elif (updated.slug, updated.scope, updated.scope_id) != (
        current.slug,
        current.scope,
        current.scope_id,
    ) and _has_own_secret(current):
        raise ArgumentsError("The secret is stored under the old slug and scope. Pass `auth` again with the new ones.")
    return repository.save_connection(tx, call, updated, auth)


def _get_or_create_connection(
    tx: Transaction, call: CallContext, kind: ConnectionKind, args: ConnectionSettings, new_id: str
) -> Connection:
    if args.id:
        connection = repository.get_visible_connection(tx, call.caller, args.id)
    elif args.slug:
        pending_message = "Its operations have not been imported yet. Upsert it again."
        new_connection = Connection(id=new_id, slug=args.slug, kind=kind, generation_error=pending_message)
        connection = (
            repository.find_connection_by_slug(tx, args.slug, args.scope or "global", args.scope_id) or new_connection
        )
    else:
        raise ArgumentsError("`slug`, or the `id` of an existing connection, is required.")
    if connection.kind != kind:
        raise ConflictError(
            f"`{connection.slug}` is a connection of the kind `{connection.kind}`. Delete it, or use another slug."
        )
    return connection


def _check_sources(updated: Connection, args: ConnectionSettings) -> None:
    if args.mcp_server_id:
        raise ArgumentsError("`mcpServerId` is not supported. Pass the MCP server's `url` and `auth`.")
    if args.spec_source:
        raise ArgumentsError("`specSource` is not supported. Pass `openapiSpecUrl` or `openapiSpecJson`.")
    specs = [spec for spec in (args.openapi_spec_url, args.openapi_spec_json) if spec]
    if updated.kind != "openapi":
        if specs or not updated.given_url:
            raise ArgumentsError(f"A connection of the kind `{updated.kind}` takes a `url`, and no OpenAPI spec.")
    elif len(specs) > 1 or not (specs or updated.spec_url or updated.catalog_id):
        raise ArgumentsError("Pass exactly one of `openapiSpecUrl` and `openapiSpecJson`.")


def _resolve_auth(tx: Transaction, args: ConnectionSettings) -> Auth | None:
    templates = [value for value in (args.header_template, args.query_template) if value]
    auth_sources = [value for value in (args.auth, args.credential_binding_id, args.config_key) if value]
    if len(auth_sources) > 1 or len(templates) > bool(args.config_key):
        raise ArgumentsError("Pass one of `auth`, `credentialBindingId`, and `configKey` with at most one template.")
    if args.credential_binding_id:
        get_standalone_binding(tx, args.credential_binding_id)
        return Auth.model_validate({"type": "none"})
    if args.config_key:
        auth_type = "query" if args.query_template else "header" if args.header_template else "bearer"
        return Auth.model_validate(
            {"type": auth_type, "configKey": args.config_key, "template": next(iter(templates), None)}
        )
    return args.auth


def _has_own_secret(connection: Connection) -> bool:
    return bool(connection.auth.get("configKey") == f"{CONNECTION_KEY_PREFIX}{connection.slug}.secret")
