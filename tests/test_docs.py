"""The examples in the docs run, and what the docs say of the code is current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from swarmlet.core.settings import Settings
from swarmlet.server import registry
from swarmlet.surfaces.reference.configuration import render_configuration
from swarmlet.surfaces.reference.markdown import render_reference

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def examples(pattern):
    return [
        pytest.param(*found.groups(), id=f"{name}-{number}")
        for name, path in PAGES.items()
        for number, found in enumerate(re.finditer(pattern, path.read_text(), re.DOTALL), start=1)
    ]


@pytest.mark.parametrize(("fence", "source", "result"), examples(r"```(ts|py)\n(.*?)```(?:\s*```json\n(.*?)```)?"))
def test_a_script_checks_and_gives_the_result_shown(worker, fence, source, result):
    worker.call_tool(
        "script-upsert", name="example", source=source, language={"ts": "typescript", "py": "python"}[fence]
    )
    ran = worker.call_tool("script-run", name="example")["data"]
    assert result is None or ran["result"] == json.loads(result)


@pytest.mark.parametrize("commands", examples(r"```sh\n(.*?)```"))
def test_commands_succeed(server, tmp_path, commands):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**server.build_environment(), "PATH": path, "no_proxy": "*"}
    ended = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_the_operation_reference_is_current():
    assert PAGES["operations.md"].read_text() == render_reference(registry) + "\n", "run `make docs`"


def test_the_configuration_reference_is_current_and_describes_every_setting():
    assert PAGES["configuration.md"].read_text() == render_configuration() + "\n", "run `make docs`"
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
