"""The error report of a failed script."""

import pytest

from tests.sandbox.support import LONG_PADDING, build_entry

pytestmark = pytest.mark.anyio

SOURCE = """\
import type { ScriptContext } from "swarm-sdk";
enum Step { Load }

function load(step: Step): never {
  throw new Error("cannot load", { cause: new TypeError("bad id") });
}
export default async function (args: unknown, ctx: ScriptContext) {
  ctx.logger.log("starting");
  load(Step.Load);
}
"""

REPORT = """\
Error: cannot load
    at load (user-script.ts:5:9)
    at default (user-script.ts:9:3)

  3 |
  4 | function load(step: Step): never {
> 5 |   throw new Error("cannot load", { cause: new TypeError("bad id") });
    |         ^
  6 | }
  7 | export default async function (args: unknown, ctx: ScriptContext) {

Caused by: TypeError: bad id
    at load (user-script.ts:5:43)

Last lines of stdout:
  starting"""


@pytest.mark.parametrize("suffix", ["", LONG_PADDING], ids=["short", "long"])
@pytest.mark.parametrize("source", [SOURCE, "\ufeff" + SOURCE.replace("\n", "\r\n")], ids=["plain", "bom and crlf"])
async def test_a_report_has_the_stack_code_frame_cause_and_logs(sandbox, source, suffix):
    assert (await sandbox.run_for_failure(source + suffix)).report == REPORT


@pytest.mark.parametrize(
    ("source", "name", "line", "column"),
    [
        ("type A = 1;\n\nconst b = = 2;", "SyntaxError", 3, 11),
        ('\t\t"😀日本"; const b = = 2;', "SyntaxError", 1, 21),
        ('"日本語é";\t\t\tconst b = = 2;', "SyntaxError", 1, 21),
        ("type A = 1;\n\nlet a; let a;", "SyntaxError", 3, 12),
        ("type A = 1;\n\nconst a = /(/;", "SyntaxError", 3, 11),
        ('\nimport { gone } from "stdlib"; gone()', "SyntaxError", 2, 10),
        ('\t\t"😀日本"; throw new Error()', "Error", 1, 17),
        ('let a: "😀日本é"; throw new Error()', "Error", 1, 23),
        ('enum E {} let a: "😀日本é"; throw new Error()', "Error", 1, 33),
        ("export\ndefault () => {\n  throw new Error() }", "Error", 3, 9),
        ("export default () => 1; throw new Error()", "Error", 1, 31),
        ("const d = (c) => c;\n@d class A {}\n\n  throw new Error()", "Error", 4, 9),
        ("#!/bin/deno\nexport default () => { throw new Error() }", "Error", 2, 30),
        ('\n\nimport a from "fs"', "ImportViolation", 3, 10),
    ],
)
@pytest.mark.parametrize("suffix", ["", "\n" + LONG_PADDING], ids=["short", "long"])
async def test_positions_refer_to_the_original_source(sandbox, source, suffix, name, line, column):
    failure = await sandbox.run_for_failure(source + suffix)
    assert (failure.name, failure.frames[0].line, failure.frames[0].column) == (name, line, column)


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        (build_entry("await ctx.swarm.kvget()"), "`kv_get`"),
        ("export default (ctx) => ctx.swarm.kv_get()", "(args, ctx)"),
        ("export default (c) => c.swarm.kv_get()", "(args, ctx)"),
        ("export default ({ swarm }) => swarm.kv_get()", "(args, ctx)"),
        (build_entry("return args.id"), "args?.name"),
        (build_entry("const f = () => f() + 1; f()"), "recursion"),
        (build_entry("new WebSocket('x')"), "`fetch`"),
        (build_entry("Math.random = () => 1"), "frozen"),
        (f"```ts\n{build_entry('return 1')}\n```", "Markdown"),
        ("```\nexport default () => `a b`\n```", "Markdown"),
        ('const z = require("zod")', "`export default`"),
        ("module.exports = () => 1", "`export default`"),
    ],
)
async def test_a_common_mistake_gets_a_hint(sandbox, source, hint):
    assert hint in (await sandbox.run_for_failure(source)).report.split("Hint: ")[1]


@pytest.mark.parametrize("source", [build_entry("return ({} as any).a.b"), "export default (args) => [][0].log"])
async def test_an_unrecognized_error_gets_no_hint(sandbox, source):
    assert "Hint" not in (await sandbox.run_for_failure(source)).report


@pytest.mark.parametrize(
    ("thrown", "message"),
    [
        ('"text"', "text"),
        ("{ code: 1 }", "{ code: 1 }"),
        ("undefined", "undefined"),
        ('new Error("😀".slice(1))', "\ufffd"),
        ("new Proxy({}, { getPrototypeOf() { throw 1 } })", "The script threw a value that cannot be read."),
        ("(() => { const e = new Error('loop'); return e.cause = e })()", "loop"),
    ],
)
async def test_any_thrown_value_is_reported_as_an_eval_error(sandbox, thrown, message):
    failure = await sandbox.run_for_failure(build_entry(f"throw {thrown}"))
    assert (failure.kind, failure.message) == ("eval_error", message)


async def test_a_report_truncates_long_lines_logs_and_messages(sandbox):
    failure = await sandbox.run_for_failure(
        build_entry(f'{" " * 50_000} console.log("a".repeat(1e6)); throw Error("b".repeat(1e7))')
    )
    assert len(failure.report) < 10_000
    assert "throw Error(" in failure.report
