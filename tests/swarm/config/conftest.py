import pytest

from tests.harness import create_unique_name


@pytest.fixture
def key():
    return create_unique_name("VAR").replace("-", "_").upper()


@pytest.fixture
def secret():
    return create_unique_name('p4ss/"word" +é')


@pytest.fixture
def set_config(operator):
    """Return a function that stores a config row. The rows are deleted after the test."""
    ids = set()

    def set_config(key, value=None, *, agent=None, **options):
        scope = {"scope": "agent", "scopeId": agent.id} if agent else {}
        row = operator.request_json("PUT", "/api/config", {"key": key, "value": value, **scope, **options})
        ids.add(row["id"])
        return row

    yield set_config
    for row_id in ids:
        operator.request("DELETE", f"/api/config/{row_id}")
