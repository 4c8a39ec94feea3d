"""Input that is accepted with a warning: results that JSON empties, and parts of an app that have no effect."""

import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "expression",
    ["/a+/g", "new Response('a')", "new Map().keys()", "new WeakSet()", "new ArrayBuffer(1)", "new Map([[{}, 1]])"],
)
def test_result_with_an_opaque_object_succeeds_with_a_warning_that_names_its_path(worker, expression):
    envelope = worker.run_script(f"return {{ count: 1, empty: {{}}, rules: [0, {{ pattern: {expression} }}] }}")
    assert envelope["exitCode"] == 0
    assert envelope["result"] == {"count": 1, "empty": {}, "rules": [0, {"pattern": {}}]}
    (warning,) = envelope["warnings"]
    assert "`rules.1.pattern`" in warning
    assert warning in worker.request_json("GET", f"/api/script-runs/{envelope['runId']}")["run"]["stderr"]


def test_result_with_many_opaque_objects_has_ten_warnings(worker):
    envelope = worker.run_script("return Array(1000).fill(/a/)")
    assert (envelope["result"], len(envelope["warnings"])) == ([{}] * 1000, 10)


def test_result_with_plain_values_has_no_warnings(worker):
    assert "warnings" not in worker.run_script("return [{}, new Date(0), new Set([1]), new Map([['a', 1]])]")


def test_result_with_a_promise_beside_a_regexp_fails_with_the_path_of_the_promise(worker):
    envelope = worker.run_script("return { pattern: /a/, value: Promise.resolve(1) }")
    assert envelope["error"] == "eval_error"
    assert "`value`" in envelope["runtimeError"]["message"]


def test_app_with_pages_is_saved_with_a_warning_that_names_them(worker):
    models = {"note": {"columns": {"text": {"kind": "string"}}}}
    saved = worker.call_tool(
        "app-upsert", name=create_unique_name("app"), definition={"models": models, "pages": {"main": {}}}
    )
    assert "`pages`" in saved["warning"]
    assert saved["warning"] in saved["message"]
    assert "warning" not in worker.call_tool("app-upsert", appId=saved["appId"], definition={"models": models})
