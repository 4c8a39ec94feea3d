"""Loads the server's keys from the settings or the data directory, and generates missing ones."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from swarmlet.core.defaults import OPERATOR_KEY_FILE
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings

ENCRYPTION_KEY_FILE = "encryption.key"


def create_data_directory(settings: Settings) -> None:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"Cannot use the data directory {settings.data}: {error.strerror}.") from None


def load_operator_key(settings: Settings) -> str:
    return _load_key(
        "operator key", settings.operator_key, settings.data / OPERATOR_KEY_FILE, f"swo_{secrets.token_urlsafe(32)}"
    )


def load_encryption_key(settings: Settings) -> str:
    return _load_key(
        "encryption key", settings.encryption_key, settings.data / ENCRYPTION_KEY_FILE, _generate_encryption_key()
    )


def load_encryption_key_file(path: Path, default_key: str | None = None) -> str:
    """Return the key in `path`. A missing file is created with `default_key` or a generated key."""
    return _load_key("encryption key", None, path, default_key or _generate_encryption_key())


def _generate_encryption_key() -> str:
    return f"{secrets.token_urlsafe(32)}="


def has_encryption_key(settings: Settings) -> bool:
    return bool(settings.encryption_key) or (settings.data / ENCRYPTION_KEY_FILE).exists()


def _load_key(key_name: str, configured_key: SecretStr | None, path: Path, default_key: str) -> str:
    try:
        if not (configured_key or path.exists()):
            _create_key_file(path, f"{default_key}\n")
        key = configured_key.get_secret_value() if configured_key else path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise StartupError(f"Cannot read the {key_name} in {path}: {error}.") from None
    if not key.strip():
        raise StartupError(f"The {key_name} is empty. Set one, or delete {path} to have one generated.")
    return key.strip()


def _create_key_file(path: Path, content: str) -> None:
    """Create `path` atomically, with mode 600. An existing file is left unchanged."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file, suppress(FileExistsError):
        temporary_file.write(content)
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        path.hardlink_to(temporary_file.name)
