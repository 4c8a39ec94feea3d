import pytest

from tests.swarm.apps.support import COLUMNS, QUERIES, App

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def app(server):
    return App(server.add_agent(), queries=QUERIES)


def upsert_script(app, body):
    prelude = f'const {{ swarm }} = ctx, appId = "{app.id}", bug = {{ appId, model: "bug" }} as const;'
    source = f"export default async function (args: any, ctx: ScriptContext) {{\n{prelude}\n{body}\n}}"
    return app.agent.request("POST", "/api/scripts/upsert", {"name": "typed", "source": source}).json()


def test_script_that_uses_every_app_method_type_checks_and_runs(app):
    body = """
    const { row } = (await swarm.app_createRow({ ...bug, values: { title: "a", votes: 1 } })).data;
    const [second] = (await swarm.app_createRows({ ...bug, rows: [{ values: { title: "b" } }] })).data.rows;
    await swarm.app_updateRow({ ...bug, rowId: row.id, values: { votes: 2, due: null } });
    await swarm.app_deleteRow({ ...bug, id: second.id });
    const votes: number | undefined = (await swarm.app_getRow({ ...bug, rowId: row.id })).data.row.votes;
    const { total } = (await swarm.app_listRows({ ...bug, filter: { status: "open" }, sort: "votes:desc" })).data;
    const result = await swarm.app_query({ appId, query: "byVotes", params: { votes: 2 } });
    const status: "open" | "closed" = result.data.rows[0].status;
    return [votes, total, status, result.data.count];"""
    assert "version" in upsert_script(app, body)
    assert app.agent.call_tool("script-run", name="typed")["data"]["result"] == [2, 1, "open", 1]


@pytest.mark.parametrize(
    "body",
    [
        'return (await swarm.app_query({ appId: args.id, query: "any", params: args })).data.rows[0].anything;',
        "return (await swarm.app_query({ appId, query: args.query as string })).data.rows[0].anything;",
        'return (await swarm.app_query({ appId: "not-yet", query: "any" })).data.rows[0].anything;',
        'return ((await swarm.app_query({ appId, query: "open" })).data.rows ?? []) as { own: number }[];',
        'return (await swarm.app_query({ appId, query: args.a ? "open" : "byVotes" })).data.rows[0].title;',
        'await swarm.app_createRow({ ...bug, values: { title: "a", status: args.status as string } });',
        'await swarm.app_listRows({ appId: args.id, model: args.model, filter: { a: 1 }, sort: "a" });',
        'const row: import("swarm-sdk").AppRow<typeof appId, "bug"> = args; return row.title.length;',
    ],
)
def test_valid_or_dynamically_typed_call_passes_the_type_check(app, body):
    assert upsert_script(app, body).get("diagnostics") is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('(await swarm.app_query({ appId, query: "open" })).data.rows[0].titel;', "'title'"),
        ('(await swarm.app_query({ appId, query: "open" })).data.rows[0].votes.toFixed();', "possibly 'undefined'"),
        ('(await swarm.app_query({ appId, query: "open" })).data.rows[0].status === "done";', "no overlap"),
        ('await swarm.app_query({ appId, query: "byVote" });', "'byVotes'"),
        ('await swarm.app_query({ appId, query: "byVotes" });', "'params'"),
        ('await swarm.app_query({ appId, query: "byVotes", params: { votes: true } });', "'number'"),
        ('await swarm.app_createRow({ appId, model: "bugs", values: {} });', "'\"bug\"'"),
        ("await swarm.app_createRow({ ...bug, values: { votes: 1 } });", "'title'"),
        ('await swarm.app_updateRow({ ...bug, id: "a", values: { vots: 1 } });', "'votes'"),
        ('await swarm.app_listRows({ ...bug, sort: "vots:desc" });', "'votes:desc'"),
    ],
)
def test_invalid_call_fails_the_type_check_with_its_cause(app, body, cause):
    (diagnostic,) = upsert_script(app, body)["structured"]
    assert diagnostic["line"] == 3
    assert cause in diagnostic["message"]


def test_types_are_updated_when_the_definition_changes(each_server):
    app = App(each_server.add_agent())
    body = "return (await swarm.app_listRows(bug)).data.rows[0].owner;"
    assert upsert_script(app, body)["code"] == "typecheck_failed"
    app.agent.call_tool("app-upsert", **app.build_upsert_arguments({**COLUMNS, "owner": {"kind": "string"}}))
    assert upsert_script(app, body)["version"] == 1


def test_types_can_be_filtered_by_topic_method_or_app(app):
    other = App(app.agent)

    def find_declarations(**filters):
        text = app.agent.call_tool("script-query-types", **filters)["data"]["sdkTypes"]
        return [part in text for part in (f'"{app.id}": {{', f'"{other.id}": {{', "app_query<", "kv_get")]

    assert find_declarations() == [True, True, True, True]
    assert find_declarations(topics=["apps"]) == find_declarations(methods=["app_query"]) == [True, True, True, False]
    assert find_declarations(topics=[app.id]) == [True, False, True, False]
    assert find_declarations(topics=["kv"]) == [False, False, False, True]
