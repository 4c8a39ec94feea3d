"""The routes that manage endpoints, and the `script-apis` tool that combines them."""

from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError, InvalidError, NotFoundError
from swarmlet.core.identity import EXTENSION_PREFIX, OPERATOR_ID, Role
from swarmlet.core.models import Arguments, Id, Result, Trimmed
from swarmlet.core.operations import ENVELOPE, Access, ArgumentPolicy, operation
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.endpoints import repository
from swarmlet.scripts.endpoints.repository import AuthMode, Endpoint
from swarmlet.scripts.models import Scope, ScriptName, Version
from swarmlet.scripts.modules import resolve_script_modules
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import get_agent

DEFAULT_RATE_LIMIT = 60

_COLLECTION_PATH = "/api/scripts/{scriptId}/apis"
_ITEM_PATH = _COLLECTION_PATH + "/{endpointId}"


class ScriptArguments(Arguments):
    aliases: ClassVar = {"name": "scriptId", "scriptName": "scriptId"}

    script_id: ScriptName
    """The script's name or id."""
    scope: Scope | None = None
    """The scope of a name. If omitted, your private script takes precedence over a global one."""

    def get_script(self, call: CallContext, tx: Transaction) -> Row:
        return scripts_repository.get_readable_script(tx, call.caller, self.script_id, self.scope)


class ListArguments(ScriptArguments):
    include_secrets: bool = False
    """Include the tokens. Requires a lead."""


class Endpoints(Result):
    apis: list[Endpoint]


@operation(
    f"GET {_COLLECTION_PATH}",
    name="list_endpoints",
    topic="endpoints",
    access=Access.READ,
    returns_secrets=lambda args: args.include_secrets,
)
def list_endpoints(call: CallContext, args: ListArguments, tx: Transaction) -> Endpoints:
    """List a script's public endpoints."""
    if args.include_secrets:
        _require_token_access(call)
    rows = repository.list_endpoints(tx, args.get_script(call, tx))
    if call.caller.role < Role.LEAD:
        # The URL of an unauthenticated endpoint is enough to run its script with that agent's permissions.
        rows = [row for row in rows if row["token"] or row["agent_id"] == call.caller.id]
    return Endpoints(
        apis=[repository.build_endpoint(tx, call.services, row, with_token=args.include_secrets) for row in rows]
    )


class SettingArguments(ScriptArguments):
    enabled: bool | None = None
    label: Annotated[str, Field(max_length=200), Trimmed] | None = None
    version: Version | Literal["latest"] | None = None
    """Pins one version of the script, and the current versions of its modules. `latest` removes the pin."""
    rate_limit_per_minute: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Defaults to 60 for a new endpoint."""

    def get_settings(self) -> Row:
        return self.model_dump(include={"enabled", "label", "rate_limit_per_minute"}, exclude_none=True)


class CreateArguments(SettingArguments):
    auth_mode: AuthMode = "bearer"
    """With `none`, anyone who knows the URL may call it."""
    agent_id: Id | None = None
    """The agent that the script runs as. Defaults to the script's owner, or else the agent that first saved it."""


@operation(
    f"POST {_COLLECTION_PATH}",
    name="create_endpoint",
    topic="endpoints",
    access=Access.WRITE,
    role=Role.LEAD,
    quota=None,
    status=201,
    returns_secrets=True,
)
def create_endpoint(call: CallContext, args: CreateArguments, tx: Transaction) -> Endpoint:
    """Expose a saved script to callers outside the swarm. The response has the URL and the token."""
    script = args.get_script(call, tx)
    agent_id = args.agent_id or script["owner"] or script["created_by_agent_id"]
    if not agent_id:
        raise InvalidError("`agentId` is required: the operator saved this global script, so it has no owner.")
    if agent_id == OPERATOR_ID:
        call.caller.require_role(Role.OPERATOR, "have a script run as the operator")
    else:
        get_agent(tx, agent_id)
    if agent_id.startswith(EXTENSION_PREFIX) and agent_id != call.caller.id:
        call.caller.require_role(Role.OPERATOR, f"have a script run as `{agent_id}`")
    row = repository.insert_endpoint(
        tx,
        script_id=script["id"],
        agent_id=agent_id,
        token=repository.create_encrypted_token(tx, call.services) if args.auth_mode == "bearer" else None,
        **_build_pin_columns(tx, script, agent_id, args.version),
        **{"enabled": True, "rate_limit_per_minute": DEFAULT_RATE_LIMIT} | args.get_settings(),
    )
    return repository.build_endpoint(tx, call.services, row, with_token=True)


class EndpointArguments(ScriptArguments):
    endpoint_id: Id

    def get_endpoint(self, call: CallContext, tx: Transaction) -> Row:
        script, row = self.get_script(call, tx), repository.find_endpoint(tx, self.endpoint_id)
        if row is None or row["script_id"] != script["id"]:
            raise NotFoundError(f"`{script['name']}` has no endpoint `{self.endpoint_id}`.", code="unknown_endpoint")
        return row


class UpdateArguments(SettingArguments, EndpointArguments):
    pass


@operation(
    f"PATCH {_ITEM_PATH}", name="update_endpoint", topic="endpoints", access=Access.WRITE, role=Role.LEAD, quota=None
)
def update_endpoint(call: CallContext, args: UpdateArguments, tx: Transaction) -> Endpoint:
    """Update an endpoint. Omitted fields are unchanged."""
    row, changes = args.get_endpoint(call, tx), args.get_settings()
    if args.version is not None:
        changes |= _build_pin_columns(tx, args.get_script(call, tx), row["agent_id"], args.version)
    return repository.build_endpoint(tx, call.services, repository.update_endpoint(tx, row, **changes))


@operation(
    f"POST {_ITEM_PATH}/rotate",
    name="rotate_endpoint_token",
    topic="endpoints",
    access=Access.WRITE,
    role=Role.LEAD,
    quota=None,
    returns_secrets=True,
)
def rotate_endpoint_token(call: CallContext, args: EndpointArguments, tx: Transaction) -> Endpoint:
    """Replace an endpoint's token. The old token is invalid immediately."""
    row = args.get_endpoint(call, tx)
    if not row["token"]:
        raise InvalidError("This endpoint has no token. Replace it with one whose `authMode` is `bearer`.")
    return repository.build_endpoint(
        tx,
        call.services,
        repository.update_endpoint(tx, row, token=repository.create_encrypted_token(tx, call.services)),
        with_token=True,
    )


class EndpointDeletion(Result):
    deleted: bool


@operation(
    f"DELETE {_ITEM_PATH}",
    name="delete_endpoint",
    topic="endpoints",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def delete_endpoint(call: CallContext, args: EndpointArguments, tx: Transaction) -> EndpointDeletion:
    """Delete an endpoint. Its run history is retained."""
    return EndpointDeletion(deleted=repository.delete_endpoint(tx, args.get_script(call, tx), args.endpoint_id))


class EndpointToken(Result):
    token: str | None


@operation(
    f"GET {_ITEM_PATH}/secret",
    name="reveal_endpoint_token",
    topic="endpoints",
    access=Access.READ,
    role=Role.LEAD,
    returns_secrets=True,
)
def reveal_endpoint_token(call: CallContext, args: EndpointArguments, tx: Transaction) -> EndpointToken:
    """Read an endpoint's token."""
    _require_token_access(call)
    return EndpointToken(token=repository.decrypt_token(call.services, args.get_endpoint(call, tx)))


def _require_token_access(call: CallContext) -> None:
    call.caller.require_role(Role.LEAD, "see an endpoint's token")
    if call.caller.run_id:
        raise ForbiddenError("a script may not see an endpoint's token.")


def _build_pin_columns(tx: Transaction, script: Row, agent_id: str, requested: int | Literal["latest"] | None) -> Row:
    if (number := _resolve_pinned_version(script, agent_id, requested)) is None:
        return {"version": None, "pinned_modules": None}
    version = scripts_repository.get_version(tx, script, number)
    return {"version": number, "pinned_modules": resolve_script_modules(tx, script | version)}


def _resolve_pinned_version(script: Row, agent_id: str, requested: int | Literal["latest"] | None) -> int | None:
    """Return the version to pin, or None. A private script that runs as another agent is always pinned."""
    if isinstance(requested, int):
        return requested
    if scripts_repository.get_script_scope(script) == "global" or script["owner"] == agent_id:
        return None
    if requested == "latest":
        raise ForbiddenError("a private script that runs as another agent must be pinned to a version.")
    return int(script["version"])


_ACTIONS = {
    "list": list_endpoints,
    "create": create_endpoint,
    "update": update_endpoint,
    "rotate": rotate_endpoint_token,
    "delete": delete_endpoint,
}


class ManageArguments(CreateArguments, ListArguments):
    action: Literal["list", "create", "update", "rotate", "delete"]
    endpoint_id: Id | None = None
    """Required for `update`, `rotate` and `delete`."""

    def is_write(self) -> bool:
        return self.action != "list"

    def returns_secrets(self) -> bool:
        return self.action in ("create", "rotate") or (self.action == "list" and self.include_secrets)


class ManageEndpointsResult(Result):
    """`apis` for `list`, `deleted` for `delete`, and otherwise the endpoint."""

    model_config = ConfigDict(extra="allow")

    _status: int = 200

    def get_http_status(self) -> int | None:
        return self._status


@operation(
    name="manage_endpoints",
    topic="endpoints",
    access=Access.WRITE,
    quota=None,
    writes_if=ManageArguments.is_write,
    returns_secrets=ManageArguments.returns_secrets,
    tool="script-apis",
    mcp_result_key=ENVELOPE,
)
async def manage_endpoints(call: CallContext, args: ManageArguments) -> ManageEndpointsResult:
    """Expose a saved script to external callers at `POST /api/x/script/<id>`. Requires a lead, except for `list`.

    `create` and `rotate` return the URL, the token and a curl command. `list` masks tokens unless `includeSecrets`.
    """
    action = _ACTIONS[args.action]
    if args.is_write():
        call.caller.require_role(Role.LEAD, f"{args.action} an endpoint")
    action_args = action.parser.parse(args.model_dump(by_alias=True, exclude_defaults=True, exclude={"action"}))

    def run_action(tx: Transaction) -> ManageEndpointsResult:
        result = ManageEndpointsResult.model_validate(action.handler(call, action_args, tx).to_body())
        result._status = action.status
        return result

    return await (call.commit(run_action) if args.is_write() else call.services.database.read(run_action))
