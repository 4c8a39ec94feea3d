"""`extension-validate`, manifest formats, and literal hook results."""

import json

import pytest
import yaml

from tests.errors import assert_error
from tests.extensions.support import build_bundle, build_python_bundle, build_python_source, post_task

pytestmark = pytest.mark.slow

EMPTY_HANDLER = 'api.on("pre.task.create", () => {});'


def test_literal_results_pass_the_type_check_and_take_effect(operator, install):
    before = """const CONTINUE = { action: "continue" };
    function decide(text: string) { return text === "stop" ? { action: "block", reason: "Stopped." } : CONTINUE; }"""
    body = """api.on("pre.task.create", () => ({ action: "continue" }));
    api.on("post.task.created", async (_event, ctx) => await ctx.state.get<unknown>("ignored"));
    api.on("pre.task.create", (event) => decide(event.description));
    api.on("pre.task.create", async (event) => {
      if (event.description === "never") return { action: "block", reason: "Never." };
      return { action: "modify", data: { effort: "low", tags: ["seen"] } };
    });"""
    install(body, before).enable()
    assert_error(post_task(operator, "stop").json(), "blocked")
    assert post_task(operator, "go").json()["tags"] == ["seen"]


def test_a_hook_reads_the_routing_options_and_those_that_are_never_set(operator, worker, install):
    install("""api.on("pre.task.create", ({ options }) => {
      const unsetValues = [options.status, options.profile, options.metadata?.key, options.inheritParentRequester];
      return modify({ description: JSON.stringify([options.routingReason, options.routingNote, ...unsetValues]) });
    });
    api.on("post.task.created", ({ task }) => task.status.length);""").enable()
    task = post_task(operator, "x", agentId=worker.id, routingReason="skill", routingNote="Knows the parser").json()
    assert json.loads(task["task"]) == ["skill", "Knows the parser", None, None, None, None]


@pytest.mark.parametrize("result", ['{ action: "blok", reason: "a" }', '{ action: "modify", data: { priorty: 1 } }'])
def test_a_misspelled_literal_result_is_rejected(worker, result):
    bundle = build_bundle(f'api.on("pre.task.create", () => ({result}));')
    assert_error(worker.call_tool_expecting_error("extension-validate", **bundle), "extension_validation_failed")


def test_a_worker_validates_a_bundle_and_nothing_is_stored(operator, worker):
    for bundle in (build_bundle(EMPTY_HANDLER), build_python_bundle(build_python_source("pass"))):
        assert worker.call_tool("extension-validate", **bundle)["events"] == ["pre.task.create"]
        assert operator.request("GET", f"/api/extensions/{bundle['manifest']['name']}").status_code == 404


def test_validation_checks_the_config(worker):
    bundle = build_bundle("", before='import * as z from "zod"; export const config = z.object({ limit: z.int() });')
    error = worker.call_tool_expecting_error("extension-validate", **bundle, config={"limit": "many"})
    assert_error(error, "extension_validation_failed", "config.limit")


def test_each_manifest_format_stores_the_same_version(server, lead, tmp_path):
    bundle = build_bundle(EMPTY_HANDLER)
    assert not lead.call_tool("extension-install", **bundle)["contentDeduped"]
    manifest = {"$schema": "./manifest.schema.json", **bundle["manifest"]}
    yaml_text = "\ufeff# A comment\r\n" + yaml.safe_dump(manifest).replace("\n", "\r\n")
    for variant in (manifest, yaml_text):
        assert lead.call_tool("extension-install", **bundle | {"manifest": variant})["contentDeduped"]
    (tmp_path / "manifest.yaml").write_bytes(yaml_text.encode())
    (tmp_path / "hooks.ts").write_text(bundle["files"]["hooks.ts"])
    assert json.loads(server.run_command("extension", "install", tmp_path, "--json").stdout)["contentDeduped"]
    assert server.run_command("extension", "validate", tmp_path).returncode == 0


@pytest.mark.parametrize(("text", "name"), [("name: a\nname: b", "`name`"), ("name: [a", "line 2"), ("- a", "object")])
def test_a_malformed_yaml_manifest_is_rejected_with_the_cause(worker, text, name):
    error = worker.call_tool_expecting_error("extension-validate", manifest=text, files={})
    assert_error(error, "extension_validation_failed", name)
