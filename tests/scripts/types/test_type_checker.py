import pytest

from swarmlet.scripts.types import type_checker
from tests.errors import assert_error, assert_names

ENTRY = "export default function () {}"


def test_type_error_is_reported_with_its_position(sync_checker):
    error = sync_checker.get_error("export default function () {\n  const total = 1;\n  return totl;\n}")
    assert error.to_body()["error"] == error.code == "typecheck_failed"
    assert error.details["structured"] == [
        {
            "severity": "error",
            "code": 2552,
            "message": "Cannot find name 'totl'. Did you mean 'total'?",
            "file": "user-script.ts",
            "line": 3,
            "column": 10,
            "endLine": 3,
            "endColumn": 14,
            "identifier": "totl",
            "suggestion": "total",
        }
    ]
    (text,) = error.details["diagnostics"]
    assert text.startswith("user-script.ts:3:10 - error TS2552")
    assert text.endswith("3 | return totl;")
    assert text in error.message


def test_bom_and_crlf_do_not_change_the_result(sync_checker):
    invalid_source = 'const a: number = "";\nexport default function () {\n  return b;\n}'
    valid_source = "/**\n * One.\n * Two.\n */\n" + ENTRY
    for source, outcome in (
        (invalid_source, lambda text: sync_checker.get_error(text).to_body()),
        (valid_source, sync_checker.get_signature),
    ):
        assert outcome("\ufeff" + source.replace("\n", "\r\n")) == outcome(source)


def test_a_syntax_error_is_reported_alone(sync_checker):
    assert [diagnostic["line"] for diagnostic in sync_checker.list_errors("nope;\nconst = ;")] == [2]


def test_error_lists_at_most_20_diagnostics(sync_checker):
    error = sync_checker.get_error(ENTRY + "".join(f"nope{index};" for index in range(2000)))
    assert (error.code, len(error.details["diagnostics"])) == ("typecheck_failed", 20)
    assert_names(error.message.splitlines()[0], 2000, 20)
    assert len(error.message) < 6000


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (ENTRY, ("unknown", "void", "")),
        (
            'import { z } from "zod"; export const argsSchema = z.object({ n: z.number().default(1) });\n'
            "/** Adds one. */\nexport default async function (args: z.infer<typeof argsSchema>) { return args.n + 1 }",
            ("{ n: number; }", "number", "Adds one."),
        ),
        (
            "interface Args { id: string }\n/** Looks. */\nconst main = (args?: Args) => ({ id: args?.id ?? '' });\n"
            "export default main;",
            ("{ id: string; } | undefined", "{ id: string; }", "Looks."),
        ),
        (
            "type Args = { a: 1 };\n/** Runs. */\nfunction run(args: Args, context: any) { return [true] }\n"
            "export { run as default };",
            ("{ a: 1; }", "boolean[]", "Runs."),
        ),
        (
            "export default (args: boolean) => args ? { a: 1 } : { b: 1 };",
            ("boolean", "{ a: number; } | { b: number; }", ""),
        ),
        ("/** Short. */\nexport default async (args: string[]) => args.length;", ("string[]", "number", "Short.")),
        (
            'import type { ScriptMain } from "swarm-sdk";\n'
            "const main: ScriptMain = async (args, ctx) => ctx.swarm.agent_info();\nexport default main;",
            ("any", "unknown", ""),
        ),
    ],
)
def test_the_signature_comes_from_the_entry(sync_checker, source, expected):
    signature = sync_checker.get_signature(source)
    assert (signature.args_type, signature.result_type, signature.description) == expected


@pytest.mark.parametrize(
    "source",
    [
        "export default async function (ctx: any) {}",
        "export default async function (ctx) {}",
        "export default async (context: any) => 1",
        "export default function (c: ScriptContext) {}",
        "export default function ({ swarm }: any) {}",
        "export default function (ctx: ScriptContext, args: { n: number }) {}",
        "export default function (ctx: any, args: any) {}",
        "export default function (args: any, ctx: string) {}",
        "export default function (args: any, ctx: { database: object }) {}",
        "export default function (args: any, ctx: any, more: number) {}",
        "export default function (args, ctx) {}",
        "export default 5",
        "export function main() {}",
        "function main() {}",
        "",
        "// @ts-nocheck\nexport default function (ctx) {}",
    ],
)
def test_invalid_entry_error_shows_the_expected_signature(sync_checker, source):
    assert (
        "export default async function (args: YourArgs, ctx: ScriptContext)"
        in sync_checker.list_errors(source)[0]["message"]
    )


@pytest.mark.parametrize(
    "parameters",
    [
        "args: { context: string }",
        "{ context }: any",
        "args: unknown, ctx: unknown",
        "args: any, ctx?: ScriptContext",
        "args: any, { swarm, logger }: ScriptContext",
        "args: any, ctx: Record<string, any>",
        "args: any, ctx: { swarm: { task_send: (args: Record<string, unknown>) => Promise<unknown> } }",
        "...all: any[]",
    ],
)
def test_compatible_entry_signatures_pass(sync_checker, parameters):
    assert sync_checker.list_errors(f"export default function ({parameters}) {{}}") == []


@pytest.mark.parametrize(
    "earlier",
    [
        "// @ts-nocheck\nleak; " + ENTRY,
        "declare global { var leak: number; interface Array<T> { leak: T } } " + ENTRY,
        "declare var leak: number; interface Array<T> { leak: T }",
        'declare module "swarm-sdk" { interface ScriptContext { leak: number } } ' + ENTRY,
        'declare module "zod" { interface ZodString { leak: number } } ' + ENTRY,
        'declare module "leak" {}',
        'declare module "*";',
        '/// <reference lib="dom" />\n/// <reference types="node" />\n/// <reference no-default-lib="true"/>\n' + ENTRY,
        "export as namespace leak; " + ENTRY,
        "export const leak = 1; Array.prototype.leak = 1; globalThis.leak = 1; " + ENTRY,
    ],
)
def test_one_script_never_changes_the_check_of_another(sync_checker, earlier):
    probe = """import * as z from "zod"; import "leak";
        export default (args: any, ctx: ScriptContext) => [leak, [1].leak, ctx.leak, z.string().leak, document];"""
    before = sync_checker.list_errors(probe)
    assert len(before) == 6
    sync_checker.list_errors(earlier)
    assert sync_checker.list_errors(probe) == before
    assert sync_checker.list_errors("// @ts-ignore\n\n" + probe.replace("\n", "\n\n"))[0]["identifier"] == "leak"


def test_global_declarations_and_directives_apply_to_their_own_script(sync_checker):
    assert sync_checker.list_errors("declare global { var own: number }\nexport default () => own;") == []
    assert sync_checker.list_errors("// @ts-expect-error\nexport default () => own;") == []


def test_overly_complex_type_is_rejected_on_every_check(sync_checker):
    digits = " | ".join(map(str, range(10)))
    source = f"type D = {digits}; let a: `${{D}}${{D}}${{D}}${{D}}${{D}}${{D}}`; {ENTRY}"
    assert [[diagnostic["code"] for diagnostic in sync_checker.list_errors(source)] for _ in range(2)] == [
        [2590],
        [2590],
    ]


def test_results_are_unchanged_after_the_checker_is_recreated(sync_checker):
    source = f'import * as z from "zod"; /* {"x" * 200_000} */ export default () => z.array(z.date()).parse(1);'
    assert {sync_checker.get_signature(source).result_type for _ in range(12)} == {"Date[]"}


def test_check_is_rejected_after_the_timeout(sync_checker, monkeypatch):
    monkeypatch.setattr(type_checker, "TIMEOUT_SECONDS", 0.5)
    heavy = "type Big<N extends any[]> = N['length'] extends 900 ? N : Big<[...N, 1]>;"
    source = heavy + "".join(f"let a{index}: Big<[{index}]>;" for index in range(2000)) + ENTRY
    assert_error(sync_checker.get_error(source).to_body(), "typecheck_failed", "0.5 s")
    monkeypatch.undo()
    assert sync_checker.list_errors(ENTRY) == []


def test_deeply_nested_source_is_rejected(sync_checker):
    error = sync_checker.get_error(f"export default () => {'[' * 100_000}{']' * 100_000};")
    assert error.code == "typecheck_failed"
    assert error.details["structured"] == []
    assert_names(error.message, "stack")
    assert sync_checker.list_errors(ENTRY) == []
