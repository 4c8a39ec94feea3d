"""The `[[repos]]` tables of the team file."""

from pathlib import Path

import pytest

from swarmlet.worker.models import WorkerError
from swarmlet.worker.team import parse_team
from tests.errors import assert_names
from tests.swarm.changes.support import commit_files, run_git
from tests.worker.test_supervisor import run_up, write_team_file

TEAM = """\
[server]
data = "data"

[lead]
harness = "command"
command = ["./harness.sh"]

[[repos]]
url = "shop"
"""


@pytest.mark.slow
def test_up_registers_a_repository_and_updates_it_at_the_next_start(tmp_path):
    run_git(tmp_path, "init", "--quiet", "--initial-branch=trunk", "shop")
    commit_files(tmp_path / "shop", {}, "Start")
    listings = []
    for extra_keys in ("", 'pr_checks = ["make test"]'):
        with run_up(write_team_file(tmp_path, TEAM + extra_keys)) as server:
            listings += server.operator.request_json("GET", "/api/repos")["repos"]
    first, second = listings
    assert (first["name"], first["url"], first["defaultBranch"]) == ("shop", str(tmp_path / "shop"), "trunk")
    assert (second["id"], second["guidelines"]["prChecks"]) == (first["id"], ["make test"])


@pytest.mark.parametrize(
    ("extra_keys", "expected_name"), [("prChecks = []", "pr_checks"), ('[[repos]]\nurl = "other/shop.git"', "shop")]
)
def test_an_invalid_table_is_rejected_by_name(extra_keys, expected_name):
    with pytest.raises(WorkerError) as raised:
        parse_team(TEAM + extra_keys, Path("team.toml"))
    assert_names(str(raised.value), expected_name)
