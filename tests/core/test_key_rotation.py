import asyncio

import pytest
from sqlalchemy import insert, select, update

from swarmlet.core import key_rotation
from swarmlet.core.encryption import open_cipher
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.server import registry
from swarmlet.storage.backup import BATCH_SIZE
from swarmlet.storage.engine import open_database, open_transaction, parse_url
from tests.errors import expect_error
from tests.harness import ENCRYPTION_KEY
from tests.storage.test_backup import build_sample_value, ignore_progress

VALUES = list(range(BATCH_SIZE + 10))


def load_cipher(url, settings):
    async def open_with_settings():
        async with open_database(url) as database:
            return await open_cipher(database, settings)

    return asyncio.run(open_with_settings())


def read_values(url, settings):
    cipher = load_cipher(url, settings)
    with open_transaction(url) as connection:
        return sorted(map(cipher.decrypt, connection.scalars(select(journal_entries.c.state))))


@pytest.fixture
def settings(tmp_path):
    return Settings(data=tmp_path, encryption_key=None)


@pytest.fixture
def url(database_url, settings):
    """The first value is plain JSON. The encrypted values span more than one batch."""
    assert registry.operations, "importing the server declares every table"
    cipher = load_cipher(url := parse_url(database_url), settings)
    row = {column.name: build_sample_value(column) for column in journal_entries.c if not column.nullable}
    rows = [row | {"key": str(number), "state": cipher.encrypt(number) if number else "0"} for number in VALUES]
    with open_transaction(url) as connection:
        connection.execute(insert(journal_entries), rows)
    return url


def test_rotation_interrupted_before_or_after_commit_loses_no_data(url, settings, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    old_key = (settings.data / "encryption.key").read_text()
    with pytest.raises(KeyboardInterrupt):
        key_rotation.rotate_key(url, settings, None, interrupt)
    assert read_values(url, settings) == VALUES
    with monkeypatch.context() as patched:
        patched.setattr(key_rotation, "_replace_key_file", interrupt)
        with pytest.raises(KeyboardInterrupt):
            key_rotation.rotate_key(url, settings, None, ignore_progress)
    with expect_error(StartupError, "wrong_key", "swarmlet rotate-key"):
        read_values(url, settings)
    with expect_error(StartupError, "rotation_pending", "encryption.key.new", "--new-key"):
        key_rotation.rotate_key(url, settings, ENCRYPTION_KEY, ignore_progress)

    key_rotation.rotate_key(url, settings, None, ignore_progress)

    assert read_values(url, settings) == VALUES
    assert [key_path.read_text() for key_path in settings.data.glob("encryption.key.*")] == [old_key]


def test_rotation_of_environment_key_writes_no_key_file(url, settings):
    key_path = settings.data / "encryption.key"
    old_settings, new_settings = (
        Settings(data=settings.data, encryption_key=key) for key in (key_path.read_text(), ENCRYPTION_KEY)
    )
    for key, code, *names in [
        (None, "new_key_required", "--new-key"),
        ("short", "invalid_key", 32),
        (key_path.read_text().strip(), "unchanged_key"),
    ]:
        with expect_error(StartupError, code, *names):
            key_rotation.rotate_key(url, old_settings, key, ignore_progress)
    key_path.unlink()

    assert key_rotation.rotate_key(url, old_settings, ENCRYPTION_KEY, ignore_progress) == len(VALUES) - 1

    assert read_values(url, new_settings) == VALUES
    assert not list(settings.data.glob("encryption.key*"))
    with expect_error(StartupError, "wrong_key", "SWARMLET_ENCRYPTION_KEY"):
        read_values(url, old_settings)


def test_corrupt_value_aborts_rotation(url, settings):
    old_fingerprint = load_cipher(url, settings).fingerprint
    with open_transaction(url) as connection:
        connection.execute(update(journal_entries).where(journal_entries.c.key == "99").values(state="aes256gcm:AA"))
    with pytest.raises(StartupError, match=r"journal_entries\.state"):
        key_rotation.rotate_key(url, settings, None, ignore_progress)
    assert load_cipher(url, settings).fingerprint == old_fingerprint
