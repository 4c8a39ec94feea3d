import json

import pytest
from sqlalchemy import create_engine, text

from swarmlet.storage.engine import open_database, parse_url
from tests.extensions.support import InstalledExtension, build_bundle, post_task
from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow


def execute_sql(database_url, sql):
    engine = create_engine(parse_url(database_url))
    with engine.begin() as connection:
        result = connection.execute(text(sql))
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


async def test_released_task_handler_fails_closed_after_the_migration(released_data, anyio_backend):
    async with open_database(parse_url(released_data.database_url)):
        pass
    ((handlers,),) = execute_sql(released_data.database_url, "SELECT handlers FROM extensions WHERE status = 'enabled'")
    modes = {handler["event"]: handler["on_error"] for handler in json.loads(handlers)}
    assert modes == {"pre.task.create": "block", "post.task.completed": "continue"}


def test_explicit_continue_is_restored_when_the_extension_loads(database_url, tmp_path):
    source = 'api.on("pre.task.create", () => { throw new Error("Broken"); }, { onError: "continue" });'
    with Server(tmp_path, database=database_url) as server:
        InstalledExtension(server.operator, build_bundle(source)).enable()
        server.stop()
        execute_sql(database_url, "UPDATE extensions SET handlers = replace(handlers, 'continue', 'block')")
        server.start()
        assert wait_until(lambda: post_task(server.operator, "work").status_code == 201)
