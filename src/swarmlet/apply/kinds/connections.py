"""Credential bindings and connections."""

from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from uuid import uuid4

from sqlalchemy import bindparam, select

from swarmlet.apply import documents
from swarmlet.apply.kinds.base import NamesByKind, ResourceKind
from swarmlet.apply.layout import Document, normalize_text
from swarmlet.apply.models import OperationCall, ResourceKey, StoredResource
from swarmlet.apply.preview import create_preview_services
from swarmlet.apply.server_state import NameIndex, ServerState
from swarmlet.connections.clients import repository
from swarmlet.connections.clients.mcp_session_pool import McpSessionPool
from swarmlet.connections.clients.models import Connection
from swarmlet.connections.clients.service import import_operations, save_settings
from swarmlet.connections.clients.tables import connection_catalogs
from swarmlet.connections.credentials.repository import list_standalone_rows
from swarmlet.connections.operations.bindings import manage_bindings
from swarmlet.connections.operations.connections import (
    ManageConnectionsArguments,
    ManageConnectionsResult,
    ScriptConnection,
    authorize_change,
    manage_connections,
)
from swarmlet.connections.specs.names import to_camel_case
from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_SELECT_SPEC = select(connection_catalogs.c.inline_spec).where(connection_catalogs.c.connection_id == bindparam("id"))
_IMPORTED_FIELDS = ("spec_server", "catalog_id", "operation_count", "generated_at", "generation_error")


def _list_binding_rows(tx: Transaction) -> dict[str, Row]:
    """Return the global bindings that a user created, by name: `KEY`, and then `KEY~2` and so on, oldest first."""
    rows_by_name, counts = {}, Counter[str]()
    for row in list_standalone_rows(tx):
        if (row["scope"], row["source"]) == ("global", "user"):
            counts[key := row["config_key"]] += 1
            rows_by_name[key if counts[key] == 1 else f"{key}~{counts[key]}"] = row
    return rows_by_name


def _index_bindings(tx: Transaction) -> NameIndex:
    return NameIndex("binding", {row["id"]: name for name, row in _list_binding_rows(tx).items()})


class BindingKind(ResourceKind):
    name, model = "bindings", documents.BindingDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for name, row in _list_binding_rows(state.tx).items():
            authorization_id = row["oauth_authorization_id"]
            document = {
                "allowedHosts": row["allowed_hosts"],
                "headerTemplate": row["header_template"],
                "queryTemplate": row["query_template"],
                "oauthAuthorization": authorization_id and state.authorizations.get_name(authorization_id),
                "active": row["active"],
            }
            yield name, StoredResource(row["id"], document)

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        arguments = document | {"id": stored and stored.id, "configKey": name.partition("~")[0]}
        if authorization := arguments.pop("oauthAuthorization"):
            arguments["oauthAuthorizationId"] = state.authorizations.get_id(authorization)
        yield OperationCall(manage_bindings, arguments)

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(manage_bindings, {"action": "delete", "id": stored.id})


async def _save_with_catalog(call: CallContext, args: ManageConnectionsArguments) -> ManageConnectionsResult:
    """Replace a connection in one commit. The single operation commits before and after it imports the catalog."""
    authorize_change(call.caller)
    new_id = str(uuid4())

    def save_connection(tx: Transaction) -> Connection:
        assert args.kind
        if stored := args.id and repository.find_connection(tx, args.id):
            repository.save_connection(tx, call, replace(stored, given_url=None))  # An upsert cannot clear it.
        return save_settings(tx, call, args.kind, args, new_id)

    services = create_preview_services(call.services, [save_connection])
    pending = await services.database.lookup(lambda tx: repository.find_connection(tx, args.id or new_id))
    assert pending
    async with aclosing(McpSessionPool(services)) as services.mcp_sessions:
        imported, catalog = await import_operations(replace(call, services=services), pending, args.openapi_spec_json)
    if imported.generation_error:
        raise InvalidError(f"The operations could not be imported. {imported.generation_error}", code="import_failed")

    def save_with_catalog(tx: Transaction) -> ManageConnectionsResult:
        connection = replace(save_connection(tx), **{name: getattr(imported, name) for name in _IMPORTED_FIELDS})
        if catalog:
            catalog.store_catalog(tx, connection.id, args.openapi_spec_json)
        result = ScriptConnection.from_connection(repository.save_connection(tx, call, connection))
        return ManageConnectionsResult(connection=result, connections=[result])

    return await call.commit(save_with_catalog)


def _delete_connection(call: CallContext, args: ManageConnectionsArguments, tx: Transaction) -> ManageConnectionsResult:
    authorize_change(call.caller)
    tx.acquire_lock(repository.CONNECTIONS_CHANGED)
    repository.delete_connection(tx, repository.get_visible_connection(tx, call.caller, args.id or ""))
    return ManageConnectionsResult(connections=[])


_SAVE_CONNECTION = replace(manage_connections, handler=_save_with_catalog)
_DELETE_CONNECTION = replace(manage_connections, handler=_delete_connection)


class ConnectionKind(ResourceKind):
    name, model = "connections", documents.ConnectionDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        bindings = _index_bindings(state.tx)
        for connection in repository.list_visible_connections(state.tx, state.caller):
            if connection.scope != "global":
                continue
            spec, auth = state.tx.scalar(_SELECT_SPEC, id=connection.id), dict(connection.auth)
            if auth["type"] == "oauth":
                auth["authorizationId"] = state.authorizations.get_name(auth["authorizationId"])
            document = {
                "kind": connection.kind,
                "displayName": connection.display_name,
                "baseUrl": connection.given_url,
                "openapiSpecUrl": connection.spec_url,
                "openapiSpecJson": None if connection.spec_url else spec and normalize_text(spec),
                "allowedHosts": list(connection.given_hosts),
                "auth": None if auth["type"] == "none" else auth,
                "binding": connection.shared_binding_id and bindings.get_name(connection.shared_binding_id),
                "enabled": connection.enabled,
            }
            lacks_spec = connection.kind == "openapi" and not (spec or connection.spec_url)
            warning = f"The server has no copy of its spec. Save it as connections/{connection.slug}/openapi.yaml."
            yield (
                connection.slug,
                StoredResource(connection.id, document, export_warning=warning if lacks_spec else None),
            )

    def list_references(self, document: Document, names: NamesByKind) -> list[ResourceKey]:
        return [ResourceKey("bindings", document["binding"])] if "binding" in document else []

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        if name != (slug := to_camel_case(name)):
            raise InvalidError(f"A connection's file is named after its slug, which is `{slug}`.", code="invalid_name")
        arguments: Document = document | {"id": stored and stored.id, "slug": name}
        if binding := arguments.pop("binding"):
            arguments["credentialBindingId"] = _index_bindings(state.tx).get_id(binding)
        elif (auth := arguments["auth"]) is None:
            arguments["auth"] = {"type": "none"}
        elif auth["type"] == "oauth":
            arguments["auth"] = auth | {"authorizationId": state.authorizations.get_id(auth["authorizationId"])}
        yield OperationCall(_SAVE_CONNECTION, arguments)

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(_DELETE_CONNECTION, {"action": "delete", "id": stored.id})
