"""A swarm with every kind of resource is exported, applied to an empty server, and exported again."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

from swarmlet.apply.layout import KIND_NAMES, read_directory, write_directory
from swarmlet.core.yaml_parser import parse_yaml
from tests.apply.support import HOOKS, SCRIPT, build_manifest, build_script_workflow, build_skill
from tests.conftest import create_database
from tests.harness import SELECTED_DATABASE, Server

SECRETS = {
    "WORKFLOW_DEPLOY_HMAC_SECRET": "a-literal-signing-key-91",
    "EXTENSION_GUARD_API_TOKEN": "an-extension-token-4711",
    "NOTIFICATION_OPS_URL": "http://127.0.0.1:9/hooks/a-url-with-a-token",
}
SPEC = {
    "openapi": "3.0.0",
    "servers": [{"url": "http://127.0.0.1:9"}],
    "paths": {"/pets": {"get": {"operationId": "listPets", "responses": {"200": {"description": "The pets."}}}}},
}
TYPED_SCRIPT = """import type { ScriptContext } from "swarm-sdk";
export default async function (args: unknown, ctx: ScriptContext) {
  return await ctx.api.pets.listPets({});
}
"""


def populate_swarm(server):
    """Uses only the single operations."""
    send = server.operator.request_json
    agent_id = server.add_agent(name="coder").id
    send("PUT", "/api/config", {"key": "REGION", "value": "1e3", "description": "Where it runs."})
    send("PUT", "/api/config", {"key": "PETS_TOKEN", "value": "a-bound-token-123456"})
    send("POST", "/api/repos", {"name": "acme/site", "url": "https://git.invalid/a/b", "guidelines": {"review": ["x"]}})
    send("PUT", "/api/budgets/global/_global", {"dailyBudgetUsd": 50})
    send("PUT", f"/api/budgets/agent/{agent_id}", {"dailyBudgetUsd": 2.5})
    channel = {"name": "ops", "type": "webhook", "url": SECRETS["NOTIFICATION_OPS_URL"], "events": ["task.failed"]}
    send("POST", "/api/notification-channels", channel)
    binding = {"configKey": "PETS_TOKEN", "allowedHosts": ["127.0.0.1:9"], "headerTemplate": "K: [REDACTED:PETS_TOKEN]"}
    binding_id = send("POST", "/api/credential-bindings", binding)["binding"]["id"]
    connection = {"kind": "openapi", "slug": "pets", "openapiSpec": json.dumps(SPEC), "credentialBindingId": binding_id}
    send("POST", "/api/script-connections", connection)
    auth = {"type": "bearer", "secret": "a-connection-token-77"}
    send(
        "POST", "/api/script-connections", {"kind": "graphql", "slug": "crm", "url": "http://127.0.0.1:9", "auth": auth}
    )
    definition = {"models": {"bug": {"columns": {"title": {"kind": "string"}}}}}
    send("POST", "/api/apps", {"name": "Bug tracker", "definition": definition})
    for name, source, language in [
        ("pets", TYPED_SCRIPT, "typescript"),
        ("reports/daily", "async def main(args, ctx):\n    return 1\n", "python"),
    ]:
        script = {"name": name, "source": source, "language": language, "scope": "global", "description": "A\nB"}
        send("POST", "/api/scripts/upsert", script)
    send("POST", "/api/skills", {"content": build_skill("review"), "isEnabled": False})
    child_id = send("POST", "/api/workflows", {"name": "fetch", **build_script_workflow("pets")})["id"]
    for name, target in {
        "script": {"scriptName": "pets", "scriptArgs": {"limit": None}},
        "workflow": {"workflowId": child_id},
        "task": {"taskTemplate": "Line 1\nLine 2 \n", "targetAgentId": agent_id, "tags": ["a"]},
    }.items():
        schedule_id = send("POST", "/api/schedules", {"name": name, "cronExpression": "0 9 1 1 *", **target})["id"]
    nodes = [
        {"id": "a", "type": "sub-workflow", "config": {"workflowId": child_id}, "next": "b"},
        {"id": "b", "type": "agent-task", "config": {"template": "Deploy.", "agentId": agent_id}},
    ]
    triggers = [
        {"type": "schedule", "scheduleId": schedule_id},
        {"type": "webhook", "hmacSecret": SECRETS["WORKFLOW_DEPLOY_HMAC_SECRET"]},
    ]
    send("POST", "/api/workflows", {"name": "deploy", "definition": {"nodes": nodes}, "triggers": triggers})
    assets = {"scripts": [{"name": "guard-count", "file": "count.ts"}], "skills": [{"dir": "guide"}]}
    bundle = {
        "manifest": build_manifest("guard", hooks="hooks.ts", **assets),
        "files": {"hooks.ts": HOOKS, "count.ts": SCRIPT, "guide/SKILL.md": build_skill("guard-guide")},
        "config": {"apiToken": SECRETS["EXTENSION_GUARD_API_TOKEN"], "limit": 3},
    }
    send("POST", "/api/extensions/install", bundle)
    send("POST", "/api/extensions/guard/enable")
    send("POST", "/api/schedules", {"name": "count", "intervalMs": 10**10, "scriptName": "guard-count"})


def run_successfully(server, *arguments):
    process = server.run_command(*map(str, arguments))
    assert process.returncode == 0, process.stdout + process.stderr
    return process


@pytest.fixture(scope="module")
def source_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("source")) as server:
        populate_swarm(server)
        yield server


@pytest.fixture(scope="module")
def exported_directory(source_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    warnings = run_successfully(source_server, "export", directory).stderr
    assert all(key in warnings for key in SECRETS)
    return directory


def test_export_has_every_kind_and_no_secret_or_id(exported_directory):
    files = read_directory(exported_directory)
    assert {Path(path).parts[0] for path in files} == set(KIND_NAMES)
    assert {path for path in files if path.startswith("scripts/")} == {
        f"scripts/{name}" for name in ("pets.ts", "pets.yaml", "reports%2Fdaily.py", "reports%2Fdaily.yaml")
    }
    text = json.dumps(files)
    assert not [secret for secret in (*SECRETS.values(), "a-bound-token", "a-connection-token") if secret in text]
    assert not re.search(r"[0-9a-f]{8}-[0-9a-f]{4}-|whsec_", text)


def test_exported_files_match_the_published_schemas(source_server, exported_directory):
    for path, text in read_directory(exported_directory).items():
        kind = "manifest" if path.endswith("/manifest.yaml") else path.partition("/")[0]
        if kind == "manifest" or (path.endswith(".yaml") and path.count("/") == 1):
            schema = source_server.http.get(f"{source_server.url}/api/schemas/{kind}").json()
            jsonschema.validate(parse_yaml(text.encode()), schema)


def test_export_applied_to_its_own_server_changes_nothing(source_server, exported_directory):
    assert run_successfully(source_server, "apply", exported_directory, "--dry-run").stdout.endswith("unchanged.\n")


@pytest.mark.parametrize("database", [SELECTED_DATABASE or "postgresql"])
def test_export_with_bom_and_crlf_reproduces_the_swarm_on_an_empty_server(database, exported_directory, tmp_path):
    files = read_directory(exported_directory)
    write_directory(tmp_path / "crlf", {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in files.items()})
    with Server(tmp_path / "data", database=create_database(SimpleNamespace(param=database), tmp_path)) as server:
        server.add_agent(name="coder")
        for key, value in SECRETS.items():
            server.operator.request_json("PUT", "/api/config", {"key": key, "value": value, "isSecret": True})
        dry_run = server.run_command("apply", str(tmp_path / "crlf"), "--dry-run")
        assert (dry_run.returncode, "+dailyBudgetUsd: 2.5" in dry_run.stdout) == (3, True), dry_run.stderr
        assert server.operator.request_json("GET", "/api/export")["files"] == {}
        run_successfully(server, "apply", tmp_path / "crlf")
        run_successfully(server, "export", tmp_path / "again")
        assert read_directory(tmp_path / "again") == files
        assert server.operator.request("POST", "/api/tasks", {"task": "WORD"}).json()["code"] == "blocked"
        assert server.operator.request_json("POST", "/api/apply", {"files": files})["changes"] == []

        server.operator.request_json("POST", "/api/apply", {"files": {}, "prune": True})
        assert server.operator.request_json("GET", "/api/export")["files"] == {}
        assert server.operator.request("GET", "/api/scripts/guard-count").status_code == 404


def test_export_overwrites_a_changed_file_only_with_force(source_server, tmp_path):
    write_directory(tmp_path, {"scripts/pets.ts": "// An edit.", "config/REGION.yml": "value: x"})
    process = source_server.run_command("export", str(tmp_path))
    assert (process.returncode, "scripts/pets.ts" in process.stderr, len(read_directory(tmp_path))) == (1, True, 2)
    run_successfully(source_server, "export", tmp_path, "--force")
    assert read_directory(tmp_path) == source_server.operator.request_json("GET", "/api/export")["files"]
