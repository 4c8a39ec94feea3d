import os

import pytest
from cryptography.exceptions import InvalidTag

from swarmlet.core.encryption import Cipher, open_cipher
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.storage.engine import open_database, parse_url
from tests.errors import expect_error
from tests.harness import ENCRYPTION_KEY


def test_value_decrypts_only_with_its_key():
    cipher, value = Cipher(os.urandom(32)), {"token": "hunter2\0é"}
    stored = cipher.encrypt(value)
    assert "hunter2" not in stored
    assert stored != cipher.encrypt(value)
    assert cipher.decrypt(stored) == value
    assert cipher.decrypt('["plain"]') == ["plain"]
    with pytest.raises(InvalidTag):
        Cipher(os.urandom(32)).decrypt(stored)


@pytest.mark.anyio
async def test_database_rejects_any_key_but_its_first(database_url, tmp_path):
    key_path = tmp_path / "encryption.key"
    async with open_database(parse_url(database_url)) as database:

        def open_with_key(key=None):
            return open_cipher(database, Settings(data=tmp_path, encryption_key=key))

        stored, key = (await open_with_key()).encrypt("kept"), key_path.read_text()
        assert key_path.stat().st_mode & 0o777 == 0o600
        key_path.write_text(f"\ufeff{key}", newline="\r\n")
        assert (await open_with_key()).decrypt(stored) == "kept"
        key_path.unlink()
        for wrong_key, code in [(None, "missing_key"), (ENCRYPTION_KEY, "wrong_key"), ("short", "invalid_key")]:
            with expect_error(StartupError, code):
                await open_with_key(wrong_key)
        assert not key_path.exists()
        assert (await open_with_key(key)).decrypt(stored) == "kept"
