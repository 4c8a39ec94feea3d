"""Operations whose results the dashboard shows, through REST on each database."""

import json
import shlex

import pytest

from tests.harness import create_unique_name, wait_until

pytestmark = pytest.mark.slow

QUESTION_SOURCE = "export default (_: unknown, ctx: any) => ctx.step.humanInTheLoop('ask', { question: 'Why?' })"


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


def list_run_ids(client, **filters):
    return [run["id"] for run in client.request_json("GET", "/api/script-runs", params=filters)["runs"]]


@pytest.mark.parametrize(
    ("search", "is_match"),
    [
        ("привет", True),
        ("ПРИВЕТ üBER", True),
        ("οδός", True),
        ("ü*[?] (100%_", True),
        ("ü.\\", True),
        ("прив*", False),
        ("пр.вет", False),
        ("пр?вет", False),
        ("[п]ривет", False),
    ],
)
def test_task_search_ignores_unicode_case_and_has_no_wildcards(operator, search, is_match):
    tag = create_unique_name("tag")
    operator.request_json("POST", "/api/tasks", {"task": "Привет Über ΟΔΌΣ Ü*[?] (100%_ Ü.\\", "tags": [tag]})
    assert operator.request_json("GET", "/api/tasks", params={"search": search, "tags": tag})["total"] == is_match


def test_script_search_ignores_unicode_case(worker):
    worker.call_tool("script-upsert", name="Größe", source="export default () => 1")
    assert [entry["name"] for entry in worker.request_json("GET", "/api/scripts?search=GRÖ")["scripts"]] == ["Größe"]


def test_empty_answer_is_rejected_and_run_still_awaits_answer(operator, worker):
    run_id = worker.request_json("POST", "/api/script-runs", {"source": QUESTION_SOURCE})["id"]
    wait_until(lambda: list_run_ids(worker, awaitsAnswer=True) == [run_id])
    for answer in (None, "", " \n"):
        error = operator.request("POST", f"/api/script-runs/{run_id}/answer", {"answer": answer}).json()
        assert (error["code"], "`answer`" in error["error"]) == ("invalid_arguments", True)
    assert worker.request_json("GET", f"/api/script-runs/{run_id}")["run"]["awaitsAnswer"]
    operator.request_json("POST", f"/api/script-runs/{run_id}/answer", {"answer": False})
    assert list_run_ids(worker, awaitsAnswer=True) == []


def test_runs_filtered_by_script_id_exclude_other_scopes_and_deleted_scripts(operator, worker):
    name = create_unique_name("script")

    def save_and_run(author, scope):
        author.call_tool("script-upsert", name=name, scope=scope, source="export default () => 1")
        choice = {"name": name, "scope": scope}
        run_ids = [worker.request_json("POST", "/api/scripts/run", choice)["runId"]]
        run_ids.insert(0, worker.request_json("POST", "/api/script-runs", choice)["id"])
        return worker.request_json("GET", f"/api/scripts/{name}?scope={scope}")["script"]["id"], run_ids

    save_and_run(operator, "global")
    operator.call_tool("script-delete", name=name, scope="global")
    for script_id, run_ids in (save_and_run(operator, "global"), save_and_run(worker, "agent")):
        assert list_run_ids(operator, scriptId=script_id) == run_ids


def test_resumed_run_and_original_reference_each_other(worker):
    original_id = worker.run_script("throw new Error('no')")["runId"]
    resumed_id = worker.run_script("return 1", resumeFrom=original_id)["runId"]
    original, resumed = (
        worker.request_json("GET", f"/api/script-runs/{entry}")["run"] for entry in (original_id, resumed_id)
    )
    assert (original["resumedBy"], resumed["resumedFrom"]) == (resumed_id, original_id)


def test_dry_run_keeps_planned_writes_in_history(worker):
    envelope = worker.run_script("await ctx.swarm.kv_set({ key: 'planned', value: 1 })", dryRun=True)
    run = worker.request_json("GET", f"/api/script-runs/{envelope['runId']}")["run"]
    assert (run["effects"], len(run["effects"])) == (envelope["effects"], 1)


@pytest.mark.parametrize(
    ("path", "field", "others"), [("/api/agents", "name", {}), ("/api/tasks", "title", {"task": "Do it"})]
)
def test_padded_name_is_trimmed_and_blank_name_is_rejected(operator, path, field, others):
    assert operator.request_json("POST", path, {field: " a b\n", **others})[field] == "a b"
    error = operator.request("POST", path, {field: " \t", **others}).json()
    assert (error["code"], f"`{field}`" in error["error"]) == ("invalid_arguments", True)


def test_endpoint_curl_body_satisfies_required_arguments(server, operator):
    name = create_unique_name("script")
    source = """import { z } from "zod";
export const argsSchema = z.object({
  "it's": z.string().min(6), count: z.number().int().gt(4), mode: z.enum(["a", "b"]), to: z.email(),
  tags: z.array(z.object({ on: z.boolean() })).min(1), note: z.string().nullable(), rest: z.string().optional(),
});
export default (args: object) => Object.keys(args).length;"""
    operator.call_tool("script-upsert", name=name, scope="global", source=source)
    endpoint = operator.request_json("POST", f"/api/scripts/{name}/apis", {"agentId": "operator", "authMode": "none"})
    assert server.http.post(endpoint["url"], json=json.loads(shlex.split(endpoint["curl"])[-1])).json()["result"] == 6


def test_preset_with_own_token_url_has_no_userinfo_url_and_app_is_deletable(operator):
    name = create_unique_name("app")
    urls = {"authorizeUrl": "https://git.example/authorize", "tokenUrl": "https://git.example/token"}
    app = {"provider": name, "presetId": "github", "clientId": "id", "clientSecret": "made-up-secret", **urls}
    operator.call_tool("credential-bindings", action="oauth-app-upsert", **app)

    def list_apps():
        return [entry for entry in operator.request_json("GET", "/api/oauth/apps")["apps"] if entry["provider"] == name]

    assert list_apps()[0].keys() == {"provider", "clientId", "scopes", "authorizations", *urls}
    operator.request_json("DELETE", f"/api/oauth/apps/{name}")
    assert list_apps() == []
