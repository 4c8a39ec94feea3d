"""The declaration of an operation, from which its tool, routes, SDK methods, types and docs are derived."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, get_type_hints

from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Document, Result


class Access(Enum):
    LOOKUP = auto()
    """Reads a few rows by key."""
    READ = auto()
    WRITE = auto()


class Shape(Enum):
    """What an SDK method resolves to."""

    BODY = auto()
    """`{success, status, data}`, where `data` is the REST body."""
    BODY_OR_THROW = auto()
    """Like `BODY`, but an error throws."""
    TOOL = auto()
    """`{success, status, data}`, where `data` is the MCP tool's structured content."""
    BARE = auto()
    """The REST body, or null for an `AbsentError`. Other errors throw."""


class SideEffects(Enum):
    """Where an `async` operation writes. A synchronous handler is one transaction, and counts as `DATABASE`."""

    DATABASE = auto()
    """All writes go through `call.commit`, which a dry run rolls back."""
    EXTERNAL = auto()
    """It writes to another system. In a dry run, the handler validates, sends nothing and returns a placeholder."""
    UNDECLARED = auto()
    """Treated as `EXTERNAL`, but a dry run does not call the handler."""


class ArgumentPolicy(Enum):
    """What a `WRITE` operation does with its arguments, which selects the checks that dispatch applies."""

    STORED = auto()
    """They may be stored verbatim. A known secret or a mask is rejected, and the call is charged to the quota."""
    SENT = auto()
    """They go to another system. A mask is rejected if the calling script has had a redacted read."""
    UNCHECKED = auto()
    """They only select rows, or the handler redacts or encrypts what it stores. No check and no quota applies."""


@dataclass(frozen=True)
class QuotaCharge:
    """How a call counts toward its agent's storage quota. The operation's feature contributes a `StorageCategory`."""

    extra_bytes: int = 0
    """The most bytes that a call stores beyond the size of its request."""
    is_update: bool = False
    """A small update is accepted at the quota, so that an agent can disable a schedule."""
    group: str = "data"
    """The `group` of the `StorageCategory`."""


ENVELOPE = "data"
"""As `mcp_result_key`, makes the tool return `{status, data}`: the HTTP status and body."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    handler: Callable[..., Any]
    """`def (call, args, tx)`, which is the whole transaction, or `async def (call, args)`."""
    name: str
    """Public and stored: the client method, OpenAPI id, metric label, audit entry and part of the idempotency hash."""
    topic: str
    """Public: the group in `/mcp?tools=`, OpenAPI tags and the SDK types. The journal encrypts the topic `config`."""
    access: Access
    routes: Sequence[str]
    """As in `GET /api/tasks/{taskId}`. Path parameters are arguments."""
    role: Role = Role.WORKER
    """The lowest role that may call the operation."""
    tool: str | None = None
    """The name of the MCP tool."""
    sdk: Mapping[str, Shape] = field(default_factory=dict)
    """The methods of `ctx.swarm` that call the operation, by name."""
    runtime: str | None = None
    """The name that the sandbox runtime calls, as in `ctx.fs.readFile`. The call returns the body, or throws."""
    status: int = 200
    """The HTTP status of a successful response."""
    mcp_result_key: str | None = None
    """The key under which the MCP tool puts the result."""
    mcp_top_level_keys: Sequence[str] = ()
    """Result keys that the MCP tool puts beside `mcp_result_key`.

    Lists are moved there, and other values are copied.
    """
    agent_header: str | None = None
    """The argument that REST reads from `X-Agent-ID`. That header then does not select the caller."""
    body_argument: str | None = None
    """The argument that receives the whole REST request body."""
    rest_body_key: str | None = None
    """The result key whose value is the whole REST response body, for routes that return a bare array."""
    format_message: Callable[[Any], str] = lambda _: "Done."
    """Returns the `message` of a successful response, given the result."""
    format_plain_text: Callable[[Mapping[str, Any]], str] | None = None
    """Returns the MCP tool's text, given the redacted body of a successful response. By default, the text is JSON."""
    returns_secrets: bool | Callable[[Any], bool] = False
    """Whether a successful response contains secrets and skips redaction. A function receives the arguments."""
    writes_if: Callable[[Any], bool] = lambda _: True
    """For a `WRITE` operation that also has read-only calls: returns whether a call with these arguments writes."""
    side_effects: SideEffects = SideEffects.UNDECLARED
    argument_policy: ArgumentPolicy = ArgumentPolicy.STORED
    unchecked_arguments: Collection[str] = ()
    """With `STORED`: the fields that are not searched for secrets, since the handler redacts or encrypts them."""
    allows_quoted_masks: bool = False
    """With `STORED`: a script may store a mask that it read as stored text. The handler must replace no secret."""
    quota: QuotaCharge | None = QuotaCharge()
    """With `STORED`. None exempts the operation, as for an update that must succeed at the quota."""
    surface_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By surface (`rest`, `mcp` or `script`), the values of arguments that the caller omits, by field name."""
    is_worker_protocol: bool = False
    """Only `swarmlet worker` needs it. A call with an agent's own token, which no harness has, fires no tool event."""

    @cached_property
    def has_only_database_effects(self) -> bool:
        return self.side_effects is SideEffects.DATABASE or not self.is_async

    def skips_redaction(self, args: Arguments) -> bool:
        return self.returns_secrets(args) if callable(self.returns_secrets) else self.returns_secrets

    def is_write(self, args: Arguments) -> bool:
        return self.access is Access.WRITE and self.writes_if(args)

    @cached_property
    def description(self) -> str:
        paragraphs = (inspect.getdoc(self.handler) or "").split("\n\n")
        return "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)

    @cached_property
    def arguments(self) -> type[Arguments]:
        model: type[Arguments] = get_type_hints(self.handler)["args"]
        return model

    @cached_property
    def result(self) -> type[Result]:
        model: type[Result] = get_type_hints(self.handler)["return"]
        return model

    @cached_property
    def returns_document(self) -> bool:
        return issubclass(self.result, Document)

    @cached_property
    def parser(self) -> ArgumentParser[Arguments]:
        return ArgumentParser(self.arguments)

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.handler)


def operation(
    *routes: str,
    name: str,
    topic: str,
    access: Access,
    role: Role = Role.WORKER,
    tool: str | None = None,
    sdk: Mapping[str, Shape] | None = None,
    runtime: str | None = None,
    status: int = 200,
    mcp_result_key: str | None = None,
    mcp_top_level_keys: Sequence[str] = (),
    agent_header: str | None = None,
    body_argument: str | None = None,
    rest_body_key: str | None = None,
    format_message: Callable[[Any], str] = Operation.format_message,
    format_plain_text: Callable[[Mapping[str, Any]], str] | None = None,
    returns_secrets: bool | Callable[[Any], bool] = False,
    writes_if: Callable[[Any], bool] = Operation.writes_if,
    side_effects: SideEffects = SideEffects.UNDECLARED,
    argument_policy: ArgumentPolicy = ArgumentPolicy.STORED,
    unchecked_arguments: Collection[str] = (),
    allows_quoted_masks: bool = False,
    quota: QuotaCharge | None = Operation.quota,
    surface_defaults: Mapping[str, Mapping[str, Any]] | None = None,
    is_worker_protocol: bool = False,
) -> Callable[[Callable[..., Any]], Operation]:
    """Declare the decorated function as an operation. Its docstring becomes the tool description."""
    return lambda handler: Operation(
        handler=handler,
        name=name,
        topic=topic,
        access=access,
        routes=routes,
        role=role,
        tool=tool,
        sdk=sdk or {},
        runtime=runtime,
        status=status,
        mcp_result_key=mcp_result_key,
        mcp_top_level_keys=mcp_top_level_keys,
        agent_header=agent_header,
        body_argument=body_argument,
        rest_body_key=rest_body_key,
        format_message=format_message,
        format_plain_text=format_plain_text,
        returns_secrets=returns_secrets,
        writes_if=writes_if,
        side_effects=side_effects,
        argument_policy=argument_policy,
        unchecked_arguments=unchecked_arguments,
        allows_quoted_masks=allows_quoted_masks,
        quota=quota,
        surface_defaults=surface_defaults or {},
        is_worker_protocol=is_worker_protocol,
    )
