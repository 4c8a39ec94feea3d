import pytest

from tests.errors import assert_error
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow

DEFAULTS = ["script-workflows", "swarm-extensions", "swarm-scripts"]


@pytest.fixture
def server(each_server):
    return each_server


def build_content(name, description="Cut a release", body="Tag it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def create_skill(agent, text=None, **arguments):
    return agent.call_tool("skill-create", content=text or build_content(create_unique_name("skill")), **arguments)[
        "skill"
    ]


def get_installed_skills(agent):
    listed = agent.request_json("GET", "/api/skills?installed=true&includeContent=true")["skills"]
    return {skill["name"]: skill["content"] for skill in listed}


def test_agent_has_the_default_skills_and_those_it_creates(worker, other):
    assert list(get_installed_skills(worker)) == DEFAULTS
    create_skill(worker, "\ufeff" + build_content("release").replace("\n", "\r\n"))
    assert get_installed_skills(worker)["release"] == build_content("release")
    assert list(get_installed_skills(other)) == DEFAULTS
    assert {skill["content"] for skill in worker.call_tool("skill-list")["skills"]} == {""}


def test_an_agents_own_skill_replaces_a_default_and_a_default_can_be_uninstalled(worker, other):
    own = create_skill(worker, build_content("swarm-scripts"))
    assert get_installed_skills(worker)["swarm-scripts"] == own["content"]
    assert worker.call_tool("skill-get", name="swarm-scripts")["skill"] == own
    worker.call_tool("skill-update", id=own["id"], isEnabled=False)
    worker.call_tool("skill-uninstall", id="swarm-extensions")
    assert get_installed_skills(worker) == {
        name: get_installed_skills(other)[name] for name in ("script-workflows", "swarm-scripts")
    }


@pytest.mark.parametrize("parameter_name", ["id", "skillId"])
def test_every_method_accepts_id_or_skill_id(worker, parameter_name):
    body = """
    const { swarm } = ctx;
    const key = { [args.parameterName]: (await swarm.skill_create({ content: args.old })).data.skill.id };
    const update = () => swarm.skill_update({ ...key, content: args.new });
    return [
      (await update()).data.skill.version, (await update()).data.skill.version,
      (await swarm.skill_get(key)).data.content,
      (await swarm.skill_uninstall(key)).success, (await swarm.skill_install(key)).data.agentSkill.isActive,
      (await swarm.skill_delete(key)).data.success, (await swarm.skill_get(key)).status,
    ];"""
    new = build_content("a", body="Sign it.")
    results = worker.evaluate_script(body, {"parameterName": parameter_name, "old": build_content("a"), "new": new})
    assert results == [2, 2, new, True, True, True, 404]


def test_private_skill_is_visible_only_to_its_owner_leads_and_agents_that_have_it_installed(worker, other, lead):
    skill = create_skill(worker)
    assert other.call_tool_expecting_error("skill-get", id=skill["id"])["code"] == "not_found"
    assert other.call_tool_expecting_error("skill-install", id=skill["id"])["code"] == "not_found"
    assert other.call_tool("skill-list", agentId=worker.id)["total"] == 0
    assert lead.call_tool("skill-list", agentId=worker.id)["total"] == 1
    assert worker.call_tool_expecting_error("skill-install", id=skill["id"], agentId=other.id)["code"] == "forbidden"
    lead.call_tool("skill-install", id=skill["id"], agentId=other.id)
    assert get_installed_skills(other)[skill["name"]] == skill["content"]
    assert other.call_tool_expecting_error("skill-delete", id=skill["id"])["code"] == "forbidden"


def test_only_a_lead_shares_a_skill(worker, other, lead):
    assert (
        worker.call_tool_expecting_error("skill-create", content=build_content("a"), scope="swarm")["code"]
        == "forbidden"
    )
    assert_error(
        worker.call_tool_expecting_error("skill-create", content=build_content("a"), systemDefault=True),
        "conflict",
        "scope",
        "`swarm`",
    )
    assert worker.call_tool_expecting_error("skill-update", id="swarm-scripts", isEnabled=False)["code"] == "forbidden"
    skill = create_skill(worker)
    assert worker.call_tool_expecting_error("skill-update", id=skill["id"], scope="swarm")["code"] == "forbidden"
    lead.call_tool("skill-update", id=skill["id"], scope="swarm")
    assert skill["name"] not in get_installed_skills(other)
    other.call_tool("skill-install", id=skill["name"])
    assert skill["name"] in get_installed_skills(other)


def test_duplicate_skill_name_is_rejected(worker):
    first, second = create_skill(worker), create_skill(worker)
    assert worker.call_tool_expecting_error("skill-create", content=first["content"])["skillId"] == first["id"]
    assert (
        worker.call_tool_expecting_error("skill-update", id=second["id"], content=first["content"])["code"]
        == "name_taken"
    )


def test_search_finds_other_forms_of_a_word(worker, other):
    create_skill(worker, build_content("migrate", "Migrating databases safely"))
    skills = worker.evaluate_script(
        "return (await ctx.swarm.skill_search({ query: 'database migration' })).data.skills"
    )
    assert [skill["name"] for skill in skills] == ["migrate"]
    assert other.call_tool("skill-search", query="database migration")["skills"] == []


def test_publish_creates_a_review_task_and_leaves_the_skill_private(worker, other, lead):
    skill = create_skill(worker)
    task = lead.request_json("GET", f"/api/tasks/{worker.call_tool('skill-publish', id=skill['id'])['taskId']}")
    assert (task["isLeadTask"], skill["id"] in task["task"]) == (True, True)
    assert other.call_tool_expecting_error("skill-get", id=skill["id"])["code"] == "not_found"
    assert other.call_tool_expecting_error("skill-publish", id="swarm-scripts")["code"] == "forbidden"
