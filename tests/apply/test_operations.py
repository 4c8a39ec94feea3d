import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from swarmlet.apply.layout import read_directory, write_directory
from tests.apply.support import (
    BROKEN_SCRIPT,
    HOOKS,
    SCRIPT,
    Directory,
    build_manifest,
    build_script_workflow,
    get_resource,
)
from tests.connections.mock_mcp_server import MockMcpServer
from tests.harness import Server, create_unique_name, wait_until

YEARLY = {"cronExpression": "0 9 1 1 *"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), agent_storage_mb=1) as server:
        yield server


@pytest.fixture
def directory(operator):
    return Directory(operator)


@pytest.fixture
def name():
    return create_unique_name("item").lower()


def get_config_value(operator, key):
    return {entry["key"]: entry["value"] for entry in operator.request_json("GET", "/api/config")["configs"]}.get(key)


def test_all_invalid_files_are_reported_with_their_line(directory):
    directory.extra_files = {
        "schedules/a.yaml": "scriptName: a\ncronExpresion: '* * * * *'\n",
        "config/B.yaml": "value: a\n\n  x: [\n",
        "budgets/_global.yaml": "# A comment.\ndailyBudgetUsd: -1\n",
        "scripts/c.js": "",
        "skills/d.yaml": "enabled: true\n",
        "skills/e.yaml": "enabled: true\n",
        "skills/e/SKILL.md": "No front matter.",
        "config/F.yaml": "description: A version.\nvalue: 1.10\n",
    }
    assert directory.list_problems() == [
        ("budgets/_global.yaml", 2, "invalid_arguments"),
        ("config/B.yaml", 3, "invalid_yaml"),
        ("config/F.yaml", 2, "invalid_arguments"),
        ("schedules/a.yaml", 2, "invalid_arguments"),
        ("scripts/c.js", 1, "unexpected_file"),
        ("skills/d.yaml", 1, "missing_file"),
        ("skills/e/SKILL.md", 1, "invalid_skill"),
    ]


def test_type_errors_have_file_and_line_and_nothing_is_applied(directory, operator, name):
    directory.scripts.update({name: {"source": SCRIPT}, "broken": {"source": BROKEN_SCRIPT}})
    hooks = HOOKS.replace("event.description", "event.missing")
    directory.extensions[name] = {"manifest": build_manifest(name, hooks="h.ts"), "files": {"h.ts": hooks}}
    assert directory.list_problems() == [
        (f"extensions/{name}/h.ts", 3, "extension_validation_failed"),
        ("scripts/broken.ts", 2, "typecheck_failed"),
    ]
    assert get_resource(operator, f"scripts/{name}") is None


def test_error_inside_the_transaction_rolls_back_earlier_writes(directory, operator, name):
    directory.config[name] = {"value": "1"}
    directory.workflows[name] = build_script_workflow("no-such-script")
    assert directory.list_problems() == [(f"workflows/{name}.yaml", 3, "invalid_definition")]
    assert get_config_value(operator, name) is None


def test_second_apply_changes_nothing_and_an_omitted_field_is_reset(directory, operator, name):
    directory.scripts[name] = {"source": SCRIPT, "description": "Counts."}
    directory.workflows[name] = build_script_workflow(name, triggers=[{"type": "schedule", "schedule": name}])
    directory.schedules[name] = {**YEARLY, "workflow": name, "description": "Yearly.", "timezone": "Asia/Tokyo"}
    assert set(directory.apply_changes().values()) == {"create"}
    workflow = get_resource(operator, f"workflows/{name}")
    assert (directory.apply_changes(), get_resource(operator, f"workflows/{name}")) == ({}, workflow)

    directory.schedules[name] = {"intervalMs": 10**10, "scriptName": name}
    (change,) = directory.send_apply(dryRun=True).json()["changes"]
    assert {"-timezone: Asia/Tokyo", f"+scriptName: {name}"} <= set(change["diff"].splitlines())
    assert directory.apply_changes() == {f"schedules/{name}": "update"}
    schedule = get_resource(operator, f"schedules/{workflow['triggers'][0]['scheduleId']}")
    assert (schedule["timezone"], schedule["targetType"], "description" in schedule) == ("UTC", "script", False)


def test_script_is_checked_against_a_changed_app_of_the_same_apply(directory, name):
    source = f"""import type {{ ScriptContext }} from "swarm-sdk";
export default async function (args: unknown, ctx: ScriptContext) {{
  const {{ data }} = await ctx.swarm.app_query({{ appId: "{name}", query: "all" }});
  return data.rows?.[0].title;
}}
"""
    columns = {"title": {"kind": "string"}}
    definition = {"models": {"bug": {"columns": columns}}, "queries": {"all": {"model": "bug"}}}
    directory.apps[name], directory.scripts[name] = {"name": "Bugs", "definition": definition}, {"source": source}
    assert len(directory.apply_changes()) == 2
    columns["summary"] = columns.pop("title")
    assert directory.list_problems() == [(f"scripts/{name}.ts", 4, "typecheck_failed")]


def test_mcp_connection_and_its_script_are_created_together(directory, operator, name):
    source = """import type { ScriptContext } from "swarm-sdk";
export default async (args: unknown, ctx: ScriptContext) => await ctx.mcp.notes.addUp({ a: 1, b: 2 });
"""
    with MockMcpServer() as remote:
        directory.connections["notes"], directory.scripts[name] = (
            {"kind": "mcp", "baseUrl": remote.url},
            {"source": source},
        )
        assert len(directory.apply_changes()) == 2
        assert "3" in str(operator.request_json("POST", "/api/scripts/run", {"name": name})["result"])
    directory.connections["notes"]["displayName"] = "Notes"
    assert [code for _, _, code in directory.list_problems()] == ["import_failed"]


def test_edit_on_the_server_is_a_conflict_until_it_is_forced_or_copied(directory, operator, name):
    directory.config[name] = {"value": "1"}
    directory.apply_changes()
    operator.request_json("PUT", "/api/config", {"key": name, "value": "2"})
    conflicts = [(f"config/{name}.yaml", 1, "edited_on_server")]
    assert (directory.list_problems("apply_conflict"), get_config_value(operator, name)) == (conflicts, "2")
    directory.config[name] = {"value": "2"}
    assert directory.apply_changes() == {}
    operator.request_json("PUT", "/api/config", {"key": name, "value": "3"})
    del directory.config[name]
    assert directory.list_problems("apply_conflict", prune=True) == conflicts
    directory.config[name] = {"value": "4"}
    directory.apply_changes(force=True)
    assert get_config_value(operator, name) == "4"


def test_prune_deletes_only_what_this_directory_created(directory, operator, name):
    keys = [f"{name}_{suffix}" for suffix in ("created", "existing", "other")]
    operator.request_json("PUT", "/api/config", {"key": keys[1], "value": "0"})
    other_directory = Directory(operator)
    other_directory.config[keys[2]] = {"value": "1"}
    other_directory.apply_changes()
    directory.config.update({key: {"value": "1"} for key in keys})
    assert directory.list_problems("apply_conflict") == [(f"config/{keys[2]}.yaml", 1, "managed_elsewhere")]
    del directory.config[keys[2]]
    directory.apply_changes()
    directory.config.clear()
    assert directory.apply_changes() == {}
    assert directory.apply_changes(prune=True) == {f"config/{keys[0]}": "delete"}
    assert [get_config_value(operator, key) for key in keys] == [None, "1", "1"]


def test_prune_keeps_a_resource_that_was_taken_over_or_replaced(directory, operator, name):
    other_directory, replaced_key = Directory(operator), f"{name}_replaced"
    other_directory.config[name] = {"value": "1"}
    other_directory.apply_changes()
    directory.config.update({key: {"value": "1"} for key in (name, replaced_key)})
    directory.apply_changes(force=True)
    entry = {"key": replaced_key, "value": "1", "exportToEnv": False}
    operator.request_json("DELETE", f"/api/config/{operator.request_json('PUT', '/api/config', entry)['id']}")
    operator.request_json("PUT", "/api/config", entry)
    directory.config.clear()
    assert directory.apply_changes(prune=True) == {}


def test_rename_on_the_server_is_a_conflict_until_the_file_is_renamed(directory, operator, name):
    directory.schedules[name] = {**YEARLY, "taskTemplate": "A"}
    directory.apply_changes()
    operator.call_tool("update-schedule", name=name, newName=f"{name}-new")
    assert directory.list_problems("apply_conflict") == [(f"schedules/{name}.yaml", 1, "edited_on_server")]
    directory.schedules[f"{name}-new"] = directory.schedules.pop(name)
    assert directory.apply_changes(prune=True) == {}


def test_settings_file_may_have_any_yaml_suffix(directory, operator, name, tmp_path):
    directory.config[name] = {"value": "1"}
    directory.apply_changes()
    write_directory(tmp_path, {"swarm.yml": f"name: {directory.name}"})
    response = operator.request_json("POST", "/api/apply", {"files": read_directory(tmp_path), "prune": True})
    assert [change["name"] for change in response["changes"]] == [name]
    directory.extra_files["swarm.json"] = "{}"
    assert {code for _, _, code in directory.list_problems()} == {"duplicate_file"}


@pytest.mark.parametrize("secret", ["first-line-8317\nsecond-line-8317", "it's-a-quoted-value-8317"])
def test_secret_that_yaml_would_reformat_is_in_no_export_or_diff(directory, operator, name, secret):
    operator.request_json("POST", "/api/schedules", {**YEARLY, "name": name, "taskTemplate": f"Key: {secret}"})
    operator.request_json("PUT", "/api/config", {"key": name, "value": secret, "isSecret": True})
    directory.schedules[name] = {**YEARLY, "taskTemplate": "A"}
    export, dry_run = operator.request_json("GET", "/api/export"), directory.send_apply(dryRun=True).json()
    assert [warning for warning in export["warnings"] if name in warning]
    assert f"Key: [REDACTED:config:{name}]" in dry_run["changes"][0]["diff"]
    assert ["-line-8317" in str(export), "-value-8317" in str(export)] == [False, False]


def test_lead_cannot_move_a_stored_secret_to_another_field(operator, lead):
    name, reference = "vault", {"$secret": "EXTENSION_VAULT_API_TOKEN"}
    manifest = build_manifest(name)
    bundle = {"manifest": manifest, "files": {}, "config": {"apiToken": "an-operator-token-1618"}}
    operator.request_json("POST", "/api/extensions/install", bundle)
    directory = Directory(lead)
    directory.extensions[name] = {"manifest": manifest, "config": {"apiToken": reference}}
    assert directory.apply_changes() == {}
    directory.extensions[name]["config"] = {"note": reference}
    assert directory.list_problems() == [(f"extensions/{name}.yaml", 3, "unresolved_secret")]


def test_prune_rejects_a_resource_that_a_remaining_file_refers_to(directory, name):
    directory.workflows[name] = {
        "definition": {"nodes": [{"id": "a", "type": "agent-task", "config": {"template": "A"}}]}
    }
    directory.schedules[name] = {**YEARLY, "workflow": name}
    directory.apply_changes()
    directory.workflows.clear()
    assert directory.list_problems(prune=True) == [(f"schedules/{name}.yaml", 2, "pruned_reference")]


def test_file_cannot_replace_or_contain_a_secret(directory, operator, name):
    operator.request_json("PUT", "/api/config", {"key": name, "value": "a-secret-value-2718", "isSecret": True})
    directory.config[name] = {"value": "plain"}
    directory.scripts[name] = {"source": f"// a-secret-value-2718\n{SCRIPT}"}
    directory.notifications[name] = {"type": "webhook", "url": {"$secret": "NOT_SET"}}
    assert [code for _, _, code in directory.list_problems()] == ["secret_value", "unresolved_secret", "secret_value"]


def test_rotated_secret_updates_a_channel_in_place_and_stays_out_of_the_diff(directory, operator, name):
    directory.notifications[name] = {"type": "webhook", "url": {"$secret": name}}
    channel_ids = set()
    for token in ("first-token-31415", "second-token-27182"):
        operator.request_json(
            "PUT", "/api/config", {"key": name, "value": f"http://127.0.0.1:9/{token}", "isSecret": True}
        )
        response = directory.send_apply()
        assert (len(response.json()["changes"]), "-token-" in response.text) == (1, False)
        channels = operator.request_json("GET", "/api/notification-channels")["channels"]
        channel_ids |= {channel["id"] for channel in channels if channel["name"] == name}
    assert len(channel_ids) == 1


def test_lead_has_the_rights_and_the_audit_entries_of_the_single_operations(operator, lead, worker, name):
    assert Directory(worker).send_apply().status_code == 403
    directory = Directory(lead)
    directory.extensions[name] = {"manifest": build_manifest(name), "enabled": True}
    directory.budgets["_global"] = {"dailyBudgetUsd": 1}
    assert directory.list_problems() == [
        ("budgets/_global.yaml", 1, "forbidden"),
        (f"extensions/{name}.yaml", 1, "forbidden"),
    ]
    directory.budgets.clear()
    directory.extensions[name]["enabled"] = False
    directory.apply_changes(dryRun=True)
    directory.apply_changes()
    entries = operator.request_json("GET", "/api/audit", params={"actor": lead.id})["entries"]
    assert sorted(entry["operation"] for entry in entries) == ["apply_resources", "install_extension"]


def test_guard_and_quota_of_the_single_operation_apply(directory, lead, name):
    hooks = HOOKS.replace("pre.task.create", "pre.tool.call").replace(
        'description.includes("WORD")', 'tool === "set-config"'
    )
    directory.extensions[name] = {
        "manifest": build_manifest(name, hooks="h.ts"),
        "files": {"h.ts": hooks},
        "enabled": True,
    }
    directory.apply_changes()
    lead_directory = Directory(lead)
    lead_directory.config[name] = {"value": "1"}
    lead_directory.schedules[name] = {**YEARLY, "workflow": name, "description": "x" * 2000}
    lead_directory.workflows[name] = build_script_workflow(name, input={"text": "x" * (1 << 20)})
    assert [code for _, _, code in lead_directory.list_problems()] == ["blocked", "storage_quota_exceeded"]
    directory.extensions.clear()
    assert directory.apply_changes(prune=True) == {f"extensions/{name}": "delete"}


def test_extension_changes_its_version_and_config_together(directory, operator, name):
    def declare_version(field):
        hooks = f'import {{ z }} from "zod";\nexport const config = z.strictObject({{ {field}: z.number() }});\n{HOOKS}'
        bundle = {
            "manifest": build_manifest(name, hooks="h.ts"),
            "files": {"h.ts": hooks.replace("WORD", name + field)},
        }
        directory.extensions[name] = {**bundle, "enabled": True, "config": {field: 1}}

    for field in ("first", "second"):
        declare_version(field)
        directory.apply_changes()
    statuses = [
        operator.request("POST", "/api/tasks", {"task": name + field}).status_code for field in ("first", "second")
    ]
    assert statuses == [201, 422]


@pytest.mark.fault_injection
def test_server_killed_inside_the_transaction_keeps_the_old_state(database_url, tmp_path):
    """The server is killed as soon as another connection sees its write lock."""
    with Server(tmp_path, database=database_url) as server, ThreadPoolExecutor() as pool:
        directory = Directory(server.operator)
        directory.config.update({f"KEY_{index}": {"value": "old"} for index in range(300)})
        directory.apply_changes()
        directory.config.update({f"KEY_{index}": {"value": "new"} for index in range(600)})
        pending = pool.submit(directory.send_apply)
        while not (is_apply_writing(database_url) or pending.done()):
            pass
        server.stop(signal.SIGKILL)
        wait_until(pending.done)
        server.start()
        values = [entry["value"] for entry in server.operator.request_json("GET", "/api/config")["configs"]]
        assert values in (["old"] * 300, ["new"] * 600)
        assert len(directory.apply_changes()) == (600 if values[0] == "old" else 0)


def is_apply_writing(database_url):
    if database_url.startswith("sqlite"):
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=0.02)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
            return False
    with psycopg.connect(database_url) as connection:
        query = "SELECT 1 FROM pg_locks WHERE relation = 'config_entries'::regclass AND mode = 'RowExclusiveLock'"
        return connection.execute(query).fetchone() is not None
