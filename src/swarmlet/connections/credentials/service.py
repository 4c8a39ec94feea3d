"""Builds a caller's egress policy, hides bound values from scripts, and manages the binding of each connection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import bindparam, delete, exists, func, select

from swarmlet.connections.credentials import repository
from swarmlet.connections.credentials.models import CONNECTION_KEY_PREFIX, Auth, Binding
from swarmlet.connections.credentials.tables import credential_bindings
from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError
from swarmlet.connections.egress.policy import Credential, EgressPolicy, format_placeholder
from swarmlet.connections.oauth.service import TokenManager
from swarmlet.core.context import CallContext
from swarmlet.core.redaction import SECRETS_CHANGED, secret_source
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.config import repository as config_repository
from swarmlet.swarm.config.operations import SetArguments, set_config
from swarmlet.swarm.config.service import key_owner
from swarmlet.swarm.config.tables import config_entries


async def get_egress_policy(
    services: Services, agent_id: str | None, preferred_binding_id: str | None = None
) -> EgressPolicy:
    """Return the policy for `agent_id`. If bindings share a key, `preferred_binding_id` takes precedence.

    Secrets are read when a request is sent, and are not part of the cached policy.
    """

    def build_policy(tx: Transaction) -> EgressPolicy:
        bindings = repository.list_active_bindings(tx, agent_id)
        bindings.sort(key=lambda binding: binding.id != preferred_binding_id)
        private_hosts = [host for binding in bindings for host in _parse_hosts(_get_private_hosts(binding))]
        keyed = [(binding.config_key, binding) for binding in bindings if binding.config_key]
        return EgressPolicy(private_hosts, [_create_credential(services, agent_id, *pair) for pair in keyed])

    return await services.database.lookup_cached(
        SECRETS_CHANGED, ("egress policy", agent_id, preferred_binding_id), build_policy
    )


def _get_private_hosts(binding: Binding) -> Sequence[str]:
    """Return the hosts of `binding` that may resolve to private addresses. Excludes a host that a script chose."""
    return binding.vouched_hosts if binding.source in ("connection", "first-use") else binding.allowed_hosts


def _parse_hosts(names: Sequence[str]) -> list[Host]:
    return list(map(Host.parse, names))


def _create_credential(services: Services, agent_id: str | None, key: str, binding: Binding) -> Credential:
    query_name = next((name for name, _ in binding.query), None)
    common_fields = key, _parse_hosts(binding.allowed_hosts), query_name, binding.source == "default"
    if binding.oauth_authorization_id:
        return _OAuthCredential(*common_fields, services.oauth_tokens, binding.oauth_authorization_id)
    return _ConfigCredential(*common_fields, services, agent_id)


@dataclass(frozen=True)
class _ConfigCredential(Credential):
    services: Services
    agent_id: str | None

    async def get_secret(self) -> str:
        if value := await self.get_stored_secret():
            return value
        raise EgressError("that config key is not set. A lead can set it with set-config.")

    async def get_stored_secret(self) -> str | None:
        def read_value(tx: Transaction) -> str:
            # A pasted token often ends in a line break.
            return (config_repository.get_config_value(tx, self.services, self.key, self.agent_id) or "").strip()

        return await self.services.database.lookup_cached(
            SECRETS_CHANGED, ("bound value", self.agent_id, self.key), read_value
        )


@dataclass(frozen=True)
class _OAuthCredential(Credential):
    tokens: TokenManager
    authorization_id: str

    async def get_secret(self) -> str:
        return await self.tokens.get_valid_token(self.authorization_id)

    async def get_stored_secret(self) -> str | None:
        return await self.tokens.get_stored_token(self.authorization_id)

    async def renew_secret(self, rejected_secret: str) -> bool:
        return await self.tokens.replace_rejected_token(self.authorization_id, rejected_secret)


_binding, _entry = credential_bindings.c, config_entries.c
# A first-use binding must not hide the secret from scripts that are allowed to read it.
_IS_LEAD_BINDING = _binding.source != "first-use"
_SELECT_BY_KEY = select(_binding.oauth_authorization_id).where(
    _binding.config_key == bindparam("key"), _IS_LEAD_BINDING
)
_SELECT_BOUND_PLAIN_VALUES = select(_entry.key, _entry.value).where(
    ~_entry.is_secret, _entry.key.in_(select(_binding.config_key).where(_IS_LEAD_BINDING))
)


@key_owner
def is_key_bound(tx: Transaction, key: str, is_set: bool) -> bool:
    if is_set and key.startswith(CONNECTION_KEY_PREFIX):
        return True
    return any(is_set or row["oauth_authorization_id"] for row in tx.all(_SELECT_BY_KEY, key=key))


@secret_source
def list_bound_values(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    """Yield the bound config values that are not marked as secrets, so that they are redacted too."""
    for row in tx.all(_SELECT_BOUND_PLAIN_VALUES):
        yield f"config:{row['key']}", services.cipher.decrypt_secret(row["value"])


_DELETE_IF_UNBOUND = delete(config_entries).where(
    _entry.key == bindparam("secret"),
    _entry.scope == bindparam("in_scope"),
    _entry.scope_id == bindparam("owner"),
    ~exists().where(
        _binding.config_key == _entry.key,
        _binding.scope == _entry.scope,
        func.coalesce(_binding.scope_id, "") == _entry.scope_id,
    ),
)


def save_connection_binding(tx: Transaction, call: CallContext, connection: Binding, slug: str, auth: Auth) -> Binding:
    """Store the binding and the secret for `auth`. `connection` supplies the id, scope, state and hosts."""
    binding = connection if auth.type == "none" else _apply_auth(connection, slug, auth)
    previous_binding = repository.find_binding(tx, binding.id)
    repository.save_binding(tx, call.caller, binding)
    _delete_unbound_secret(tx, previous_binding)
    if auth.secret:
        entry_key = {"key": binding.config_key, "scope": binding.scope, "scopeId": binding.scope_id}
        set_config.handler(call, SetArguments.model_validate({**entry_key, "value": auth.secret, "isSecret": True}), tx)
    return binding


def delete_connection_binding(tx: Transaction, connection_id: str) -> None:
    previous_binding = repository.find_binding(tx, connection_id)
    repository.delete_binding(tx, connection_id)
    _delete_unbound_secret(tx, previous_binding)


def _delete_unbound_secret(tx: Transaction, binding: Binding | None) -> None:
    """A leftover agent-scoped secret would be sent to the global connection with the same slug."""
    if binding and binding.config_key and binding.config_key.startswith(CONNECTION_KEY_PREFIX):
        tx.run(_DELETE_IF_UNBOUND, secret=binding.config_key, in_scope=binding.scope, owner=binding.scope_id or "")


def _apply_auth(connection: Binding, slug: str, auth: Auth) -> Binding:
    is_oauth, is_query = auth.type == "oauth", auth.type == "query"
    key = auth.config_key or f"{CONNECTION_KEY_PREFIX}{slug}.{'oauth' if is_oauth else 'secret'}"
    prefixes = {"header": f"{auth.header_name}: ", "query": f"{auth.param_name}="}
    template = auth.template or prefixes.get(auth.type, "Authorization: Bearer ") + format_placeholder(key)
    return replace(
        connection,
        config_key=key,
        oauth_authorization_id=auth.authorization_id if is_oauth else None,
        header_template=None if is_query else template,
        query_template=template if is_query else None,
        allowed_hosts=auth.hosts or connection.allowed_hosts,
        vouched_hosts=[*connection.vouched_hosts, *(auth.hosts or ())],
    )
