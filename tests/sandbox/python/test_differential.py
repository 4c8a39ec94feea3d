"""Everyday Python prints the same in the sandbox as in a plain CPython process."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow

SNIPPETS = Path(__file__).with_name("snippets.txt").read_text().strip().split("\n\n")[1:]
MODULE_NAMES = sys.stdlib_module_names | {"pydantic", "yaml"}
CATCH = """
def catch(function):
    try:
        function()
    except Exception as error:
        return type(error).__name__, str(error)
    raise AssertionError("The function did not raise.")
"""
# Forks for each program, as an interpreter's start takes longer than a snippet.
REFERENCE_RUNNER = """
import asyncio, json, os, pydantic, sys, types
for index, program in enumerate(json.load(sys.stdin)):
    os.mkdir(str(index))
    if os.fork() == 0:
        sys.stdout = sys.stderr = open(f"{index}.txt", "w", buffering=1)
        os.chdir(str(index))
        module = sys.modules["user_script"] = types.ModuleType("user_script")
        exec(program, vars(module))
        print("completed")
        os._exit(0)
    os.wait()
"""


def build_program(snippet):
    *statements, expression = snippet.split("\n")
    imports = [f"import {name}" for name in sorted(MODULE_NAMES.intersection(re.findall(r"\b(\w+)\.", snippet)))]
    return "\n".join([*imports, CATCH, *statements, f"print(repr(({expression})))\n"])


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    subprocess.run(
        [sys.executable, "-c", REFERENCE_RUNNER],
        input=json.dumps([build_program(snippet) for snippet in SNIPPETS]).encode(),
        env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TZ": "UTC"},
        cwd=directory,
        check=True,
    )
    return directory


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


def test_there_are_at_least_200_distinct_snippets():
    assert len(set(SNIPPETS)) >= 200


@pytest.mark.parametrize("index", range(len(SNIPPETS)))
def test_a_snippet_prints_the_same_as_in_plain_cpython(agent, reference_directory, index):
    expected = (reference_directory / f"{index}.txt").read_text()
    assert expected.endswith("completed\n"), expected
    directory = f"/afs/{create_unique_name('snippet')}"
    setup = f"import os\nos.mkdir({directory!r})\nos.chdir({directory!r})\n"
    source = f"{setup}{build_program(SNIPPETS[index])}def main():\n    print('completed')\n"
    envelope = agent.request_json("POST", "/api/scripts/run", {"source": source, "language": "python"})
    assert (envelope["stdout"], envelope["exitCode"]) == (expected, 0), f"{SNIPPETS[index]}\n{envelope.get('message')}"
