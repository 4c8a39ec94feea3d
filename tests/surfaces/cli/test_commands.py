import json
import re
import shlex

import pytest

from swarmlet.surfaces.cli.console import print_table
from tests.errors import assert_error, assert_names
from tests.harness import Client, Server

pytestmark = pytest.mark.slow

GREETER = """import * as z from "zod";
export const argsSchema = z.object({ name: z.string().default("world") });
export default async function (args: z.infer<typeof argsSchema>) {
  console.log("greeting");
  return `Hello,
${args.name}`;
}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Has a generated operator key, which the commands read from the data directory."""
    with Server(tmp_path_factory.mktemp("data"), operator_key=None) as instance:
        yield instance


def test_an_added_agent_gets_a_token_that_works_until_it_is_revoked(server):
    stdout = server.run_command("agent", "add", "Ada [bold]", "--lead").stdout
    agent = Client(server, re.search(r"Token: (\S+)", stdout)[1]).request_json("GET", "/me")
    assert agent["isLead"] is True
    assert re.search(rf"Ada \[bold\] +lead +idle +{agent['id']}", server.run_command("agent", "list").stdout)

    token = json.loads(server.run_command("agent", "rotate", agent["id"], "--json").stdout)["token"]
    assert server.run_command("script", "list", "--token", token).returncode == 0
    server.run_command("agent", "revoke", agent["id"])
    error = Client(server, token).request("GET", "/api/scripts").json()
    assert_error(error, "unauthorized")
    assert error["error"] in server.run_command("script", "list", "--token", token).stderr


def test_output_is_utf_8_in_an_ascii_locale(server, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert server.run_command("script", "run", "-", input=r'export default () => "Zo\u00eb"').stdout == '"Zoë"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_bom_and_crlf_do_not_change_a_script_result(server, tmp_path, encoding, newline):
    (tmp_path / "greet.ts").write_text(GREETER, encoding, newline=newline)
    (tmp_path / "args.json").write_text('{\n"name": "Zoë"}\n', encoding, newline=newline)
    process_result = server.run_command("script", "run", tmp_path / "greet.ts", "--args", f"@{tmp_path}/args.json")
    assert (json.loads(process_result.stdout), process_result.stderr) == ("Hello,\nZoë", "greeting\n")


def test_saved_script_is_listed_found_and_run_by_name(server, tmp_path):
    (tmp_path / "greet.ts").write_text(GREETER)
    saved = server.run_command("script", "save", tmp_path / "greet.ts", "--description", "Says hello \x1b[31m")
    assert saved.stdout == "Saved: greet, version 1, agent scope.\n"
    for listing in (server.run_command("script", "list"), server.run_command("script", "search", "saying", "hello")):
        assert re.search(r"greet +agent +1 +Says hello \\u001b", listing.stdout)
    assert json.loads(server.run_command("script", "run", "greet").stdout) == "Hello,\nworld"


def test_script_types_prints_only_the_requested_methods(server):
    stdout = server.run_command("script", "types", "kv_get", "task_get").stdout
    assert ("kv_get" in stdout, "task_get" in stdout, "task_send" in stdout) == (True, True, False)


@pytest.mark.parametrize(
    ("arguments", "source", "names"),
    [
        (["script", "run", "-"], "export default () => { throw new Error('boom'); }", ["boom"]),
        (["script", "run", "-", "--args", "name: x"], GREETER, ["--args", "JSON"]),
        (["script", "run", "-", "--args", "[NaN]"], GREETER, ["--args", "NaN"]),
        (["workflow", "save", "-"], "```json\n{}\n```", ["'```json'"]),
        (["workflow", "save", "-"], " \n", ["JSON", "empty"]),
        (["script", "run", "missing.ts"], "", ["missing.ts"]),
        (["script", "save", "-", "--name", "s"], "export default () => nothing;", ["nothing"]),
        (["script", "list", "--url", "nonsense"], "", ["nonsense", "--url"]),
    ],
)
def test_a_failure_exits_with_1_and_its_cause(server, arguments, source, names):
    process_result = server.run_command(*arguments, input=source)
    assert (process_result.returncode, process_result.stdout) == (1, "")
    assert_names(process_result.stderr, *names)
    assert "Traceback" not in process_result.stderr


def test_connect_prints_lines_for_each_client_and_never_the_operator_key(server):
    stdout = server.run_command("connect").stdout
    assert all(part in stdout for part in ("claude mcp add", "[mcp_servers.swarmlet]", f"{server.url}/mcp?tools=core"))
    assert f'"{server.url}/mcp"' in server.run_command("connect", "json", "--all-tools").stdout
    assert (server.data / "operator.key").read_text().strip() not in stdout

    line = server.run_command("connect", "claude", "--token", "a'b", "--scripts-only").stdout
    assert json.loads(shlex.split(line)[-1]) == {
        "type": "http",
        "url": f"{server.url}/mcp?tools=scripts",
        "headers": {"Authorization": "Bearer a'b"},
        "timeout": 600_000,
    }


def test_demo_prints_the_saved_call_count_and_does_not_modify_real_data(server):
    demo = server.run_command("demo")
    assert demo.returncode == 0, demo.stderr
    causes = re.findall(r"^[A-Z].* N.*? +(\d+) +\d+ +[a-z]+ *$", demo.stdout, re.MULTILINE)
    # One call for each failed task, and two lists, against the one script.
    assert f"saved {sum(map(int, causes)) + 1} calls" in demo.stdout
    assert "backend" not in server.run_command("agent", "list").stdout


def test_a_long_table_has_a_line_for_each_row(capsys):
    print_table(("Number", "Text"), ((number, "two\nlines\x1b") for number in range(300)), empty_message="")
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (301, "Number  Text", "299     two lines\\u001b")
