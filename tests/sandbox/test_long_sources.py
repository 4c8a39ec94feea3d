"""A source gives the same result whether its types are stripped, or it is transpiled whole or in segments."""

import random

import orjson
import pytest

from swarmlet.sandbox.models import SandboxJob
from tests.sandbox.support import CONFIG, LONG_PADDING, RecordingHost

pytestmark = pytest.mark.anyio

SUFFIXES = {"stripped": "", "whole": "\nenum Padding {}", "segmented": f"\n{LONG_PADDING}"}
NAMES = ["a", "b", "c"]
MODULE_SOURCE = 'export const @ = 1; export type T = 1; console.log("@");'
MODULES = {
    "imports": {name: f"{name}.ts" for name in NAMES},
    "modules": [{"file": f"{name}.ts", "source": MODULE_SOURCE.replace("@", name), "imports": {}} for name in NAMES],
}

# In a template, `@` is one of NAMES and `#` is the index of the statement.
REFERENCES = [
    "log(@);",
    "log({ @ });",
    "log({ [@]: 0 });",
    "log(`${@}`);",
    "{ let @ = 0; } log(@);",
    "function f#(p = @) { var @; return p; } log(f#());",
    "function f#() { { const @ = 0; } return @; } log(f#());",
    "switch (@) { case 1: let @ = 0; log(@); }",
    "class C# { static [@](@) {} } log(Object.hasOwn(C#, 1));",
    "function f#() { (() => { var @; })(); return @; } log(f#());",
    "class C# { static { var @; } static p = @; } log(C#.p);",
    "class C# { constructor(public p = @) {} } log(new C#());",
    "export { @ as e# };",
]
NON_REFERENCES = [
    "function f#(@: number) { return @; } log(f#(2));",
    "const f# = ({ p: [@ = 2] }: any) => @; log(f#({ p: [] }));",
    "function f#() { if (true) { var @ = 2; } return @; } log(f#());",
    "function f#() { return @(); function @() { return 2; } } log(f#());",
    "{ class @ {} log(typeof @); }",
    "log((function @() { return typeof @; })());",
    "log((class @ { static p = typeof @; }).p);",
    "try { throw 2; } catch (@) { log(@); }",
    "for (const @ of [2]) log(@);",
    "for (const @ in [2]) log(@);",
    "for (let @ = 0; @ < 1; @++) log(@);",
    "switch (0) { case 0: const @ = 2; log(@); }",
    "class C# { static { var @ = 2; log(@); } }",
    "class C# { constructor(public @: number) {} } log(new C#(2));",
    "@: for (;;) break @;",
    "log({ @: 2 }.@);",
    "type T# = typeof @;",
    "declare class C# extends @ {}",
    'const t# = `\nimport { @ } from "script:@";\nconst t = ${2}`; log(t#);',
    "/*\nconst t = @;\n*/",
]
DECLARATIONS = [
    "enum E# { p, @ = 2, q = @ | 4 } log(E#);",
    'enum E# { p = "text" }\nenum F# { p = E#.p } log(F#);',
    'enum E# { p = "text" }\nenum F# { "p\\"" = E#.p } log(F#);',
    "enum E# { p = 1 }\nenum E# { q = p + 1 } log(E#);",
    "const v# = E#.p; log(v#);\nconst enum E# { p = 2 }",
    "namespace N# {\nexport const @ = 2;\nexport const p = @;\n} log(N#);",
    "namespace N# { export const p = 2; }\nimport v# = N#.p; log(v#);",
    "function f#() {}\nnamespace f# { export const p = 2; } log(f#.p);",
    "interface I# {}\nexport { I# };",
    'import { type T as T# } from "script:@";',
    'import { T as T# } from "script:@"; const v#: T# = 1;',
    'import * as m# from "script:@"; enum E# {}\nconst v# = m#.@; log(v#);',
    'import { /* no names */ } from "script:@";',
    'import "script:@";',
    'log((await import("script:@")).@);',
    'log(new Error().stack.split("\\n")[1]);',
]


def build_source(templates, generator):
    statements = [
        template.replace("@", generator.choice(NAMES)).replace("#", str(index))
        for index, template in enumerate(templates)
    ]
    for name in NAMES:
        statements.insert(generator.randint(0, len(statements)), f'import {{ {name} }} from "script:{name}";')
    body = "".join(statement + generator.choice(["\n", "\r\n", " "]) for statement in statements)
    return f"const values = [], log = (value) => values.push(value);\n{body}\nexport default () => values;"


async def run_variants(sandbox, source):
    """Return the result and the evaluated modules of `source` with each of SUFFIXES."""
    outputs = {}
    for variant, suffix in SUFFIXES.items():
        job = SandboxJob("agent-1", source + suffix, None, 20, modules=MODULES, config=CONFIG)
        outcome = await sandbox.executor.run_job(job, RecordingHost())
        assert outcome.failure is None, (variant, source, outcome.failure.report)
        outputs[variant] = (orjson.dumps(outcome.result), outcome.stdout.split())
    return outputs


@pytest.mark.parametrize("template", REFERENCES + NON_REFERENCES)
async def test_an_import_is_evaluated_only_if_its_variable_is_referenced(sandbox, template):
    outputs = await run_variants(sandbox, build_source([template.replace("@", "a")], random.Random(0)))
    expected = ["a"] if template in REFERENCES else []
    assert {variant: modules for variant, (_, modules) in outputs.items()} == dict.fromkeys(SUFFIXES, expected)


@pytest.mark.parametrize("seed", range(4))
async def test_random_sources_give_the_same_output_with_each_transpiler(sandbox, seed):
    generator = random.Random(seed)
    for _ in range(50):
        templates = generator.choices(REFERENCES + NON_REFERENCES + DECLARATIONS, k=generator.randint(1, 5))
        source = build_source(templates, generator)
        outputs = await run_variants(sandbox, source)
        assert outputs == dict.fromkeys(SUFFIXES, outputs["whole"]), source
