"""TypeScript, imports, globals, args and results."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.errors import assert_names
from tests.sandbox.support import LONG_PADDING, build_entry

pytestmark = pytest.mark.anyio

MODULES = {
    "enum": "enum E { a = 7 } const enum F { b } export default () => E.a + F.b",
    "namespace": "namespace N { export const a = 7 } import b = N.a; export default () => b",
    "parameter property": "class A { constructor(public a: number) {} } export default () => new A(7).a",
    "satisfies": "export default (() => <number>7) satisfies () => number",
    "using": build_entry("let n = 0; { using _ = { [Symbol.dispose]() { n = 7 } } } return n"),
    "await using": build_entry("let n = 0; { await using _ = { async [Symbol.asyncDispose]() { n = 7 } } } return n"),
    "decorators": (
        "const twice = (f: any) => () => 2 * f(); const same = (c: any) => c;\n"
        "@same class A { @twice m() { return 3 } accessor n = 1 } export default () => new A().m() + new A().n"
    ),
    "accessor": "class A { accessor n = 7 } export default () => new A().n",
    "top-level await": "const n = await new Promise((r) => setTimeout(r, 1, 7)); export default () => n",
    "unmarked type": 'import { ScriptContext } from "swarm-sdk"; export default (_, c: ScriptContext) => 7',
    "unmarked zod type": 'import { z, TypeOf } from "zod"; export default (): TypeOf<any> => z.number().parse(7)',
    "exported type": "interface A {} type B = 1; export { A, B }; export default () => 7",
    "type named as a value": 'import { Buffer } from "swarm-sdk"; export default () => 7 as Buffer',
    "type over lines": "const f = (a: number):\n number => a\ntype A = 1\n(f)(1); export default () => f(7)",
    "declared field": "class A { n = 7 } class B extends A { declare n: number } export default () => new B().n",
    "cast that groups": "export default () => (1 + 2 as number * 3) - (3 + 1 as\nnumber / 2)",
    "spread export": "export  default\nasync function main() { return 7 }",
    "comment in an export": "export /* it */ default () => 7",
    "comment in an import": build_entry('return (await import /* it */ ("zod")).z.number().parse(7)'),
    "bom, shebang, crlf": "\ufeff#!/usr/bin/env deno\r\nconst n = `\r\n`;\r\nexport default () => 6 + n.length\r\n",
    "hoisted entry": "const n = main.length; export default function main(a, b) { return n + 5 }",
    "overloads": "export default function f(a: 1): 7; export default function f(a) { return 7 }",
    "renamed export": "const main = () => 7; export { main as default }",
    "statement after": "let n = 0; export default function () { return n }\n[7].forEach((m) => n = m)",
    "late import": 'export default () => z.number().parse(7); import z from "zod"',
    "dynamic import": build_entry('return (await import("zod")).z.number().parse(7)'),
    "import.meta": build_entry("return import.meta.main ?? 7"),
    "syntax in text": build_entry('return `\nimport a from "fs";\nexport default eval(1)`.length - 36 /* from "x" */'),
    "error subclass": (
        'class E extends Error { constructor() { super(); this.name = "E"; this.message = "1234" } }\n'
        "export default () => String(new E()).length"
    ),
    "inherited names": build_entry(
        "const o: any = {}; o.constructor = 3; o.toString = 4; return o.constructor + o.toString"
    ),
}

SEPARATE_STATEMENTS = {
    "import used later": 'import { z, TypeOf } from "zod"; // for z\nconst a: TypeOf<any> = z.number().parse(7)\n'
    "export default () => a",
    "merged enum": "enum E { a = 3 }\nenum E { b = 4 }\nexport default () => E.a + E.b",
    "computed enum": 'enum A { a = "x" }\nenum B { b = A.a }\nexport default () => Object.keys(B).length + 6',
    "const enum": "const enum A { a = 7 }\nexport default () => A.a",
    "const enum with a comment": "const /* inlined */ enum A { a = 7 }\nexport default () => A.a",
    "import alias": 'import { z } from "zod"\nimport number = z.number\nexport default () => number().parse(7)',
    "import alias of a type": "namespace N { export type T = 7 }\nimport T = N.T\nexport default (): T => ({ T: 7 }).T",
    "escaped import name": 'import { z } from "zod"\nexport default () => \\u007a.number().parse(7)',
    "merged namespace": "class A {}\nconst b = 7\nnamespace A { export const a = b }\nexport default () => A.a",
    "exported value and type": "const A = () => 7\nenum B {}\ntype A = 1; export { A as default }",
    "statement in a template": "const a = `\nlet b: 1\nlet c\n`\nexport default () => a.length - 9",
    "statement in a comment": "let a = 7 /*\nlet b = a = 1 // */\nexport default () => a",
    "unindented function": "function f() {\nconst a: 7 = 7\nenum E { b }\nreturn a + E.b }\nexport default f",
    "unindented namespace": "namespace N {\nconst a = 7\nexport const b = a\n}\nexport default () => N.b",
    "parenthesis after a type": "let a = 1\nexport type A = 1\n(a = 7)\nexport default () => a",
}


@pytest.mark.parametrize("suffix", ["", "\n" + LONG_PADDING], ids=["short", "long"])
@pytest.mark.parametrize("name", MODULES | SEPARATE_STATEMENTS)
async def test_each_typescript_construct_compiles_and_runs(sandbox, name, suffix):
    assert await sandbox.run_for_result((MODULES | SEPARATE_STATEMENTS)[name] + suffix) == 7


async def test_a_long_source_is_transpiled_in_segments(sandbox):
    """Only the whole-source transpiler reformats a function that needs no more than type stripping."""
    source = f"{LONG_PADDING}\nconst f = (a:1)=>a\nexport default () => String(f)"
    assert await sandbox.run_for_result(source) == "(a  )=>a"


@pytest.mark.parametrize("module", ["zod", "zod/v4", "zod/mini", "zod/v4/mini"])
async def test_zod_supports_every_import_form(sandbox, module):
    prelude = f'import * as a from "{module}"; import b, {{ z as c, string }} from "{module}";'
    body = "return [a.string(), b.string(), c.string(), a.z.string(), string()].map((s) => s.parse('x'))"
    assert await sandbox.run_for_result(build_entry(body, prelude)) == ["x"] * 5


@pytest.mark.parametrize("module", ["zod", "zod/mini"])
async def test_every_kind_of_schema_works_on_frozen_zod(sandbox, module):
    body = """
      const s = z.string(), o = z.object({ k: z.literal("a") }), frozen = [];
      const inputs = [[], [s], [s, s], [[o, o]], [{ s }], ["k", [o]], [() => s], [["a"]], [Date], [1], ["md5"]];
      let made = 0;
      for (const [name, make] of [z, z.iso, z.coerce].flatMap(Object.entries)) {
        if (typeof make !== "function" || !/^_?[a-z]/.test(name) || name === "config") continue;
        for (const input of inputs) {
          try {
            const schema = await make(...input);
            if (!schema?._zod?.run) continue;
            made++;
            for (const value of ["a@b.co", { k: "a" }, [1]]) (await schema.safeParseAsync(value)).error?.message;
            z.toJSONSchema(schema, { unrepresentable: "any" });
          } catch (error) {
            if (/not extensible|read only|redefine|Code generation/.test(error.message)) frozen.push(name);
          }
        }
      }
      return [made > 200, frozen]
    """
    assert await sandbox.run_for_result(build_entry(body, f'import * as z from "{module}";')) == [True, []]


@pytest.mark.parametrize(
    "source",
    [
        'import fs from "node:fs"; export default () => fs',
        'import fs from "node:fs"; export default () => 1',
        'import {\n  a,\n} from "lodash"; export default () => 1',
        'import "./other.ts"; export default () => 1',
        'import fs = require("fs"); export default () => fs',
        'export * from "node:fs"; export default () => 1',
        'import a from "constructor"; export default () => a',
        build_entry('await import("node:fs")'),
        build_entry('await import("node:" + "fs")'),
        build_entry('require("fs")'),
        build_entry('eval("1")'),
        build_entry('(0, eval)("1")'),
        build_entry('new Function("1")'),
        build_entry('(() => {}).constructor("1")'),
        build_entry('(async function* () {}).constructor("1")'),
    ],
)
async def test_a_disallowed_import_or_eval_is_an_import_violation(sandbox, source):
    assert (await sandbox.run_for_failure(source)).kind == "import_violation"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('new URL("http://a.test/?q=1").searchParams.get("q")', "1"),
        ('new Intl.NumberFormat("en-US").format(1234.5)', "1,234.5"),
        ('new Date(0).toLocaleDateString("de-DE", { timeZone: "Europe/Berlin" })', "1.1.1970"),
        ('Temporal.PlainDate.from("2024-02-28").add({ days: 1 }).toString()', "2024-02-29"),
        ("[crypto.randomUUID().length, crypto.getRandomValues(new Uint8Array(2)).length]", [36, 2]),
        ('Buffer.from(await crypto.subtle.digest("SHA-1", Buffer.from("a"))).toString("hex", 0, 2)', "86f7"),
        ('(await crypto.subtle.generateKey({ name: "HMAC", hash: "SHA-256" }, true, ["sign"])).type', "secret"),
        ('new TextDecoder().decode(new TextEncoder().encode("é")) + atob(btoa("a"))', "éa"),
        ("structuredClone(new Map([[1, new Error('a')]])).get(1).message", "a"),
        ("await Response.json({ a: 1 }).clone().json()", {"a": 1}),
        ('await new Request("http://a.test", { method: "POST", body: new File(["a"], "f") }).text()', "a"),
        ('(await new Response(new URLSearchParams("a=1")).formData()).get("a")', "1"),
        (
            'await new Response(new Blob(["a"]).stream().pipeThrough(new CompressionStream("gzip"))'
            '.pipeThrough(new DecompressionStream("gzip"))).text()',
            "a",
        ),
        ('await Array.fromAsync(new Blob(["a"]).stream().pipeThrough(new TextDecoderStream()))', ["a"]),
        ("await new Promise((r) => AbortSignal.timeout(1).onabort = (e) => r(e.target.reason.name))", "TimeoutError"),
        ("AbortSignal.any([AbortSignal.abort()]).reason.name", "AbortError"),
        ("[process.env, typeof performance.now(), ctx.api, ctx.mcp]", [{}, "number", {}, {}]),
        ('ctx.stdlib.table([{ a: 1, bb: null }, { c: "xyz" }])', "a  bb  c  \n-  --  ---\n1         \n       xyz"),
        ("ctx.stdlib.table([])", ""),
    ],
)
async def test_each_platform_api_returns_the_expected_value(sandbox, expression, expected):
    assert await sandbox.run_for_result(build_entry(f"return {expression}")) == expected


async def test_config_is_redacted(sandbox):
    body = """
      const { apiKey, agentId, get } = ctx.swarm.config;
      console.log(apiKey, { apiKey });
      return [`${apiKey}`, apiKey, Redacted.value(apiKey), Redacted.meta(agentId), get("KEY") ?? "unset"]
    """
    outcome = await sandbox.run_script(build_entry(body, 'import { Redacted } from "stdlib";'))
    assert outcome.result == ["<redacted>", "<redacted>", "run-token", {"type": "system", "isSecret": False}, "unset"]
    assert outcome.stdout == "<redacted> { apiKey: <redacted> }\n"


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([0, 30]), st.booleans()), max_size=40))
async def test_timers_fire_in_order_unless_cleared(sandbox, timers):
    body = """
      const fired = [];
      const ids = args.map(([delay], i) => setTimeout(() => fired.push(i), delay));
      ids.forEach((id, i) => args[i][1] && clearTimeout(id));
      await new Promise((resolve) => setTimeout(resolve, 31));
      return fired
    """
    fired = await sandbox.run_for_result(build_entry(body), args=timers)
    for delay in (0, 30):
        expected = [index for index, timer in enumerate(timers) if timer == (delay, False)]
        assert [index for index in fired if timers[index][0] == delay] == expected


def build_schema_script(schema, module="zod"):
    return build_entry("return args", f'import * as z from "{module}"; export const argsSchema = {schema};\n')


async def test_the_entry_receives_the_args_parsed_by_the_schema(sandbox):
    source = build_schema_script(
        "z.object({ n: z.coerce.number().refine(async (n) => n > 0), k: z.number().default(2) })"
    )
    assert await sandbox.run_for_result(source, args={"n": "1"}) == {"n": 1, "k": 2}
    assert (
        await sandbox.run_for_failure(source, args={"n": 0})
    ).message == "argsSchema validation failed:\nn: Invalid input"


async def test_omitted_args_are_undefined_or_parsed_as_an_empty_object(sandbox):
    assert await sandbox.run_for_result(build_entry("return typeof args")) == "undefined"
    assert await sandbox.run_for_result(build_schema_script("z.object({ k: z.number().default(2) })")) == {"k": 2}
    assert await sandbox.run_for_result(build_schema_script("z.object({}).optional()")) is None
    failure = await sandbox.run_for_failure(build_schema_script("z.object({ id: z.string() })", "zod/mini"))
    assert failure.message.endswith("\nid: Invalid input: expected string, received undefined")


@pytest.mark.parametrize("module", ["zod", "zod/mini"])
async def test_describe_returns_the_input_json_schema(sandbox, module):
    source = build_schema_script("z.object({ id: z.string(), at: z.date(), k: z._default(z.number(), 2) })", module)
    schema = (await sandbox.executor.describe_script("agent-1", source)).result
    assert schema["required"] == ["id", "at"]
    assert schema["properties"] == {"id": {"type": "string"}, "at": {}, "k": {"type": "number", "default": 2}}


async def test_describe_does_not_call_the_entry(sandbox):
    outcome = await sandbox.executor.describe_script("agent-1", build_entry("throw 1"))
    assert (outcome.result, outcome.failure) == (None, None)
    assert "export default" in (await sandbox.executor.describe_script("agent-1", "const a = 1")).failure.message
    assert (await sandbox.executor.describe_script("agent-1", "export const a = 1")).failure is None
    assert (
        await sandbox.executor.describe_script("agent-1", build_entry("eval('1')"))
    ).failure.kind == "import_violation"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("undefined", None), ("{ n: 5n }", {"n": 5}), ('"😀".slice(0, 1)', "\ufffd"), ('"a\\0b"', "a\0b")],
)
async def test_special_values_are_converted_to_json(sandbox, expression, expected):
    assert await sandbox.run_for_result(build_entry(f"return {expression}")) == expected


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("return 2n ** 60n", ["RangeError", "BigInt", 2**60]),
        ("const a: any = {}; a.a = a; return a", ["TypeError", "circular"]),
        ("let a = []; for (let i = 0; i < 128; i++) a = [a]; return a", [128]),
        ("let a = []; for (let i = 0; i < 1e5; i++) a = [a]; return a", ["RangeError", "JSON"]),
        ('return "é".repeat(33 << 20)', ["RangeError", "64 MiB"]),
    ],
)
async def test_an_unserializable_result_fails_the_run(sandbox, body, names):
    failure = await sandbox.run_for_failure(build_entry(body))
    assert failure.kind == "eval_error"
    assert_names(f"{failure.name}: {failure.message}", *names)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.text()
    | st.text(max_size=3).map(lambda t: t * 20_000),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(JSON)
async def test_json_round_trips_through_a_call(sandbox, value):
    assert await sandbox.run_for_result(build_entry("return await ctx.swarm.echo(args)"), args=[value]) == [value]


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("return new Map([[1, new Set([2n])], ['__proto__', new Map()]])", {"1": [2], "__proto__": {}}),
        ("return new RangeError('a')", {"name": "RangeError", "message": "a"}),
        ("return ctx.swarm.echo({ ids: new Set([1]) })", {"ids": [1]}),
        ("return [{}, '{}', new class {}, Object.assign(new Map(), { toJSON: () => 1 })]", [{}, "{}", {}, 1]),
    ],
)
async def test_maps_sets_and_errors_are_serialized_with_their_content(sandbox, body, result):
    assert await sandbox.run_for_result(build_entry(body)) == result


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("return { a: { b: {} }, tasks: [1, { id: ctx.swarm.echo({}) }] }", ["TypeError", "`tasks.1.id`", "Promise"]),
        ("return ctx.swarm.echo(new Map([[1, 1], ['1', 2]]))", ["TypeError", "Map"]),
        ("return ctx.swarm.echo(new Map([['a', new Map([[{}, 1]])]]))", ["TypeError", "`a`", "Map"]),
        ("return ctx.swarm.echo({ keys: new Map().keys() })", ["TypeError", "`keys`", "Map Iterator", "[...it]"]),
        ("return ctx.swarm.echo([new Response('a')])", ["TypeError", "`0`", "Response"]),
        ("const own = new Set(); return own.add(own)", ["RangeError", "JSON"]),
    ],
)
async def test_an_unserializable_value_fails_the_run_with_its_path(sandbox, body, names):
    failure = (await sandbox.run_script(build_entry(body))).failure
    assert_names(f"{failure.name}: {failure.message}", *names)
