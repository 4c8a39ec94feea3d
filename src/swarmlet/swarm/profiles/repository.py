"""Queries on profile versions."""

import hashlib
from typing import get_args
from uuid import uuid4

from sqlalchemy import bindparam, delete, func, insert, select

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.profiles.models import ProfileField
from swarmlet.swarm.profiles.tables import profile_versions

MAX_VERSIONS = 200

_c = profile_versions.c
_IS_OF_AGENT = _c.agent_id == bindparam("agent_id")
_IS_OF_FIELD = _c.field == bindparam("field")
_SELECT_CURRENT = select(profile_versions).where(_IS_OF_AGENT, _IS_OF_FIELD).order_by(_c.version.desc()).limit(1)
_SELECT_BY_ID = select(profile_versions).where(_c.id == bindparam("id"))
_SELECT_HISTORY = (
    select(*(column for column in _c if column is not _c.content), func.length(_c.content).label("content_length"))
    .where(_IS_OF_AGENT)
    .order_by(_c.created_at.desc(), _c.version.desc(), _c.field)
    .limit(bindparam("limit"))
)
_SELECT_FIELD_HISTORY = _SELECT_HISTORY.where(_IS_OF_FIELD)
_INSERT = insert(profile_versions)
_DELETE_OLD = delete(profile_versions).where(_IS_OF_AGENT, _IS_OF_FIELD, _c.version <= bindparam("last_version"))


def compute_content_hash(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


def find_current_version(tx: Transaction, agent_id: str, field: ProfileField) -> Row | None:
    return tx.first(_SELECT_CURRENT, agent_id=agent_id, field=field)


def get_texts(tx: Transaction, agent_id: str) -> dict[ProfileField, str]:
    """Return every field's current text, which is empty if it was never set."""
    versions = {field: find_current_version(tx, agent_id, field) for field in get_args(ProfileField)}
    return {field: version["content"] if version else "" for field, version in versions.items()}


def get_version(tx: Transaction, version_id: str) -> Row:
    if version := tx.first(_SELECT_BY_ID, id=version_id):
        return version
    raise NotFoundError(
        f"No profile version has the id `{version_id}`. The newest {MAX_VERSIONS} of each field are retained."
    )


def list_versions(tx: Transaction, agent_id: str, field: ProfileField | None, limit: int) -> list[Row]:
    if field:
        return tx.all(_SELECT_FIELD_HISTORY, agent_id=agent_id, field=field, limit=limit)
    return tx.all(_SELECT_HISTORY, agent_id=agent_id, limit=limit)


def insert_version(tx: Transaction, agent_id: str, field: ProfileField, content: str, attribution: Row) -> None:
    """`attribution` has `change_source`, `changed_by_agent_id` and `change_reason`. The agent must be locked."""
    previous = find_current_version(tx, agent_id, field) or {"id": None, "version": 0}
    version = previous["version"] + 1
    tx.run(
        _INSERT,
        **attribution,
        id=str(uuid4()),
        agent_id=agent_id,
        field=field,
        version=version,
        content=content,
        content_hash=compute_content_hash(content),
        previous_version_id=previous["id"],
        created_at=clock.now(),
    )
    tx.run(_DELETE_OLD, agent_id=agent_id, field=field, last_version=version - MAX_VERSIONS)
