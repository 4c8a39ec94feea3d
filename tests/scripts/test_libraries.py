"""The libraries that a TypeScript script may import. Each script is saved, so its types are checked too."""

import hashlib
import hmac

import pytest

from tests.durable.support import DurableRun
from tests.errors import assert_error
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


def build_source(imports, body):
    return f"{imports}\nexport default async function (args: any, ctx: any) {{\n{body}\n}}"


def save_source(agent, source):
    fields = {"name": create_unique_name("script"), "source": source, "description": "A test.", "intent": "A test."}
    return agent.request("POST", "/api/scripts/upsert", fields)


def save_and_run(agent, imports, body):
    saved = save_source(agent, build_source(imports, body))
    assert saved.is_success, saved.text
    return agent.request_json("POST", "/api/scripts/run", {"name": saved.json()["name"]})


@pytest.mark.parametrize(
    ("imports", "expression", "expected"),
    [
        (
            'import YAML, { parse } from "yaml";',
            '[parse("a: [1, no]"), YAML.stringify({ b: "1" })]',
            [{"a": [1, "no"]}, 'b: "1"\n'],
        ),
        (
            'import { parse } from "csv-parse/sync"; import { stringify } from "csv-stringify/sync";',
            r"""stringify(parse<{ a: string }>('\ufeffa,b\r\n"x,""y",é\r\n', { columns: true, bom: true }),
            { header: true })""",
            'a,b\n"x,""y",é\n',
        ),
        (
            'import { addMonths, format, parseISO } from "date-fns";',
            'format(addMonths(parseISO("2024-01-31T23:00:00-02:00"), 1), "EEE yyyy-MM-dd HH:mm")',
            "Fri 2024-03-01 01:00",
        ),
        (
            'import crypto, { createHash, createHmac, pbkdf2Sync, timingSafeEqual } from "node:crypto";',
            """[createHash("sha256").update("é").update(Buffer.from([1])).digest("hex"), crypto.hash("MD5", "a"),
            createHmac("sha1", "key").update("data").digest().toString("hex"),
            pbkdf2Sync("a", "b", 3, 8, "sha512").toString("hex"),
            timingSafeEqual(Buffer.from("a"), Buffer.from("b"))]""",
            [
                hashlib.sha256("é\1".encode()).hexdigest(),
                hashlib.md5(b"a", usedforsecurity=False).hexdigest(),
                hmac.digest(b"key", b"data", "sha1").hex(),
                hashlib.pbkdf2_hmac("sha512", b"a", b"b", 3, 8).hex(),
                False,
            ],
        ),
        (
            'import path from "path"; import * as url from "node:url"; import { Buffer } from "node:buffer";',
            """[path.join("a", "../b", "c.txt"), path.posix.resolve("notes"), path.relative("a", "/afs/b"),
            url.pathToFileURL("/a b#c").href, url.fileURLToPath(new url.URL("file:///a%20b")),
            Buffer.byteLength("é")]""",
            ["b/c.txt", "/afs/notes", "../b", "file:///a%20b%23c", "/a b", 2],
        ),
        ("", '(await import("yaml")).parse("a: 1")', {"a": 1}),
    ],
    ids=["yaml", "csv", "date-fns", "crypto", "node", "dynamic"],
)
def test_a_library_passes_the_type_check_and_gives_the_expected_result(worker, imports, expression, expected):
    envelope = save_and_run(worker, imports, f"return {expression};")
    assert envelope.get("result") == expected, envelope


@pytest.mark.parametrize(
    ("imports", "name"),
    [
        ('import { addDays } from "date-fns"; addDays(new Date(), "one");', "TS2345"),
        ('import { createCipheriv } from "node:crypto";', "createCipheriv"),
        ('import { readFileSync } from "node:fs";', "node:fs"),
    ],
)
def test_a_wrong_argument_or_an_unavailable_import_fails_the_type_check(worker, imports, name):
    assert_error(save_source(worker, build_source(imports, "")).json(), "typecheck_failed", name)


def test_a_change_to_a_library_does_not_reach_the_next_run(worker):
    imports = 'import * as dates from "date-fns"; import YAML from "yaml";'
    body = """const before = [dates.getDefaultOptions().weekStartsOn, YAML.Document.prototype.marker];
    dates.setDefaultOptions({ weekStartsOn: 3 }); YAML.Document.prototype.marker = 1; return before;"""
    for _ in range(2):
        envelope = worker.request_json("POST", "/api/scripts/run", {"source": build_source(imports, body)})
        assert envelope["result"] == [None, None]


def test_random_values_and_the_clock_are_the_same_on_replay(worker):
    imports = 'import * as crypto from "node:crypto"; import { constructNow } from "date-fns";'
    body = """const values = [crypto.randomUUID(), crypto.randomBytes(70_000).toString("hex").slice(-32),
      crypto.randomInt(2 ** 40), constructNow(undefined).getTime()].join();
    await ctx.step.agentTask("wait", { task: values });
    return values;"""
    run = DurableRun(worker, source=build_source(imports, body))
    task_id = run.finish_task("wait")
    assert run.wait_for_output() == worker.request_json("GET", f"/api/tasks/{task_id}")["task"]


def test_the_placeholder_of_a_secret_is_rejected_as_an_hmac_key(operator, worker):
    key = create_unique_name("KEY").replace("-", "_").upper()
    operator.request_json("PUT", "/api/config", {"scope": "global", "key": key, "value": key[::-1], "isSecret": True})
    body = f'return createHmac("sha256", ctx.stdlib.Redacted.value(ctx.swarm.config.get("{key}"))).digest("hex")'
    envelope = save_and_run(worker, 'import { createHmac } from "node:crypto";', body)
    assert "readableByScripts" in envelope["runtimeError"]["message"]
