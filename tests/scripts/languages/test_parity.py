"""Each test runs in TypeScript and in Python, and expects the same behaviour from both."""

import json
import re

import pytest

from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.connections.mock_mcp_server import MockMcpServer
from tests.connections.support import LONG_ID, PetApi, generate_slug
from tests.durable.support import DurableRun, get_counter
from tests.harness import create_unique_name
from tests.scripts.languages.support import ScriptAuthor

pytestmark = pytest.mark.slow

ASYNCIO = "", "import asyncio\n"
SCHEMA = (
    'import * as z from "zod";\nexport const argsSchema = z.object({ name: z.string(), times: z.int().default(2) });\n',
    "from dataclasses import dataclass\n@dataclass\nclass Args:\n    name: str\n    times: int = 2\n",
)


@pytest.fixture(scope="module", params=["typescript", "python"])
def author(request, server):
    return ScriptAuthor(server.add_agent(isLead=True), request.param)


def build_repeat_script(author):
    script = author.build_source_fields("return args.name.repeat(args.times)", "return args.name * args.times", *SCHEMA)
    return script | {"source": script["source"].replace("main(args,", "main(args: Args,")}


def test_the_envelope_and_the_history_contain_the_result(author):
    args = {"text": 'é😀\0"', "nested": [1, 2.5, None, True]}
    envelope = author.run_script(
        'console.log("out"); ctx.logger.warn("err"); return args',
        'print("out")\nctx.logger.warn("err")\nreturn args',
        args=args,
    )
    assert (envelope["result"], envelope["stdout"], envelope["stderr"]) == (args, "out\n", "err\n")
    run = author.agent.request_json("GET", f"/api/script-runs/{envelope['runId']}")["run"]
    assert (run["language"], run["status"], run["output"]) == (author.language, "completed", args)


def test_concurrent_calls_all_take_effect(author):
    total = author.evaluate_script(
        """await Promise.all([...Array(50)].map(() => ctx.swarm.kv_incr({ key: args.key })));
        return [(await ctx.swarm.kv_get(args)).data.value, await ctx.swarm.kv_getOrNull({ key: "absent" })]""",
        """
        await asyncio.gather(*[ctx.swarm.kv_incr(key=args["key"]) for _ in range(50)])
        return [(await ctx.swarm.kv_get(**args))["value"], await ctx.swarm.kv_getOrNull(key="absent")]""",
        *ASYNCIO,
        args={"key": create_unique_name("key")},
    )
    assert total == [50, None]


def test_a_rejected_call_exposes_its_error_code(author):
    code = author.evaluate_script(
        "return (await ctx.swarm.kv_set({ value: 1 })).data.code",
        """
        try:
            await ctx.swarm.kv_set(value=1)
        except RuntimeError as error:
            return str(error).split(":")[0]""",
    )
    assert code == "invalid_arguments"


def test_deleting_a_missing_key_returns_deleted_false(author):
    ts, py = "return (await ctx.swarm.kv_del(args)).data.deleted", 'return (await ctx.swarm.kv_del(**args))["deleted"]'
    assert author.evaluate_script(ts, py, args={"key": create_unique_name("key")}) is False


def test_an_unawaited_write_is_executed_and_its_error_fails_the_run(author):
    key = create_unique_name("key")
    author.evaluate_script("ctx.swarm.kv_incr(args)", "ctx.swarm.kv_incr(**args)", args={"key": key})
    assert get_counter(author.agent, key) == 1
    assert author.run_script("ctx.swarm.kv_set({ value: 1 })", "ctx.swarm.kv_set(value=1)")["error"] == "eval_error"


def test_a_failure_shows_its_line_and_logs(author):
    envelope = author.run_script(
        'console.log("before");\nthrow new TypeError("no")', 'print("before")\nraise TypeError("no")'
    )
    error = envelope["runtimeError"]
    assert (envelope["exitCode"], error["name"], error["message"], error["userScriptLine"]) == (1, "TypeError", "no", 3)
    assert "> 3 |" in envelope["message"]
    assert re.search(r"stdout.*\n +before$", envelope["message"], re.MULTILINE)


@pytest.mark.parametrize(
    ("ts", "py", "hint"),
    [
        ("await ctx.swarm.kv_gett({})", "await ctx.swarm.kv_gett()", "`kv_get`"),
        ('await ctx.step.sleep("a")', 'await ctx.step.sleep("a")', "launch-script-run"),
    ],
)
def test_a_common_mistake_gets_a_hint(author, ts, py, hint):
    assert hint in author.run_script(ts, py)["message"]


def test_a_disallowed_import_is_an_import_violation(author):
    envelope = author.run_script("return net", "return 1", 'import net from "node:net";\n', "import requests\n")
    assert envelope["error"] == "import_violation"


def test_a_change_to_ctx_is_invisible_to_the_next_run(author):
    typescript_body = "const seen = ctx.swarm.mark ?? null; try { ctx.swarm.mark = 1 } catch {} return seen"
    for _ in range(2):
        assert (
            author.evaluate_script(
                typescript_body, 'seen = getattr(ctx.swarm, "mark", None)\nctx.swarm.mark = 1\nreturn seen'
            )
            is None
        )


def test_time_memory_and_log_limits_affect_only_their_run(author):
    timed_out = author.run_script(
        'console.log("begun"); for (;;);', 'print("begun")\nwhile True:\n    pass', timeoutMs=500
    )
    assert (timed_out["error"], timed_out["exitCode"], timed_out["stdout"]) == ("timeout", 124, "begun\n")
    out_of_memory = author.run_script("return new Uint8Array(2 ** 30).fill(1).length", 'return len("x" * 2**30)')
    assert (out_of_memory["error"], out_of_memory["exitCode"]) == ("oom", 137)
    log_flood = author.run_script('console.log("x".repeat(2 ** 21))', 'print("x" * 2**21)')
    assert (log_flood["exitCode"], log_flood["truncated"]["stdout"]) == (0, True)


def test_arguments_are_validated(author):
    assert (
        author.agent.request_json("POST", "/api/scripts/run", build_repeat_script(author) | {"args": {"name": "a"}})[
            "result"
        ]
        == "aa"
    )
    envelope = author.agent.request_json(
        "POST", "/api/scripts/run", build_repeat_script(author) | {"args": {"name": 1}}
    )
    assert "argsSchema validation failed:\nname: " in envelope["message"]


def test_files_and_the_shell_share_a_drive(author):
    result = author.evaluate_script(
        """await ctx.fs.writeFile(args.path, "b\\na\\n");
        const sorted = await ctx.sh(`sort ${args.path} | tee /tmp/sorted; cat /afs/absent`);
        const found = await ctx.stdlib.grep("a", args.path);
        const missing = await ctx.fs.readFile("/afs/absent").catch((error) => error.message.slice(0, 10));
        return [sorted.stdout, sorted.exitCode, await ctx.fs.readFile("/tmp/sorted"), found[0].line, missing]""",
        """
        await ctx.fs.writeFile(args["path"], "b\\na\\n")
        ran = await ctx.sh(f"sort {args['path']} | tee /tmp/sorted; cat /afs/absent")
        found = await ctx.stdlib.grep("a", args["path"])
        try:
            await ctx.fs.readFile("/afs/absent")
        except RuntimeError as error:
            missing = str(error)[:10]
        return [ran["stdout"], ran["exitCode"], await ctx.fs.readFile("/tmp/sorted"), found[0]["line"], missing]""",
        args={"path": f"/afs/{create_unique_name('file')}"},
    )
    assert result == ["a\nb\n", 1, "a\nb\n", 2, "ENOENT: no"]


def test_config_is_redacted(author):
    key = create_unique_name("KEY").replace("-", "_").upper()
    author.agent.server.operator.call_tool("set-config", key=key, value="a-made-up-value")
    result = author.evaluate_script(
        "const value = ctx.swarm.config.get(args); return [value, ctx.stdlib.Redacted.value(value).length]",
        "value = ctx.swarm.config.get(args)\nreturn [value, len(ctx.stdlib.Redacted.value(value))]",
        args=f'"{key}"',
    )
    assert result == ["<redacted>", 15]


def test_requests_go_through_the_server(author):
    operator, key = author.agent.server.operator, create_unique_name("KEY").replace("-", "_").upper()
    with MockHttpServer() as remote:
        url = remote.set_responses(
            "/thing", lambda request: MockResponse({"key": request.headers["x-key"] == "a-bound-secret"})
        )
        operator.call_tool("set-config", key=key, value="a-bound-secret")
        binding = {"configKey": key, "allowedHosts": [remote.host], "headerTemplate": f"X-Key: [REDACTED:{key}]"}
        operator.call_tool("credential-bindings", **binding)
        result = author.evaluate_script(
            'return await ctx.stdlib.fetchJson(args.url, { method: "POST", headers: args.headers, body: "{}" })',
            'return await ctx.stdlib.fetchJson(args["url"], method="POST", headers=args["headers"], json={})',
            args={"url": url, "headers": {"X-Key": f"[REDACTED:{key}]"}},
        )
    assert result == {"key": True}


def test_a_script_runs_one_of_the_other_language(author):
    child = ScriptAuthor(author.agent, author.select_by_language("python", "typescript")).build_source_fields(
        "return 7", "return 7"
    )
    ts, py = (
        "return (await ctx.swarm.script_run(args)).data.result",
        'return (await ctx.swarm.script_run(**args))["result"]',
    )
    assert author.evaluate_script(ts, py, args=child) == 7


def test_a_durable_run_replays_its_calls_clock_and_seed(author):
    key = create_unique_name("key")
    source = author.build_source_fields(
        """const drawn = [Math.random(), Date.now()];
        await ctx.swarm.kv_set({ key: `${args.key}-drawn`, value: drawn });
        await ctx.swarm.kv_incr(args);
        await ctx.sh("echo once >> /tmp/log");
        const steps = [ctx.step.agentTask("work", { task: "Work" }), ctx.step.sleep("nap", { ms: 1 })];
        const [output] = await Promise.all(steps);
        if (!ctx.swarm.config.get(args.key.replace("-", "_"))) throw new Error("not yet");
        return [drawn, output, await ctx.fs.readFile("/tmp/log"), ctx.run.id]""",
        """
        drawn = [random.random(), time.time()]
        await ctx.swarm.kv_set(key=args["key"] + "-drawn", value=drawn)
        await ctx.swarm.kv_incr(**args)
        await ctx.sh("echo once >> /tmp/log")
        output, _ = await asyncio.gather(ctx.step.agentTask("work", task="Work"), ctx.step.sleep("nap", ms=1))
        if not ctx.swarm.config.get(args["key"].replace("-", "_")):
            raise ValueError("not yet")
        return [drawn, output, await ctx.fs.readFile("/tmp/log"), ctx.run.id]""",
        "",
        "import asyncio, random, time\n",
    )
    run = DurableRun(author.agent, args={"key": key}, **source)
    run.finish_task("work", "done")
    assert "not yet" in run.wait_for_error()
    author.agent.server.operator.call_tool("set-config", key=key.replace("-", "_"), value="now-it-is-set")
    assert run.resume().wait_for_output() == [get_counter(author.agent, f"{key}-drawn"), "done", "once\n", run.id]
    assert get_counter(author.agent, key) == 1


@pytest.mark.parametrize(
    ("ts", "py"),
    [
        ("await b; await a;", "await b\nawait a"),
        (
            "const c = a.catch((error) => { throw new Error(`Worse: ${error}`) }); await b; await c;",
            "c = asyncio.create_task(a)\nawait b\nawait c",
        ),
        ("await new Promise((go) => setTimeout(go, 1e7));", "time.sleep(1e4)"),
    ],
)
def test_a_failed_step_fails_the_run_while_it_awaits_something_else(author, ts, py):
    source = author.build_source_fields(
        f'const a = ctx.step.agentTask("a"), b = ctx.step.agentTask("b"); {ts}',
        f'a, b = ctx.step.agentTask("a"), ctx.step.agentTask("b")\n{py}',
        "",
        "import asyncio, time\n",
    )
    run = DurableRun(author.agent, **source)
    pending_task_id = run.wait_for_step("b")["taskId"]
    run.finish_task("a", status="failed", failureReason="the disk is full")
    assert "the disk is full" in run.wait_for_error()
    assert author.agent.request_json("GET", f"/api/tasks/{pending_task_id}")["status"] == "cancelled"


def test_a_failed_step_with_a_handler_does_not_fail_the_run(author):
    source = author.build_source_fields(
        'return await Promise.all(["a", "b"].map((label) => ctx.step.agentTask(label).catch(() => "failed")));',
        """
        async def attempt(step):
            try:
                return await step
            except RuntimeError:
                return "failed"
        a, b = [attempt(ctx.step.agentTask(label)) for label in "ab"]
        return [await b, await a][::-1]
        """,
        *ASYNCIO,
    )
    run = DurableRun(author.agent, **source)
    run.finish_task("a", status="failed", failureReason="the disk is full")
    run.finish_task("b", "done")
    assert run.wait_for_output() == ["failed", "done"]


def test_a_saved_script_publishes_its_schema_and_serves_an_endpoint(author):
    agent, name = author.agent, create_unique_name("script")
    agent.call_tool("script-upsert", name=name, **build_repeat_script(author))
    schema = agent.call_tool("script-query-types", name=name)["data"]["argsJsonSchema"]
    assert (schema["required"], schema["properties"]["times"]["default"]) == (["name"], 2)
    assert agent.call_tool("script-run", name=name, args={"name": "a", "times": 3})["data"]["result"] == "aaa"
    endpoint = agent.call_tool("script-apis", action="create", scriptId=name)["data"]
    headers = {"Authorization": f"Bearer {endpoint['token']}"}
    assert agent.server.http.post(endpoint["url"], json={"name": "b"}, headers=headers).json()["result"] == "bb"


def test_saving_a_call_with_a_wrong_type_fails_the_type_check(author):
    script = author.build_source_fields(
        "await (ctx as ScriptContext).swarm.kv_get({ key: 1 })", "await ctx.swarm.kv_get(key=1)"
    )
    error = author.agent.request("POST", "/api/scripts/upsert", {"name": create_unique_name("script"), **script}).json()
    assert (error["code"], [entry["line"] for entry in error["structured"]]) == ("typecheck_failed", [2])


def test_a_new_script_is_saved_and_run_from_the_command_line(author, tmp_path):
    server, file = (
        author.agent.server,
        tmp_path / "new" / (create_unique_name("script") + author.select_by_language(".ts", ".py")),
    )
    assert server.run_command("script", "new", file).returncode == 0
    assert "task_send" in file.with_name(author.select_by_language("swarm-sdk.d.ts", "swarm_sdk.pyi")).read_text()
    repeated = server.run_command("script", "new", file)
    assert (repeated.returncode, str(file) in repeated.stderr) == (1, True)
    assert server.run_command("script", "save", file).stdout.startswith("Saved")
    assert '"Ada"' in server.run_command("script", "run", file, "--args", '{"name": "Ada"}').stdout


def test_a_schedule_runs_a_saved_script(author):
    agent, name = author.agent, create_unique_name("script")
    agent.call_tool("script-upsert", name=name, scope="global", **build_repeat_script(author))
    fields = {"name": name, "cronExpression": "@yearly", "scriptName": name}
    assert "name: " in agent.call_tool_expecting_error("create-schedule", **fields, scriptArgs={"name": 1})["message"]
    schedule = agent.call_tool("create-schedule", **fields, scriptArgs={"name": "a"})["schedule"]
    assert agent.call_tool("run-schedule-now", scheduleId=schedule["id"])["run"]["output"] == "aa"


def test_openapi_and_graphql_connections_are_callable_through_ctx_api(author):
    with MockHttpServer() as remote:
        api, graph = PetApi(author.agent, remote).slug, generate_slug()
        remote.set_responses("/pets/7", MockResponse({"name": "Rex"}))
        remote.set_responses("/pets/8", MockResponse({}, status=404))
        remote.set_responses("/pets", MockResponse({}))
        url = remote.set_responses(
            "/graphql", lambda request: MockResponse({"data": json.loads(request.body)["variables"]})
        )
        author.agent.call_tool("script-connections", action="upsert-graphql", slug=graph, url=url)
        result = author.evaluate_script(
            f"""const api = ctx.api.{api};
            await api.addPet({{ body: {{ name: "Big", id: {LONG_ID}n }} }});
            const gone = await api.petsGet({{ path: {{ id: "8" }} }}).catch((error) => `http_${{error.status}}`);
            const raw = await api.petsGet({{ path: {{ id: "8" }} }}, {{ raw: true }});
            const echoed = await ctx.api.{graph}.graphql("{{ a }}", {{ n: 1 }});
            return [await api.petsGet({{ path: {{ id: "7" }} }}), gone, raw.status, echoed]""",
            f"""
            api = ctx.api.{api}
            await api.addPet(body={{"name": "Big", "id": {LONG_ID}}})
            try:
                await api.petsGet(path={{"id": "8"}})
            except RuntimeError as error:
                gone = str(error).split(":")[0]
            raw = await api.petsGet({{"path": {{"id": "8"}}}}, {{"raw": True}})
            echoed = await ctx.api.{graph}.graphql("{{ a }}", {{"n": 1}})
            return [await api.petsGet(path={{"id": "7"}}), gone, raw.status, echoed]""",
        )
    assert result == [{"name": "Rex"}, "http_404", 404, {"n": 1}]
    assert [json.loads(entry.body)["id"] for entry in remote.requests if entry.path == "/pets"] == [LONG_ID]


def test_an_mcp_connection_is_callable_through_ctx_mcp(author):
    with MockMcpServer() as remote:
        author.agent.call_tool(
            "script-connections", action="upsert-mcp", slug=(slug := generate_slug()), url=remote.url
        )
        added = author.evaluate_script(
            f"return await ctx.mcp.{slug}.addUp({{ a: 1, b: 2 }})", f"return await ctx.mcp.{slug}.addUp(a=1, b=2)"
        )
    assert added["structuredContent"] == {"total": 3}


def test_a_wrong_language_argument_gets_a_hint(author):
    envelope = author.run_script("return 1", "return 1", language=author.select_by_language("python", "typescript"))
    assert f'language: "{author.language}"' in envelope["message"]


def test_a_dry_run_reads_its_own_writes_and_stores_nothing(author):
    key = create_unique_name("key")
    envelope = author.run_script(
        "await ctx.swarm.kv_incr(args); return (await ctx.swarm.kv_get(args)).data.value",
        'await ctx.swarm.kv_incr(**args)\nreturn (await ctx.swarm.kv_get(**args))["value"]',
        args={"key": key},
        dryRun=True,
    )
    assert (envelope["result"], [entry["status"] for entry in envelope["effects"]]) == (1, ["planned"])
    assert get_counter(author.agent, key) == 0


def test_a_corrected_script_is_resumed_and_repeats_no_write(author):
    tag = create_unique_name("tag")
    ts = """for (const n of [1, 2]) {
        await ctx.swarm.task_send({ task: `${n} ${Date.now()} ${Math.random()}`, tags: [args.tag] });
    }\n"""
    py = """for n in (1, 2):
    await ctx.swarm.task_send(task=f"{n} {time.time()} {random.random()}", tags=[args["tag"]])\n"""
    preludes, args = ("", "import random, time\n"), {"tag": tag}
    failed = author.run_script(ts + "throw new Error()", py + "raise ValueError()", *preludes, args=args)
    assert [entry["status"] for entry in failed["effects"]] == ["done", "done"]
    assert (
        author.evaluate_script(ts + "return 1", py + "return 1", *preludes, args=args, resumeFrom=failed["runId"]) == 1
    )
    assert author.agent.request_json("GET", "/api/tasks", params={"tags": tag})["total"] == 2
