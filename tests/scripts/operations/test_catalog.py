import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.errors import assert_names
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow

WITH_SCHEMA = """import * as z from "zod";
export const argsSchema = z.object({ id: z.string(), limit: z.number().default(10) });
/** Gives the limit. */
export default async function (args: z.infer<typeof argsSchema>) { return args.limit; }
"""


@pytest.fixture
def server(each_server):
    return each_server


def build_source(value):
    return f"export default async function () {{\n  return {value!r};\n}}\n"


def save_script(client, name, value, **fields):
    return client.call_tool("script-upsert", name=name, source=build_source(value), **fields)["data"]


def run_script(client, name, **fields):
    return client.call_tool("script-run", name=name, **fields)["data"]


def test_upsert_adds_a_version_only_if_the_source_changed(worker):
    saved = [save_script(worker, "s", value) for value in (1, 1, 2)]
    assert [(item["version"], item["contentDeduped"]) for item in saved] == [(1, False), (1, True), (2, False)]
    assert run_script(worker, "s")["result"] == 2

    script = worker.request_json("GET", "/api/scripts/s")["script"]
    versions = worker.request_json("GET", f"/api/scripts/{script['id']}/versions")["versions"]
    assert [(item["version"], item["source"]) for item in versions] == [(2, build_source(2)), (1, build_source(1))]
    assert worker.call_tool("script-get", name="s", version=1)["data"]["script"]["source"] == build_source(1)


def test_upsert_ignores_bom_and_crlf_differences(worker):
    save_script(worker, "s", 1)
    again = worker.call_tool("script-upsert", name="s", source="\ufeff" + build_source(1).replace("\n", "\r\n"))
    assert again["data"]["contentDeduped"] is True


def test_upsert_keeps_omitted_description_and_intent(worker):
    save_script(worker, "s", 1, description="First", intent="Always")
    save_script(worker, "s", 2)
    save_script(worker, "s", 2, intent="Never")
    script = worker.request_json("GET", "/api/scripts/s")["script"]
    assert (script["description"], script["intent"], script["version"]) == ("First", "Never", 2)


def test_a_rollback_adds_a_version(worker):
    worker.call_tool("script-upsert", name="s", source=WITH_SCHEMA)
    save_script(worker, "s", "broken")
    assert worker.call_tool("script-rollback", name="s", version=1)["data"]["version"] == 3
    assert run_script(worker, "s", args={"id": "a"})["result"] == 10
    assert worker.request_json("GET", "/api/scripts/s")["script"]["argsJsonSchema"]["required"] == ["id"]
    assert worker.call_tool_expecting_error("script-rollback", name="s", version=9)["data"]["code"] == "unknown_version"


def test_concurrent_upserts_get_distinct_versions(worker):
    with ThreadPoolExecutor(4) as threads:
        saved = threads.map(lambda value: save_script(worker, "s", value)["version"], range(4))
    assert sorted(saved) == [1, 2, 3, 4]


def test_only_a_lead_changes_a_global_script(worker, lead):
    name = create_unique_name("shared")
    save_script(lead, name, "shared", scope="global")
    assert run_script(worker, name)["result"] == "shared"
    for tool, arguments in [
        ("script-upsert", {"source": build_source(1)}),
        ("script-rollback", {"version": 1}),
        ("script-delete", {}),
    ]:
        assert worker.call_tool_expecting_error(tool, name=name, scope="global", **arguments)["status"] == 403


def test_private_script_is_hidden_from_other_workers(worker, other, lead):
    name = create_unique_name("private")
    save_script(worker, name, 1)
    script_id = worker.request_json("GET", f"/api/scripts/{name}")["script"]["id"]

    assert other.call_tool_expecting_error("script-run", name=name)["status"] == 404
    assert other.request("GET", f"/api/scripts/{script_id}").status_code == 404
    assert other.request("GET", f"/api/scripts/{script_id}/versions").status_code == 404
    assert name not in other.request("GET", "/api/scripts").text + str(other.call_tool("script-search", query=name))
    assert lead.request_json("GET", f"/api/scripts/{script_id}")["script"]["scopeId"] == worker.id


def test_response_identifies_the_script_and_reports_a_newer_global_one(worker, lead):
    name = create_unique_name("both")
    save_script(lead, name, "old global", scope="global")
    save_script(worker, name, "private")
    assert run_script(worker, name)["script"] == {"name": name, "scope": "agent", "version": 1}

    time.sleep(0.002)
    save_script(lead, name, "new global", scope="global")
    response = worker.call_tool("script-run", name=name)
    assert response["data"]["result"] == "private"
    assert_names(response["message"], "scope", '"global"')
    assert run_script(worker, name, scope="global")["result"] == "new global"


def test_unknown_script_error_suggests_the_closest_name(worker):
    save_script(worker, "weekly-report", 1)
    assert "`weekly-report`" in worker.call_tool_expecting_error("script-run", name="weekly-reprot")["message"]


def test_delete_is_idempotent_and_resets_the_version(worker):
    save_script(worker, "a/b c", 1)
    assert worker.request_json("DELETE", "/api/scripts/a%2Fb%20c") == {"deleted": True}
    assert worker.call_tool("script-delete", name="a/b c")["data"] == {"deleted": False}
    assert save_script(worker, "a/b c", 2)["version"] == 1


def test_inline_runs_are_not_added_to_the_catalog(worker):
    worker.evaluate_script("return 1;", intent="a one-off")
    assert worker.request_json("GET", "/api/scripts", params={"scope": "agent", "includeScratch": True}) == {
        "scripts": []
    }


def test_search_matches_inflected_words(worker):
    worker.call_tool(
        "script-upsert", name="failure-audit", source=WITH_SCHEMA, description="Groups failed tasks by reason"
    )
    save_script(worker, "task-count", 1, description="Counts tasks")
    save_script(worker, "weather", 1, description="Tomorrow's forecast")

    results = worker.call_tool("script-search", query="grouping the failing tasks", scope="agent")["data"]["results"]
    assert [item["name"] for item in results] == ["failure-audit", "task-count"]
    assert results[0]["signature"]["description"] == "Gives the limit."
    assert results[0]["argsJsonSchema"]["properties"]["limit"]["default"] == 10
    assert len(worker.call_tool("script-search", scope="agent")["data"]["results"]) == 3


def test_upsert_rejects_type_errors_and_load_errors(worker):
    response = worker.request(
        "POST", "/api/scripts/upsert", {"name": "s", "source": build_source(1) + "const n: number = '';"}
    )
    assert (response.status_code, response.json()["error"]) == (400, "typecheck_failed")
    assert response.json()["structured"][0]["line"] == 4
    throwing = build_source(1) + "throw new Error('at load');"
    assert "at load" in worker.call_tool_expecting_error("script-upsert", name="s", source=throwing)["message"]
    assert worker.request("GET", "/api/scripts/s").status_code == 404


def test_query_types_filters_by_topic_and_returns_the_script_schema(worker):
    worker.call_tool("script-upsert", name="s", source=WITH_SCHEMA)
    all_types = worker.call_tool("script-query-types")["data"]["sdkTypes"]
    filtered = worker.call_tool("script-query-types", topics=["kv"], methods=["task_get"], name="s")["data"]

    assert all(method in all_types for method in ("kv_set", "task_get", "task_send"))
    assert [method in filtered["sdkTypes"] for method in ("kv_set", "task_get", "task_send")] == [True, True, False]
    assert filtered["argsJsonSchema"] == worker.request_json("GET", "/api/scripts/s/types")["argsJsonSchema"]


def test_args_json_schema_is_null_for_a_script_without_a_schema(worker):
    worker.call_tool("script-upsert", name="plain", source="export default () => 1")
    assert worker.request_json("GET", "/api/scripts/plain/types")["argsJsonSchema"] is None
    assert "argsJsonSchema" not in worker.request_json("GET", "/api/scripts/type-defs")
