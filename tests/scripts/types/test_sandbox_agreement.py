"""The type declarations match what exists in the sandbox."""

import json
import re

import pytest

from swarmlet.sandbox.deno import BUNDLE_DIRECTORY

pytestmark = pytest.mark.slow

DECLARED_GLOBALS = re.compile(r"^declare (?:var|const|function|namespace|class) (\w+)", re.MULTILINE)


def run_source(worker, source):
    envelope = worker.request_json("POST", "/api/scripts/run", {"source": source})
    assert envelope["exitCode"] == 0, envelope
    return envelope["result"]


def get_type_keys(sync_checker, type_, prelude=""):
    """Return the keys of a type according to the checker."""
    source = f"{prelude}\nexport default (): {{ [K in keyof {type_}]: K }}[keyof {type_} & string] & {{}} => null!;"
    return set(re.findall(r'"([^"]+)"', sync_checker.get_signature(source).result_type))


@pytest.fixture(scope="module")
def declared_globals():
    library = json.loads((BUNDLE_DIRECTORY / "library.json").read_text())["common"]
    # `Iterator` is declared by a library that is a module.
    return {*DECLARED_GLOBALS.findall(library["/globals.d.ts"]), "Iterator"}


def test_declared_globals_match_the_sandbox(sync_checker, worker, declared_globals):
    present = set(
        worker.evaluate_script(
            "return Object.getOwnPropertyNames(globalThis).filter((n) => globalThis[n] !== undefined)"
        )
    )
    present.remove("eval")  # It exists only to throw when called.
    assert present == {*declared_globals, "globalThis"}
    assert sync_checker.list_entry_errors(f"return [{', '.join(present)}].length;") == []


def test_every_declared_method_of_a_global_exists(sync_checker, worker, declared_globals):
    holders = worker.evaluate_script(
        "return args.flatMap((name) => Object(globalThis[name]) !== globalThis[name] ? [] "
        ": /^[A-Z]/.test(name) && globalThis[name].prototype ? [name, `${name}.prototype`] : [name])",
        sorted(declared_globals - {"Function", "Object", "Iterator"}),
    )
    prelude = (
        "type Methods<T> = { [K in keyof T as unknown extends T[K] ? never : T[K] extends Function ? K : never]: 1 };"
    )
    searches = [
        f"...{json.dumps(sorted(get_type_keys(sync_checker, f'Methods<typeof {holder}>', prelude)))}"
        f".filter((key) => !(key in {holder})).map((key) => `{holder}.${{key}}`)"
        for holder in holders
    ]
    assert len(searches) > 100
    assert worker.evaluate_script(f"return [{', '.join(searches)}]") == []


@pytest.mark.parametrize(
    "path", ["ctx", "ctx.swarm", "ctx.swarm.config", "ctx.stdlib", "ctx.stdlib.Redacted", "ctx.fs"]
)
def test_declared_ctx_members_match_the_sandbox(sync_checker, worker, path):
    declared = get_type_keys(sync_checker, f"typeof {path}", "declare const ctx: ScriptContext;")
    only_durable = {"run", "step"} if path == "ctx" else set()
    assert declared - only_durable == set(worker.evaluate_script(f"return Object.keys({path})"))


@pytest.mark.parametrize("module", ["zod", "zod/v4", "zod/mini", "zod/v4/mini", "stdlib"])
def test_declared_module_exports_match_the_sandbox(sync_checker, worker, module):
    prelude = f'import * as module from "{module}";'
    present = set(run_source(worker, f"{prelude} export default () => Object.keys(module);"))
    if "mini" in module:
        present.remove("default")  # The sandbox accepts `import z from "zod/mini"`, which zod does not have.
    # As statements: in one array, the checker would compare each export's type with every other's.
    uses = " ".join(f"void module.{name};" for name in present)
    assert sync_checker.list_errors(f"{prelude} export default () => {{ {uses} }}") == []
    absent = f"Exclude<keyof typeof module, {' | '.join(map(json.dumps, present))}>"
    assert sync_checker.get_signature(f"{prelude} export default (): {absent} => null!;").result_type == "never"


@pytest.mark.parametrize("module", ["zod", "zod/mini"])
@pytest.mark.parametrize("namespace", ["coerce", "core", "core.regexes", "iso", "locales", "regexes", "util"])
def test_zods_namespaces_are_typed(sync_checker, module, namespace):
    (diagnostic,) = sync_checker.list_errors(f'import * as z from "{module}"; export default () => z.{namespace}.nope;')
    assert diagnostic["identifier"] == "nope"


@pytest.mark.parametrize(
    "statement",
    [
        *(f"{name};" for name in ("WebSocket", "document", "window", "Deno", "Bun", "require", "Worker", "Atomics")),
        'eval("1");',
        'setTimeout("1");',
        "process.exit(0);",
        'import "node:fs";',
        'import { readFileSync } from "fs";',
        'import * as core from "zod/v4/core";',
        'import other from "./zod/index.js";',
        'await import("lodash");',
    ],
)
def test_unavailable_api_fails_both_the_check_and_the_run(sync_checker, worker, statement):
    source = f"{statement}\nexport default function () {{}}"
    (diagnostic,) = sync_checker.list_errors(source)
    assert not re.search("npm|tsconfig|compiler option", diagnostic["message"])
    assert worker.request_json("POST", "/api/scripts/run", {"source": source})["exitCode"] == 1


def test_writing_bytes_passes_the_check(sync_checker):
    source = """
        import type { ScriptContext } from "swarm-sdk";
        export default async function (args: unknown, ctx: ScriptContext) {
          await ctx.fs.writeFile("/tmp/a", Buffer.from([1]));
          await ctx.fs.appendFile("/tmp/a", new Uint8Array(1));
        }
    """
    assert sync_checker.list_errors(source) == []


def test_modern_code_passes_and_runs(sync_checker, worker):
    source = """
        import z from "zod";
        import * as mini from "zod/mini";
        import { Redacted, table } from "stdlib";
        import { ScriptContext } from "swarm-sdk";

        enum Size { Small = 1 }
        const digest = (bytes: Uint8Array) => crypto.subtle.digest("SHA-256", bytes);

        export default async function (args: unknown, ctx: ScriptContext) {
          using stack = new DisposableStack();
          const timer: ReturnType<typeof setTimeout> = setTimeout(() => {}, 5);
          clearTimeout(timer);
          await new Promise((resolve) => setTimeout(resolve, 1));
          const id: Redacted<string> = ctx.swarm.config.agentId;
          return [
            Buffer.from(await digest(new TextEncoder().encode("a"))).toString("hex").slice(0, 4),
            Buffer.from([1, 0]).readUInt16LE(),
            [...new URL("x:/?a=1").searchParams][0][1],
            (await Response.json({ n: Size.Small }).json()).n,
            Object.groupBy([1, 2].values().map((n) => n * 2), (n) => `k${n}`).k4,
            Temporal.PlainDate.from("2026-01-31").add({ days: 1 }).toString(),
            new Intl.NumberFormat("en-US").format(1000),
            z.coerce.number().parse("2") + mini._default(mini.number(), 10).parse(undefined),
            table([]) + Redacted.isSecret(id) + (process.env.HOME ?? ""),
          ];
        }"""
    assert sync_checker.list_errors(source) == []
    assert run_source(worker, source) == ["ca97", 1, "1", 1, [4], "2026-02-01", "1,000", 12, "false"]
