"""An extension's assets, and a version in shadow mode."""

import pytest

from swarmlet.apply.layout import format_yaml, write_directory
from tests.apply.support import (
    BROKEN_SCRIPT,
    HOOKS,
    SCRIPT,
    Directory,
    build_manifest,
    build_script_workflow,
    build_skill,
    get_resource,
)
from tests.harness import create_unique_name, wait_until


@pytest.fixture
def name():
    return create_unique_name("bundle").lower()


def build_bundle(name, script=SCRIPT, skill_body="Steps."):
    manifest = build_manifest(
        name,
        scripts=[{"name": f"{name}-count", "file": "count.ts", "description": "Counts."}],
        schedules=[{"name": f"{name}-yearly", "script": f"{name}-count", "cronExpression": "0 9 1 1 *"}],
        workflows=[{"file": "report.yaml"}],
        skills=[{"dir": "guide"}],
    )
    files = {
        "count.ts": script,
        "report.yaml": format_yaml({"name": f"{name}-report", **build_script_workflow(f"{name}-count")}),
        "guide/SKILL.md": build_skill(f"{name}-guide", skill_body),
    }
    return {"manifest": manifest, "files": files}


def find_schedule(operator, name):
    (schedule,) = operator.request_json("GET", "/api/schedules", params={"name": name})["schedules"]
    return schedule


def list_enabled_states(operator, name):
    schedule = find_schedule(operator, name)
    workflow, skill = get_resource(operator, f"workflows/{name}-report"), get_resource(operator, f"skills/{name}-guide")
    return [schedule["enabled"], workflow["enabled"], skill["isEnabled"]]


def summarize_assets(response):
    return {
        outcome: sorted(asset["kind"] for asset in assets) for outcome, assets in response["assets"].items() if assets
    }


def test_assets_without_hooks_follow_the_state_of_their_extension(operator, lead, name):
    installed = lead.request_json("POST", "/api/extensions/install", build_bundle(name))
    assert summarize_assets(installed) == {"created": ["schedule", "script", "skill", "workflow"]}
    assert list_enabled_states(operator, name) == [False] * 3
    for action, body, is_enabled in [("enable", {}, True), ("enable", {"mode": "shadow"}, False), ("enable", {}, True)]:
        operator.request_json("POST", f"/api/extensions/{name}/{action}", body)
        assert list_enabled_states(operator, name) == [is_enabled] * 3
    run_id = operator.request_json("POST", f"/api/workflows/{name}-report/trigger", {})["runId"]
    wait_until(lambda: get_resource(operator, f"workflow-runs/{run_id}")["run"]["status"] == "completed")
    assert len(operator.request_json("POST", f"/api/extensions/{name}/disable")["stopped"]) == 3
    assert list_enabled_states(operator, name) == [False] * 3
    deletion = lead.request_json("DELETE", f"/api/extensions/{name}")
    assert summarize_assets(deletion) == {"deleted": ["schedule", "script", "skill", "workflow"]}
    assert get_resource(operator, f"scripts/{name}-count") is None


def test_activation_updates_assets_and_keeps_those_that_were_edited(operator, name):
    operator.request_json("POST", "/api/extensions/install", build_bundle(name))
    operator.request_json("PUT", f"/api/skills/{name}-guide", {"content": build_skill(f"{name}-guide", "Edited.")})
    operator.request_json("POST", f"/api/extensions/{name}/enable")
    assert list_enabled_states(operator, name) == [True] * 3
    second = build_bundle(name, SCRIPT.replace("1", "2"), "Second.")
    second["manifest"]["assets"]["schedules"] = []
    operator.request_json("POST", "/api/extensions/install", second)
    assert operator.request_json("POST", "/api/scripts/run", {"name": f"{name}-count"})["result"] == 1
    activation = operator.request_json("POST", f"/api/extensions/{name}/activate-version", {"version": 2})
    assert summarize_assets(activation) == {"updated": ["script"], "skipped": ["skill"], "deleted": ["schedule"]}
    operator.request_json("POST", f"/api/extensions/{name}/disable")
    assert summarize_assets(operator.request_json("DELETE", f"/api/extensions/{name}"))["detached"] == ["skill"]
    assert "Edited." in get_resource(operator, f"skills/{name}-guide")["content"]


@pytest.mark.parametrize("route", ["install", "validate"])
def test_invalid_asset_is_reported_with_file_and_line_and_nothing_is_stored(operator, name, route):
    body = operator.request("POST", f"/api/extensions/{route}", build_bundle(name, BROKEN_SCRIPT)).json()
    assert (body["code"], body["diagnostics"][0].split()[0]) == ("extension_validation_failed", "count.ts:2:")
    assert get_resource(operator, f"extensions/{name}") is get_resource(operator, f"skills/{name}-guide") is None


def test_asset_needs_the_prefix_and_a_free_name(operator, name):
    bundle = {"manifest": build_manifest(name, skills=[{"dir": "a"}])}
    operator.request_json("POST", "/api/skills", {"content": build_skill(f"{name}-taken")})
    for skill_name in ("unprefixed", f"{name}-taken"):
        response = operator.request(
            "POST", "/api/extensions/install", bundle | {"files": {"a/SKILL.md": build_skill(skill_name)}}
        )
        assert (response.status_code, skill_name in response.json()["diagnostics"][0]) == (400, True)


def test_unsupported_parts_are_warnings_on_the_command_line(server, tmp_path, name):
    bundle = build_bundle(name)
    bundle["manifest"]["assets"]["pages"] = [{"name": f"{name}-page", "title": "A page", "file": "page.html"}]
    other_files = {"manifest.yaml": format_yaml(bundle["manifest"]), "page.html": "", "guide/files/data.json": "{}"}
    write_directory(tmp_path, bundle["files"] | other_files)
    process = server.run_command("extension", "install", str(tmp_path))
    assert (process.returncode, f"{name}-yearly" in process.stdout) == (0, True), process.stderr
    assert ["assets.pages" in process.stderr, "guide/files/data.json" in process.stderr] == [True, True]


def test_shadow_version_logs_its_decisions_while_the_active_version_enforces(operator, name):
    def send_task(word):
        return operator.request("POST", "/api/tasks", {"task": f"{name}{word}"}).status_code

    def list_decisions():
        runs = get_resource(operator, f"extensions/{name}/runs")["runs"]
        return sorted((run["version"], run["action"], run.get("shadow", False)) for run in runs)

    for word in ("old", "new"):
        bundle = {"manifest": build_manifest(name, hooks="h.ts"), "files": {"h.ts": HOOKS.replace("WORD", name + word)}}
        operator.request_json("POST", "/api/extensions/install", bundle)
    path, shadow = f"/api/extensions/{name}/activate-version", {"version": 2, "mode": "shadow"}
    assert operator.request("POST", path, shadow).json()["code"] == "shadow_version_unavailable"
    operator.request_json("POST", f"/api/extensions/{name}/enable")
    extension = operator.request_json("POST", path, shadow)["extension"]
    assert (extension["activeVersion"], extension["shadowVersion"]) == (1, 2)
    assert [send_task("old"), send_task("new")] == [422, 201]
    wait_until(lambda: len(list_decisions()) == 4)
    assert list_decisions() == [(1, "block", False), (1, "continue", False), (2, "block", True), (2, "continue", True)]
    assert "shadowVersion" not in operator.request_json("POST", path, {"version": 2})["extension"]
    assert [send_task("old"), send_task("new")] == [201, 422]
    operator.request_json("POST", f"/api/extensions/{name}/disable")


def test_disabled_asset_stays_disabled_in_a_new_version(operator, name):
    operator.request_json("POST", "/api/extensions/install", build_bundle(name))
    operator.request_json("POST", f"/api/extensions/{name}/enable")
    operator.request_json("PUT", f"/api/schedules/{find_schedule(operator, name)['id']}", {"enabled": False})
    second = build_bundle(name, skill_body="Second.") | {"activate": True}
    assert summarize_assets(operator.request_json("POST", "/api/extensions/install", second)) == {"updated": ["skill"]}
    assert list_enabled_states(operator, name) == [False, True, True]
    for action in ("disable", "enable"):
        operator.request_json("POST", f"/api/extensions/{name}/{action}")
    assert list_enabled_states(operator, name) == [True] * 3


def test_deletion_detaches_the_script_of_an_edited_schedule(operator, name):
    operator.request_json("POST", "/api/extensions/install", build_bundle(name))
    operator.request_json("PUT", f"/api/schedules/{find_schedule(operator, name)['id']}", {"timezone": "Asia/Tokyo"})
    deletion = operator.request_json("DELETE", f"/api/extensions/{name}")
    assert summarize_assets(deletion) == {"deleted": ["skill", "workflow"], "detached": ["schedule", "script"]}


def test_deletion_is_rejected_while_another_schedule_uses_an_asset(operator, name):
    operator.request_json("POST", "/api/extensions/install", build_bundle(name))
    schedule = {"name": create_unique_name("other"), "scriptName": f"{name}-count", "intervalMs": 10**10}
    operator.request_json("POST", "/api/schedules", schedule)
    (problem,) = operator.request("DELETE", f"/api/extensions/{name}").json()["problems"]
    assert (problem["file"], problem["code"]) == (f"scripts/{name}-count.ts", "script_in_use")
    assert [schedule["name"] in problem["message"], "force" in problem["message"]] == [True, False]


def test_directory_cannot_take_over_an_asset(operator, lead, name):
    operator.request_json("POST", "/api/extensions/install", build_bundle(name))
    directory = Directory(lead)
    directory.scripts[f"{name}-count"] = {"source": SCRIPT}
    expected = [(f"scripts/{name}-count.ts", 1, "managed_elsewhere")]
    assert directory.list_problems("apply_conflict", force=True) == expected


def test_guard_sees_the_assets_that_a_lead_installs(operator, lead, name):
    condition = f'tool === "create-schedule" && event.args.name === "{name}-yearly"'
    hooks = HOOKS.replace("pre.task.create", "pre.tool.call").replace('description.includes("WORD")', condition)
    guard = {"manifest": build_manifest(f"guard-{name}", hooks="h.ts"), "files": {"h.ts": hooks}}
    operator.request_json("POST", "/api/extensions/install", guard)
    operator.request_json("POST", f"/api/extensions/guard-{name}/enable")
    response = lead.request("POST", "/api/extensions/install", build_bundle(name))
    operator.request_json("POST", f"/api/extensions/guard-{name}/disable")
    assert (response.status_code, "no WORD" in response.text) == (400, True)
    assert get_resource(operator, f"extensions/{name}") is None
