"""The `credential-bindings` tool and its routes."""

import asyncio
import importlib
from dataclasses import replace
from typing import Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import AfterValidator, Field, model_validator
from pydantic.alias_generators import to_camel
from sqlalchemy import bindparam, select

from swarmlet.connections.credentials import repository as credentials_repository
from swarmlet.connections.credentials.models import Binding, BindingSource, Template
from swarmlet.connections.egress.hosts import HostName
from swarmlet.connections.oauth import repository as oauth_repository
from swarmlet.connections.oauth.models import OAuthAppArguments, OAuthAppConfig, OAuthAuthorization, TokenStatus
from swarmlet.connections.oauth.service import build_app
from swarmlet.connections.operations import oauth
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Arguments, Id, Result, require_non_blank
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.config.models import ConfigKey, Scope
from swarmlet.swarm.config.tables import config_entries

AuthKind = Literal["config", "oauth"]

_SELECT_KEY_SCOPES = select(config_entries.c.scope, config_entries.c.scope_id).where(
    config_entries.c.key == bindparam("key")
)


class BindingArguments(Arguments):
    id: Id | None = None
    """The binding to replace, disable or delete. For `oauth-revoke`, the authorization."""
    config_key: ConfigKey | None = None
    """The KEY of `[REDACTED:KEY]`, and the config key that holds the secret."""
    allowed_hosts: list[HostName] | None = Field(None, min_length=1, max_length=100)
    """Each is `host`, which matches any port, or `host:port`."""
    header_template: Template | None = None
    """For example `Authorization: Bearer [REDACTED:KEY]`."""
    query_template: Template | None = None
    """For example `api_key=[REDACTED:KEY]`. The placeholder is filled in no other query parameter."""
    scope: Scope = "global"
    scope_id: Id | None = None
    active: bool = True
    auth_kind: AuthKind | None = None
    oauth_authorization_id: Id | None = None
    """Send this authorization's access token instead of a config value."""


class CredentialBinding(Result):
    id: str
    config_key: str
    allowed_hosts: list[str]
    header_template: str | None = None
    query_template: str | None = None
    scope: Scope
    scope_id: str | None
    auth_kind: AuthKind
    oauth_authorization_id: str | None = None
    token_status: TokenStatus | None = None
    active: bool
    """False if it is disabled, or if its config key is not set. In the second case `tokenStatus` is `missing`."""
    source: BindingSource
    created_at: str
    updated_at: str


def _build_binding_result(tx: Transaction, row: Row) -> CredentialBinding:
    if authorization_id := row["oauth_authorization_id"]:
        status = oauth_repository.get_token_status(oauth_repository.find_authorization(tx, authorization_id))
        return CredentialBinding(**row, auth_kind="oauth", token_status=status)
    if row["active"] and not _is_key_set(tx, row):
        inactive_row: Row = row | {"active": False}
        return CredentialBinding(**inactive_row, auth_kind="config", token_status="missing")
    return CredentialBinding(**row, auth_kind="config")


def _is_key_set(tx: Transaction, row: Row) -> bool:
    """A global binding is usable by any agent that has its own value for the key."""
    return any(
        entry["scope"] == "global" or (entry["scope"] == "agent" and row["scope_id"] in (None, entry["scope_id"]))
        for entry in tx.all(_SELECT_KEY_SCOPES, key=row["config_key"])
    )


def _list_binding_results(tx: Transaction) -> list[CredentialBinding]:
    return [_build_binding_result(tx, row) for row in credentials_repository.list_standalone_rows(tx)]


def _upsert_binding(tx: Transaction, caller: Caller, args: BindingArguments, new_id: str) -> CredentialBinding:
    if args.auth_kind and (args.auth_kind == "oauth") != bool(args.oauth_authorization_id):
        raise ArgumentsError("`oauthAuthorizationId` is required if `authKind` is `oauth`, and only then.")
    values = args.model_dump(include=set(BindingArguments.model_fields) - {"id", "auth_kind"})
    binding = Binding(id=new_id, source="user", **values)
    tx.acquire_lock("credential bindings")
    existing = (
        credentials_repository.get_standalone_binding(tx, args.id) if args.id else _find_equivalent_binding(tx, binding)
    )
    return _build_binding_result(
        tx, credentials_repository.save_binding(tx, caller, replace(binding, id=existing.id) if existing else binding)
    )


def _find_equivalent_binding(tx: Transaction, binding: Binding) -> Binding | None:
    """Return the binding with the same source, key, scope and templates, so that an upsert is idempotent."""

    def get_identity(candidate: Binding) -> tuple[str | None, ...]:
        return (
            candidate.source,
            candidate.config_key,
            candidate.scope,
            candidate.scope_id,
            candidate.header_template,
            candidate.query_template,
        )

    return next(
        (
            existing
            for existing in map(Binding.from_row, credentials_repository.list_standalone_rows(tx))
            if get_identity(existing) == get_identity(binding)
        ),
        None,
    )


Action = Literal[
    "list",
    "upsert",
    "disable",
    "delete",
    "oauth-app-upsert",
    "oauth-authorize-url",
    "oauth-authorizations-list",
    "oauth-revoke",
]
_REQUIRED_FIELDS: dict[Action, tuple[str, ...]] = {
    "list": (),
    "upsert": ("config_key", "allowed_hosts"),
    "disable": ("id",),
    "delete": ("id",),
    "oauth-app-upsert": (),
    "oauth-authorize-url": ("provider",),
    "oauth-authorizations-list": ("provider",),
    "oauth-revoke": ("id",),
}


class _ActionArguments(Arguments):
    action: Action = "upsert"


class ManageBindingsArguments(OAuthAppArguments, BindingArguments, _ActionArguments):
    label: Annotated[str, AfterValidator(require_non_blank)] = Field("default", min_length=1, max_length=200)
    """Distinguishes the accounts that authorize one app. A new label is trimmed."""

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if missing := [f"`{to_camel(name)}`" for name in _REQUIRED_FIELDS[self.action] if getattr(self, name) is None]:
            raise ValueError(f"The action `{self.action}` requires {' and '.join(missing)}")
        return self

    def is_write(self) -> bool:
        return not self.action.endswith("list")


class BindingList(Result):
    bindings: list[CredentialBinding]
    """Excludes the bindings that connections own."""


class ManageBindingsResult(BindingList):
    binding: CredentialBinding | None = None
    provider: str | None = None
    redirect_uri: str | None = None
    """The redirect URI to register with the provider."""
    client_registered: bool = False
    """Whether the server registered the client itself, with `redirectUri`."""
    authorize_url: str | None = None
    state: str | None = None
    label: str | None = None
    authorizations: list[OAuthAuthorization] | None = None
    warning: str | None = None

    def format_message(self) -> str:
        if self.authorize_url:
            return f"Have a person open authorizeUrl within {oauth.AUTHORIZATION_TIMEOUT_MINUTES} minutes."
        if self.client_registered:
            return f"Saved `{self.provider}` and registered its client. Next, use oauth-authorize-url."
        if self.redirect_uri:
            return f"Saved `{self.provider}`. Register redirectUri with it, then use oauth-authorize-url."
        if self.binding and self.binding.scope == "repo":
            return "Saved. Scripts do not run in a repository, so they cannot use a `repo` binding."
        if self.binding and self.binding.token_status == "missing":
            return f"Saved. It is inactive until `{self.binding.config_key}` is set with set-config."
        if self.authorizations is not None:
            return self.warning or f"Authorizations: {len(self.authorizations)}."
        return f"Bindings: {len(self.bindings)}."


@operation(
    "GET /api/credential-bindings", name="list_bindings", topic="connections", access=Access.READ, role=Role.LEAD
)
def list_bindings(call: CallContext, args: Arguments, tx: Transaction) -> BindingList:
    """List the credential bindings."""
    return BindingList(bindings=_list_binding_results(tx))


@operation(
    "POST /api/credential-bindings",
    name="manage_bindings",
    topic="connections",
    access=Access.WRITE,
    writes_if=ManageBindingsArguments.is_write,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="credential-bindings",
    format_message=ManageBindingsResult.format_message,
    # The authorization URL must not be redacted, even if its client id is also stored as a secret.
    returns_secrets=lambda args: args.action == "oauth-authorize-url",
)
async def manage_bindings(call: CallContext, args: ManageBindingsArguments) -> ManageBindingsResult:
    """Let scripts use a secret without seeing it: `[REDACTED:KEY]` in a request is filled in for the allowed hosts.

    For OAuth: `oauth-app-upsert`, then `oauth-authorize-url` for a person to open, then `upsert` with the id that
    `oauth-authorizations-list` returns. Tokens are refreshed automatically.
    """
    if args.is_write():
        credentials_repository.reject_script_caller(call.caller)
    warning = (
        await call.services.oauth_tokens.revoke_authorization(args.id or "") if args.action == "oauth-revoke" else None
    )
    app = await _resolve_app(call, args) if args.action == "oauth-app-upsert" else None
    new_id = str(uuid4())  # The same in each execution of the transaction function.

    def run_transaction(tx: Transaction) -> ManageBindingsResult:
        return ManageBindingsResult(
            **_run_action(tx, call, args, app, new_id), bindings=_list_binding_results(tx), warning=warning
        )

    return await (call.commit(run_transaction) if args.is_write() else call.services.database.read(run_transaction))


async def _resolve_app(call: CallContext, args: OAuthAppArguments) -> OAuthAppConfig:
    services, name = call.services, args.get_app_name()
    if not args.needs_discovery():
        return build_app(args)
    # Importing the MCP package would block the event loop.
    await asyncio.to_thread(importlib.import_module, "swarmlet.connections.oauth.discovery")
    from swarmlet.connections.oauth.discovery import discover_app

    stored_app = await services.database.lookup(lambda tx: oauth_repository.find_app(tx, services, name))
    return await discover_app(services.egress, args, oauth.get_redirect_uri(services), stored_app)


def _run_action(
    tx: Transaction, call: CallContext, args: ManageBindingsArguments, app: OAuthAppConfig | None, new_id: str
) -> dict[str, Any]:
    """Run `args.action`, and return the result fields that are specific to it."""
    services, target_id, provider = call.services, args.id or "", args.provider or ""
    match args.action:
        case "upsert":
            return {"binding": _upsert_binding(tx, call.caller, args, new_id)}
        case "disable":
            credentials_repository.disable_binding(tx, credentials_repository.get_standalone_binding(tx, target_id).id)
        case "delete":
            credentials_repository.delete_binding(tx, credentials_repository.get_standalone_binding(tx, target_id).id)
        case "oauth-app-upsert" if app:
            return {
                "provider": oauth_repository.upsert_app(tx, services, args, app),
                "redirect_uri": oauth.get_redirect_uri(services),
                "client_registered": bool(app.registered_redirect_uri),
            }
        case "oauth-authorize-url":
            return oauth.begin_authorization(tx, services, provider, args.label)
        case "oauth-authorizations-list":
            oauth_repository.get_app(tx, services, provider)
            return {"provider": provider, "authorizations": oauth_repository.list_authorizations(tx, provider)}
        case "oauth-revoke":
            provider = oauth_repository.get_authorization(tx, target_id)["provider"]
            return {"provider": provider, "authorizations": oauth_repository.list_authorizations(tx, provider)}
    return {}
