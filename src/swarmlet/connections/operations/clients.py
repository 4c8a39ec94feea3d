"""The operations behind `ctx.api` and `ctx.mcp`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from swarmlet.connections.clients import graphql, request_builder
from swarmlet.connections.clients.arguments import (
    build_unknown_key_error,
    coerce_integers,
    decode_tagged_values,
    encode_json,
    reject_files,
    stringify_long_integers,
)
from swarmlet.connections.clients.authentication import ConnectionAuth
from swarmlet.connections.clients.models import Connection, ConnectionKind
from swarmlet.connections.clients.repository import get_usable_connections
from swarmlet.connections.egress.models import DEFAULT_TIMEOUT_SECONDS, EgressRequest, EgressResponse
from swarmlet.connections.egress.redaction import is_text
from swarmlet.connections.operations.fetch import FetchResult, build_dry_run_response
from swarmlet.connections.specs.models import JSON, OperationPlan, is_json_media_type
from swarmlet.connections.specs.names import get_tool_aliases
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, NotFoundError, SwarmError, WriteOutcome, format_suggestion
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, SideEffects, operation
from swarmlet.scripts.journal.durable_recorder import merge_journaled_values

ContentFormat = Literal["json", "text", "bytes"]

_MAX_QUOTED_BYTES = 1000
_QUERY_ATTEMPTS = 3


class ListClientsArguments(Arguments):
    slug: Id | None = None


class ClientList(Result):
    kinds: dict[str, ConnectionKind] = {}
    """Without `slug`: the kind of each connection, by slug."""
    reads: dict[str, bool] = {}
    """With `slug`: whether each operation is read-only, by name."""
    aliases: dict[str, str] = {}
    """With `slug`: the method name for each MCP tool's exact name."""


@operation(name="list_clients", topic="clients", access=Access.LOOKUP, runtime="ctx.connections", returns_secrets=True)
async def list_clients(call: CallContext, args: ListClientsArguments) -> ClientList:
    """List the clients in `ctx.api` and `ctx.mcp`, or the methods of one client."""
    usable = await get_usable_connections(call.services, call.caller.agent_id)
    # A replay must reach its journaled calls even if their connection or operation has been removed.
    if args.slug is None:
        kinds: dict[str, ConnectionKind] = {slug: connection.kind for slug, connection in usable.items()}
        return ClientList(kinds=await merge_journaled_values(call, "ctx.connections", kinds))
    connection = usable.get(args.slug)
    plans = (
        await call.services.connection_catalogs.get_plans(connection.id, connection.catalog_id) if connection else {}
    )
    reads = {name: plan["reads"] for name, plan in plans.items()}
    return ClientList(
        reads=await merge_journaled_values(call, f"ctx.connections {args.slug}", reads),
        aliases=await merge_journaled_values(call, f"ctx.connections {args.slug} aliases", get_tool_aliases(plans)),
    )


class _ClientCallArguments(Arguments):
    slug: Id
    timeout_ms: float = Field(DEFAULT_TIMEOUT_SECONDS * 1000, gt=0, le=300_000)

    def get_fingerprint_arguments(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True, exclude={"timeout_ms", "retries"})


class _HttpCallArguments(_ClientCallArguments):
    retries: int | None = Field(None, ge=0, le=10)
    """The total number of attempts."""
    headers: dict[str, str] = Field({}, max_length=100)
    """Sent in addition to the headers that the operation declares."""


class NamedCallArguments(_ClientCallArguments):
    name: str = Field(max_length=1000)
    arguments: dict[str, Any] = {}
    reads: bool = False
    """The flag from `ctx.connections`, which classifies the call. The call fails if it is true for a write."""

    def is_write(self) -> bool:
        return not self.reads


class ApiCallArguments(NamedCallArguments, _HttpCallArguments):
    pass


class ApiCallResult(FetchResult):
    form: ContentFormat
    """How the guest decodes the content."""
    problem: str | None = None
    """The error message that the call throws, unless the script passed `raw`."""

    def get_write_outcome(self) -> WriteOutcome:
        """A GraphQL mutation that returns errors may have been applied in part."""
        return "unknown" if self.problem and self.status < 300 else super().get_write_outcome()


# As with `fetch`, the egress has redacted the bound secrets.
@operation(
    name="call_api",
    topic="clients",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.SENT,
    writes_if=ApiCallArguments.is_write,
    runtime="ctx.api",
    returns_secrets=True,
)
async def call_api(call: CallContext, args: ApiCallArguments) -> ApiCallResult:
    """Call one operation of an OpenAPI connection."""
    with _prefix_errors(label := f"ctx.api.{args.slug}.{args.name}"):
        connection = await _get_connection(call, args.slug, "openapi")
        request = (await _get_plan(call, connection, args))["request"]
        # A `baseUrl` that differs from the spec's main server replaces all of the spec's servers.
        uses_spec_server = (connection.url or "").rstrip("/") == connection.spec_server
        url = (uses_spec_server and request["server"]) or connection.url or ""
        response = await _send_request(
            call, connection, request_builder.build_request(request, url, decode_tagged_values(args.arguments)), args
        )
    return await run_request_work(
        lambda: _build_api_result(label, response, is_binary=request["gives_bytes"] and response.ok)
    )


class GraphqlCallArguments(_HttpCallArguments):
    query: str = Field(min_length=1, max_length=200_000)
    variables: dict[str, Any] = {}
    operation_name: Id | None = None

    def is_write(self) -> bool:
        return not graphql.is_read_only_document(self.query)


@operation(
    name="call_graphql",
    topic="clients",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.SENT,
    writes_if=GraphqlCallArguments.is_write,
    runtime="ctx.api.graphql",
    returns_secrets=True,
)
async def call_graphql(call: CallContext, args: GraphqlCallArguments) -> ApiCallResult:
    """Send a query or a mutation to a GraphQL connection."""
    with _prefix_errors(label := f"ctx.api.{args.slug}.graphql"):
        connection = await _get_connection(call, args.slug, "graphql")
        fields = {
            "query": args.query,
            "variables": decode_tagged_values(args.variables),
            "operationName": args.operation_name,
        }
        body = encode_json({name: value for name, value in fields.items() if value})
        headers, max_attempts = [("content-type", JSON), ("accept", JSON)], 1 if args.is_write() else _QUERY_ATTEMPTS
        request = EgressRequest("POST", connection.url or "", headers, body, max_attempts=max_attempts)
        response = await _send_request(call, connection, request, args)
    result = await run_request_work(lambda: _build_api_result(label, response))
    if response.ok and (problem := await run_request_work(lambda: graphql.describe_response_error(response))):
        errors_text = response.body[max(response.body.rfind(b'"errors"'), 0) :]
        result.problem = f"{label} returned {problem}: {_quote_body(errors_text)}"
    elif response.ok:
        result.form = "json"
    return result


class ToolCallResult(Result):
    result: dict[str, Any]

    def get_write_outcome(self) -> WriteOutcome:
        return "failed" if self.result.get("isError") else "done"


@operation(
    name="call_tool",
    topic="clients",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.SENT,
    writes_if=NamedCallArguments.is_write,
    runtime="ctx.mcp",
    returns_secrets=True,
)
async def call_tool(call: CallContext, args: NamedCallArguments) -> ToolCallResult:
    """Call one tool of an MCP connection."""
    with _prefix_errors(f"ctx.mcp.{args.slug}.{args.name}"):
        connection = await _get_connection(call, args.slug, "mcp")
        plan = await _get_plan(call, connection, args)
        return ToolCallResult(result=await invoke_tool(call, connection, plan, args.arguments, args.timeout_ms / 1000))


async def invoke_tool(
    call: CallContext,
    connection: Connection,
    plan: OperationPlan,
    raw_arguments: dict[str, Any],
    timeout_seconds: float,
) -> Any:
    shape = plan["arguments"]
    for key in raw_arguments:
        if shape["fields"] is not None and key not in shape["fields"]:
            raise build_unknown_key_error(key, shape["fields"], "The argument")
    arguments = coerce_integers(reject_files(decode_tagged_values(raw_arguments)), shape)
    if call.caller.is_dry_run and not plan["reads"]:
        return {"content": [], "isError": False}
    sessions, agent_id = call.services.mcp_sessions, call.caller.agent_id
    result = await sessions.call_tool(
        connection, agent_id, plan["key"], arguments, is_read_only=plan["reads"], timeout_seconds=timeout_seconds
    )
    return stringify_long_integers(result)


@contextmanager
def _prefix_errors(label: str) -> Iterator[None]:
    """Prefix the message of a `SwarmError` with `label`."""
    try:
        yield
    except SwarmError as error:
        raise type(error)(f"{label}: {error.message}", code=error.code) from None


async def _get_connection(call: CallContext, slug: str, kind: ConnectionKind) -> Connection:
    connection = (await get_usable_connections(call.services, call.caller.agent_id)).get(slug)
    if connection is None or connection.kind != kind:
        raise NotFoundError("No such connection is enabled for you.", code="unknown_connection")
    return connection


async def _get_plan(call: CallContext, connection: Connection, args: NamedCallArguments) -> OperationPlan:
    plans = await call.services.connection_catalogs.get_plans(connection.id, connection.catalog_id)
    if (plan := plans.get(args.name)) is None:
        raise NotFoundError(f"The connection has no such operation.{format_suggestion(args.name, plans)}")
    if args.reads and not plan["reads"]:
        raise ConflictError("The operation changed from a read to a write during this run. Run the script again.")
    return plan


async def _send_request(
    call: CallContext, connection: Connection, request: EgressRequest, args: ApiCallArguments | GraphqlCallArguments
) -> EgressResponse:
    if call.caller.is_dry_run and args.is_write():
        return build_dry_run_response(request.url, b'{"data":{}}' if isinstance(args, GraphqlCallArguments) else b"{}")
    auth = await ConnectionAuth.from_connection(call.services, connection, call.caller.agent_id)
    headers = {name.lower(): value for name, value in (*request.headers, *args.headers.items(), *auth.headers)}
    request = replace(
        request,
        url=auth.add_query_credential(request.url),
        headers=list(headers.items()),
        max_attempts=request.max_attempts if args.retries is None else max(args.retries, 1),
        timeout_seconds=args.timeout_ms / 1000,
    )
    response = await call.services.egress.send_request(request, auth.policy)
    mark_request_size(len(response.body))
    return response


def _build_api_result(label: str, response: EgressResponse, *, is_binary: bool = False) -> ApiCallResult:
    media_type = response.get_header("content-type") or ""
    problem = (
        None
        if response.ok
        else f"{label} failed with {response.status} {response.reason}: {_quote_body(response.body)}"
    )
    content_format: ContentFormat = (
        "json" if is_json_media_type(media_type) else "text" if not is_binary and is_text(response.body) else "bytes"
    )
    return ApiCallResult(**vars(FetchResult.from_response(response)), form=content_format, problem=problem)


def _quote_body(body: bytes) -> str:
    return (body[:_MAX_QUOTED_BYTES].decode(errors="replace") or "(no body)") + (
        "…" if body[_MAX_QUOTED_BYTES:] else ""
    )
