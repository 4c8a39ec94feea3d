"""OpenAPI 3.2 constructs, multipart part types, and operations that cannot be mapped."""

import email
import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.connections.clients.arguments import FileArgument
from swarmlet.connections.clients.request_builder import build_request
from swarmlet.connections.specs.models import FORM, JSON, MULTIPART
from swarmlet.core.errors import ArgumentsError
from tests.connections.specs.test_import import BASE, build_test_request, import_paths
from tests.connections.support import TEXT, build_content, build_parameter, build_typed_script, generate_slug
from tests.harness import create_unique_name

FILTER_SCHEMA = {"type": "object", "properties": {"state": TEXT, "tag": {"type": "array", "items": TEXT}}}
LIST_SCHEMA = {"type": "array", "items": TEXT}


def declare_querystring(media=FORM, schema=FILTER_SCHEMA):
    return {"in": "querystring", "name": "filter", "required": True, **build_content(schema, media)}


def declare_multipart(encoding):
    return {"content": {MULTIPART: {"schema": {"properties": {"part": {}}}, "encoding": {"part": encoding}}}}


def build_multipart_request(content_type, value):
    _, plans, _ = import_paths({"/": {"post": {"requestBody": declare_multipart({"contentType": content_type})}}})
    return build_request(plans["post"]["request"], BASE, {"body": {"part": value}})


def test_openapi_3_2_operations_are_typed_and_sent_as_declared(lead, worker, remote):
    item = {
        "delete": {"operationId": "purge", "parameters": [declare_querystring()]},
        "query": {"operationId": "search", "requestBody": {"content": {JSON: {"$ref": "#/components/mediaTypes/F"}}}},
        "additionalOperations": {"COPY": {"operationId": "copy"}},
        "put": {"operationId": "replace", "parameters": [{"$ref": "shared.yaml#/Filter"}]},
    }
    components = {"mediaTypes": {"F": {"schema": FILTER_SCHEMA}}}
    spec = {"openapi": "3.2.0", "servers": [{"url": remote.url}], "paths": {"/jobs": item}, "components": components}
    slug, name = generate_slug(), create_unique_name("jobs")
    registered = lead.call_tool(
        "script-connections", action="upsert-openapi", slug=slug, openapiSpecJson=json.dumps(spec)
    )
    assert [entry.partition(":")[0] for entry in registered["unmapped"]] == ["PUT /jobs"]

    body = f"""const api = ctx.api.{slug};
        await api.purge({{ querystring: {{ state: "a&b", tag: ["x", "y"] }} }});
        await api.search({{ body: {{ state: "done" }} }});
        await api.copy();
        return [Object.keys(api), await api.purge({{}} as any).catch((error) => error.message)];"""
    worker.call_tool("script-upsert", name=name, source=build_typed_script(body))
    method_names, error_message = worker.call_tool("script-run", name=name)["data"]["result"]
    assert method_names == ["purge", "search", "copy"]
    assert "`querystring`" in error_message
    assert [(request.method, request.target, request.body) for request in remote.requests] == [
        ("DELETE", "/jobs?state=a%26b&tag=x&tag=y", b""),
        ("QUERY", "/jobs", b'{"state":"done"}'),
        ("COPY", "/jobs", b""),
    ]
    misspelled = build_typed_script(f"await ctx.api.{slug}.search({{ body: {{ colour: 'red' }} }})")
    assert "colour" in json.dumps(
        worker.call_tool_expecting_error("script-upsert", name=create_unique_name("jobs"), source=misspelled)
    )


def test_query_is_a_read_and_an_additional_operation_is_a_write():
    item = {"query": {"operationId": "search"}, "additionalOperations": {"COPY": {"operationId": "copy"}}}
    assert {name: plan["reads"] for name, plan in import_paths({"/": item})[1].items()} == {
        "search": True,
        "copy": False,
    }


@pytest.mark.parametrize(
    ("media", "value", "expected"),
    [
        (JSON, {"state": "a b"}, "%7B%22state%22%3A%22a%20b%22%7D"),
        ("application/jsonpath", "$.a[1]", "%24.a%5B1%5D"),
        (FORM, "state=a%20b#&tag=x", "state=a%20b%23&tag=x"),
    ],
)
def test_querystring_is_serialized_by_its_media_type(media, value, expected):
    assert build_test_request("/", [declare_querystring(media)], {"querystring": value}).url == f"{BASE}/?{expected}"


@given(st.text(min_size=1))
def test_querystring_field_round_trips(text):
    request = build_test_request("/", [declare_querystring()], {"querystring": {"state": text}})
    assert parse_qsl(urlsplit(request.url).query) == [("state", text)]


@pytest.mark.parametrize(
    ("declaration", "arguments", "expected_name"),
    [
        (declare_querystring(), {"querystring": {}}, "`querystring`"),
        (declare_querystring(), {"querystring": {"state": None}}, "`querystring`"),
        (declare_querystring(), {"querystring": {"colour": "red"}}, "`colour`"),
        (declare_querystring(), {"query": {"state": "done"}}, "querystring: { state"),
        (build_parameter("query", "ids", LIST_SCHEMA, required=True), {"query": {"ids": []}}, "`query.ids`"),
        (build_parameter("cookie", "id", style="cookie"), {"cookie": {"id": "1; admin=1"}}, "`cookie`"),
    ],
)
def test_filter_that_would_not_arrive_intact_is_rejected(declaration, arguments, expected_name):
    with pytest.raises(ArgumentsError, match=expected_name):
        build_test_request("/", [declaration], arguments)


def test_cookie_style_is_not_percent_encoded():
    request = build_test_request("/", [build_parameter("cookie", "id", style="cookie")], {"cookie": {"id": "a/b=="}})
    assert request.headers == [("cookie", "id=a/b==")]


@pytest.mark.parametrize(
    ("item", "expected_name"),
    [
        ({"delete": {"parameters": [build_parameter("matrix", "filter")]}}, "`filter`"),
        ({"delete": {"parameters": [build_parameter("body", "payload")]}}, "`payload`"),
        ({"delete": {"parameters": [{"in": "query"}]}}, "`name`"),
        ({"delete": {"parameters": [build_parameter("path", "id")]}}, "`id`"),
        ({"delete": {"parameters": [build_parameter("query", "ids", LIST_SCHEMA, style="matrix")]}}, "`matrix`"),
        (
            {"delete": {"parameters": [{"in": "query", "name": "q", **build_content(FILTER_SCHEMA, "text/xml")}]}},
            "text/xml",
        ),
        ({"delete": {"parameters": [declare_querystring(), build_parameter("query", "page")]}}, "`filter`"),
        ({"delete": {"servers": [{"url": "https://{region}.example.test"}]}}, "{region}"),
        ({"post": {"requestBody": {"$ref": "shared.yaml#/Body"}}}, "request body"),
        ({"post": {"requestBody": build_content({}, "multipart/mixed")}}, "multipart/mixed"),
        ({"post": {"requestBody": declare_multipart({"headers": {"X-Sum": {"required": True}}})}}, "`X-Sum`"),
        ({"post": {"requestBody": declare_multipart({"itemEncoding": {}})}}, "`itemEncoding`"),
        ({"additionalOperations": {"CONNECT": {"summary": "Tunnel"}}}, "CONNECT"),
        ({"DELETE": {"summary": "Upper case"}}, "`DELETE`"),
    ],
)
def test_operation_with_an_unsupported_part_is_unmapped(item, expected_name):
    paths = {"/jobs/:id": item, "/health": {"get": {"operationId": "check"}}}
    report, plans, _ = import_paths(paths, servers=[{"url": BASE}])
    assert list(plans) == ["check"]
    (entry,) = report["unmapped"]
    assert expected_name in entry


def test_scalar_parameter_with_an_invalid_style_is_sent_in_the_default_style():
    assert (
        build_test_request("/", [build_parameter("query", "q", style="simple")], {"query": {"q": "a"}}).url
        == f"{BASE}/?q=a"
    )


@pytest.mark.parametrize(
    ("content_type", "value", "expected_type", "expected_content"),
    [
        ("image/webp", FileArgument(b"A"), "image/webp", b"A"),
        ("image/png, image/jpeg", FileArgument(b"A", "a.jpg"), "image/jpeg", b"A"),
        ("image/*", FileArgument(b"A", None, "image/gif"), "image/gif", b"A"),
        ("image/*", FileArgument(b"A"), "application/octet-stream", b"A"),
        (JSON, "[1]", JSON, b"[1]"),
        ("application/ld+json", {"a": 1}, "application/ld+json", b'{"a":1}'),
    ],
)
def test_multipart_part_has_the_declared_content_type(content_type, value, expected_type, expected_content):
    request = build_multipart_request(content_type, value)
    header = f"Content-Type: {dict(request.headers)['content-type']}\r\n\r\n"
    (part,) = email.message_from_bytes(header.encode() + request.body).get_payload()
    assert (part["content-type"], part.get_payload(decode=True)) == (expected_type, expected_content)


def test_object_for_an_xml_part_is_rejected():
    with pytest.raises(ArgumentsError, match=r"`body\.part`"):
        build_multipart_request("application/xml", {"a": 1})
