from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.errors import assert_error
from tests.swarm.apps.support import COLUMNS, QUERIES, App, get_issue_paths


@pytest.fixture(scope="module")
def agent(each_server):
    return each_server.add_agent()


@pytest.fixture
def app(agent):
    return App(agent, queries=QUERIES)


def test_row_is_created_updated_read_and_deleted_over_rest(agent, app):
    created = agent.request("POST", app.path, {"values": {"title": "a", "votes": 2, "due": "2026-03-01T01:00+02:00"}})
    row = created.json()["row"]
    assert (created.status_code, row["status"], row["createdBy"]) == (201, "open", agent.id)
    assert row["due"] == "2026-02-28T23:00:00.000Z"
    path = f"{app.path}/{row['id']}"
    changed = agent.request_json("PATCH", path, {"values": {"status": "closed", "votes": None}})["row"]
    assert (changed["title"], changed["status"], "votes" in changed) == ("a", "closed", False)
    assert agent.request_json("GET", path)["row"] == changed
    assert agent.request_json("GET", app.path + '?filter={"status":"closed"}&sort=due:desc') == {
        "rows": [changed],
        "total": 1,
    }
    assert app.list_rows(filter={"status": "open"})["total"] == 0
    assert agent.request("GET", f"{App(agent).path}/{row['id']}").status_code == 404
    agent.request_json("DELETE", path)
    assert app.list_rows(offset=1) == app.list_rows(filter={"status": "closed"}) == {"rows": [], "total": 0}
    assert (
        agent.call_tool_expecting_error("app-update-row", appId=app.id, model="bug", id=row["id"], values={})["code"]
        == "not_found"
    )


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [
        ("title", None, "required"),
        ("title", 1, "string"),
        ("title", "a\0", "NUL"),
        ("status", "opne", "`open`"),
        ("votes", True, "number"),
        ("urgent", 1, "true"),
        ("due", "2026-02-30", "ISO"),
        ("due", "01/02/2026", "ISO"),
        ("vots", 1, "`votes`"),
        ("id", "a", "updatedBy"),
    ],
)
def test_one_invalid_value_rejects_the_whole_batch(agent, app, column, value, named):
    rows = [{"values": {"title": "a"}}, {"values": {"title": "b", column: value}}]
    error = agent.call_tool_expecting_error("app-create-rows", appId=app.id, model="bug", rows=rows)
    assert get_issue_paths(error) == [f"rows.1.values.{column}"]
    assert_error(error, "invalid_row", named)
    assert app.list_rows()["total"] == 0


def test_row_above_the_size_limit_is_rejected(agent, app):
    assert_error(agent.request("POST", app.path, {"values": {"title": "a" * 50_000}}).json(), "invalid_row", "49,152")


def test_named_query_sets_has_more_when_rows_exceed_its_limit(agent, app):
    app.create_rows(
        {"title": "a"}, {"title": "b", "votes": 9}, {"title": "c", "votes": 10}, {"title": "d", "status": "closed"}
    )
    pages = [agent.call_tool("app-query", appId=app.id, query="open", offset=offset) for offset in (0, 2)]
    summaries = [([row["title"] for row in page["rows"]], page["count"], page["hasMore"]) for page in pages]
    assert summaries == [(["c", "b"], 2, True), (["a"], 1, False)]


def test_missing_invalid_and_unknown_query_parameters_are_rejected(agent, app):
    app.create_rows({"title": "a", "votes": 9}, {"title": "b"})
    query = {"appId": app.id, "query": "byVotes"}
    assert [agent.call_tool("app-query", **query, params={"votes": votes})["count"] for votes in (9, "9", 1)] == [
        1,
        1,
        0,
    ]
    assert agent.call_tool_expecting_error("app-query", **query)["missingParams"] == ["votes"]
    assert get_issue_paths(agent.call_tool_expecting_error("app-query", **query, params={"votes": "many"})) == [
        "params.votes"
    ]
    assert get_issue_paths(agent.call_tool_expecting_error("app-query", **query, params={"votes": 9, "more": 1})) == [
        "params.more"
    ]
    assert_error(
        agent.call_tool_expecting_error("app-query", appId=app.id, query="byVote"), "unknown_query", "`byVotes`"
    )


def test_concurrent_updates_of_one_row_are_all_applied(agent):
    columns = {f"c{number}": {"kind": "number", "index": True} for number in range(8)}
    app = App(agent, columns)
    (row,) = app.create_rows({})
    with ThreadPoolExecutor(8) as threads:
        list(
            threads.map(
                lambda name: agent.request_json("PATCH", f"{app.path}/{row['id']}", {"values": {name: 1}}), columns
            )
        )
    assert app.list_rows(filter=dict.fromkeys(columns, 1))["total"] == 1


LONG_PREFIX = "x" * 200
VALUES = {
    "title": ["", "a", "B", "é", "😀", "'\"\\%", f"{LONG_PREFIX}b", f"{LONG_PREFIX}a"],
    "status": ["open", "closed"],
    "votes": [-1, 0, 0.1 + 0.2, 0.3, 2, 10, 1e300, 2**53 - 1],
    "urgent": [True, False],
    "due": ["2026-01-01", "2026-01-01T10:00:00.000Z", "1999-12-31"],
}
VALUE_STRATEGIES = {name: st.sampled_from(values) for name, values in VALUES.items()}


@settings(max_examples=20)
@given(
    rows=st.lists(st.fixed_dictionaries({}, optional=VALUE_STRATEGIES), min_size=6, max_size=20),
    indexed=st.sets(st.sampled_from(list(VALUES))),
    data=st.data(),
)
def test_filter_sort_and_pagination_match_python_for_any_set_of_indexes(agent, rows, indexed, data):
    columns = {name: {"kind": column["kind"], "enum": column.get("enum")} for name, column in COLUMNS.items()}
    app = App(agent, columns)
    stored = app.create_rows(*rows[:3])
    agent.call_tool(
        "app-upsert",
        **app.build_upsert_arguments({name: {**columns[name], "index": name in indexed} for name in columns}),
    )
    stored += app.create_rows(*rows[3:])
    for sort_column in [*VALUES, "createdAt"]:
        names = data.draw(st.sets(st.sampled_from(list(VALUES)), max_size=2))
        filters = {name: value for name, value in data.draw(st.sampled_from(rows)).items() if name in names}
        direction, offset, limit = data.draw(st.tuples(st.sampled_from([1, -1]), st.integers(0, 6), st.integers(1, 9)))
        matching = [row for row in stored if filters.items() <= row.items()]
        ordered = sorted((row for row in matching if sort_column in row), key=lambda row: row[sort_column])[::direction]
        ordered += [row for row in matching if sort_column not in row][::direction]
        page = app.list_rows(
            filter=filters, sort=f"{sort_column}:{'asc' if direction == 1 else 'desc'}", offset=offset, limit=limit
        )
        assert page == {"rows": ordered[offset : offset + limit], "total": len(matching)}


@pytest.mark.slow
def test_the_row_methods_of_agent_swarm_are_typed_and_change_rows(worker):
    app = App(worker)
    source = """export default async function (_args: unknown, { swarm }: ScriptContext) {
      const model = { appId: "APP_ID", model: "bug" } as const;
      const rowId = (await swarm.app_row_create({ ...model, values: { title: "a" } })).data.row.id;
      await swarm.app_rows_create({ ...model, rows: [1, 1, 1, 2].map((votes) => ({ title: "b", votes })) });
      await swarm.app_row_patch({ ...model, rowId, values: { votes: 7 } });
      const { votes } = (await swarm.app_row_get({ ...model, rowId })).data.row;
      const { ok } = (await swarm.app_row_delete({ ...model, rowId })).data;
      const { deleted, hasMore } = (await swarm.app_rows_delete({ ...model, equals: { votes: 1 }, limit: 2 })).data;
      return [votes, ok, deleted, hasMore, (await swarm.app_rows_list({ ...model, equals: { votes: 1 } })).data.total];
    }"""
    worker.call_tool("script-upsert", name="rows", source=source.replace("APP_ID", app.id))
    assert worker.call_tool("script-run", name="rows")["data"]["result"] == [7, True, 2, True, 1]
    assert (app.list_values("votes"), app.list_rows(limit=1)["total"]) == ([1, 2], 2)


@pytest.mark.parametrize(("equals", "code"), [({}, "invalid_arguments"), ({"vots": 1}, "invalid_filter")])
def test_a_bulk_deletion_with_an_empty_or_unknown_filter_is_rejected(worker, equals, code):
    app = App(worker)
    app.create_rows({"title": "a"})
    assert worker.request("POST", f"{app.path}/delete", {"equals": equals}).json()["code"] == code
    assert app.list_values("title") == ["a"]
