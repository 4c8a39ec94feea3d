import json
import socket

import pytest

from tests.harness import ENCRYPTION_KEY, Server

pytestmark = pytest.mark.slow


def list_problems(server):
    process = server.run_command("doctor", "--json")
    problems = {result["subject"]: result["text"] for result in json.loads(process.stdout) if not result["sound"]}
    assert process.returncode == bool(problems)
    return problems


def test_doctor_reports_wrong_key_and_world_readable_directory(each_server, tmp_path):
    tmp_path.chmod(0o755)
    settings = {"database": each_server.settings["database"], "encryption_key": ENCRYPTION_KEY.replace("e", "f")}
    problems = list_problems(Server(tmp_path, **settings))
    assert problems.keys() == {"Data directory", "Database"}
    assert "chmod go=" in problems["Data directory"]
    assert "SWARMLET_ENCRYPTION_KEY" in problems["Database"]


def test_doctor_creates_no_files_on_a_new_machine(tmp_path):
    assert list_problems(Server(tmp_path / "data", database=None)) == {}
    assert list(tmp_path.iterdir()) == []


def test_doctor_reports_an_invalid_database_file(tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "swarmlet.db").write_text("not a database " * 100)
    assert "not a database" in list_problems(Server(tmp_path, database=None))["Database"]


def test_doctor_omits_the_password_of_an_unreachable_database(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter-one@127.0.0.1:{not_listening.getsockname()[1]}/swarm?password=hunter-two"
        problems = list_problems(Server(tmp_path / "data", database=url))["Database"]
    assert "refused" in problems
    assert "hunter" not in problems
