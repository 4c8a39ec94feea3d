"""A script cannot observe the host, and no run affects a later run."""

import re
from pathlib import Path

import pytest

import swarmlet.sandbox
from tests.sandbox.support import build_entry

pytestmark = pytest.mark.anyio

ZOD = 'import * as z from "zod"; import * as stdlib from "stdlib";'


async def test_only_the_listed_globals_exist(sandbox):
    listing = (Path(swarmlet.sandbox.__file__).parent / "guest/runtime/globals.ts").read_text()
    listed = {name for block in re.findall(r"= `(.*?)`", listing, re.DOTALL) for name in block.split()}
    body = "return Object.getOwnPropertyNames(globalThis).filter((n) => globalThis[n] !== undefined)"
    assert set(await sandbox.run_for_result(build_entry(body))) == listed - {"undefined"} | {"eval"}


async def test_stack_traces_contain_no_host_path(sandbox):
    body = "try { z.string().parse(1) } catch (error) { console.trace(); console.error(error); return error.stack }"
    outcome = await sandbox.run_script(build_entry(body, ZOD))
    assert not re.search("file:|ext:", outcome.result + outcome.stderr)
    assert "user-script.ts:1:" in outcome.result


CHANGES = [
    ("globalThis.leak = 1", "globalThis.leak"),
    ("Object.defineProperty(globalThis, 'leak', { value: 1 })", "globalThis.leak"),
    ("Object.preventExtensions(globalThis)", "Object.isExtensible(globalThis)"),
    ("globalThis.JSON = 1", "typeof JSON"),
    ("Object.prototype.leak = 1", "({}).leak"),
    ("Object.freeze(Object.prototype)", "Object.isFrozen(Object.prototype)"),
    ("Array.prototype.at = () => 1", "[2].at(0)"),
    ("BigInt.prototype.toJSON = () => 1", "typeof 1n.toJSON"),
    ("Date.now = () => 1", "Date.now() > 1"),
    ("Error.stackTraceLimit = 0", "Error.stackTraceLimit"),
    ("Object.getPrototypeOf([].values()).leak = 1", "[].values().leak"),
    ("Object.getPrototypeOf(new Headers().keys()).leak = 1", "new Headers().keys().leak"),
    (
        "Object.getPrototypeOf(new Intl.Segmenter().segment('')).leak = 1",
        "new Intl.Segmenter().segment('').leak",
    ),
    ("Object.getPrototypeOf(crypto.subtle).leak = 1", "crypto.subtle.leak"),
    ("crypto.subtle.leak = 1", "crypto.subtle.leak"),
    ("/(leak)/.test('leak')", "RegExp.$1"),
    ("process.env.LEAK = '1'", "process.env"),
    ("console.log.leak = 1", "console.log.leak"),
    ("console.group(); console.count()", "console.count()"),
    ("ctx.api.leak = ctx.leak = 1", "[ctx.api, ctx.leak]"),
    ("ctx.swarm.echo = 1", "typeof ctx.swarm.echo"),
    ("stdlib.Redacted.leak = 1", "stdlib.Redacted.leak"),
    ("Buffer.from('leak')", "Buffer.from(Buffer.from('a').buffer).includes('leak')"),
    ("Buffer.alloc(4000, 'leak')", "Buffer.allocUnsafe(4000).some(Boolean)"),
    ("setInterval(() => console.log('leak'))", "await new Promise((resolve) => setTimeout(resolve, 5))"),
    ("addEventListener('beforeunload', () => console.log('leak'))", "await ctx.swarm.echo()"),
    ("z.config({ customError: () => 'leak' })", "z.string().safeParse(1).error.message"),
    ("z.config(z.locales.de())", "z.string().safeParse(1).error.message"),
    ("Object.freeze(z.config())", "Object.isFrozen(z.config())"),
    ("z.string().meta({ id: 'leak' })", "z.toJSONSchema(z.globalRegistry)"),
    ("Object.setPrototypeOf(z.config(), { customError: () => 'leak' })", "z.string().safeParse(1).error.message"),
    ("z.iso.date.leak = 1", "z.iso.date.leak"),
    ("z.core.$ZodType.prototype.leak = 1", "z.core.$ZodType.prototype.leak"),
    ("z.globalRegistry.leak = 1", "z.globalRegistry.leak"),
    ("z.ZodString.prototype.leak = 1", "z.string().leak"),
    ("Object.getPrototypeOf(z.string()._zod).leak = 1", "z.string()._zod.leak"),
    ("z.util.propertyKeyTypes.clear()", "z.util.propertyKeyTypes.size"),
    ("z.regexes.email.compile('.')", "z.email().safeParse('a').success"),
]


@pytest.mark.parametrize(("change", "probe"), CHANGES, ids=[change for change, _ in CHANGES])
async def test_a_change_to_shared_state_is_invisible_to_the_next_run(sandbox, change, probe):
    before = await sandbox.run_script(build_entry(f"return {probe}", ZOD))
    assert before.failure is None
    await sandbox.run_script(build_entry(change, ZOD))
    assert await sandbox.run_script(build_entry(f"return {probe}", ZOD)) == before


LAZY_OBJECTS = {
    "zod": "(await import('zod')).ZodString.prototype",
    "segments": "Object.getPrototypeOf(new Intl.Segmenter().segment('')[Symbol.iterator]())",
}


@pytest.mark.parametrize("expression", LAZY_OBJECTS.values(), ids=LAZY_OBJECTS)
async def test_an_object_that_is_loaded_during_a_run_is_frozen_and_its_process_is_reused(sandbox, expression):
    source = build_entry(f"return [Object.isFrozen({expression}), performance.timeOrigin]")
    first, second = [await sandbox.run_for_result(source, identity=expression) for _ in range(2)]
    assert (first[0], second) == (True, first)


@pytest.mark.parametrize("expression", LAZY_OBJECTS.values(), ids=LAZY_OBJECTS)
async def test_a_process_is_not_reused_if_a_built_in_was_changed_while_an_object_was_loaded(sandbox, expression):
    body = f"""
        const {{ forEach }} = Array.prototype;
        Array.prototype.forEach = () => {{}};
        try {{ {expression}.leak = 1 }} catch {{}}
        Array.prototype.forEach = forEach;
        return performance.timeOrigin"""
    identity, probe = f"changed {expression}", build_entry(f"return ['leak' in {expression}, performance.timeOrigin]")
    first_process_id = await sandbox.run_for_result(build_entry(body), identity=identity)
    has_leak, second_process_id = await sandbox.run_for_result(probe, identity=identity)
    assert (has_leak, second_process_id == first_process_id) == (False, False)


async def test_module_state_is_reset_for_each_run(sandbox):
    source = "let runs = 0; export default function main() { return [++runs, main.runs = (main.runs ?? 0) + 1] }"
    assert [await sandbox.run_for_result(source) for _ in range(2)] == [[1, 1], [1, 1]]


async def test_the_correct_source_runs_after_cache_eviction(sandbox):
    for number in [*range(100), *range(100, 0, -3)]:
        assert await sandbox.run_for_result(build_entry(f"return {number}")) == number
