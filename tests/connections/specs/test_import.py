"""Spec import and request building, without a server."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.connections.clients.request_builder import build_request
from swarmlet.connections.specs.import_main import build_catalog
from swarmlet.connections.specs.models import SpecError
from swarmlet.connections.specs.parser import parse_spec
from swarmlet.core.yaml_parser import MAX_ALIASED_VALUES
from tests.connections.support import build_content, build_parameter
from tests.errors import expect_error

BASE = "https://api.example.test"
LIST, OBJECT = ["a", "b"], {"r": 1, "g": 2}


def import_paths(paths, previous_names=None, **root):
    spec = {"openapi": "3.1.0", "paths": paths, **root}
    return build_catalog(json.dumps(spec).encode(), "openapi", previous_names or {})


def build_test_request(path, parameters, arguments, **root):
    _, plans, _ = import_paths({path: {"post": {"operationId": "it", "parameters": parameters}}}, **root)
    return build_request(plans["it"]["request"], BASE, arguments)


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected_for_list", "expected_for_object"),
    [
        ("path", "simple", False, "/a,b", "/r,1,g,2"),
        ("path", "simple", True, "/a,b", "/r=1,g=2"),
        ("path", "label", False, "/.a,b", "/.r,1,g,2"),
        ("path", "label", True, "/.a.b", "/.r=1.g=2"),
        ("path", "matrix", False, "/;c=a,b", "/;c=r,1,g,2"),
        ("path", "matrix", True, "/;c=a;c=b", "/;r=1;g=2"),
        ("query", "form", False, "/?c=a,b", "/?c=r,1,g,2"),
        ("query", "form", True, "/?c=a&c=b", "/?r=1&g=2"),
        ("query", "spaceDelimited", False, "/?c=a%20b", "/?c=r%201%20g%202"),
        ("query", "pipeDelimited", False, "/?c=a%7Cb", "/?c=r%7C1%7Cg%7C2"),
        ("query", "deepObject", True, "/?c%5B0%5D=a&c%5B1%5D=b", "/?c%5Br%5D=1&c%5Bg%5D=2"),
        ("header", "simple", True, "a,b", "r=1,g=2"),
        ("cookie", "form", False, "c=a,b", "c=r,1,g,2"),
    ],
)
def test_parameter_is_serialized_in_its_style(location, style, explode, expected_for_list, expected_for_object):
    declared = [build_parameter(location, "c", style=style, explode=explode)]
    for value, expected in ((LIST, expected_for_list), (OBJECT, expected_for_object)):
        request = build_test_request("/{c}" if location == "path" else "/", declared, {location: {"c": value}})
        assert (request.headers[0][1] if request.headers else request.url.removeprefix(BASE)) == expected


@given(st.text(min_size=1).filter(lambda text: text not in (".", "..")))
def test_any_text_round_trips_as_one_parameter_value(text):
    url = urlsplit(
        build_test_request("/a/{p}/z", [build_parameter("query", "q")], {"path": {"p": text}, "query": {"q": text}}).url
    )
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "a", text, "z"]
    assert parse_qsl(url.query) == [("q", text)]


def test_swagger_2_operations_are_converted():
    root = {"swagger": "2.0", "host": "old.example.test", "basePath": "/v1"}
    tags = {"in": "query", "name": "tags", "type": "array", "collectionFormat": "pipes"}
    field = {"in": "formData", "name": "a", "type": "string"}
    request = build_test_request("/x", [tags, field], {"query": {"tags": LIST}, "body": {"a": "1 2"}}, **root)
    assert (request.url, request.body) == (f"{BASE}/x?tags=a%7Cb", b"a=1%202")
    assert (
        build_test_request("/x", [build_parameter("body", "b", {})], {"body": OBJECT}, **root).body == b'{"r":1,"g":2}'
    )
    assert import_paths({"/x": {"get": {"summary": "X"}}}, **root)[0]["server"] == "https://old.example.test/v1"


def test_method_names_are_stable_across_refreshes():
    def import_plans(paths, before=()):
        previous_names = {plan["key"]: (name, plan["given_name"]) for name, plan in dict(before).items()}
        return import_paths(paths, previous_names)[1]

    same, unnamed = {"get": {"operationId": "list"}}, {"get": {"summary": "No id"}}
    first = import_plans({"/b": same, "/c": same, "/x-y": unnamed, "/x_y": unnamed})
    assert list(first) == ["list", "listGetC", "getXY", "getXYGetXY"]
    second = import_plans(
        {"/x.y": unnamed, "/x_y": unnamed, "/x-y": unnamed, "/a": same, "/c": same, "/b": same}, first
    )
    assert {name: second[name]["key"] for name in first} == {name: plan["key"] for name, plan in first.items()}


def test_get_and_head_are_reads_and_trace_is_unmapped():
    methods = ("get", "head", "options", "post", "put", "patch", "delete", "trace")
    report, plans, _ = import_paths({"/": {method: {"operationId": method} for method in methods}})
    assert [name for name, plan in plans.items() if plan["reads"]] == ["get", "head"]
    assert report["unmapped"] == ["TRACE /: TRACE would send a secret back"]


def test_only_a_tool_with_read_only_hint_is_a_read():
    hints = {"looks": {"readOnlyHint": True}, "changes": {"readOnlyHint": False}, "silent": None}
    tools = [{"name": name, "annotations": hint} for name, hint in hints.items()]
    _, plans, _ = build_catalog(json.dumps({"tools": tools, "warnings": []}).encode(), "mcp", {})
    assert [name for name, plan in plans.items() if plan["reads"]] == ["looks"]


def test_circular_and_unresolvable_references_are_reported():
    loop, unresolvable = {"$ref": "#/components/loop"}, {"$ref": "other.yaml#/Thing"}
    item = {"post": {"requestBody": build_content(unresolvable)}, "delete": {"parameters": [loop]}}
    report, plans, _ = import_paths({"/a": item, "/b": unresolvable}, components={"loop": loop})
    assert build_request(plans["postA"]["request"], BASE, {"body": OBJECT}).body == b'{"r":1,"g":2}'
    assert [entry.partition(":")[0] for entry in report["unmapped"]] == ["DELETE /a", "/b"]
    assert len(report["warnings"]) == 2


def test_yaml_parses_to_the_same_values_as_json():
    text = "\ufeffsince: 2024-01-31\r\n200: &a {on: no, n: 1.5, z: ~, t: true, at: 12:30}\r\nb: {<<: *a, n: 2}\r\n"
    inner = {"on": "no", "n": 1.5, "z": None, "t": True, "at": "12:30"}
    assert parse_spec(text.encode()) == {"since": "2024-01-31", "200": inner, "b": {**inner, "n": 2}}


@pytest.mark.parametrize(
    ("text", "code", "names"),
    [
        ('{"openapi": ', "invalid_json", []),
        ("a: [", "invalid_yaml", []),
        ("a: !%ED%A0%80 b", "invalid_yaml", []),
        (" \r\n", "empty_spec", []),
        ("info:\n\ttitle: x", "invalid_yaml", [r"'\ttitle: x'"]),
        ("paths:\n  /a: {get: {}}\n  /a: {put: {}}", "invalid_spec", ["`/a`", 3]),
        ("paths:\n  /a:\n    get: {summary: a}\n    get: {summary: b}", "invalid_spec", ["`get`", 4]),
        ('{"paths": {"/a": {"get": {}}, "/a": {"put": {}}}}', "invalid_spec", ["`/a`"]),
        ("a: 1\n---\nb: 2", "multiple_documents", []),
        ("a: &a [*a]", "invalid_spec", ["`*a`", 1]),
        ("openapi: 3.0.0", "no_operations", []),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "invalid_spec",
            [f"{MAX_ALIASED_VALUES:,}"],
        ),
    ],
)
def test_invalid_spec_is_rejected_with_the_cause(text, code, names):
    with expect_error(SpecError, code, *names):
        build_catalog(text.encode(), "openapi", {})
