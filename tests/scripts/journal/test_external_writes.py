"""Writes through connections and agent-fs, in dry runs and resumes."""

import pytest

from tests.connections.mock_agent_fs import KEY, MockAgentFs
from tests.connections.mock_http_server import MockResponse
from tests.connections.mock_mcp_server import MockMcpServer
from tests.connections.support import PetApi, create_agent_fs_agent, register_connection
from tests.scripts.journal.support import list_effect_statuses

pytestmark = pytest.mark.slow


def test_connection_writes_are_planned_in_a_dry_run_and_not_repeated_on_resume(lead, worker, remote):
    with MockMcpServer() as notes:
        rest, tools = PetApi(lead, remote).slug, register_connection(lead, "mcp", notes.url)
        graph = register_connection(lead, "graphql", remote.set_responses("/graphql", MockResponse({"data": {"a": 1}})))
        script = f"""await ctx.api.{rest}.whoami();
            await ctx.api.{rest}.addPet({{body: {{name: "Rex"}}}});
            const read = await ctx.api.{graph}.graphql("{{ a }}");
            const changed = await ctx.api.{graph}.graphql("mutation {{ a }}");
            const noted = await ctx.mcp.{tools}.takeNote({{text: "x"}});
            if (args) throw 1;
            return [read, changed, noted.content.length]"""
        ops = ["ctx.api", "ctx.api.graphql", "ctx.mcp"]
        dry_run = worker.run_script(script, dryRun=True)
        assert (dry_run.get("result"), list_effect_statuses(dry_run)) == (
            [{"a": 1}, {}, 0],
            [(op, "planned") for op in ops],
        )
        assert (remote.count_requests("/api"), remote.count_requests("/pets"), remote.count_requests("/graphql")) == (
            1,
            0,
            1,
        )

        failed = worker.run_script(script, True)
        assert list_effect_statuses(failed) == [(op, "done") for op in ops]
        assert worker.evaluate_script(script, False, resumeFrom=failed["runId"]) == [{"a": 1}, {"a": 1}, 1]
        assert (remote.count_requests("/pets"), remote.count_requests("/graphql"), len(notes.notes)) == (1, 4, 1)


def test_agent_fs_append_is_planned_in_a_dry_run_and_not_repeated_on_resume(server):
    script = 'await ctx.fs.appendFile("/afs/log", "b"); throw new Error(await ctx.fs.readFile("/afs/log"))'
    with MockAgentFs() as service:
        agent = create_agent_fs_agent(server, service, KEY)
        service.store("/log", b"a")
        assert agent.run_script(script, dryRun=True)["runtimeError"]["message"] == "ab"
        assert service.files["/log"][0] == b"a"
        agent.run_script(script, resumeFrom=agent.run_script(script)["runId"])
        assert service.files["/log"][0] == b"ab"
