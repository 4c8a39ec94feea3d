import json
import re

import pytest

from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.skills import repository
from swarmlet.swarm.skills.models import parse_skill_document
from swarmlet.swarm.skills.tables import SHARED_NAMESPACE

SCRIPTS_SKILL = {skill.name: skill.content for skill in repository.load_builtin_skills()}["swarm-scripts"]


@pytest.mark.parametrize(
    ("source", "result"), re.findall(r"```ts\n(.*?)```(?:\s*```json\n(.*?)```)?", SCRIPTS_SKILL, re.DOTALL), ids=len
)
def test_builtin_skill_examples_type_check_and_return_the_documented_result(worker, source, result):
    worker.call_tool("script-upsert", name="example", source=source)
    run = worker.call_tool("script-run", name="example")["data"]
    assert not result or run["result"] == json.loads(result)


def test_skills_view_returns_the_same_skills_as_skill_list(worker, other, lead):
    worker.call_tool("skill-create", content="---\nname: private\ndescription: Mine\n---")
    for agent in (worker, other, lead):
        rows = agent.call_tool("db-query", sql="SELECT id, name, type FROM skills")["rows"]
        listed = agent.call_tool("skill-list")["skills"]
        assert sorted(rows) == sorted([skill["id"], skill["name"], skill["type"]] for skill in listed)


@pytest.mark.anyio
async def test_upgrade_updates_only_unmodified_builtin_skills(database_url):
    names = ["untouched", "disabled", "edited", "deleted", "restored", "theirs"]

    def build_document(name, text):
        return parse_skill_document(f"---\nname: {name}\ndescription: {text}\n---")

    def simulate_releases(tx):
        def sync_release(text):
            repository.sync_builtin_skills(tx, [build_document(name, text) for name in names])

        def edit_skill(name, text):
            repository.update_skill(
                tx, repository.find_in_namespace(tx, SHARED_NAMESPACE, name), **build_document(name, text)._asdict()
            )

        repository.insert_skill(tx, build_document("theirs", "mine"), "swarm", None, system_default=False)
        sync_release("one")
        repository.update_skill(tx, repository.find_in_namespace(tx, SHARED_NAMESPACE, "disabled"), is_enabled=False)
        repository.delete_skill(tx, repository.find_in_namespace(tx, SHARED_NAMESPACE, "deleted")["id"])
        edit_skill("edited", "mine")
        edit_skill("restored", "mine")
        sync_release("two")
        edit_skill("restored", "two")
        for text in ("two", "three", "three"):
            sync_release(text)
        rows = [repository.find_in_namespace(tx, SHARED_NAMESPACE, name) for name in names]
        return [row and (row["description"], row["version"], row["is_enabled"]) for row in rows]

    async with open_database(parse_url(database_url)) as database:
        assert await database.write(simulate_releases) == [
            ("three", 3, True),
            ("three", 3, False),
            ("mine", 2, True),
            None,
            ("three", 4, True),
            ("mine", 1, True),
        ]
