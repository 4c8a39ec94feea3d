"""Queries for config rows and retired secrets.

A replaced or deleted secret stays redacted, because data written before it became a secret may contain it.
"""

from collections.abc import Iterator
from uuid import uuid4

from sqlalchemy import and_, bindparam, delete, insert, or_, select

from swarmlet.core import clock
from swarmlet.core.encryption import Cipher
from swarmlet.core.redaction import secret_source
from swarmlet.core.secret_patterns import is_redactable
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.config.tables import config_entries, retired_secrets

MAX_RETIRED_VALUES_PER_KEY = 20

_retired = retired_secrets.c
_SELECT_RETIRED = select(_retired.key, _retired.value).order_by(_retired.key.desc())
_SELECT_RETIRED_BY_KEY = (
    select(_retired.id, _retired.value)
    .where(_retired.key == bindparam("key"))
    .order_by(_retired.retired_at.desc(), _retired.id.desc())
)
_INSERT_RETIRED = insert(retired_secrets)
_DELETE_RETIRED = delete(retired_secrets).where(_retired.id == bindparam("id"))


def retire_secret(tx: Transaction, cipher: Cipher, row: Row) -> None:
    """Record the value of a config `row` that is being replaced or deleted, if it is a redactable secret."""
    if row["is_secret"] and is_redactable(value := cipher.decrypt(row["value"])):
        delete_retired_secret(tx, cipher, row["key"], value)
        for expired in tx.all(_SELECT_RETIRED_BY_KEY, key=row["key"])[MAX_RETIRED_VALUES_PER_KEY - 1 :]:
            tx.run(_DELETE_RETIRED, id=expired["id"])
        tx.run(_INSERT_RETIRED, id=str(uuid4()), key=row["key"], retired_at=clock.now(), value=row["value"])


def delete_retired_secret(tx: Transaction, cipher: Cipher, key: str, value: str) -> None:
    for row in tx.all(_SELECT_RETIRED_BY_KEY, key=key):
        if cipher.decrypt(row["value"]) == value:
            tx.run(_DELETE_RETIRED, id=row["id"])


@secret_source
def list_retired_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_SELECT_RETIRED):
        yield f"config:{row['key']}", services.cipher.decrypt_secret(row["value"])


_PRECEDENCE = {"global": 0, "agent": 1, "repo": 2}

_c = config_entries.c
_SELECT_IN_SCOPE = select(config_entries).where(
    or_(
        _c.scope == "global",
        and_(_c.scope == "agent", _c.scope_id == bindparam("agent_id")),
        and_(_c.scope == "repo", _c.scope_id == bindparam("repo_id")),
    )
)
_SELECT_KEY_IN_SCOPE = _SELECT_IN_SCOPE.where(_c.key == bindparam("key"))
_SELECT_SECRETS = select(_c.key, _c.value).where(_c.is_secret).order_by(_c.key.desc())


def resolve_config(
    tx: Transaction, agent_id: str | None, repo_id: str | None = None, key: str | None = None
) -> dict[str, Row]:
    """Return the effective row for each key. The `repo` scope overrides `agent`, which overrides `global`."""
    scopes = {"agent_id": agent_id, "repo_id": repo_id}
    rows = tx.all(_SELECT_IN_SCOPE, **scopes) if key is None else tx.all(_SELECT_KEY_IN_SCOPE, **scopes, key=key)
    return {row["key"]: row for row in sorted(rows, key=lambda row: (row["key"], _PRECEDENCE[row["scope"]]))}


def get_config_value(tx: Transaction, services: Services, key: str, agent_id: str | None = None) -> str | None:
    """Return the decrypted value of `key`, for use within the server."""
    row = resolve_config(tx, agent_id, key=key).get(key)
    return services.cipher.decrypt(row["value"]) if row else None


@secret_source
def list_config_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_SELECT_SECRETS):
        yield f"config:{row['key']}", services.cipher.decrypt_secret(row["value"])
