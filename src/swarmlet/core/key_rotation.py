"""Rotates the encryption key. After an interruption at any point, the key that matches the data is still on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from sqlalchemy import URL, Column, Connection, bindparam, func, select, tuple_, update

from swarmlet.core import keys
from swarmlet.core.encryption import (
    CIPHERTEXT_PREFIX,
    Cipher,
    Encrypted,
    build_key_error,
    create_cipher,
    key_fingerprints,
)
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.storage import backup, engine
from swarmlet.storage.schema import metadata


def rotate_key(url: URL, settings: Settings, new_key: str | None, progress: backup.ProgressCallback) -> int:
    """Return the number of re-encrypted values. All features' tables must have been imported."""
    if settings.encryption_key and new_key is None:
        raise StartupError(
            "SWARMLET_ENCRYPTION_KEY is set, so the new key is not generated. Pass --new-key FILE.",
            code="new_key_required",
        )
    if not keys.has_encryption_key(settings):
        raise build_key_error("missing_key")
    backup.require_data(url)
    key_path, pending_path = (settings.data / f"{keys.ENCRYPTION_KEY_FILE}{suffix}" for suffix in ("", ".new"))
    with engine.exclude_servers(url), engine.open_transaction(url) as connection:
        old_cipher = create_cipher(keys.load_encryption_key(settings))
        new_cipher = create_cipher(keys.load_encryption_key_file(pending_path) if new_key is None else new_key)
        if new_cipher.fingerprint == old_cipher.fingerprint:
            raise StartupError("The new key is the same as the old one.", code="unchanged_key")
        if not settings.encryption_key:
            if (
                create_cipher(keys.load_encryption_key_file(pending_path, new_key)).fingerprint
                != new_cipher.fingerprint
            ):
                raise StartupError(
                    f"A rotation to the key in {pending_path} is incomplete. Run it again without --new-key.",
                    code="rotation_pending",
                )
            backup.sync_directory(settings.data)
        value_count = _reencrypt_columns(connection, old_cipher, new_cipher, progress)
        connection.commit()
        if not settings.encryption_key:
            _replace_key_file(
                key_path, pending_path, settings.data / f"{key_path.name}.{old_cipher.fingerprint[:8]}.old"
            )
    return value_count


def _replace_key_file(key_path: Path, pending_path: Path, retired_path: Path) -> None:
    # Earlier backups still need the old key.
    keys.load_encryption_key_file(retired_path, keys.load_encryption_key_file(key_path))
    pending_path.replace(key_path)
    backup.sync_directory(key_path.parent)


def _reencrypt_columns(
    connection: Connection, old_cipher: Cipher, new_cipher: Cipher, progress: backup.ProgressCallback
) -> int:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    engine.upgrade_schema(connection, "head", source_url=connection.engine.url)
    stored_fingerprint = connection.scalar(select(key_fingerprints))
    if stored_fingerprint == new_cipher.fingerprint:
        return 0  # An earlier attempt has already committed.
    if stored_fingerprint not in (None, old_cipher.fingerprint):
        raise build_key_error("wrong_key")
    columns = [column for table in metadata.sorted_tables for column in table.c if isinstance(column.type, Encrypted)]
    total_count = sum(
        connection.execute(select(func.count()).where(column.startswith(CIPHERTEXT_PREFIX))).scalar_one()
        for column in columns
    )
    done_count = 0
    for column in columns:
        key_conditions = [key == bindparam(f"key_{index}") for index, key in enumerate(column.table.primary_key)]
        update_statement = update(column.table).where(*key_conditions).values({column: bindparam("ciphertext")})
        for rows in _iter_encrypted_batches(connection, column):
            try:
                changes = [
                    row | {"ciphertext": new_cipher.encrypt_bytes(old_cipher.decrypt_bytes(row["ciphertext"]))}
                    for row in rows
                ]
            except InvalidTag, ValueError:
                raise StartupError(f"A value in `{column}` is corrupt, so the key was not changed.") from None
            connection.execute(update_statement, changes)
            progress("Encrypting", done_count := done_count + len(rows), total_count)
    connection.execute(update(key_fingerprints).values(fingerprint=new_cipher.fingerprint))
    return total_count


def _iter_encrypted_batches(connection: Connection, column: Column[str]) -> Iterator[list[dict[str, Any]]]:
    key = list(column.table.primary_key)
    key_labels = [part.label(f"key_{index}") for index, part in enumerate(key)]
    page_query = base_query = select(*key_labels, column.label("ciphertext")).where(
        column.startswith(CIPHERTEXT_PREFIX)
    )
    while rows := connection.execute(page_query.order_by(*key).limit(backup.BATCH_SIZE)).all():
        yield [row._asdict() for row in rows]
        page_query = base_query.where(tuple_(*key) > tuple(rows[-1][:-1]))
