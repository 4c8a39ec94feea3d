"""One transaction's view of the server, which converts between ids and names, and between secrets and their keys."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

from sqlalchemy import select

from swarmlet.apply.documents import SECRET_FIELD
from swarmlet.apply.models import Secret
from swarmlet.connections.credentials.repository import reject_script_caller
from swarmlet.connections.oauth.tables import oauth_authorizations
from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError, format_suggestion
from swarmlet.durable.schedules.tables import schedules
from swarmlet.durable.workflows.tables import workflows
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.tables import agents
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config.repository import resolve_config

_SELECT_AGENTS, _SELECT_SCHEDULES, _SELECT_WORKFLOWS = (
    select(table.c.id, table.c.name) for table in (agents, schedules, workflows)
)
_SELECT_AUTHORIZATIONS = select(*oauth_authorizations.c["id", "provider", "label"])


class NameIndex:
    """The names of one kind's rows. A name that several rows have is not used."""

    def __init__(self, noun: str, names_by_id: dict[str, str]) -> None:
        name_counts = Counter(names_by_id.values())
        self._noun = noun
        self._names = {row_id: name if name_counts[name] == 1 else row_id for row_id, name in names_by_id.items()}
        self._ids = {name: row_id for row_id, name in self._names.items()} | {row_id: row_id for row_id in self._names}

    def get_name(self, row_id: str) -> str:
        return self._names.get(row_id, row_id)

    def find_id(self, name: str) -> str | None:
        return self._ids.get(name)

    def get_id(self, name: str) -> str:
        if row_id := self.find_id(name):
            return row_id
        suggestion = format_suggestion(name, self._names.values())
        raise NotFoundError(f"There is no {self._noun} `{name}`.{suggestion}", code=f"unknown_{self._noun}")


class ServerState:
    def __init__(self, tx: Transaction, call: CallContext) -> None:
        self.tx, self.caller, self.services = tx, call.caller, call.services

    @cached_property
    def agents(self) -> NameIndex:
        return self._build_index("agent", _SELECT_AGENTS)

    @cached_property
    def schedules(self) -> NameIndex:
        return self._build_index("schedule", _SELECT_SCHEDULES)

    @cached_property
    def workflows(self) -> NameIndex:
        return self._build_index("workflow", _SELECT_WORKFLOWS)

    @cached_property
    def authorizations(self) -> NameIndex:
        rows = self.tx.all(_SELECT_AUTHORIZATIONS)
        return NameIndex("authorization", {row["id"]: f"{row['provider']}/{row['label']}" for row in rows})

    def _build_index(self, noun: str, statement: Any) -> NameIndex:
        return NameIndex(noun, {row["id"]: row["name"] for row in self.tx.all(statement)})

    @cached_property
    def secret_values(self) -> dict[str, str]:
        """The global config secrets that a file may refer to, by key."""
        return {
            key: self.services.cipher.decrypt_secret(row["value"])
            for key, row in resolve_config(self.tx, None).items()
            if row["is_secret"] and not key_names.is_server_only(key)
        }

    def build_secret(self, value: str, *key_parts: str) -> Secret:
        """Return `value` with the key of a config secret that equals it, or else a key made of `key_parts`."""
        default_key = re.sub(r"[^A-Z0-9]+", "_", key_names.to_constant_case("_".join(key_parts)))
        keys = [key for key, secret_value in self.secret_values.items() if secret_value == value]
        return Secret(value, keys[0] if keys and default_key not in keys else default_key, is_in_config=bool(keys))

    def resolve_secrets(self, value: Any, stored_value: Any) -> Any:
        """Replace each `{$secret: KEY}` in `value` with a `Secret`.

        A key that an export generated resolves only in the field of `stored_value` that has its secret. Otherwise a
        lead could move the operator's secret to a field that is not redacted.
        """
        match value:
            case {"$secret": str(key)} if len(value) == 1:
                if key in self.secret_values:
                    reject_script_caller(self.caller)
                    return Secret(self.secret_values[key], key)
                if isinstance(stored_value, Secret) and stored_value.key == key:
                    return stored_value
                raise NotFoundError(
                    f"`{key}` is not a global config secret that `{SECRET_FIELD}` may refer to. "
                    f"Store it with `swarmlet config set {key} --secret`.",
                    code="unresolved_secret",
                )
            case dict():
                members = stored_value if isinstance(stored_value, dict) else {}
                return {name: self.resolve_secrets(member, members.get(name)) for name, member in value.items()}
            case list():
                items = dict(enumerate(stored_value)) if isinstance(stored_value, list) else {}
                return [self.resolve_secrets(item, items.get(index)) for index, item in enumerate(value)]
        return value


def list_secrets(value: Any) -> list[Secret]:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, Secret) else [secret for member in members for secret in list_secrets(member)]
