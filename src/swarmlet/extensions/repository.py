import uuid
from typing import Any

from sqlalchemy import bindparam, or_, select, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.extensions.tables import extension_versions, extensions
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

EXTENSIONS_CHANGED = "extensions"
"""Notified when an extension's status, revision or handlers change."""

_extension, _version = extensions.c, extension_versions.c
_SELECT_ALL = select(extensions).order_by(_extension.priority, _extension.name)
_SELECT_BY_ID_OR_NAME = _SELECT_ALL.where(
    or_(_extension.id == bindparam("id_or_name"), _extension.name == bindparam("id_or_name"))
)
_UPDATE_EXTENSION = update(extensions).where(_extension.id == bindparam("extension")).returning(extensions)
_SELECT_VERSIONS = (
    select(extension_versions).where(_version.extension_id == bindparam("extension")).order_by(_version.version.desc())
)
_SELECT_VERSION = _SELECT_VERSIONS.where(_version.version == bindparam("number"))


def list_extensions(tx: Transaction) -> list[Row]:
    return tx.all(_SELECT_ALL)


def find_extension(tx: Transaction, id_or_name: str) -> Row | None:
    return tx.first(_SELECT_BY_ID_OR_NAME, id_or_name=id_or_name)


def get_extension(tx: Transaction, id_or_name: str) -> Row:
    if row := find_extension(tx, id_or_name):
        return row
    raise NotFoundError(f"There is no extension `{id_or_name}`. extension-list shows them.", code="unknown_extension")


def list_versions(tx: Transaction, extension: Row) -> list[Row]:
    return tx.all(_SELECT_VERSIONS, extension=extension["id"])


def get_version(tx: Transaction, extension: Row, number: int) -> Row:
    if row := tx.first(_SELECT_VERSION, extension=extension["id"], number=number):
        return row
    message = f"`{extension['name']}` has no version {number}. Its newest version is {extension['version']}."
    raise NotFoundError(message, code="unknown_version")


def get_hooks_path(version: Row) -> str:
    """Return an empty string if the version has only other assets."""
    return version["manifest"]["assets"].get("hooks") or ""


def get_source(version: Row) -> str:
    source: str = version["files"].get(get_hooks_path(version), "")
    return source


def update_extension(tx: Transaction, extension_id: str, **columns: Any) -> Row:
    if "revision" in columns or "status" in columns:
        tx.notify(EXTENSIONS_CHANGED)
    return tx.one(_UPDATE_EXTENSION, extension=extension_id, updated_at=clock.now(), **columns)


def update_handlers(tx: Transaction, extension: Row, handlers: list[Row]) -> None:
    """Store `handlers`, unless the extension has had another revision since `extension` was read."""
    same_revision = (_extension.id == extension["id"], _extension.revision == extension["revision"])
    if tx.run(update(extensions).where(*same_revision), handlers=handlers):
        tx.notify(EXTENSIONS_CHANGED)


def generate_revision() -> str:
    return uuid.uuid4().hex


def is_fail_closed(extension: Row) -> bool:
    """Return whether it is auto-disabled and has fail-closed handlers, which run until it is disabled."""
    has_guards = any(handler["on_error"] == "block" for handler in extension["handlers"])
    return has_guards and extension["status"] == "auto-disabled" and not extension["shadow"]


def is_active(extension: Row) -> bool:
    return extension["status"] == "enabled" or is_fail_closed(extension)
