import uuid

import pytest

from tests.errors import assert_names
from tests.swarm.apps.support import COLUMNS, App, get_issue_paths

MODELS = {"bug": {"columns": COLUMNS}}


@pytest.fixture(scope="module")
def agent(each_server):
    return each_server.add_agent()


def test_ignored_parts_are_stored_and_update_preserves_omitted_fields(worker, other):
    definition = {"models": MODELS, "pages": {"main": {"root": "a", "elements": {}}}, "defaultPage": "main"}
    created = worker.request("POST", "/api/apps", {"name": "Bugs", "description": "Ours", "definition": definition})
    app_id = created.json()["app"]["id"]
    assert created.status_code == 201
    assert other.call_tool("app-upsert", appId=app_id, name="Faults")["url"].endswith(f"/api/apps/{app_id}")
    app = other.call_tool("app-get", appId=app_id)["app"]
    assert (app["name"], app["description"], app["definition"]) == ("Faults", "Ours", definition)
    assert app_id in [app["id"] for app in other.call_tool("app-list")["apps"]]
    assert (
        other.call_tool_expecting_error("app-upsert", appId=str(uuid.uuid4()), name="a", definition=definition)["code"]
        == "unknown_app"
    )


def define_columns(**fields):
    return {"models": {"bug": {"columns": fields}}}


def define_query(**fields):
    return {"models": MODELS, "queries": {"q": {"model": "bug", **fields}}}


@pytest.mark.parametrize(
    ("definition", "path"),
    [
        ({}, "models"),
        ({"models": MODELS, "querys": {}}, "querys"),
        (define_columns(), "models.bug.columns"),
        (define_columns(**{f"c{number}": {"kind": "date"} for number in range(41)}), "models.bug.columns"),
        (define_columns(**{"a'b": {"kind": "date"}}), "models.bug.columns.a'b"),
        (define_columns(**{"a\n": {"kind": "date"}}), "models.bug.columns.a\n"),
        (define_columns(id={"kind": "string"}), "models.bug.columns.id"),
        (define_columns(a={"kind": "text"}), "models.bug.columns.a.kind"),
        (define_columns(a={"kind": "enum"}), "models.bug.columns.a"),
        (define_columns(a={"kind": "number", "default": "1"}), "models.bug.columns.a"),
        (define_query(model="bugs"), "queries.q.model"),
        (define_query(filter={"state": "open"}), "queries.q.filter.state"),
        (define_query(filter={"status": "gone"}), "queries.q.filter.status"),
        (define_query(filter={"votes": {"$gt": 1}}), "queries.q.filter.votes"),
        (define_query(sort={"column": "age"}), "queries.q.sort.column"),
        (define_query(limit=1001), "queries.q.limit"),
    ],
)
def test_invalid_definition_error_names_the_path(worker, definition, path):
    assert get_issue_paths(worker.call_tool_expecting_error("app-upsert", name="a", definition=definition)) == [path]


def test_removed_columns_and_models_regain_their_values_when_added_again(agent):
    app = App(agent)
    (row,) = app.create_rows({"title": "a", "status": "closed", "urgent": True})
    fewer_columns = {"title": COLUMNS["title"], "urgent": {"kind": "boolean", "hidden": True}}
    assert agent.call_tool("app-upsert", **app.build_upsert_arguments(fewer_columns))["setAside"][:3] == [
        "bug.status",
        "bug.votes",
        "bug.urgent",
    ]
    assert "status" not in agent.request_json("PATCH", f"{app.path}/{row['id']}", {"values": {"title": "b"}})["row"]
    app.create_rows({"title": "c"})
    assert agent.call_tool("app-upsert", appId=app.id, definition={"models": {}})["setAside"] == ["bug"]
    assert agent.request("GET", app.path).status_code == 404
    assert_names(
        agent.call_tool_expecting_error("app-upsert", **app.build_upsert_arguments({"urgent": {"kind": "number"}}))[
            "error"
        ],
        "models.bug.columns.urgent",
        "true",
    )
    agent.call_tool("app-upsert", **app.build_upsert_arguments(COLUMNS))
    assert app.list_values("urgent") == [True, None]
    assert [app.list_values("title", filter={"status": status}) for status in ("closed", "open")] == [["b"], ["c"]]


@pytest.mark.parametrize(
    ("name", "changed", "names"),
    [
        ("status", {"kind": "enum", "enum": ["open"]}, ['"closed"']),
        ("votes", {"kind": "string"}, [3]),
        ("title", {"kind": "date"}, ["2026-01-01T09:00:00.000Z"]),
        ("due", {"kind": "date", "required": True}, [1, "`default`"]),
        ("owner", {"kind": "string", "required": True}, [1, "`default`"]),
    ],
)
def test_definition_that_is_incompatible_with_stored_rows_is_rejected_atomically(agent, name, changed, names):
    app = App(agent)
    rows = app.create_rows({"title": "2026-01-01T10:00+01:00", "status": "closed", "votes": 3})
    error = agent.call_tool_expecting_error(
        "app-upsert", **app.build_upsert_arguments({"new": {"kind": "number", "default": 1}, **COLUMNS, name: changed})
    )
    assert get_issue_paths(error) == [f"models.bug.columns.{name}"]
    assert_names(error["error"], *names)
    agent.call_tool("app-upsert", **app.build_upsert_arguments({**COLUMNS, "new": {"kind": "number"}}))
    assert app.list_rows()["rows"] == rows


def test_default_backfills_a_new_or_newly_required_column(agent):
    app = App(agent, {"tag": {"kind": "string", "index": True}})
    app.create_rows({}, {"tag": "b"})
    columns = {
        "tag": {"kind": "enum", "enum": ["a", "b"], "index": True, "required": True, "default": "a"},
        "note": {"kind": "string", "default": '"%s}'},
    }
    agent.call_tool("app-upsert", **app.build_upsert_arguments(columns))
    assert app.list_values("tag", sort="tag:desc") == ["b", "a"]
    assert app.list_values("note") == ['"%s}'] * 2


def test_only_the_creator_or_a_lead_deletes_an_app_and_its_rows(agent):
    app = App(agent)
    app.create_rows({"title": "a"})
    assert agent.server.add_agent().call_tool_expecting_error("app-delete", appId=app.id)["code"] == "forbidden"
    agent.call_tool("app-delete", appId=app.id)
    agent.call_tool("app-upsert", name="Again", **app.build_upsert_arguments(COLUMNS))
    app.create_rows({"title": "b"})
    assert app.list_values("title") == app.list_values("title", filter={"status": "open"}) == ["b"]
