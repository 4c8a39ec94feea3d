"""`ctx.db`, `ctx.caller`, `ctx.stdlib.retry` and the methods of absent features, in both languages."""

import pytest

from swarmlet.core.absent_features import find_feature_of_method
from swarmlet.server import registry
from tests.durable.support import DurableRun
from tests.errors import assert_error
from tests.harness import create_unique_name
from tests.scripts.languages.support import ScriptAuthor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["typescript", "python"])
def author(request, server):
    return ScriptAuthor(server.add_agent(isLead=True), request.param)


def save_script(author, ts, py, **fields):
    name = create_unique_name("script")
    fields |= {"name": name, "description": "A test.", "intent": "A test.", **author.build_source_fields(ts, py)}
    fields["source"] = fields["source"].replace("ctx: any", "ctx: ScriptContext")
    return name, author.agent.request("POST", "/api/scripts/upsert", fields)


def test_db_query_returns_an_object_for_each_row(author):
    name, response = save_script(
        author,
        """const sql = { sqlite: "SELECT $2 AS b, $1 AS a", postgres: "invalid" };
        const named = await ctx.db.query<{ n: number }>("SELECT :n AS n", { n: 3 });
        return [ctx.db.dialect, await ctx.db.query(sql, [1, "x"]), named, await ctx.db.query("SELECT 1 WHERE 0")];""",
        """
        sql = {"sqlite": "SELECT $2 AS b, $1 AS a", "postgres": "invalid"}
        named = await ctx.db.query("SELECT :n AS n", {"n": 3})
        return [ctx.db.dialect, await ctx.db.query(sql, [1, "x"]), named, await ctx.db.query("SELECT 1 WHERE 0")]""",
    )
    assert response.is_success, response.text
    result = author.agent.request_json("POST", "/api/scripts/run", {"name": name})["result"]
    assert result == ["sqlite", [{"b": "x", "a": 1}], [{"n": 3}], []]


@pytest.mark.parametrize(
    ("ts_call", "py_call", "code"),
    [
        ('ctx.db.query("SELECT * FROM unknown")', None, "invalid_sql"),
        ('ctx.db.query("SELECT * FROM users")', None, "feature_absent"),
        ('ctx.swarm.user_resolve({ email: "a" })', 'ctx.swarm.user_resolve(email="a")', "feature_absent"),
    ],
)
def test_a_rejected_query_or_an_absent_method_throws_with_its_code(author, ts_call, py_call, code):
    caught_code = author.evaluate_script(
        f"try {{ await {ts_call} }} catch (error) {{ return error.code }}",
        f"try:\n    await {py_call or ts_call}\nexcept RuntimeError as error:\n    return error.code",
    )
    assert caught_code == code


def test_running_or_saving_a_call_of_an_absent_feature_names_the_feature(author):
    sources = "await ctx.swarm.sheets_list()", "await ctx.swarm.sheets_list()"
    assert '"sheets"' in author.run_script(*sources)["runtimeError"]["message"]
    assert '"boards"' in author.run_script("await ctx.boards.list()", "await ctx.boards.list()")["message"]
    assert_error(save_script(author, *sources)[1].json(), "typecheck_failed", '"sheets"')


def test_no_sdk_method_is_listed_as_absent():
    assert [method for method in registry.methods if find_feature_of_method(method)] == []


def test_caller_identifies_the_agent_or_script_that_started_the_run(author, operator):
    agent = author.agent
    inner, _ = save_script(author, "return ctx.caller", "return ctx.caller", scope="global")
    call_inner = (
        f'return (await ctx.swarm.script_run({{ name: "{inner}" }})).data.result',
        f'return (await ctx.swarm.script_run(name="{inner}"))["result"]',
    )
    outer, saved = save_script(author, *call_inner)
    assert saved.is_success, saved.text
    outer_id = agent.request_json("POST", "/api/db-query", {"sql": f"SELECT id FROM scripts WHERE name = '{outer}'"})

    def run_saved(client, name):
        return client.request_json("POST", "/api/scripts/run", {"name": name})["result"]

    from_script = {"kind": "script", "agentId": agent.id}
    assert run_saved(agent, inner) == DurableRun(agent, name=inner).wait_for_output() == from_script | {"kind": "agent"}
    assert run_saved(operator, inner) is None
    assert author.evaluate_script(*call_inner) == from_script
    expected = from_script | {"scriptId": outer_id["rows"][0][0]}
    assert run_saved(agent, outer) == DurableRun(agent, name=outer).wait_for_output() == expected


RETRY_TS = """let count = 0;
const call = () => { const outcome = args.outcomes[count++];
  if (outcome === "throw") throw new Error(); return outcome; };
const retryOn = args.stopAt && ((_: unknown, attempt: number) => attempt < args.stopAt);
const result = await ctx.stdlib.retry(call, { minDelayMs: 1, ...args.options, retryOn }).catch(() => "thrown");
return [count, result];"""
RETRY_PY = """
outcomes = []
def call():
    outcomes.append(outcome := args["outcomes"][len(outcomes)])
    if outcome == "throw":
        raise ValueError
    return outcome
retry_on = args.get("stopAt") and (lambda _, attempt: attempt < args["stopAt"])
try:
    result = await ctx.stdlib.retry(call, **{"minDelayMs": 1, **args.get("options", {})}, retryOn=retry_on)
except (ValueError, TypeError):
    result = "thrown"
return [len(outcomes), result]"""
BUSY, INVALID = {"success": False, "status": 503}, {"ok": False, "status": 400}
THROTTLED = {"ok": False, "status": 429, "headers": {"retry-after": "3600"}}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"outcomes": ["throw", BUSY, 7]}, [3, 7]),
        ({"outcomes": [INVALID, 7]}, [1, INVALID]),
        ({"outcomes": ["throw"] * 5}, [4, "thrown"]),
        ({"outcomes": [BUSY] * 3, "options": {"retries": 1}}, [2, BUSY]),
        ({"outcomes": [1, 2, 3], "stopAt": 2}, [2, 2]),
        ({"outcomes": [THROTTLED, 7], "options": {"maxDelayMs": 5}}, [2, 7]),
        ({"outcomes": [THROTTLED, 7], "options": {"budgetMs": 4000}}, [1, THROTTLED]),
        ({"outcomes": [7], "options": {"retries": -1}}, [0, "thrown"]),
    ],
)
def test_retry_repeats_a_call_according_to_its_options(author, args, expected):
    assert author.evaluate_script(RETRY_TS, RETRY_PY, args=args) == expected


def test_an_aborted_signal_ends_the_retry_delay(worker):
    body = """const signal = AbortSignal.timeout(1);
    const options = { signal, minDelayMs: 1e6, maxDelayMs: 1e6, budgetMs: 1e7 };
    return await ctx.stdlib.retry(() => { throw new Error() }, options).catch((error) => error.name);"""
    assert worker.evaluate_script(body) == "TimeoutError"


def test_a_rejected_call_fails_a_script_that_uses_only_its_data(author):
    envelope = author.run_script(
        'return (await ctx.swarm.db_query({ sql: "SELECT * FROM unknown" })).data.rows ?? []',
        'return (await ctx.swarm.db_query(sql="SELECT * FROM unknown")).get("rows", [])',
    )
    assert envelope["exitCode"] == 1
    assert "`unknown`" in envelope["runtimeError"]["message"]
