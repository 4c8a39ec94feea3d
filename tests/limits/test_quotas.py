"""The storage quota, the limits on schedules and extensions, and paged lists."""

import json

import pytest
from sqlalchemy import insert, select, update

from swarmlet.durable.schedules.tables import schedules
from swarmlet.extensions.tables import extensions
from swarmlet.scripts.files.tables import drive_entries
from swarmlet.storage import engine
from swarmlet.swarm.agents.tables import agents
from swarmlet.swarm.kv.tables import kv_entries
from tests.conftest import BOTH_DATABASES, create_database
from tests.extensions.support import InstalledExtension, build_bundle, post_task
from tests.harness import Server, create_unique_name, wait_until

pytestmark = pytest.mark.slow

TEXT = "é" * 10_000
"""20 kB, so 52 of these fit in the quota of 1 MiB."""
APP = {"appId": "notes", "name": "Notes", "definition": {"models": {"note": {"columns": {"text": {"kind": "string"}}}}}}
SCHEDULE = {"taskTemplate": "Look", "intervalMs": 86_400_000, "enabled": False}


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory), agent_storage_mb=1) as running:
        running.operator.request_json("POST", "/api/apps", APP)
        yield running


def copy_row(server, table, row_id, copy_count, **columns):
    """Insert copies of a row, each with its own id and name. The API would take minutes for so many."""
    with engine.open_transaction(engine.parse_url(server.settings["database"])) as connection:
        row = dict(connection.execute(select(table).where(table.c.id == row_id)).mappings().one()) | columns
        row.pop("seq", None)
        names = [f"{row['name']}-{index:05}" for index in range(copy_count)]
        connection.execute(insert(table), [row | {"id": name, "name": name} for name in names])


def write_until_rejected(write):
    for index in range(60):
        if (result := write(index))["isError"]:
            return index, result["structuredContent"]
    raise AssertionError("60 writes of 20 kB were accepted")


WRITES = {
    "kv-set": lambda index: {"namespace": "shared", "key": create_unique_name("key"), "value": TEXT},
    "app-create-row": lambda index: {"appId": "notes", "model": "note", "values": {"text": TEXT}},
    "memory-store": lambda index: {"name": f"note-{index}", "content": f"{index} {TEXT}"},
    "send-task": lambda index: {"task": f"{index} {TEXT}"},
    "skill-create": lambda index: {"content": f"---\nname: skill-{index}\ndescription: Notes\n---\n{TEXT}"},
    "create-schedule": lambda index: SCHEDULE | {"name": create_unique_name("schedule"), "taskTemplate": TEXT},
}


@pytest.mark.parametrize("tool", WRITES)
def test_writes_are_rejected_at_the_quota_for_that_agent_alone(worker, other, tool):
    write_count, error = write_until_rejected(lambda index: worker.call_tool_raw(tool, **WRITES[tool](index)))
    assert (error["code"], error["quotaBytes"]) == ("storage_quota_exceeded", 1 << 20)
    assert write_count in (51, 52)
    other.call_tool(tool, **WRITES[tool](0))


def test_quota_counts_the_preceding_writes_and_deletions_of_a_script(worker):
    script = """const write = async (key) => (await ctx.swarm.kv_set({ key: `${key}`, value: args })).success;
      let count = 0;
      while (await write(count)) count++;
      await ctx.swarm.kv_del({ key: "0" });
      return [count, await write("replacement"), await write("excess")];"""
    assert worker.evaluate_script(script, TEXT) in ([51, True, False], [52, True, False])


@pytest.mark.parametrize("is_durable", [False, True])
def test_file_writes_from_a_script_are_rejected_at_the_quota_and_scratch_is_not(worker, is_durable):
    source = """export default async function (directory, ctx) {
      await ctx.fs.mkdir(directory);
      let count = 0;
      try { for (; count < 20; count++) await ctx.fs.writeFile(`${directory}/${count}`, "x".repeat(200_000)); }
      catch (error) { await ctx.fs.writeFile("/tmp/a", "x".repeat(200_000)); return [count, error.message]; }
    }"""
    arguments = {"source": source, "args": f"/afs/{create_unique_name('directory')}"}
    if is_durable:
        path = f"/api/script-runs/{worker.request_json('POST', '/api/script-runs', arguments)['id']}"
        write_count, message = wait_until(lambda: worker.request_json("GET", path)["run"].get("output"))
    else:
        write_count, message = worker.request_json("POST", "/api/scripts/run", arguments)["result"]
    assert write_count == 5
    assert "SWARMLET_AGENT_STORAGE_MB" in message


def test_deletion_frees_quota_at_once(worker):
    write_until_rejected(lambda index: worker.call_tool_raw("kv-set", key=f"key-{index}", value=TEXT))
    worker.call_tool("kv-delete", key="key-0")
    assert worker.call_tool("kv-set", key="next", value=TEXT)["entry"]["value"] == TEXT


def test_overwriting_one_key_never_reaches_the_quota(worker):
    for index in range(8):
        assert worker.call_tool("kv-set", key="key", value=[index, TEXT * 10])["entry"]["value"][0] == index


def update_rows(server, table, agent, **columns):
    with engine.open_transaction(engine.parse_url(server.settings["database"])) as connection:
        connection.execute(update(table).where(table.c.written_by == agent.id).values(columns))


def test_expired_entries_do_not_count(server, worker):
    write_until_rejected(lambda index: worker.call_tool_raw("kv-set", key=f"key-{index}", value=TEXT))
    update_rows(server, kv_entries, worker, expires_at=1)
    assert worker.call_tool("kv-set", key="next", value=TEXT)["entry"]["value"] == TEXT


def test_private_entries_and_files_without_a_recorded_writer_count_toward_their_owner(server, worker):
    worker.call_tool("kv-set", key="old", value=TEXT * 20)
    worker.evaluate_script("await ctx.fs.writeFile('/afs/private/old', args)", TEXT * 20)
    for table in (kv_entries, drive_entries):
        update_rows(server, table, worker, written_by=None)
    write_count, _ = write_until_rejected(lambda index: worker.call_tool_raw("kv-set", key=f"key-{index}", value=TEXT))
    assert write_count == 12


def test_schedule_at_the_quota_can_be_disabled_and_cannot_grow(worker):
    schedule = worker.request_json("POST", "/api/schedules", SCHEDULE | {"name": create_unique_name("schedule")})
    path = f"/api/schedules/{schedule['id']}"
    write_until_rejected(lambda index: worker.call_tool_raw("kv-set", key=f"key-{index}", value=TEXT))
    assert worker.request("PUT", path, {"taskTemplate": TEXT}).json()["code"] == "storage_quota_exceeded"
    assert worker.request_json("PUT", path, {"enabled": False})["enabled"] is False


def test_transcripts_have_a_separate_quota(worker):
    batch = {"sessionId": create_unique_name("session"), "lines": [TEXT * 20]}
    responses = [worker.request("POST", "/api/session-logs", batch) for _ in range(3)]
    assert [response.json().get("code") for response in responses] == [None, None, "storage_quota_exceeded"]
    assert worker.call_tool("kv-set", key="key", value=TEXT * 20)["success"]


def test_write_that_passes_a_guard_is_charged_its_own_size(operator, worker):
    extension = InstalledExtension(
        operator, build_bundle('api.on("pre.tool.call", () => ({ action: "continue" } as const));')
    ).enable()
    write_count, _ = write_until_rejected(lambda index: worker.call_tool_raw("kv-set", key=f"key-{index}", value=TEXT))
    extension.post("disable")
    operator.request_json("DELETE", extension.path)
    assert write_count == 51


def test_extension_state_is_rejected_at_the_quota(operator):
    source = """api.on("pre.task.create", async (event, ctx) => {
      let count = 0;
      try { for (; count < 20; count++) await ctx.state.set(`key-${count}`, "x".repeat(200_000)); }
      catch (error) { return block(`${count}: ${error}`); }
    });"""
    extension = InstalledExtension(operator, build_bundle(source)).enable()
    response = post_task(operator, "Look")
    extension.post("disable")
    operator.request_json("DELETE", extension.path)
    assert "5: " in response.text
    assert "SWARMLET_AGENT_STORAGE_MB" in response.text


def test_operator_has_no_quota(operator):
    for index in range(3):
        assert operator.call_tool("kv-set", namespace="large", key=f"key-{index}", value=TEXT * 50)["success"]


def test_schedules_are_paged_and_limited_for_each_owner(server, operator, other):
    name = create_unique_name("paged")
    first = operator.request_json("POST", "/api/schedules", SCHEDULE | {"name": name})
    copy_row(server, schedules, first["id"], 9998)
    operator.request_json("POST", "/api/schedules", SCHEDULE | {"name": f"{name}-last"})
    rejected = operator.request("POST", "/api/schedules", SCHEDULE | {"name": create_unique_name("surplus")})
    assert (rejected.status_code, rejected.json()["code"]) == (409, "too_many_schedules")
    other.request_json("POST", "/api/schedules", SCHEDULE | {"name": create_unique_name("schedule")})

    page = other.request_json("GET", "/api/schedules", params={"name": name})
    assert (len(page["schedules"]), page["count"], page["total"]) == (1000, 1000, 10_000)
    page = other.request_json("GET", "/api/schedules", params={"name": name, "offset": 9998, "limit": 5})
    assert [schedule["name"] for schedule in page["schedules"]] == [f"{name}-09997", f"{name}-last"]


def test_agents_are_paged_and_the_cli_and_catalog_read_every_page(server, worker):
    copy_row(server, agents, worker.id, 1100)
    last = server.add_agent(name=create_unique_name("last"))
    page = worker.request_json("GET", "/api/agents")
    assert len(page["agents"]) == 1000 < page["total"]
    (agent,) = worker.request_json("GET", "/api/agents", params={"offset": page["total"] - 1})["agents"]
    assert agent["id"] == last.id
    assert len(json.loads(server.run_command("agent", "list", "--json").stdout)["agents"]) == page["total"]
    arguments = {"name": "delegate", "args": {"agentName": agent["name"], "task": "Look"}}
    assert worker.request_json("POST", "/api/scripts/run", arguments)["result"]["agentId"] == last.id


def test_extension_past_the_limit_is_rejected(server, operator):
    def install_extension():
        return operator.request("POST", "/api/extensions/install", build_bundle(""))

    copy_row(server, extensions, install_extension().json()["id"], 198)
    assert install_extension().is_success
    assert install_extension().json()["code"] == "too_many_extensions"
