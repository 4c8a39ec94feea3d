"""The records of what each directory or extension has applied."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from swarmlet.apply.models import ResourceKey
from swarmlet.apply.tables import applied_resources
from swarmlet.core.encryption import Cipher
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Upsert

_columns = applied_resources.c
_SELECT_ALL = select(applied_resources)
_SELECT_NAMES = select(_columns.name).where(
    _columns.kind == bindparam("kind"), _columns.manager == bindparam("manager")
)
_UPSERT = Upsert(applied_resources, update_columns=("manager", "is_created", "digests"))
_DELETE = delete(applied_resources).where(_columns.kind == bindparam("kind"), _columns.name == bindparam("name"))


class AppliedRecord(NamedTuple):
    manager: str
    is_created: bool
    document_digest: str
    state_digest: str
    resource_id: str | None = None
    """Identifies the resource after a rename, and distinguishes it from a later one of the same name."""


def list_records(tx: Transaction, cipher: Cipher) -> dict[ResourceKey, AppliedRecord]:
    return {
        ResourceKey(row["kind"], row["name"]): AppliedRecord(
            row["manager"], row["is_created"], *cipher.decrypt(row["digests"])
        )
        for row in tx.all(_SELECT_ALL)
    }


def list_managed_names(tx: Transaction, kind: str, manager: str) -> list[str]:
    return [row["name"] for row in tx.all(_SELECT_NAMES, kind=kind, manager=manager)]


def save_record(tx: Transaction, cipher: Cipher, key: ResourceKey, record: AppliedRecord) -> None:
    digests = cipher.encrypt([record.document_digest, record.state_digest, record.resource_id])
    tx.run(_UPSERT, **key._asdict(), manager=record.manager, is_created=record.is_created, digests=digests)


def delete_record(tx: Transaction, key: ResourceKey) -> None:
    tx.run(_DELETE, **key._asdict())
