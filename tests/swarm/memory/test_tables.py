def test_memory_view_returns_shared_and_own_memories_with_rating_counts(worker, other, lead, operator):
    for scope in ("agent", "swarm"):
        (memory,) = worker.call_tool("memory-store", content="Gulls", scope=scope, tags=["birds"])["memoryIds"]
    for agent, useful in ((other, False), (other, True), (lead, True), (worker, False)):
        agent.call_tool("memory_rate", id=memory, useful=useful)

    def query_memories(agent):
        sql = "SELECT scope, content, tags, alpha, beta, embedding FROM agent_memory WHERE agentId = ? ORDER BY scope"
        return agent.call_tool("db-query", sql=sql, params=[worker.id])["rows"]

    private, shared = ["agent", "Gulls", '["birds"]', 1, 1, None], ["swarm", "Gulls", '["birds"]', 3, 2, None]
    assert query_memories(worker) == query_memories(operator) == [private, shared]
    assert query_memories(other) == query_memories(lead) == [shared]


def test_rating_view_returns_only_ratings_of_visible_memories(worker, other):
    sql = "SELECT signal, reasoning FROM memory_rating WHERE memoryId = ?"
    for scope, useful, expected in (("agent", True, [[[1, "Why"]], []]), ("swarm", False, [[[-1, "Why"]]] * 2)):
        (memory,) = worker.call_tool("memory-store", content="Terns", scope=scope)["memoryIds"]
        worker.call_tool("memory_rate", id=memory, useful=useful, note="Why")
        assert [agent.call_tool("db-query", sql=sql, params=[memory])["rows"] for agent in (worker, other)] == expected
