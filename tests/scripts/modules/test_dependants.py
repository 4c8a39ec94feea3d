import pytest

from tests.errors import assert_error
from tests.scripts.modules.support import ModuleAuthor
from tests.surfaces.dashboard.support import DashboardClient


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


def test_save_reports_direct_and_indirect_dependants_that_it_breaks(author, global_author):
    module = global_author.save_source(author.build_constant(1) + author.build_constant(1, "kept"))
    identifier = module.replace("-", "_")
    index = author.save_source(
        author.select_by_language(f'export * from "script:{module}";', f"from scripts.{identifier} import *\n"), "index"
    )
    author.save_source(author.build_importer(module), "direct")
    author.save_source(author.build_importer(index), "indirect")
    author.save_source(author.build_import(module, "kept") + author.build_constant(1, "other"), "unaffected")

    saved = global_author.request_save(author.build_constant(1, "kept"), module)
    broken = [(script["name"], script["scopeId"]) for script in saved["brokenScripts"]]
    assert (saved["version"], broken) == (2, [("direct", author.agent.id), ("indirect", author.agent.id)])
    assert "value" in saved["brokenScripts"][0]["diagnostics"][0]
    restored = global_author.agent.call_tool("script-rollback", name=module, scope="global", version=1)["data"]
    assert "brokenScripts" not in restored
    shadowing = author.request_save(author.build_constant(1), module)
    assert [script["name"] for script in shadowing["brokenScripts"]] == ["unaffected"]


def test_module_in_use_is_not_deleted(author, other):
    module = author.save_constant(1)
    author.save_source(author.build_importer(module), "script")
    other_author = author.with_agent(other)
    assert other_author.request_delete(other_author.save_constant(2, module)) == {"deleted": True}
    error = author.request_delete(module)
    assert_error(error, "script_in_use", "script")
    assert [(use["kind"], use["name"]) for use in error["usedBy"]] == [("script", "script")]
    author.save_constant(1, "script")
    assert author.request_delete(module) == {"deleted": True}


def test_save_command_prints_broken_dependants(server, operator, tmp_path):
    author = ModuleAuthor(operator, "typescript")
    module = author.save_constant(1)
    script = author.save_source(author.build_importer(module))
    (path := tmp_path / f"{module}.ts").write_text(author.build_constant(1, "renamed"))
    process = server.run_command("script", "save", str(path))
    assert (process.returncode, script in process.stderr, "TS2305" in process.stderr) == (0, True, True)


def test_dashboard_checks_imports_in_scope_of_script_and_lists_broken_dependants(server, operator, worker):
    author = ModuleAuthor(operator, "typescript", "global")
    module, private_module = author.save_constant(1), author.with_agent(worker).save_constant(1)
    script = author.save_source(author.build_importer(module))
    module_id = operator.request_json("GET", f"/api/scripts/{module}")["script"]["id"]
    with DashboardClient(server) as dashboard:

        def list_error_codes(url, name):
            return [
                problem["code"] for problem in dashboard.submit(url, {"source": author.build_importer(name)}).json()
            ]

        dashboard.sign_in()
        assert list_error_codes("/scripts/check", module) == []
        assert list_error_codes("/scripts/check", author.with_agent(operator).save_constant(1)) == [2307]
        assert list_error_codes(f"/scripts/check?as={worker.id}", private_module) == []
        fields = {"base": 1, "source": author.build_constant(1, "renamed")}
        assert script in dashboard.submit(f"/scripts/{module_id}", fields).text
