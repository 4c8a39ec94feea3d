from tests.apply.support import Directory
from tests.harness import create_unique_name


def test_apply_saves_checks_and_prunes_scripts_that_import_each_other(author, operator):
    directory, extension = Directory(operator), author.select_by_language("ts", "py")
    entry, index, module = (create_unique_name(prefix) for prefix in ("a-entry", "b-index", "c-module"))

    def declare_script(name, source):
        directory.scripts[name] = {"source": source, "language": author.language}

    declare_script(entry, author.build_importer(index))
    declare_script(index, author.build_reexport(module))
    declare_script(module, author.build_constant(1) + author.build_constant(1, "extra"))
    assert list(directory.apply_changes().values()) == ["create"] * 3
    assert author.run_saved(entry)["result"] == 1
    assert directory.apply_changes() == {}

    declare_script(module, author.build_constant(2, "renamed"))
    assert directory.list_problems() == [(f"scripts/{index}.{extension}", 1, "typecheck_failed")]
    declare_script(module, author.build_reexport(index))
    assert [code for _, _, code in directory.list_problems()] == ["reference_cycle"]

    private_script = author.save_source(author.build_import(module, "extra") + author.build_constant(1, "other"))
    declare_script(module, author.build_constant(2))
    [warning] = directory.send_apply().json()["warnings"]
    assert private_script in warning
    assert author.run_saved(entry)["result"] == 2

    directory.scripts.clear()
    assert directory.list_problems(prune=True) == [(f"scripts/{module}.{extension}", 1, "script_in_use")]
    author.request_delete(private_script)
    assert list(directory.apply_changes(prune=True).values()) == ["delete"] * 3
