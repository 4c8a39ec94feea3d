import re
from dataclasses import asdict

from sqlalchemy import and_, bindparam, delete, or_, select, update

from swarmlet.connections.credentials.models import CONNECTION_KEY_PREFIX, Binding
from swarmlet.connections.credentials.tables import credential_bindings
from swarmlet.connections.egress.policy import PLACEHOLDER_PATTERN, format_placeholder
from swarmlet.connections.oauth.repository import get_authorization
from swarmlet.core import clock
from swarmlet.core.errors import ArgumentsError, ForbiddenError, NotFoundError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.config import key_names

_HEADER_TEMPLATE = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]+", re.ASCII)
_QUERY_TEMPLATE = re.compile(r"[^=&#\s]+=[ -~]+")

_columns = credential_bindings.c
_SELECT_ALL = select(credential_bindings).order_by(_columns.created_at, _columns.id)
_SELECT_BY_ID = _SELECT_ALL.where(_columns.id == bindparam("id"))
_SELECT_STANDALONE = _SELECT_ALL.where(_columns.source != "connection")
_SELECT_ACTIVE = _SELECT_ALL.where(
    _columns.active,
    or_(_columns.scope == "global", and_(_columns.scope == "agent", _columns.scope_id == bindparam("id"))),
)
_UPSERT = Upsert(credential_bindings, [name for name in _columns.keys() if name not in ("id", "created_at")])  # noqa: SIM118
_UPDATE = update(credential_bindings).where(_columns.id == bindparam("binding"))
_DELETE = delete(credential_bindings).where(_columns.id == bindparam("id"))


def reject_script_caller(caller: Caller) -> None:
    if caller.run_id:
        raise ForbiddenError("a script may not change where secrets are sent, since it could then read them.")


def save_binding(tx: Transaction, caller: Caller, binding: Binding) -> Row:
    """Validate and store `binding`, replacing any binding with its id."""
    reject_script_caller(caller)
    if (binding.scope == "global") != (binding.scope_id is None):
        raise ArgumentsError("`scopeId` is required with the scope `agent` or `repo`, and not allowed with `global`.")
    if binding.scope == "agent" and binding.scope_id:
        get_agent(tx, binding.scope_id)
    if binding.oauth_authorization_id:
        get_authorization(tx, binding.oauth_authorization_id)
    if key := binding.config_key:
        _check_templates(key, binding)
        if key_names.is_server_only(key) and not key.startswith(CONNECTION_KEY_PREFIX):
            caller.require_role(Role.OPERATOR, f"bind `{key}`, which only the server reads")
    return store_binding(tx, binding)


def store_binding(tx: Transaction, binding: Binding) -> Row:
    tx.notify(SECRETS_CHANGED)
    return tx.one(_UPSERT, **asdict(binding), created_at=clock.now(), updated_at=clock.now())


def _check_templates(key: str, binding: Binding) -> None:
    examples = f"`Authorization: Bearer {format_placeholder(key)}`", f"`api_key={format_placeholder(key)}`"
    if not (binding.header_template or binding.query_template):
        raise ArgumentsError("Pass a `headerTemplate` such as {}, or a `queryTemplate` such as {}.".format(*examples))
    for kind, template, pattern, example in (
        ("header", binding.header_template, _HEADER_TEMPLATE, examples[0]),
        ("query", binding.query_template, _QUERY_TEMPLATE, examples[1]),
    ):
        if template and not (pattern.fullmatch(template) and set(PLACEHOLDER_PATTERN.findall(template)) == {key}):
            raise ArgumentsError(f"A {kind} template is a name and a value with this key's placeholder: {example}.")


def find_binding(tx: Transaction, binding_id: str) -> Binding | None:
    row = tx.first(_SELECT_BY_ID, id=binding_id)
    return Binding.from_row(row) if row else None


def get_standalone_binding(tx: Transaction, binding_id: str) -> Binding:
    if (binding := find_binding(tx, binding_id)) and binding.source != "connection":
        return binding
    raise NotFoundError(f"No binding has the id `{binding_id}`. The action `list` lists them.", code="unknown_binding")


def list_binding_rows(tx: Transaction) -> list[Row]:
    return tx.all(_SELECT_ALL)


def list_standalone_rows(tx: Transaction) -> list[Row]:
    return tx.all(_SELECT_STANDALONE)


def list_active_bindings(tx: Transaction, agent_id: str | None) -> list[Binding]:
    """Return the active bindings for `agent_id`: its own first, and the built-in one last."""
    bindings = map(Binding.from_row, tx.all(_SELECT_ACTIVE, id=agent_id))
    return sorted(bindings, key=lambda binding: (binding.scope == "global", binding.source == "default"))


def disable_binding(tx: Transaction, binding_id: str) -> None:
    tx.run(_UPDATE, binding=binding_id, active=False, updated_at=clock.now())
    tx.notify(SECRETS_CHANGED)


def delete_binding(tx: Transaction, binding_id: str) -> None:
    tx.run(_DELETE, id=binding_id)
    tx.notify(SECRETS_CHANGED)
