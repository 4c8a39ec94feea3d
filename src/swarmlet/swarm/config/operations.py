"""Operations that read and write config, for agents, their shells and their scripts."""

from collections.abc import Iterable, Iterator
from typing import Self
from uuid import uuid4

import orjson
from pydantic import Field, model_validator
from sqlalchemy import bindparam, delete, or_, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, operation
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.core.secret_patterns import is_redactable
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.config import key_names, repository, service
from swarmlet.swarm.config.models import ConfigKey, Scope
from swarmlet.swarm.config.repository import delete_retired_secret, retire_secret
from swarmlet.swarm.config.tables import config_entries


class Environment(Result):
    env: dict[str, str]
    secrets: list[str]
    """The names in `env` whose values are secrets."""


@operation("GET /api/config/env", name="get_environment", topic="config", access=Access.READ, returns_secrets=True)
def get_environment(call: CallContext, args: Arguments, tx: Transaction) -> Environment:
    """Get your exported variables with their real values. `swarmlet worker` reads them for each task."""
    if call.caller.run_id:
        raise ForbiddenError("a script has no environment. Use ctx.swarm.config.get.")
    rows, cipher = repository.resolve_config(tx, call.caller.agent_id), call.services.cipher
    env = {key: cipher.decrypt(row["value"]) for key, row in rows.items() if row["export_to_env"]}
    return Environment(env=env, secrets=[key for key in env if rows[key]["is_secret"]])


class KeyArguments(Arguments):
    key: str


class ScriptValue(Result):
    value: str | None = None
    is_secret: bool = False
    key_material_error: str | None = None
    """Set if `value` is a placeholder: the message of the error for using it as a cryptographic key."""


@operation(
    name="read_config_in_script",
    topic="config",
    access=Access.LOOKUP,
    runtime="ctx.swarm.config.get",
    returns_secrets=True,
)
async def read_config_in_script(call: CallContext, args: KeyArguments) -> ScriptValue:
    def read_value(tx: Transaction) -> ScriptValue:
        if row := repository.resolve_config(tx, call.caller.agent_id, key=args.key).get(args.key):
            return ScriptValue(value=service.get_script_value(tx, call, row), is_secret=row["is_secret"])
        is_owned = service.is_owned_key(tx, call.services, args.key, is_set=False)
        return ScriptValue(value=service.format_placeholder(args.key) if is_owned else None, is_secret=True)

    result, redactor = await call.services.database.lookup(read_value), call.services.redactor
    if result.value == service.format_placeholder(args.key):
        result.key_material_error = service.describe_withheld_secret(args.key)
    elif result.is_secret and result.value and not redactor.is_known_secret(result.value):
        # Another server has just stored the secret, and its notification has not arrived yet.
        await redactor.refresh(force=True)
    return result


MASK = "********"
NOT_EXPORTED = "not in agent env"

_c = config_entries.c


class ConfigEntry(Result):
    id: str
    scope: Scope
    scope_id: str | None
    key: str
    value: str
    """`********` for a secret."""
    is_secret: bool
    encrypted: bool
    export_to_env: bool
    readable_by_scripts: bool
    note: str | None = None
    """`not in agent env` if `exportToEnv` is false."""
    env_path: str | None
    description: str | None
    created_at: str
    last_updated_at: str


class ConfigList(Result):
    configs: list[ConfigEntry]
    count: int

    def format_message(self) -> str:
        unexported_keys = ", ".join(entry.key for entry in self.configs if not entry.export_to_env)
        return f"Config rows: {self.count}." + (
            f" Server-side, {NOT_EXPORTED}: {unexported_keys}." if unexported_keys else ""
        )


def _build_entry(call: CallContext, row: Row, value: str | None = None) -> ConfigEntry:
    """Redacts the row itself, because dispatch does not redact a response that reveals some secrets."""
    redactor = call.services.redactor
    if value is None:
        value = MASK if row["is_secret"] else redactor.redact_text(call.services.cipher.decrypt(row["value"]))
    overrides = {
        "scope_id": row["scope_id"] or None,
        "value": value,
        "encrypted": row["is_secret"],
        "note": None if row["export_to_env"] else NOT_EXPORTED,
        "description": redactor.redact_value(row["description"]),
    }
    return ConfigEntry.model_validate(row | overrides)


class ReadArguments(Arguments):
    key: str | None = None
    """Only this key."""
    include_secrets: bool = False
    """Return the real values of secrets. Only for a lead or the operator."""


class GetArguments(ReadArguments):
    agent_id: Id | None = None
    """Read this agent's config instead of your own. Only for a lead or the operator."""
    repo_id: Id | None = None


@operation(
    "GET /api/config/resolved",
    name="get_config",
    topic="config",
    access=Access.READ,
    tool="get-config",
    sdk={"config_get": Shape.BODY},
    format_message=ConfigList.format_message,
    returns_secrets=lambda args: args.include_secrets,
)
def get_config(call: CallContext, args: GetArguments, tx: Transaction) -> ConfigList:
    """Get your effective config: your own rows override global ones. Secrets are shown as `********`.

    A row marked `not in agent env` is not in your shell. Use it in a script, with ctx.swarm.config.get("KEY").
    """
    if args.agent_id and not call.caller.can_manage(args.agent_id):
        raise ForbiddenError("only a lead or the operator may read another agent's config.")
    rows = repository.resolve_config(tx, args.agent_id or call.caller.agent_id, args.repo_id, args.key)
    return _build_config_list(call, args, tx, rows.values())


class ListArguments(ReadArguments):
    scope: Scope | None = None
    scope_id: Id | None = None


@operation(
    "GET /api/config",
    name="list_config",
    topic="config",
    access=Access.READ,
    tool="list-config",
    sdk={"config_list": Shape.BODY},
    format_message=ConfigList.format_message,
    returns_secrets=lambda args: args.include_secrets,
)
def list_config(call: CallContext, args: ListArguments, tx: Transaction) -> ConfigList:
    """List the stored config rows of every scope. Only a lead and the operator see other agents' rows."""
    filters = args.model_dump(include={"key", "scope", "scope_id"}, exclude_none=True)
    conditions = [_c[name] == value for name, value in filters.items()]
    if call.caller.role < Role.LEAD:
        conditions.append(or_(_c.scope != "agent", _c.scope_id == call.caller.id))
    rows = tx.all(select(config_entries).where(*conditions).order_by(_c.key, _c.scope, _c.scope_id))
    return _build_config_list(call, args, tx, rows)


def _build_config_list(call: CallContext, args: ReadArguments, tx: Transaction, rows: Iterable[Row]) -> ConfigList:
    if args.include_secrets:
        call.caller.require_role(
            Role.LEAD, "use `includeSecrets`. A script can use a secret through ctx.swarm.config.get"
        )
    entries = [_build_entry(call, row, _reveal_value(call, tx, row) if args.include_secrets else None) for row in rows]
    return ConfigList(configs=entries, count=len(entries))


def _reveal_value(call: CallContext, tx: Transaction, row: Row) -> str | None:
    if call.caller.run_id:
        effective_row = repository.resolve_config(tx, call.caller.agent_id, key=row["key"]).get(row["key"])
        return service.get_script_value(tx, call, row) if effective_row and effective_row["id"] == row["id"] else None
    if key_names.is_server_only(row["key"]) and call.caller.role < Role.OPERATOR:
        return None
    value: str = call.services.cipher.decrypt(row["value"])
    return value


_MAX_VALUE_LENGTH = 32_000
"""Even in four-byte characters, this is within Linux's limit for one environment variable."""

_columns = config_entries.c
_SELECT_ENTRY = select(config_entries).where(
    *(_columns[name] == bindparam(name) for name in ("key", "scope", "scope_id"))
)
_UPSERT = Upsert(config_entries, [column.name for column in _columns if column.name not in ("id", "created_at")])
_DELETE = (
    delete(config_entries)
    .where(_columns.id == bindparam("id"))
    .returning(_columns.key, _columns.value, _columns.is_secret)
)


class SetArguments(Arguments):
    scope: Scope = "global"
    scope_id: Id | None = None
    """The agent's or the repository's id."""
    key: ConfigKey
    value: str | None = Field(None, max_length=_MAX_VALUE_LENGTH)
    """Omit it to keep the stored value."""
    is_secret: bool | None = None
    """Encrypt and redact the value. Defaults to true if the key or the value looks like a credential."""
    export_to_env: bool | None = None
    """Export it to agents' shells from their next task. Defaults to false for a secret, except harness and git keys."""
    readable_by_scripts: bool | None = None
    """Give every script the secret's value and not its placeholder, as signing requires. Off by default."""
    env_path: str | None = Field(None, max_length=1000)
    """Has no effect, and returns a warning: no file is written."""
    description: str | None = Field(None, max_length=1000)

    @model_validator(mode="after")
    def _validate_entry(self) -> Self:
        key_names.validate_entry_key(self.key, self.scope, self.scope_id)
        if self.value and "\0" in self.value:
            raise ValueError("`value` cannot contain NUL. Store it as base64")
        return self


class StoredEntry(ConfigEntry):
    warning: str | None = None
    """Set for a secret that is too short to be redacted, and for `envPath`."""

    def format_message(self) -> str:
        return " ".join(filter(None, (f"Stored `{self.key}` ({self.note or 'in agent env'}).", self.warning)))


@operation(
    "PUT /api/config",
    name="set_config",
    topic="config",
    access=Access.WRITE,
    role=Role.LEAD,
    unchecked_arguments=["value"],
    tool="set-config",
    sdk={"config_set": Shape.TOOL},
    mcp_result_key="config",
    format_message=StoredEntry.format_message,
)
def set_config(call: CallContext, args: SetArguments, tx: Transaction) -> StoredEntry:
    """Store a config value or a secret. For an existing key, omitted fields are unchanged."""
    entry_key = {"key": args.key, "scope": args.scope, "scope_id": args.scope_id or ""}
    if args.scope == "agent":
        get_agent(tx, entry_key["scope_id"])
    tx.acquire_lock(f"config:{args.key}")
    old_row, now = tx.first(_SELECT_ENTRY, **entry_key), clock.now()
    value = _resolve_value(call, args, old_row)
    is_secret, cipher = _is_secret(call, args, old_row, value), call.services.cipher
    if old_row and cipher.decrypt(old_row["value"]) != value:
        retire_secret(tx, cipher, old_row)
    if not is_secret:
        delete_retired_secret(tx, cipher, args.key, value)
    row = {
        **(old_row or {"id": str(uuid4()), "created_at": now, "env_path": None, "description": None, **entry_key}),
        **args.model_dump(include={"env_path", "description"}, exclude_none=True),
        "value": cipher.encrypt(value) if is_secret else orjson.dumps(value).decode(),
        "is_secret": is_secret,
        "export_to_env": _is_exported(args, old_row, is_secret),
        "readable_by_scripts": _is_readable_by_scripts(call, args, old_row),
        "is_classified": True,
        "last_updated_at": now,
    }
    stored_entry = StoredEntry(**dict(_build_entry(call, tx.one(_UPSERT, **row), MASK if is_secret else value)))
    tx.notify(SECRETS_CHANGED)
    stored_entry.warning = " ".join(_list_warnings(args, value, is_secret)) or None
    return stored_entry


def _list_warnings(args: SetArguments, value: str, is_secret: bool) -> Iterator[str]:
    if is_secret and not is_redactable(value):
        yield "This secret is too short to be redacted in results and logs, so workers' scripts get its placeholder."
    if args.env_path is not None:
        yield "`envPath` has no effect: no file is written. `exportToEnv` puts the value in agents' shells."


def _resolve_value(call: CallContext, args: SetArguments, old_row: Row | None) -> str:
    stored_value: str | None = call.services.cipher.decrypt(old_row["value"]) if old_row else None
    if args.value is None:
        if stored_value is None:
            raise InvalidError(f"`{args.key}` is not set in this scope yet, so `value` is required.")
        return stored_value
    if args.value.strip() in (MASK, "<redacted>", f"[REDACTED:{args.key}]", f"[REDACTED:config:{args.key}]"):
        raise ConflictError(
            f"`{args.value.strip()}` is the mask that a read returns in place of a secret. "
            "Send the real value, or omit `value` to keep it.",
            code="masked_value",
        )
    call.services.redactor.reject_masks(args.value.encode(), "`value`")
    return args.value


def _is_secret(call: CallContext, args: SetArguments, old_row: Row | None, value: str) -> bool:
    if key_names.is_server_only(args.key):
        return True
    if args.is_secret is None:
        was_secret = old_row["is_secret"] if old_row else key_names.is_credential_name(args.key)
        return was_secret or (
            args.value is not None and service.is_credential_value(args.key, value, call.services.redactor)
        )
    if call.caller.run_id and old_row and old_row["is_secret"] and not args.is_secret and args.value is None:
        raise ForbiddenError("a script may set `isSecret` to false only together with a new `value`.")
    return args.is_secret


def _is_readable_by_scripts(call: CallContext, args: SetArguments, old_row: Row | None) -> bool:
    if args.readable_by_scripts is None:
        return bool(old_row and old_row["readable_by_scripts"])
    if args.readable_by_scripts and call.caller.run_id:
        raise ForbiddenError("a script may not set `readableByScripts`, since it could then read a bound secret.")
    if args.readable_by_scripts and key_names.is_server_only(args.key):
        raise InvalidError(f"`{args.key}` is server-only, so `readableByScripts` cannot be set.", code="server_only")
    return args.readable_by_scripts


def _is_exported(args: SetArguments, old_row: Row | None, is_secret: bool) -> bool:
    if restriction := _find_export_restriction(args):
        if args.export_to_env:
            raise InvalidError(f"`{args.key}` cannot be exported: {restriction}.", code="not_exportable")
        return False
    if args.export_to_env is not None:
        return args.export_to_env
    is_exported_by_default = not is_secret or key_names.is_agent_credential(args.key)
    return (
        is_exported_by_default
        if old_row is None
        else old_row["export_to_env"] and (is_exported_by_default or old_row["is_secret"])
    )


def _find_export_restriction(args: SetArguments) -> str | None:
    if key_names.is_server_only(args.key):
        return "only the server reads it"
    if args.scope == "repo":
        return "an agent's environment comes from the scopes `global` and `agent`"
    return (
        None
        if key_names.is_variable_name(args.key)
        else "a variable's name is letters, digits and `_`, with no digit first"
    )


class DeleteArguments(Arguments):
    id: Id
    """The row's id, from list-config."""


class ConfigDeletion(Result):
    success: bool
    key: str


@operation(
    "DELETE /api/config/{id}",
    name="delete_config",
    topic="config",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="delete-config",
    sdk={"config_delete": Shape.BODY},
    format_message=lambda deletion: f"Deleted `{deletion.key}`.",
)
def delete_config(call: CallContext, args: DeleteArguments, tx: Transaction) -> ConfigDeletion:
    """Delete one config row."""
    if (row := tx.first(_DELETE, id=args.id)) is None:
        raise NotFoundError(f"No config row has the id `{args.id}`. list-config shows the ids.", code="unknown_config")
    retire_secret(tx, call.services.cipher, row)
    tx.notify(SECRETS_CHANGED)
    return ConfigDeletion(success=True, key=row["key"])
