from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


@pytest.fixture
def server(each_server):
    return each_server


def store_memory(agent, content, **fields):
    return agent.call_tool("memory-store", content=content, **fields)["memoryIds"][0]


def search_memories(agent, query, **fields):
    return agent.request_json("POST", "/api/memory/search", {"query": query, **fields})["results"]


def search_ids(agent, query, **fields):
    return [result["id"] for result in search_memories(agent, query, **fields)]


def test_script_stores_searches_edits_rates_and_deletes_a_memory(worker):
    stored, matches, edited, read, rated, deleted, missing = worker.evaluate_script("""
        const { swarm } = ctx;
        const stored = await swarm.memory_store({ name: "Deploys", content: "Deploy on Fridays.", tags: ["ops"] });
        const [id] = stored.data.memoryIds;
        const responses = [
          stored,
          await swarm.memory_search({ query: "deploying", scope: "agent", intent: "recall" }),
          await swarm.memory_edit({ memoryId: id, mode: "exact", oldString: "Fri", newString: "Mon", intent: "fix" }),
          await swarm.memory_get({ memoryId: id, intent: "read" }),
          await swarm.memory_rate({ id, useful: true }),
          await swarm.memory_delete({ id }),
          await swarm.memory_get({ memoryId: id }),
        ];
        return responses.map(response => response.data);""")
    assert (stored["success"], stored["chunks"], stored["queued"]) == (True, 1, False)
    (match,) = matches["results"]
    assert match.items() >= {"id": stored["memoryIds"][0], "name": "Deploys", "scope": "agent", "tags": ["ops"]}.items()
    assert (edited["changed"], edited["previousVersion"], edited["version"]) == (True, 1, 2)
    expected = {"content": "Deploy on Mondays.", "agentId": worker.id, "accessCount": 1, "source": "manual"}
    assert read["memory"].items() >= expected.items()
    assert (rated, deleted, missing["code"]) == ({"applied": 1, "rejected": []}, {"deleted": True}, "unknown_memory")


def test_search_reflects_edits_and_deletions(worker):
    memory = store_memory(worker, "The walrus guards the cache")
    assert search_ids(worker, "walrus") == [memory]
    worker.call_tool("memory-edit", memoryId=memory, content="The narwhal guards the cache")
    assert (search_ids(worker, "walrus"), search_ids(worker, "narwhals")) == ([], [memory])
    worker.call_tool("memory-delete", memoryId=memory)
    assert search_ids(worker, "narwhal") == []


def test_a_private_memory_is_hidden_from_every_other_agent(worker, other, lead, operator):
    word = create_unique_name("w").replace("-", "")
    private, shared = store_memory(worker, f"{word} mine", key="k"), store_memory(worker, f"{word} ours", scope="swarm")
    assert set(search_ids(worker, word)) == set(search_ids(operator, word)) == {private, shared}
    assert (search_ids(worker, word, scope="agent"), search_ids(worker, word, scope="swarm")) == ([private], [shared])
    for agent in (other, lead):
        assert search_ids(agent, word) == [shared]
        assert (
            agent.call_tool_expecting_error("memory-edit", key="k", scope="agent", content="x")["code"]
            == "unknown_memory"
        )
        for tool, arguments in {
            "-get": {},
            "-delete": {},
            "-edit": {"content": "x"},
            "_rate": {"useful": True},
        }.items():
            assert (
                agent.call_tool_expecting_error(f"memory{tool}", memoryId=private, **arguments)["code"]
                == "unknown_memory"
            )


def test_scores_do_not_depend_on_other_agents_private_memories(worker, other):
    store_memory(worker, "quince harvest")
    before = search_memories(worker, "quince medlar")
    for _ in range(3):
        store_memory(other, "medlar jam")
    assert search_memories(worker, "quince medlar") == before


def test_only_the_author_or_a_lead_can_change_a_swarm_memory(worker, other, lead):
    key = create_unique_name("key")
    memory = store_memory(worker, "one", scope="swarm", key=key)
    assert other.call_tool_expecting_error("memory-store", content="two", scope="swarm", key=key)["code"] == "key_taken"
    assert other.call_tool_expecting_error("memory-edit", key=key, scope="swarm", content="two")["code"] == "forbidden"
    assert other.call_tool_expecting_error("memory-delete", id=memory)["code"] == "forbidden"
    assert lead.call_tool("memory-edit", key=key, scope="swarm", content="two")["memory"]["agentId"] == worker.id
    assert lead.call_tool("memory-delete", id=memory)["deleted"]


def test_rejected_edit_leaves_the_memory_unchanged(worker):
    memory = store_memory(worker, "banana")
    exact = {"mode": "exact", "newString": ""}
    for code, edit in [
        ("no_match", {**exact, "oldString": "pear"}),
        ("ambiguous_match", {**exact, "oldString": "ana"}),
        ("invalid_request", {**exact, "oldString": "banana"}),
        ("invalid_request", {**exact, "oldString": "b", "newString": "x" * 100_000}),
        ("invalid_arguments", exact),
        ("invalid_arguments", {"oldString": "b", "newString": "c"}),
        ("invalid_arguments", {"content": " \n"}),
        ("version_conflict", {"content": "pear", "expectedVersion": 2}),
    ]:
        assert worker.call_tool_expecting_error("memory-edit", memoryId=memory, **edit)["code"] == code
    unchanged = worker.call_tool("memory-edit", memoryId=memory, content="banana")
    assert (unchanged["changed"], unchanged["version"]) == (False, 1)


def test_only_one_concurrent_edit_of_a_version_succeeds(worker):
    memory = store_memory(worker, "start")

    def edit_memory(number):
        body = {"memoryId": memory, "content": f"edit {number}", "expectedVersion": 1}
        return worker.request("POST", "/api/memory/edit", body).status_code

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(edit_memory, range(6))) == [200] + [409] * 5


def test_query_operators_are_treated_as_plain_text(worker):
    memory = store_memory(worker, "Pelicans nest here\0 in spring")
    for query in ['"pelican', "NOT pelican", "-pelican", "pelican* AND (", "name:pelican", "!pelican & '; --\0"]:
        assert search_ids(worker, query, scope="agent") == [memory]
    assert [search_ids(worker, query, scope="agent") for query in ("*", "%", "the")] == [[], [], []]


def test_similarity_exceeds_the_duplicate_threshold_only_for_paraphrases(worker):
    lesson = "The staging database refuses connections during the nightly backup, so retry migrations after 03:00 UTC."
    store_memory(worker, lesson, name="Staging backup window", tags=["ops"])

    def get_similarity(query):
        return search_memories(worker, query, scope="agent")[0]["similarity"]

    assert 0.85 < get_similarity(lesson) <= 1
    assert (
        get_similarity("Staging databases refuse connections in nightly backups: retry a migration after 03:00 UTC")
        > 0.85
    )
    assert 0.5 < get_similarity("staging backup") < 0.85
    assert get_similarity("The staging frontend needs Node 22 to build its assets") < 0.3


def test_search_and_store_apply_their_limits_and_filters(worker):
    newest_first = [store_memory(worker, "heron") for _ in range(11)][::-1]
    assert search_ids(worker, "heron") == newest_first[:5]
    assert len(worker.call_tool("memory-search", query="heron")["results"]) == 10
    assert search_ids(worker, "heron", source="task_completion") == []
    assert "100000" in worker.call_tool_expecting_error("memory-store", content="x" * 100_001)["message"]
    assert worker.call_tool_expecting_error("memory-store", content="x", taskId="none")["success"] is False


def test_finished_task_is_stored_once_and_only_with_persist_memory(worker, other, operator):
    def finish_task(text, **fields):
        task = operator.request_json("POST", "/api/tasks", {"task": text, "agentId": worker.id})["id"]
        worker.call_tool("store-progress", taskId=task, progress="Begun", persistMemory=True)
        worker.call_tool("store-progress", taskId=task, **fields)
        return task

    finish_task("Count the puffins", status="completed", output="Nine")
    finish_task("Feed the puffins", status="failed", failureReason="No herring", persistMemory=True)
    task = finish_task("Ring the puffins", status="completed", output="Four", persistMemory=True)
    worker.call_tool("store-progress", taskId=task, status="completed", output="Five", force=True, persistMemory=True)
    assert {
        result["name"]: result["content"] for result in search_memories(worker, "puffin", source="task_completion")
    } == {
        "Feed the puffins": "Feed the puffins\n\nThe task failed.\nNo herring",
        "Ring the puffins": "Ring the puffins\n\nThe task completed.\nFive",
    }
    assert search_ids(other, "puffin") == []


def test_secret_is_redacted_on_store_and_cannot_be_exposed_by_an_edit(worker, operator):
    secret, key = create_unique_name("hush").replace("-", ""), create_unique_name("KEY").replace("-", "_")
    earlier = store_memory(worker, f"Log in with {secret}")
    operator.call_tool("set-config", scope="global", key=key, value=secret, isSecret=True)
    store_memory(worker, f"{'x' * 190} {secret}")
    assert search_ids(worker, secret) == [earlier]
    assert secret[:8] not in str(search_memories(worker, "x" * 190))

    redacted = worker.call_tool("memory-get", id=earlier)["memory"]["content"]
    assert worker.call_tool_expecting_error("memory-edit", id=earlier, content=f"{redacted}!")["code"] == "masked_value"
    assert (
        worker.call_tool_expecting_error("memory-edit", id=earlier, mode="exact", oldString="hush", newString="")[
            "code"
        ]
        == "no_match"
    )


def test_script_search_ranks_by_terms_and_reflects_changes(worker, other):
    def search_scripts(agent):
        results = agent.call_tool("script-search", query="why are tasks failing", scope="agent")["data"]["results"]
        return [result["name"] for result in results]

    for name, description in {
        "task-failure-audit": "An audit of failed tasks, grouped by reason, agent or schedule",
        "wait-for-task": "Waits until a task ends",
        "why-not": "Says why the tides are late",
    }.items():
        worker.call_tool("script-upsert", name=name, description=description, source="export default () => 1")
    assert (search_scripts(worker), search_scripts(other)) == (["task-failure-audit", "wait-for-task"], [])
    worker.call_tool("script-delete", name="task-failure-audit")
    worker.call_tool("script-upsert", name="why-not", description="Fails tasks", source="export default () => 1")
    assert search_scripts(worker) == ["why-not", "wait-for-task"]
