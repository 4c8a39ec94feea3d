"""The type check of a Python script when it is saved."""

import pytest

from tests.harness import create_unique_name

MAIN = "async def main(args, ctx):\n"


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


def save_script(agent, source):
    body = {"name": create_unique_name("script"), "source": source, "language": "python"}
    return agent.request("POST", "/api/scripts/upsert", body).json()


def list_errors(agent, source):
    response = save_script(agent, source)
    assert response["code"] == "typecheck_failed", response
    return [(error["code"], error["line"], error["column"]) for error in response["structured"]]


def test_a_pydantic_model_is_checked(agent):
    source = f"""from pydantic import BaseModel
class Point(BaseModel):
    x: int
{MAIN}    return Point(x=1).y
"""
    assert list_errors(agent, source) == [("missing-attribute", 5, 12)]


def test_an_error_on_a_union_is_reported_once(agent):
    source = f"""from typing import TypedDict
class A(TypedDict):
    a: int
class B(TypedDict):
    b: int
def read(value: A | B):
    return value["c"]
{MAIN}    return 1
"""
    assert list_errors(agent, source) == [("invalid-typed-dict-key", 7, 18)]


def test_a_syntax_error_is_reported_once(agent):
    assert [error[:2] for error in list_errors(agent, f"{MAIN}    if args\n        return )(\n")] == [
        ("invalid-syntax", 2)
    ]


def test_a_column_on_the_line_of_an_unannotated_ctx_is_that_of_the_source(agent):
    source = "async def main(é, ctx): return ctx.absent"
    assert list_errors(agent, source) == [("missing-attribute", 1, source.index("ctx.absent") + 1)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_byte_order_mark_and_line_ends_do_not_move_an_error(agent, line_end):
    source = f"\ufeff# \u2028 \x0c\n{MAIN}    return ctx.absent\n".replace("\n", line_end)
    assert list_errors(agent, source) == [("missing-attribute", 3, 12)]
    assert save_script(agent, source)["diagnostics"][0].endswith("3 | return ctx.absent")


@pytest.mark.parametrize("module_name", ["swarmlet", "sqlalchemy"])
def test_a_package_of_the_server_is_not_resolved(agent, module_name):
    assert list_errors(agent, f"import {module_name}\n{MAIN}    return 1\n") == [("import-not-found", 1, 8)]


def test_inline_metadata_cannot_point_the_checker_at_a_host_file(agent, tmp_path):
    (tmp_path / "canary.py").write_text('VALUE = "canary-content"\n')
    source = f"""# /// script
# [tool.ty.environment]
# extra-paths = ["{tmp_path}"]
# ///
from canary import VALUE
number: int = VALUE
{MAIN}    return 1
"""
    assert list_errors(agent, source) == [("import-not-found", 5, 6)]


def test_a_source_that_exhausts_the_checker_is_rejected_and_the_next_check_works(agent):
    assert save_script(agent, f"{MAIN}    return {'1+' * 100_000}1\n")["code"] == "typecheck_failed"
    assert save_script(agent, f"{MAIN}    return 1\n")["version"] == 1
