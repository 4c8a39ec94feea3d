import sys

import pytest

from swarmlet.connections.clients import catalogs
from swarmlet.connections.specs.models import SpecError

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.mark.parametrize(
    ("importer_source", "expected_code", "expected_cause"),
    [
        ("raise KeyError('paths')", "importer_failed", "KeyError: 'paths'"),
        ("raise MemoryError", "importer_failed", "MemoryError"),
        ("import os; os.kill(os.getpid(), 9)", "importer_failed", "signal 9"),
        ("import os; os.write(1, bytes([255] * 4))", "invalid_spec", "64 MiB"),
        ("while True: pass", "timeout", "1 s"),
    ],
)
async def test_failed_import_names_its_cause(monkeypatch, importer_source, expected_code, expected_cause):
    monkeypatch.setattr(catalogs, "build_module_command", lambda name: [sys.executable, "-c", importer_source])
    monkeypatch.setattr(catalogs, "_IMPORT_TIMEOUT_SECONDS", 1)
    with pytest.raises(SpecError, match=expected_cause) as raised:
        await catalogs.CatalogService(None).import_catalog(b"{}")
    assert raised.value.code == expected_code
