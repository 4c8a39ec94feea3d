import re
import subprocess
import sys

import pytest

from swarmlet import Client, RefusedError
from swarmlet.client.requests import ROUTE_TABLE_PATH, load_route_table
from swarmlet.surfaces.reference.client_codegen import render_route_table, render_stub
from swarmlet.testing import ThrowawayServer, run_file

pytestmark = pytest.mark.slow


@pytest.fixture
def client(server, worker):
    with Client(server.url, worker.token) as instance:
        yield instance


@pytest.mark.parametrize("key", ["plain", "a/b c?d#é%20", "..", "_/x/y"])
def test_key_with_special_characters_round_trips(client, key):
    client.kv_set(key=key, value=[None, 1])
    assert client.kv_get(key=key)["value"] == [None, 1]
    assert [entry["key"] for entry in client.kv_list(limit=5)["entries"]] == [key]
    assert client.kv_delete(key=key) is None


def test_the_operator_acts_as_an_agent(server, worker, client):
    with Client(server.url, server.operator.token, agent_id=worker.id) as agent_client:
        task = agent_client.send_task(task="Look", agentId=worker.id)
    assert client.get_task_details(taskId=task["id"])["creatorAgentId"] == worker.id


def test_invalid_argument_and_unknown_method_errors_name_the_cause(client):
    with pytest.raises(RefusedError, match=r"`valeu`.*`value`") as error_info:
        client.kv_set(key="a", valeu=1)
    assert (error_info.value.status, error_info.value.code) == (400, "invalid_arguments")
    with pytest.raises(TypeError, match="`key`"):
        client.kv_get()
    with pytest.raises(AttributeError, match=r"`kv_gett`.*`kv_get`"):
        client.kv_gett()


def test_no_operation_name_collides_with_a_client_attribute():
    assert not load_route_table().keys() & {"agent_id", *vars(Client)}


def test_generated_stub_and_route_table_match_the_operations():
    assert ROUTE_TABLE_PATH.with_name("methods.pyi").read_text() == render_stub(), "run `make docs`"
    assert ROUTE_TABLE_PATH.read_text() == render_route_table(), "run `make docs`"


def test_client_call_does_not_import_the_server(server, worker):
    call = "import sys, swarmlet; swarmlet.Client(*sys.argv[1:]).ping()"
    check = "assert not {'swarmlet.server', 'pydantic', 'sqlalchemy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{call}; {check}", server.url, worker.token], check=True)


def test_importing_the_package_does_not_import_the_client():
    subprocess.run([sys.executable, "-c", "import sys, swarmlet; assert 'httpx2' not in sys.modules"], check=True)


def test_throwaway_server_ignores_the_environment_and_run_file_reports_the_failing_line(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMLET_DATABASE", f"sqlite:///{tmp_path}/real.db")
    script = tmp_path / "half.py"
    script.write_text("async def main(args, ctx):\n    return 1 / args['by']\n")
    with ThrowawayServer() as server:
        agent = server.add_agent()
        assert run_file(agent, script, {"by": 2}) == 0.5
        with pytest.raises(AssertionError, match=re.escape("return 1 / args['by']")):
            run_file(agent, script, {"by": 0})
    assert not (tmp_path / "real.db").exists()
