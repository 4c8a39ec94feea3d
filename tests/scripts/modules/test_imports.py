import re
from pathlib import Path

import pytest

from swarmlet.scripts.import_scanner import find_imported_names
from swarmlet.scripts.modules import MAX_IMPORT_DEPTH, MAX_IMPORTED_CHARACTERS, MAX_IMPORTED_MODULES
from tests.errors import assert_error
from tests.sandbox.support import LONG_PADDING
from tests.scripts.modules.support import ModuleAuthor


@pytest.fixture
def ts_author(worker):
    return ModuleAuthor(worker, "typescript")


@pytest.mark.parametrize(
    ("language", "source", "expected"),
    [
        ("typescript", "import {\n  a,\n} from\n 'script:a b/c'; import \"script:d\"", ["a b/c", "d"]),
        ("typescript", 'import\n* as a from "script:a"; await import(`script:b`)', ["a", "b"]),
        ("typescript", '/* Note. */ export * from /* why */ "script:a"', ["a"]),
        ("typescript", '// import "script:a"\n/**\n * import "script:b"\n */\nkv_get("script:c")', []),
        ("python", "from scripts.a import x\nimport os, scripts.b as c, scripts.d", ["a", "b", "d"]),
        ("python", "from scripts import (\n  a as b,  # (first) one\n  c,\n)\nd = 1", ["a", "c"]),
        ("python", "import os; from scripts import a, \\\n  b", ["a", "b"]),
        ("python", "# from scripts.a import x\nimport my.scripts.b\nscripts.append(1)", []),
    ],
)
def test_scanner_finds_imports_and_skips_comment_lines(language, source, expected):
    assert find_imported_names(source, language) == expected


def test_script_imports_current_version_of_module_without_entry(author):
    module = author.save_constant(1)
    script = author.save_source(author.build_importer(author.save_source(author.build_reexport(module))))
    assert author.run_saved(script)["result"] == 1
    author.save_constant(2, module)
    envelope = author.run_saved(script)
    assert envelope["result"] == author.run_source(author.build_importer(module))["result"] == 2
    run = author.agent.request_json("GET", f"/api/script-runs/{envelope['runId']}")["run"]
    assert run["modules"][1:] == [{"name": module, "scope": "agent", "version": 2}]
    assert author.run_saved(module)["runtimeError"]["name"] == "TypeError"


def test_module_is_evaluated_once_in_each_run(author):
    counter = author.save_source(
        author.select_by_language(
            "export let count = 0; export function increment() { count++; }",
            "count = 0\ndef increment():\n    global count\n    count += 1\n",
        ),
        "counter",
    )
    author.save_source(
        author.build_import(counter, "increment", "increment") + "increment()\n" + author.build_constant(0), "user"
    )
    source = author.build_import("user") + author.select_by_language(
        'import { count, increment } from "script:counter"; export default () => (increment(), count + value);',
        "from scripts import counter\ndef main():\n    counter.increment()\n    return counter.count + value\n",
    )
    assert [author.run_source(source)["result"] for _ in range(3)] == [2, 2, 2]


def test_typescript_import_and_export_forms_work(ts_author):
    ts_author.save_source(
        """import { stringify } from "yaml";
        export interface Row { id: number }
        export enum Color { Red = "red" }
        export class Box { id = 1 }
        export const { a: renamed, b: [nested] } = { a: 2, b: [3] };
        export const text = await Promise.resolve(stringify({ a: 1 }));
        export default () => 4;""",
        "a b/c",
    )
    ts_author.save_source(
        'export * from "script:a b/c"; export * as all from "script:a b/c";export { Row as Item } from "script:a b/c";',
        "index",
    )
    script = ts_author.save_source(
        """import entry, { Row } from "script:a b/c";
        import * as index from "script:index";
        export default async function () {
          const row: Row = new index.Box(), item: index.Item = row, { text } = await import("script:a b/c");
          return [item.id, index.renamed, index.all.nested, entry(), index.Color.Red, text, Object.keys(index).sort()];
        }"""
    )
    expected_names = ["Box", "Color", "all", "nested", "renamed", "text"]
    assert ts_author.run_saved(script)["result"] == [1, 2, 3, 4, "red", "a: 1\n", expected_names]


def test_long_source_evaluates_only_the_imports_that_it_uses(ts_author):
    ts_author.save_source("export interface Row { id: number }\nexport const id = 7;", "used")
    ts_author.save_source('export const unused = 1; console.log("evaluated");', "other")
    source = f"""\
import {{ Row, id }} from "script:used";
import {{ unused }} from "script:other";
const row: Row = {{ id }};
const counts = {{ unused: "unused".length }}; // unused
export default () => counts.unused && row;
{LONG_PADDING}"""
    envelope = ts_author.run_source(source)
    assert (envelope["result"], envelope["stdout"]) == ({"id": 7}, "")


@pytest.mark.parametrize("suffix", ["", LONG_PADDING], ids=["short", "long"])
def test_module_may_export_a_type_as_default(ts_author, suffix):
    ts_author.save_source(f"interface Row {{}}\nexport const id = 7;\nexport default Row;\n{suffix}", "rows")
    assert ts_author.run_source('import { id } from "script:rows"; export default () => id;')["result"] == 7


def test_imported_arguments_schema_validates_arguments(author):
    author.save_source(
        author.select_by_language(
            'import { z } from "zod"; export const Args = z.object({ count: z.number() });',
            "from dataclasses import dataclass\n@dataclass\nclass Args:\n    count: int\n",
        ),
        "schemas",
    )
    script = author.save_source(
        author.build_import("schemas", "Args", "Args")
        + author.select_by_language(
            "export const argsSchema = Args; export default (args: { count: number }) => args.count;",
            "def main(args: Args):\n    return args.count\n",
        )
    )
    assert author.run_saved(script, args={"count": 3})["result"] == 3
    assert author.run_saved(script, args={"count": "many"})["runtimeError"]["name"] == "ArgsError"


def test_stack_trace_names_module_and_line(author):
    author.save_source(
        author.select_by_language(
            "type Id = number;\nexport function fail(id: Id) {\n  throw new Error(`No row ${id}`);\n}",
            "Id = int\ndef fail(id: Id):\n    raise ValueError(f'No row {id}')\n",
        ),
        "row-store",
    )
    entry = author.select_by_language("export default () => fail(7);", "def main(): fail(7)")
    envelope = author.run_source(author.build_import("row-store", "fail", "fail") + entry)
    frames = [(frame["file"], frame["line"]) for frame in envelope["runtimeError"]["userFrames"]]
    assert frames == [("script:row-store", 3), (author.select_by_language("user-script.ts", "user-script.py"), 2)]
    assert re.search(r"> 3 \| .*No row", envelope["message"])
    assert envelope["runtimeError"]["userScriptLine"] == 2


def test_type_check_rejects_wrong_use_of_module(author):
    author.save_source(
        author.select_by_language(
            "export const double = (n: number) => n * 2;", "def double(n: int):\n    return n * 2"
        ),
        "numbers",
    )
    entry = author.select_by_language('export default () => double("2");', 'def main(): return double("2")')
    error = author.request_save(author.build_import("numbers", "double", "double") + entry, "script")
    assert (error["code"], [problem["line"] for problem in error["structured"]]) == ("typecheck_failed", [2])
    assert_error(
        author.request_save(author.build_importer("numbers"), "script"), "typecheck_failed", "value", "numbers"
    )


def test_module_that_is_absent_or_in_other_language_is_rejected(author):
    other_language = ModuleAuthor(author.agent, author.select_by_language("python", "typescript"))
    for name in ("absent", other_language.save_constant(1, "foreign")):
        assert_error(author.request_save(author.build_importer(name), "script"), "typecheck_failed", name)
        envelope = author.run_source(author.build_importer(name))
        assert (envelope["error"], name in envelope["runtimeError"]["message"]) == ("import_violation", True)


def test_save_and_rollback_that_close_a_cycle_are_rejected(author):
    author.save_constant(1, "first")
    author.save_source(author.build_reexport("first"), "second")
    error = author.request_save(author.build_reexport("second"), "first")
    assert_error(error, "import_violation", "script:first -> script:second -> script:first")
    author.save_constant(2, "second")
    author.save_source(author.build_reexport("second"), "first")
    error = author.agent.call_tool_expecting_error("script-rollback", name="second", version=1)
    assert_error(error, "import_violation", "script:second -> script:first -> script:second")


def test_module_that_imports_itself_is_rejected(author):
    source = (
        author.build_constant(1, "own") + author.build_import("itself", "own") + author.select_by_language("value;", "")
    )
    assert_error(author.request_save(source, "itself"), "import_violation", "script:itself -> script:itself")


def test_imports_beyond_each_limit_are_rejected(ts_author):
    def assert_limit(source, limit):
        error = ts_author.run_source(f"{source} export default () => 1;")
        assert (error["code"], error["limit"]) == ("import_limit", limit)

    name = ts_author.save_constant(1)
    for _ in range(MAX_IMPORT_DEPTH):
        previous, name = name, ts_author.save_source(ts_author.build_reexport(name))
    assert ts_author.run_source(ts_author.build_importer(previous))["result"] == 1
    assert_limit(f'import "script:{name}";', MAX_IMPORT_DEPTH)
    assert_limit("".join(f'import "script:{index}";' for index in range(1000)), MAX_IMPORTED_MODULES)
    large_names = [ts_author.save_constant("x" * (MAX_IMPORTED_CHARACTERS // 3)) for _ in range(3)]
    assert_limit("".join(f'import "script:{name}";' for name in large_names), MAX_IMPORTED_CHARACTERS)


def test_documented_example_runs(author):
    page = (Path(__file__).parents[3] / "docs" / author.select_by_language("scripts.md", "python.md")).read_text()
    module, script = re.findall(rf"```{author.language}\n(.*?)```", page.partition("## Shared modules")[2], re.S)[:2]
    author.save_source(module, "text-utils")
    assert author.run_saved(author.save_source(script), args={"title": "Release Notes"})["result"] == "release-notes"
