"""The nodes `script` and `code-match`."""

import pytest

from tests.durable.graphs import assert_definition_error, build_node, build_program_node, run_nodes
from tests.errors import assert_names

SPECIAL_TEXT = 'it\'s "$(echo a)" `echo b` ${HOME} \\n {{run.id}} %s é\n; exit 3 #'

ECHO_PROGRAMS = {
    "bash": """jq -nc --arg a "$0" --arg b "$1" --arg v "$VALUE" \\
        '{args: [$a, $b], value: $v, team: "{{input.team}}"}'""",
    "ts": """#!/usr/bin/env bun
        const output = { args: process.argv.slice(1), value: process.env.VALUE, team: "{{input.team}}" };
        (async () => {
          await new Promise((resolve) => setTimeout(resolve, 20));
          for (const character of JSON.stringify(output)) process.stdout.write(character);
        })();""",
    "python": (
        "import asyncio, json, os, sys\n"
        "async def main():\n"
        '    print(json.dumps({"args": sys.argv[1:], "value": os.environ["VALUE"], "team": "{{input.team}}"}))\n'
        'assert f"{{a}}" == "{" + "a}"\n'
        'if __name__ == "__main__":\n'
        "    asyncio.run(main())\n"
    ),
}


@pytest.mark.parametrize("runtime", ECHO_PROGRAMS)
def test_program_receives_args_and_env_as_text(worker, runtime):
    config = {"args": ["{{trigger.text}}", "--flag"], "env": {"VALUE": "{{trigger.text}}"}}
    node = build_program_node("echo", runtime, ECHO_PROGRAMS[runtime], config)
    output = run_nodes(worker, node, data={"text": SPECIAL_TEXT}, input={"team": "core"}).wait_for_output()["echo"]
    assert output.pop("stdout").startswith('{"args":')
    assert output == {
        "args": [SPECIAL_TEXT, "--flag"],
        "value": SPECIAL_TEXT,
        "team": "core",
        "exitCode": 0,
        "stderr": "",
    }


@pytest.mark.parametrize(
    ("runtime", "script", "names"),
    [
        ("bash", "echo broken >&2; exit 3", [3, "broken"]),
        ("bash", "curl example; echo done", ["curl"]),
        ("ts", "console.error('broken'); try { process.exit(3) } catch { process.exit(0) }", [3, "broken"]),
        ("ts", "process.exitCode = 4", [4]),
        ("ts", "console.log('x'.repeat(2 ** 20 + 1))", ["stdout"]),
        ("python", "import sys; sys.exit('broken')", [1, "broken"]),
        ("python", "\n1 / 0", ["ZeroDivisionError", "line 2"]),
    ],
)
def test_failed_program_fails_its_node(worker, runtime, script, names):
    assert_names(run_nodes(worker, build_program_node("a", runtime, script)).wait_for_error(), *names)


def test_exit_with_code_zero_ends_a_typescript_program(worker):
    node = build_program_node("a", "ts", "console.log('first'); process.exit(0); console.log('second')")
    assert run_nodes(worker, node).wait_for_output() == {"a": {"exitCode": 0, "stdout": "first", "stderr": ""}}


def test_retried_run_does_not_repeat_a_programs_file_write(worker):
    script = "echo line >> /afs/private/log; test -e /afs/private/ready && cat /afs/private/log"
    run = run_nodes(worker, build_program_node("a", "bash", script))
    run.wait_for_error()
    worker.evaluate_script("await ctx.fs.writeFile('/afs/private/ready', '')")
    assert run.retry().wait_for_output()["a"]["stdout"] == "line"


def build_code_node(code, ports=("true", "false"), **fields):
    return build_node("route", "code-match", {"code": code, "outputPorts": ports}, **fields)


def test_code_match_selects_the_port_that_it_returns(worker):
    code = "(input) => input.count > input.input.limit && !('absent' in input); "
    inputs = {"count": "trigger.count", "absent": "trigger.absent"}
    nodes = [
        build_code_node(code, inputs=inputs, next={"true": "high", "false": "low"}),
        *(build_node(name, "wait", {"mode": "time", "durationMs": 0}) for name in ("high", "low")),
    ]
    output = run_nodes(worker, *nodes, data={"count": 3}, input={"limit": 2}).wait_for_output()
    assert (list(output), output["route"]) == (["route", "high"], {"port": "true", "rawResult": True})


def test_unlisted_port_fails_the_run_also_with_continue(worker):
    nodes = build_code_node("() => 'maybe'", next={"true": "end"}), build_program_node("end", "bash", "true")
    assert_names(run_nodes(worker, *nodes, on_failure="continue").wait_for_error(), "maybe", "outputPorts")


def test_invalid_code_node_is_rejected_on_save(worker):
    assert_definition_error(
        worker, build_program_node("a", "bash", "echo {{trigger.text}}"), "config.script", "trigger"
    )
    assert_definition_error(worker, build_program_node("a", "{{trigger.runtime}}", "true"), "config.runtime")
    assert_definition_error(worker, build_code_node("() => {{n}}", inputs={"n": "trigger.n"}), "config.code", "`n`")
    assert_definition_error(worker, build_code_node("(input) => {"), "route", "SyntaxError")
    assert_definition_error(worker, build_code_node("() => true", next={"yes": "route"}), "yes", "true")
