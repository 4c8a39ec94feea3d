"""The Python stubs for connections and apps."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.connections.specs.client_stub import emit_client_class
from swarmlet.connections.specs.document import SpecDocument
from swarmlet.connections.specs.schema_converter import SchemaConverter
from tests.connections.mock_http_server import MockHttpServer
from tests.connections.mock_mcp_server import MockMcpServer
from tests.connections.support import PetApi, register_connection
from tests.harness import create_unique_name
from tests.scripts.languages.support import build_python_script
from tests.swarm.apps.support import QUERIES, App


@pytest.fixture(scope="module")
def lead(server):
    return server.add_agent(isLead=True)


def list_error_lines(agent, body, name=None):
    script = {"name": name or create_unique_name("script"), "source": build_python_script(body), "language": "python"}
    response = agent.request("POST", "/api/scripts/upsert", script).json()
    assert "version" in response or response.get("structured"), response
    return [entry["line"] - 1 for entry in response.get("structured", ())]


def get_stubs(agent, **filters):
    return agent.call_tool("script-query-types", language="python", **filters)["data"]["sdkTypes"]


def test_openapi_calls_are_checked_against_the_spec(lead):
    with MockHttpServer() as remote:
        api = PetApi(lead, remote)
        valid_body = f"""api, body = ctx.api.{api.slug}, {{"name": "Rex", "friends": []}}
pet = await api.petsGet(path={{"id": 7}}, query={{"per_page": 5}})
await api.addPet(body=body)
await api.putPhotos(body={{"photo": b"x"}})
await api.petsGet({{"path": {{"id": "8"}}}}, {{"raw": True}})
return [pet["friends"][0]["name"].upper(), range(pet["id"]).stop]"""
        invalid_body = (
            valid_body.replace('["name"]', '["nmae"]').replace("body=body", "bdoy=body").replace("putPhotos", "putFoto")
        )
        assert (
            list_error_lines(lead, valid_body, name := create_unique_name("pets")),
            list_error_lines(lead, invalid_body),
        ) == ([], [3, 4, 6])
        assert "per_page: NotRequired[" in get_stubs(lead, topics=[api.slug])
        del api.spec["paths"]["/photos"]
        assert [entry["name"] for entry in api.run_action("refresh")["brokenScripts"]] == [name]


def test_mcp_and_graphql_calls_are_type_checked(lead):
    with MockMcpServer() as notes, MockHttpServer() as remote:
        tools, graph = register_connection(lead, "mcp", notes.url), register_connection(lead, "graphql", remote.url)
    valid_body = f"""await ctx.api.{graph}.graphql("{{ a }}", {{"n": 1}})
added = await ctx.mcp.{tools}.addUp(a=1, b=2)
return added["structuredContent"]["total"]"""
    assert list_error_lines(lead, valid_body) == []
    assert list_error_lines(lead, valid_body.replace("total", "sum").replace("graphql", "query")) == [1, 3]
    assert list_error_lines(lead, valid_body.replace("b=2", 'b="two"')) == [2]


def test_app_rows_are_checked_against_their_model(lead):
    app = App(lead, queries=QUERIES)
    valid_body = f"""made = await ctx.swarm.app_createRow(appId="{app.id}", model="bug", values={{"title": "a"}})
page = await ctx.swarm.app_listRows(appId="{app.id}", model="bug")
found = await ctx.swarm.app_query(appId="{app.id}", query="open")
made["row"]["title"].upper()
page["rows"][0]["title"].upper()
found["rows"][0]["title"].upper()
return (await ctx.swarm.app_listRows(appId=args["app"], model="bug"))["rows"][0]["anything"]"""
    assert (
        list_error_lines(lead, valid_body),
        list_error_lines(lead, valid_body.replace('["title"]', '["titel"]')),
    ) == ([], [4, 5, 6])
    assert "status: Literal['open', 'closed']" in get_stubs(lead, topics=[app.id])


KEYS = st.sampled_from(["a", "list", "self", "class", "x-y", "}", '"', "é", "readonly", "*/", "[key: string]"])
SCHEMAS = st.recursive(
    st.sampled_from(["string", "integer", "boolean", "null", "object", "file"]).map(lambda kind: {"type": kind})
    | st.fixed_dictionaries({"enum": st.lists(KEYS | st.integers(-2, 2) | st.floats(1e-9, 1) | st.none())})
    | st.just({"$ref": "#/$defs/Own"}),
    lambda inner: (
        st.fixed_dictionaries(
            {"properties": st.dictionaries(KEYS, inner), "required": st.lists(KEYS), "description": KEYS},
            optional={"additionalProperties": inner, "nullable": st.booleans()},
        )
        | st.fixed_dictionaries({"items": inner})
        | st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner))
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(SCHEMAS, SCHEMAS)
def test_any_schema_gives_a_stub_that_parses(schema, recursive_schema):
    document, converter = SpecDocument({"$defs": {"Own": recursive_schema}}), SchemaConverter()
    arguments, result = (converter.convert_schema(document, schema, is_input) for is_input in (True, False))
    operations = {"call": converter.declare_method("ScriptMcpMethod", arguments, result, None)}
    types = {"operations": operations, "named": converter.declare_named_types()}
    ast.parse(emit_client_class("Tools", types, ["call"], 9000, is_mcp=True, is_complete=True))
