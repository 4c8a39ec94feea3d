import hashlib

import pytest

from tests.durable.graphs import assert_definition_error, build_node, build_script_node, run_nodes
from tests.durable.support import DurableRun
from tests.errors import assert_error
from tests.harness import create_unique_name
from tests.scripts.endpoints.test_endpoints import call_endpoint, manage_endpoints
from tests.scripts.modules.support import ModuleAuthor


def test_private_script_does_not_replace_import_of_global_script(author, global_author):
    module = global_author.save_constant("global")
    wrapper = global_author.save_source(author.build_reexport(module))
    global_script = global_author.save_source(author.build_importer(module))
    author.save_constant("private", module)
    assert author.run_saved(global_script)["result"] == "global"
    entry = author.select_by_language("export default () => [value, wrapped];", "def main(): return [value, wrapped]")
    script = author.save_source(author.build_import(module) + author.build_import(wrapper, alias="wrapped") + entry)
    assert author.run_saved(script)["result"] == ["private", "global"]


def test_private_module_is_not_imported_by_global_script_or_other_agent(author, lead):
    lead_author = author.with_agent(lead)
    source = author.build_importer(lead_author.save_constant(1))
    assert_error(author.with_agent(lead, "global").request_save(source, "script"), "typecheck_failed")
    assert author.run_source(source)["error"] == "import_violation"


def test_resumed_run_keeps_its_modules_unless_source_is_passed(author):
    module, key = author.save_constant(1), create_unique_name("key")
    source = author.build_importer(
        module,
        f'await ctx.swarm.kv_incr({{ key: "{key}" }}); if (args.fails) throw new Error("Not ready")',
        f'await ctx.swarm.kv_incr(key="{key}"); assert not args["fails"]',
    )
    run_id = author.run_source(source, args={"fails": True})["runId"]
    author.save_constant(2, module)
    resumed = author.run_source(None, resumeFrom=run_id, args={"fails": False})
    assert resumed["result"] == 1
    assert author.run_source(source, resumeFrom=resumed["runId"])["result"] == 2


def test_durable_run_keeps_its_modules_unless_source_is_passed(author):
    module = author.save_constant(1)
    source = author.build_importer(
        module,
        'await ctx.step.agentTask("work", { task: "Work." })',
        'await ctx.step.agentTask("work", task="Work.")',
    )
    runs = [DurableRun(author.agent, source=source, language=author.language) for _ in range(2)]
    for run in runs:
        run.finish_task("work", status="failed", failureReason="Not ready")
        run.wait_for_error()
    author.save_constant(2, module)
    runs[0].resume()
    author.agent.request_json("POST", f"{runs[1].path}/resume", {"source": source})
    author.request_delete(module)
    for run in runs:
        run.finish_task("work", "Done.")
    assert [run.wait_for_output() for run in runs] == [1, 2]


def test_pinned_endpoint_keeps_modules_of_private_script(server, worker, lead):
    author = ModuleAuthor(worker, "typescript")
    module = author.save_constant(1)
    name = author.save_source(author.build_importer(module))
    script_id = worker.request_json("GET", f"/api/scripts/{name}")["script"]["id"]
    author.with_agent(lead).save_constant("lead", module)
    endpoints = [manage_endpoints(lead, "create", script_id, agentId=agent.id) for agent in (worker, lead)]
    author.save_constant(2, module)
    assert [call_endpoint(server, endpoint).json()["result"] for endpoint in endpoints] == [2, 1]
    manage_endpoints(lead, "update", script_id, endpointId=endpoints[1]["id"], version=1)
    assert call_endpoint(server, endpoints[1]).json()["result"] == 2


@pytest.mark.parametrize(("pin", "expected"), [({}, 2), ({"scriptVersion": 1}, 1)])
def test_schedule_keeps_modules_only_if_it_pins_a_version(operator, worker, pin, expected):
    author = ModuleAuthor(operator, "typescript", "global")
    module = author.save_constant(1)
    script = author.save_source(author.build_importer(module))
    fields = {"name": create_unique_name("schedule"), "cronExpression": "0 0 29 2 *", "scriptName": script}
    schedule = worker.call_tool("create-schedule", **fields, **pin)["schedule"]
    author.save_constant(2, module)
    author.with_agent(worker).save_constant("private", module)
    worker.call_tool("patch-schedule", id=schedule["id"], scriptArgs={"changed": True})
    assert worker.call_tool("run-schedule-now", id=schedule["id"])["run"]["output"] == expected


def test_workflow_node_imports_modules(author):
    script = author.save_source(author.build_importer(author.save_constant(1)))
    assert run_nodes(author.agent, build_script_node("node", script)).wait_for_output()["node"]["result"] == 1


def test_operator_workflow_rejects_private_module(operator):
    author = ModuleAuthor(operator, "typescript")
    module = author.save_constant(1)
    source = author.build_importer(module)
    config = {"scriptName": author.save_source(source), "pinHash": hashlib.sha256(source.encode()).hexdigest()}
    assert_definition_error(operator, build_node("node", "swarm-script", config), module)
