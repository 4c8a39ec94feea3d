import secrets
import shlex
from collections.abc import Iterator
from typing import Any, Literal

import orjson
from sqlalchemy import Integer, bindparam, delete, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.models import Result
from swarmlet.core.redaction import SECRETS_CHANGED, secret_source
from swarmlet.core.services import Services
from swarmlet.scripts.endpoints.example_arguments import build_example
from swarmlet.scripts.endpoints.tables import script_endpoints
from swarmlet.scripts.models import ScriptReference
from swarmlet.scripts.repository import script_reference_finder
from swarmlet.scripts.tables import script_versions, scripts
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.service import agent_cleanup_hook

AuthMode = Literal["none", "bearer"]

TOKEN_MASK = "********"
_ID_ALPHABET = "abcdefghijklmnopqrstuvwxyz"

_endpoint = script_endpoints.c
_HAS_ID = _endpoint.id == bindparam("endpoint")
_BY_ID = select(script_endpoints).where(_HAS_ID)
_BY_SCRIPT = (
    select(script_endpoints)
    .where(_endpoint.script_id == bindparam("script"))
    .order_by(_endpoint.created_at, _endpoint.id)
)
_ARGS_SCHEMA = select(script_versions.c.args_json_schema).where(
    scripts.c.id == bindparam("script"),
    script_versions.c.script_id == scripts.c.id,
    script_versions.c.version == func.coalesce(bindparam("pinned", type_=Integer), scripts.c.version),
)
_TOKENS = select(_endpoint.id, _endpoint.token).where(_endpoint.token.is_not(None))
_INSERT = insert(script_endpoints).returning(script_endpoints)
_UPDATE = update(script_endpoints).where(_HAS_ID).returning(script_endpoints)
_UPDATE_BY_AGENT = (
    update(script_endpoints).where(_endpoint.agent_id == bindparam("agent"), _endpoint.enabled).returning(_endpoint.id)
)
_DELETE = delete(script_endpoints).where(_HAS_ID, _endpoint.script_id == bindparam("script"))


class Endpoint(Result):
    id: str
    script_id: str
    agent_id: str
    """The agent that the script runs as."""
    auth_mode: AuthMode
    enabled: bool
    label: str | None
    version: int | None
    """The pinned script version. If null, the latest version runs."""
    rate_limit_per_minute: int
    call_count: int
    last_used_at: str | None
    created_at: str
    token: str | None
    url: str
    curl: str


def build_endpoint(tx: Transaction, services: Services, row: Row, *, with_token: bool = False) -> Endpoint:
    url, token = f"{services.public_url}/api/x/script/{row['id']}", decrypt_token(services, row)
    header = f'-H "Authorization: Bearer {token if with_token else "$TOKEN"}" ' if token else ""
    schema = tx.scalar(_ARGS_SCHEMA, script=row["script_id"], pinned=row["version"])
    body = shlex.quote(orjson.dumps(build_example(schema)).decode())
    extra = {
        "auth_mode": "bearer" if token else "none",
        "token": token if with_token or not token else TOKEN_MASK,
        "url": url,
        "curl": f"curl {shlex.quote(url)} {header}-H 'Content-Type: application/json' -d {body}",
    }
    return Endpoint.model_validate(row | extra)


def decrypt_token(services: Services, row: Row) -> str | None:
    return services.cipher.decrypt(row["token"]) if row["token"] else None


def create_encrypted_token(tx: Transaction, services: Services) -> str:
    """Return a new encrypted token, and notify the secret redactor."""
    tx.notify(SECRETS_CHANGED)
    return services.cipher.encrypt(f"xsk_{secrets.token_urlsafe(32)}")


def find_endpoint(tx: Transaction, endpoint_id: str) -> Row | None:
    return tx.first(_BY_ID, endpoint=endpoint_id)


def lock_endpoint(tx: Transaction, endpoint_id: str) -> Row | None:
    tx.acquire_lock(f"endpoint:{endpoint_id}")
    return find_endpoint(tx, endpoint_id)


def list_endpoints(tx: Transaction, script: Row) -> list[Row]:
    return tx.all(_BY_SCRIPT, script=script["id"])


def insert_endpoint(tx: Transaction, **columns: Any) -> Row:
    endpoint_id = "".join(secrets.choice(_ID_ALPHABET) for _ in range(12))
    counters = {"window_ends_at": 0, "window_calls": 0, "call_count": 0}
    return tx.one(_INSERT, id=endpoint_id, created_at=clock.now(), **counters, **columns)


def update_endpoint(tx: Transaction, row: Row, **columns: Any) -> Row:
    return (tx.first(_UPDATE, endpoint=row["id"], **columns) if columns else None) or row


def delete_endpoint(tx: Transaction, script: Row, endpoint_id: str) -> bool:
    tx.notify(SECRETS_CHANGED)
    return tx.run(_DELETE, endpoint=endpoint_id, script=script["id"]) > 0


@secret_source
def list_endpoint_tokens(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_TOKENS):
        yield f"endpoint:{row['id']}", services.cipher.decrypt(row["token"])


@agent_cleanup_hook
def disable_endpoints(tx: Transaction, agent_id: str) -> list[str]:
    return [f"the endpoint `{row['id']}`" for row in tx.all(_UPDATE_BY_AGENT, agent=agent_id, enabled=False)]


@script_reference_finder
def find_endpoint_references(tx: Transaction, script: Row) -> list[ScriptReference]:
    return [
        ScriptReference(kind="endpoint", id=row["id"], name=row["label"] or row["id"])
        for row in list_endpoints(tx, script)
    ]
