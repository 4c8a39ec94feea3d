import json

from tests.harness import Client, Server
from tests.upgrade.conftest import RETENTION_SETTINGS
from tests.upgrade.test_guard_defaults import execute_sql

METHOD = "ScriptApiMethod<{ query: { /** Page size */ limit: number; tags?: readonly string[] } }, (Order | null)[]>"
ORDER = '{ id: number } & { status?: "open" | "paid"; labels: Record<string, string> }'
RELEASED_TYPES = {
    "operations": {"listOrders": {"note": "/** GET /orders. */ ", "text": METHOD, "uses": ["Order"]}},
    "named": {"Order": {"note": "", "text": ORDER, "uses": []}},
}


def test_released_catalog_gives_types_in_both_languages(released_data):
    execute_sql(released_data.database_url, f"UPDATE connection_catalogs SET types = '{json.dumps(RELEASED_TYPES)}'")
    with Server(released_data.data_directory, database=released_data.database_url, **RETENTION_SETTINGS) as server:
        lead = Client(server, *released_data.manifest["agents"]["lead"])
        typescript, python = (
            lead.call_tool("script-query-types", language=language, topics=["shop"])["data"]["sdkTypes"]
            for language in ("typescript", "python")
        )
    assert METHOD in typescript
    assert f"export type Order = {ORDER};" in typescript
    assert '-> list[ShopApi__Order | None]:\n        """GET /orders."""' in python
    assert "    limit: float\n    tags: NotRequired[list[str]]" in python
    assert "    id: Number\n    status: NotRequired[Literal['open', 'paid']]\n    labels: dict[str, str]" in python
