import asyncio
import re
from pathlib import Path

import pytest

from swarmlet.core.identity import OPERATOR
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.builtin import seed
from swarmlet.storage.engine import open_database, parse_url
from tests.harness import Server
from tests.scripts.builtin.signatures import compute_signature
from tests.scripts.builtin.support import run_builtin_script

pytestmark = pytest.mark.slow

SOURCES = seed.read_sources()


@pytest.mark.parametrize("name", SOURCES)
def test_builtin_script_type_checks_and_matches_its_stored_signature(worker, name):
    def sort_tokens(signature):
        # The order of a union's members depends on what the checker has seen before.
        return {key: sorted(re.findall(r"\w+|\S", text)) for key, text in signature.items()}

    seeded = worker.request_json("GET", f"/api/scripts/{name}/types")
    checked = compute_signature(worker, name, SOURCES[name])
    assert sort_tokens(seeded["signature"]) == sort_tokens(checked["signature"]), "run `make signatures`"
    assert seeded["argsJsonSchema"] == checked["args_json_schema"], "run `make signatures`"
    assert seeded["argsJsonSchema"]["type"] == "object"
    assert seeded["signature"]["description"]
    assert SOURCES[name].startswith("// Use it ")
    assert f"| `{name}` |" in (Path(__file__).parents[3] / "docs/catalog.md").read_text()


def test_seeding_needs_no_type_checker_and_preserves_a_deletion(tmp_path):
    with Server(tmp_path) as server:
        lead = server.add_agent(isLead=True)
        for query, name in {
            "why are tasks failing": "task-failure-audit",
            "hand off work to another agent": "delegate",
            "compare two versions of a file": "text-diff",
            "is my pull request ready to merge": "gh-pr-snapshot",
        }.items():
            assert lead.call_tool("script-search", query=query)["data"]["results"][0]["name"] == name
        assert run_builtin_script(lead, "json-query", data=[7], query=".[0]")["result"] == 7
        assert not server.find_children("checker.js")
        lead.call_tool("script-delete", name="delegate", scope="global")
        server.stop()
        server.start()
        listed = {script["name"]: script["version"] for script in lead.request_json("GET", "/api/scripts")["scripts"]}
        assert listed == dict.fromkeys(SOURCES.keys() - {"delegate"}, 1)


@pytest.mark.anyio
async def test_concurrent_upgrades_update_only_unmodified_scripts(database_url):
    names = ["untouched", "edited", "described", "deleted", "theirs"]

    def script(name, source, description="ours"):
        content = {"source": source, "signature": {"description": ""}, "args_json_schema": None}
        return seed.BuiltinScript(name, content, {"description": description, "intent": ""})

    def save_script(tx, *fields):
        scripts_repository.save_script(tx, OPERATOR, "global", *script(*fields), None)

    def modify_scripts(tx):
        save_script(tx, "edited", "mine")
        save_script(tx, "described", "one", "mine")
        scripts_repository.delete_script(tx, OPERATOR, "global", "deleted")

    def read_state(tx):
        rows = [scripts_repository.find_scripts_by_name(tx, OPERATOR, name).get("global") for name in names]
        return [row and (row["source"], row["description"], row["version"]) for row in rows]

    async def seed_release(*fields):
        current = [script(name, *fields) for name in names]
        await asyncio.gather(*(database.write(lambda tx: seed.seed_scripts(tx, current)) for _ in range(3)))

    async with open_database(parse_url(database_url)) as database:
        await database.write(lambda tx: save_script(tx, "theirs", "mine"))
        await seed_release("one")
        await database.write(modify_scripts)
        await seed_release("two")
        await seed_release("two", "reworded")
        assert await database.read(read_state) == [
            ("two", "reworded", 2),
            ("mine", "ours", 2),
            ("one", "mine", 1),
            None,
            ("mine", "ours", 1),
        ]
