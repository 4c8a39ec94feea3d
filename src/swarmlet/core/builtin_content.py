"""Tracks built-in content that users may edit, so that an upgrade replaces only unmodified items."""

import hashlib

from sqlalchemy import Column, Table, bindparam, select

from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import String, metadata
from swarmlet.storage.statements import Upsert

builtin_items = Table(
    "shipped_items",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("content_hash", String, nullable=False),
)

_c = builtin_items.c
_SELECT_HASH = select(_c.content_hash).where(_c.kind == bindparam("kind"), _c.name == bindparam("name"))
_UPSERT_HASH = Upsert(builtin_items, update_columns=("content_hash",))


def claim_builtin_update(
    tx: Transaction, kind: str, name: str, *, stored_content: str | None, builtin_content: str
) -> bool:
    """Return whether the caller must replace `stored_content` with `builtin_content` in this transaction.

    The result is false if a user edited or deleted the item, or created one with the same `name` first. The caller must
    acquire its feature's write lock before it reads `stored_content`.
    """
    installed_hash = tx.scalar(_SELECT_HASH, kind=kind, name=name)
    is_unmodified = installed_hash == (None if stored_content is None else _compute_digest(stored_content))
    if (is_unmodified or stored_content == builtin_content) and installed_hash != _compute_digest(builtin_content):
        tx.run(_UPSERT_HASH, kind=kind, name=name, content_hash=_compute_digest(builtin_content))
    return is_unmodified and stored_content != builtin_content


def is_unmodified_builtin(tx: Transaction, kind: str, name: str, stored_content: str) -> bool:
    return bool(tx.scalar(_SELECT_HASH, kind=kind, name=name) == _compute_digest(stored_content))


def _compute_digest(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()
