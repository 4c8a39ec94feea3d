import re
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swarmlet.core.errors import InvalidError
from swarmlet.core.features import Feature, Registry
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import ENVELOPE, Access, Shape, operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.schemas import get_json_schema
from swarmlet.scripts.types.declarations import Declarations
from swarmlet.server import registry
from tests.errors import expect_error

pytestmark = pytest.mark.slow

declarations = Declarations(registry)


def list_sdk_methods(text):
    sdk = text.partition("export interface SwarmSdk {")[2].partition("\n}")[0]
    return re.findall(r"^  (\w+)[<(]", sdk, re.MULTILINE)


def test_every_method_is_declared():
    assert list_sdk_methods(declarations.build_typescript()) == list(registry.methods)


def test_only_generic_types_are_given_a_type_argument():
    text = declarations.build_typescript()
    assert [name for name in re.findall(r"export type (\w+) =", text) if re.search(rf"\b{name}<", text)] == []


def test_no_two_models_share_a_name():
    fields = {}
    for declared in registry.methods.values():
        result = get_json_schema(declared.result, "serialization")
        models = {result.get("title"): result, **result.get("$defs", {})}
        for name, model in [*models.items(), *get_json_schema(declared.arguments).get("$defs", {}).items()]:
            assert fields.setdefault(name, model.get("properties")) == model.get("properties"), name


@pytest.mark.parametrize("name", ["task_send", "send-task", "taskSend", "ctx.swarm.task_send"])
def test_method_selection_includes_only_its_types(name):
    text = declarations.build_typescript([name])
    assert list_sdk_methods(text) == ["task_send"]
    assert "export type SentTask " in text
    assert "KvEntry" not in text


@pytest.mark.parametrize("topic", ["task", "tasks", "Tasks"])
def test_topic_selects_all_of_its_methods(topic):
    assert list_sdk_methods(declarations.build_typescript([topic])) == [
        name for name in registry.methods if name.startswith("task_")
    ]


def test_unknown_name_error_suggests_the_closest():
    with expect_error(InvalidError, "invalid_request", "`kv_get`", "kv"):
        declarations.build_typescript(["kv", "kv_gte"])


@settings(max_examples=15)
@example([])
@given(st.lists(st.sampled_from(list(registry.methods)), max_size=3))
def test_any_selection_compiles_by_itself(sync_checker, only):
    assert sync_checker.list_errors(declarations.build_typescript(only) + "export default function () {}") == []


class Leaf(Result):
    payload: Any
    parent: Leaf | None = None


class Tree(Result):
    """Ends a comment: */"""

    kind: Literal["oak"]
    leaves: list[Leaf]
    rows: list[list[Any]]
    counts: dict[str, int | None]
    mixed: list[int | str]


class TreeArguments(Arguments):
    aliases: ClassVar = {"title": "name", "tree-size": "size"}

    name: str
    size: int = 1
    extra: Any = None


def grow(call: Any, args: TreeArguments, tx: Any) -> Tree:
    """Grow one."""


TREE = Tree(kind="oak", leaves=[Leaf(payload=1)], rows=[[None]], counts={"a": None}, mixed=[1, "a"])
RESPONSE_LAYOUTS = [
    {},
    {"mcp_result_key": "tree"},
    {"mcp_result_key": "tree", "mcp_top_level_keys": ("leaves", "kind")},
    {"mcp_result_key": ENVELOPE},
]


def test_declared_result_type_matches_the_runtime_value(create_checker):
    operations = {
        f"op{index}": operation(
            "GET /api/trees",
            name="grow",
            topic="types",
            access=Access.READ,
            sdk={f"{shape.name}{index}": shape for shape in Shape},
            **layout,
        )(grow)
        for index, layout in enumerate(RESPONSE_LAYOUTS)
    }
    trees = Registry([Feature(operations=list(operations.values()))])
    sync_checker = create_checker(Declarations(trees))
    for method, declared in trees.methods.items():
        shape = declared.sdk[method]
        value = OperationResponse.from_result(declared, TREE).to_sdk_result(shape, SimpleNamespace(agent_id="a"))
        if shape is not Shape.BARE:
            value["data"]["error"] = ""
        call = f"const res = await ctx.swarm.{method}<number>({{ title: 'a', 'tree-size': 2, extra: 'x' }});"
        assert (
            sync_checker.list_entry_errors(f"{call} const actual: typeof res = {orjson.dumps(value).decode()};") == []
        )
        invalid_value = orjson.dumps(value).decode().replace('"payload":1', '"payload":"1"')
        assert sync_checker.list_entry_errors(f"{call} const actual: typeof res = {invalid_value};")
