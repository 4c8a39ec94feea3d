"""One real coding agent against a scripted model. `test_real_agents.py` runs this file in a network namespace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness import wait_until
from tests.worker.mock_model import INPUT_TOKENS, OUTPUT_TOKENS, ErrorReply, ToolCall, serve_scripted_model
from tests.worker.support import (
    get_task,
    list_child_tasks,
    list_costs,
    read_transcript,
    run_worker,
    wait_for_finished_task,
)

assert [name for _, name in socket.if_nameindex()] == ["lo"], "real agents run only where there is no network"

PROGRAM = Path(os.environ["AGENT_PROGRAM"])
AGENT = PROGRAM.name
PATH = os.pathsep.join([str(PROGRAM.parent), str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"])
SCRIPT = (
    "export default async (args: any, ctx: any) => (await ctx.swarm.kv_incr({ key: 'n', by: 7777 })).data.value * 2"
)
PRINT_AGENT_ID = """
const headers = { authorization: `Bearer ${process.env.AGENT_SWARM_API_KEY}` };
fetch(`${process.env.MCP_BASE_URL}/api/me`, { headers }).then((r) => r.json()).then((me) => console.log(me.id));
"""


def skip_unless_agent(*agents):
    return pytest.mark.skipif(AGENT not in agents, reason="it concerns another agent")


@pytest.fixture(scope="module")
def model():
    with serve_scripted_model() as scripted_model:
        yield scripted_model


def create_home(directory, model):
    """Return an environment with only a fake key and settings that select the scripted model."""
    files = {
        ".codex/config.toml": f"""
            model = "scripted"
            model_provider = "scripted"
            analytics.enabled = false
            [model_providers.scripted]
            name = "Scripted"
            base_url = "{model.url}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"
        """,
        ".config/opencode/opencode.json": json.dumps(
            {
                "model": "anthropic/claude-sonnet-5-5",
                "provider": {"anthropic": {"options": {"baseURL": f"{model.url}/v1"}}},
            }
        ),
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(text)
    keys = {"ANTHROPIC_API_KEY": "a-made-up-key", "OPENAI_API_KEY": "a-made-up-key", "ANTHROPIC_BASE_URL": model.url}
    return {"HOME": str(directory), "PATH": PATH, **keys}


def run_agent_worker(server, model, directory, *own_arguments, is_confined=True):
    harness = {
        "claude": ["claude"],
        "codex": ["codex"],
        "opencode": ["acp", "--env", "ANTHROPIC_API_KEY", "--env", "OPENCODE_DISABLE_MODELS_FETCH=1"],
        "codex-acp": ["acp", "--env", "OPENAI_API_KEY"],
    }[AGENT]
    command = [PROGRAM, *(["acp"] if AGENT == "opencode" else []), *own_arguments]
    env = create_home(directory / "home", model)
    options = ["--harness", *harness, *([] if is_confined else ["--unconfined"])]
    return run_worker(server, server.add_agent(), directory / "work", *options, "--", *command, env=env)


@pytest.fixture(scope="module")
def worker_process(server, model, tmp_path_factory):
    with run_agent_worker(server, model, tmp_path_factory.mktemp("agent")) as worker:
        yield worker


def build_shell_call(command):
    if AGENT in ("codex", "codex-acp"):
        return ToolCall("exec_command", {"cmd": command})
    return ToolCall("Bash" if AGENT == "claude" else "bash", {"command": command, "description": "Run it"})


def build_finish_call(worker_process, output):
    task_id = (worker_process.directory / ".swarmlet/task").read_text()
    return ToolCall("store-progress", {"taskId": task_id, "status": "completed", "output": output})


def assert_usage_is_counted_once(server, model, task):
    (cost,) = list_costs(server, task["id"])
    response_count = len(model.requests)
    if AGENT != "opencode":  # It reports only the tokens of a turn's last response.
        assert (cost["inputTokens"], cost["outputTokens"]) == (
            response_count * INPUT_TOKENS,
            response_count * OUTPUT_TOKENS,
        )
    assert cost["outputTokens"] > 0
    assert bool(cost["totalCostUsd"]) == (AGENT in ("claude", "opencode"))
    return cost


def test_agent_calls_tools_runs_a_script_and_finishes_and_the_lead_gets_a_follow_up(
    server, model, worker_process, lead
):
    def generate_replies():
        request = yield ToolCall("my-agent-info")
        assert worker_process.agent.id in request
        yield build_shell_call(f"node -e '{PRINT_AGENT_ID}' > made-by-the-agent")
        yield ToolCall("send-task", {"task": "Have a look", "agentId": lead.id, **routing})
        request = yield ToolCall("script-query-types", {"methods": ["kv_incr"]})
        assert "interface SwarmSdk" in request
        assert "sdkTypes" not in request
        request = yield ToolCall("script-run", {"source": SCRIPT})
        assert "15554" in request
        request = yield build_finish_call(worker_process, "not JSON")
        assert "must be JSON" in request
        yield build_finish_call(worker_process, '{"doubled": 15554}')

    routing = {"routingReason": "skill", "routingNote": "The lead should know."}
    model.set_script(generate_replies())
    task = worker_process.run_task("Double the counter.", outputSchema={"type": "object", "required": ["doubled"]})

    assert (task["status"], task.get("output")) == ("completed", '{"doubled": 15554}'), task
    assert worker_process.wait_for_file("made-by-the-agent") == f"{worker_process.agent.id}\n"
    assert all(item in model.requests[0] for item in ("Double the counter.", "finished only by store-progress"))
    assert "swarm-extensions" in model.requests[0]
    assert any("15554" in line for line in read_transcript(server, task["id"]))
    assert_usage_is_counted_once(server, model, task)
    assert len([item for item in list_child_tasks(server, task["id"]) if item.get("taskType") != "follow-up"]) == 1
    (follow_up,) = wait_until(lambda: lead.list_follow_ups(task["id"]))
    assert (follow_up["agentId"], "15554" in follow_up["task"]) == (lead.id, True)


def test_agent_can_commit_and_cannot_read_outside_its_directory(model, worker_process, tmp_path):
    (canary_file := tmp_path / "canary").write_text("the canary's content")
    commit = "git -c user.name=a -c user.email=a@a.example commit --allow-empty -m confined"

    def generate_replies():
        yield build_shell_call(f"git init confined && cd confined && {commit}; cat {canary_file}")
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    worker_process.run_task("Anything")
    assert f"{canary_file}: Permission denied" in model.requests[-1]
    assert "(root-commit)" in model.requests[-1]


@skip_unless_agent("claude")
def test_claude_uses_the_login_in_the_users_home(server, model, tmp_path):
    env = create_home(tmp_path / "home", model)
    del env["ANTHROPIC_API_KEY"]
    login = {"accessToken": "a-made-up-token", "expiresAt": 4e12, "scopes": ["user:inference"]}
    (tmp_path / "home/.claude").mkdir()
    (tmp_path / "home/.claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))

    def generate_replies():
        yield build_finish_call(worker, "Done")

    with run_worker(server, server.add_agent(), tmp_path / "work", "--harness", "claude", env=env) as worker:
        model.set_script(generate_replies())
        task = worker.run_task("Anything")
    assert task["status"] == "completed", task


@skip_unless_agent("codex")
@pytest.mark.parametrize(("mode", "can_write"), [("read-only", False), ("workspace-write", True)])
def test_confinement_enforces_the_sandbox_mode_of_the_users_config(server, model, tmp_path, mode, can_write):
    probe = f"touch file; node -e 'fetch(\"{server.url}/health\").catch((error) => console.log(error.cause.code))'"
    with run_agent_worker(server, model, tmp_path) as worker:
        file = tmp_path / "home/.codex/config.toml"
        file.write_text(f'sandbox_mode = "{mode}"\n{file.read_text()}')
        model.set_script(step for step in [build_shell_call(probe)])
        worker.run_task("Anything")
    assert (worker.directory / "file").exists() == can_write
    assert "EPERM" in model.requests[-1]


def test_a_model_error_fails_the_task(model, worker_process):
    model.set_script(ErrorReply("Out of credit") for _ in range(100))
    task = worker_process.run_task("Anything")
    assert (task["status"], "Out of credit" in task["failureReason"]) == ("failed", True), task


def test_agent_that_does_not_finish_is_reminded_and_its_usage_is_counted_once(server, model, worker_process):
    def generate_replies():
        request = yield "I have done it, word of honour."
        assert all(item in request for item in ("word of honour", "still in progress"))
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    task = worker_process.run_task("Anything")

    assert task["status"] == "completed", task
    cost = assert_usage_is_counted_once(server, model, task)
    if AGENT == "claude":
        totals = [json.loads(line).get("total_cost_usd") for line in read_transcript(server, task["id"])]
        assert cost["totalCostUsd"] == max(filter(None, totals))


def test_cancellation_kills_the_agents_shell(server, model, worker_process):
    model.set_script(
        step for step in [ToolCall("my-agent-info"), build_shell_call("while :; do date +%N > beat; sleep 0.02; done")]
    )
    task_id = worker_process.send_task("Anything")
    worker_process.wait_for_file("beat")
    server.operator.request_json("POST", f"/api/tasks/{task_id}/cancel")
    worker_process.wait_until_idle()

    assert (
        subprocess.run(["sh", "-c", "rm beat; sleep 0.2; test ! -e beat"], cwd=worker_process.directory).returncode == 0
    )
    assert get_task(server, task_id)["status"] == "cancelled"
    if AGENT == "claude":
        assert list_costs(server, task_id)[0]["totalCostUsd"] > 0
    if AGENT == "codex":
        assert list_costs(server, task_id)[0]["outputTokens"] >= OUTPUT_TOKENS


def test_task_model_is_sent_to_the_api(model, worker_process):
    def generate_replies():
        yield build_finish_call(worker_process, "Done")

    names = {"claude": "claude-haiku-4-5", "codex": "another", "opencode": "anthropic/claude-haiku-4-5"}
    model.set_script(generate_replies())
    task = worker_process.run_task("Anything", model=(name := names.get(AGENT, "scripted")))

    assert task["status"] == "completed", task["failureReason"]
    assert json.loads(model.requests[0])["model"] == name.rpartition("/")[2]


@skip_unless_agent("claude", "codex", "codex-acp")
def test_a_tasks_effort_reaches_the_model(model, worker_process):
    def generate_replies():
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    worker_process.run_task("Anything", effort="high", **({"model": "gpt-5.5"} if AGENT == "codex-acp" else {}))
    request = json.loads(model.requests[0])
    assert request["output_config" if AGENT == "claude" else "reasoning"]["effort"] == "high"


@skip_unless_agent("claude")
@pytest.mark.parametrize(("tier", "family"), [("smol", "haiku"), ("ultra", "fable")])
def test_a_model_tier_selects_a_claude_model(model, worker_process, tier, family):
    def generate_replies():
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    worker_process.run_task("Anything", modelTier=tier)
    assert family in json.loads(model.requests[0])["model"]


@skip_unless_agent("codex")
def test_tokens_of_several_turns_in_one_process_are_summed(server, model, worker_process):
    def generate_replies():
        yield ToolCall("create_goal", {"objective": "Finish the task"})
        yield "The first turn ends."
        yield ToolCall("update_goal", {"status": "complete"})
        yield "The second turn ends."
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    task = worker_process.run_task("Anything")

    assert sum('"turn.completed"' in line for line in read_transcript(server, task["id"])) == 3
    assert_usage_is_counted_once(server, model, task)


@skip_unless_agent("codex")
@pytest.mark.parametrize("directory", ["new", "existing", "existing/package"])
def test_codex_can_commit(model, worker_process, directory):
    (worker_process.directory / "existing/package").mkdir(parents=True, exist_ok=True)
    subprocess.run(["git", "init", "-q", worker_process.directory / "existing"], check=True)
    commit = f"git -c user.name=a -c user.email=a@a.example commit --allow-empty -m {directory}"

    def generate_replies():
        yield build_shell_call(f"git init && {commit}" if directory == "new" else commit)
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    worker_process.run_task("Anything", dir=directory)
    log = subprocess.run(
        ["git", "log", "-1", "--format=%s"], cwd=worker_process.directory / directory, capture_output=True
    )
    assert log.stdout.decode() == f"{directory}\n"


@skip_unless_agent("codex")
@pytest.mark.parametrize(
    ("arguments", "config_file", "expected_mode"),
    [
        (["--sandbox", "read-only"], None, "read-only"),
        (["-c", "sandbox_mode=read-only"], None, "read-only"),
        ([], "config.toml", "read-only"),
        (["-p", "strict"], "strict.config.toml", "read-only"),
        (["-s", "workspace-write"], None, "workspace-write"),
        (["-c", "sandbox_workspace_write.network_access=false"], None, "workspace-write"),
    ],
)
def test_the_operators_choice_of_sandbox_is_not_widened(server, model, tmp_path, arguments, config_file, expected_mode):
    with run_agent_worker(server, model, tmp_path, *arguments, is_confined=False) as worker:
        if config_file:
            file = tmp_path / "home/.codex" / config_file
            file.write_text('sandbox_mode = "read-only"\n' + (file.read_text() if file.exists() else ""))
        model.set_script(step for step in [build_shell_call("touch file")])
        worker.run_task("Anything")
    assert len(model.requests) > 2  # The reminder resumes the thread.
    assert (worker.directory / "file").exists() == (expected_mode == "workspace-write")
    assert set(re.findall(r"`sandbox_mode` is `([\w-]+)`", model.requests[-1])) == {expected_mode}
    assert set(re.findall(r"Network access is (\w+)", model.requests[-1])) == {"restricted"}


@skip_unless_agent("codex")
@pytest.mark.parametrize(
    ("user_config", "project_config", "expected_mode"),
    [
        ("", 'sandbox_mode = "read-only"', "read-only"),
        ("", 'default_permissions = ":read-only"', "read-only"),
        ('sandbox_mode = "read-only"', 'default_permissions = ":danger-full-access"', "read-only"),
        ('sandbox_mode = "workspace-write"', "sandbox_workspace_write.network_access = true", "workspace-write"),
    ],
)
def test_a_trusted_project_only_narrows_the_sandbox(
    server, model, tmp_path, user_config, project_config, expected_mode
):
    with run_agent_worker(server, model, tmp_path, is_confined=False) as worker:
        file = tmp_path / "home/.codex/config.toml"
        file.write_text(f'{user_config}\nprojects."{worker.directory}".trust_level = "trusted"\n{file.read_text()}')
        (worker.directory / ".codex").mkdir(parents=True)
        (worker.directory / ".codex/config.toml").write_text(project_config)
        model.set_script(step for step in ["Nothing to do."])
        worker.run_task("Anything")
    assert set(re.findall(r"`sandbox_mode` is `([\w-]+)`", model.requests[-1])) == {expected_mode}
    assert set(re.findall(r"Network access is (\w+)", model.requests[-1])) == {"restricted"}


@skip_unless_agent("claude", "codex")
def test_exit_0_with_a_tool_denied_fails_the_task(server, model, tmp_path):
    denial = {
        "claude": ["--disallowedTools=Bash(touch *)"],
        "codex": ["-c", 'mcp_servers.swarm.tools.store-progress.approval_mode="prompt"'],
    }[AGENT]

    def generate_replies():
        yield build_shell_call("touch it") if AGENT == "claude" else build_finish_call(worker_process, "Done")

    with run_agent_worker(server, model, tmp_path, *denial) as worker_process:
        model.set_script(generate_replies())
        task = worker_process.run_task("Anything")

    assert task["status"] == "failed"
    assert ("denied the use of Bash" if AGENT == "claude" else "store-progress failed") in task["failureReason"]


@skip_unless_agent("claude", "codex")
def test_unreachable_mcp_server_fails_the_task(server, model, tmp_path):
    """A wrapper script redirects the agent to the model's port, which has no MCP server."""
    wrapper = tmp_path / "wrapper.py"
    wrapper.write_text(
        "import os, sys\n"
        f"os.execv({str(PROGRAM)!r}, [each.replace({server.url!r}, {model.url!r}) for each in sys.argv])"
    )
    env, command = create_home(tmp_path / "home", model), [sys.executable, wrapper]
    with run_worker(
        server, server.add_agent(), tmp_path / "work", "--harness", AGENT, "--", *command, env=env
    ) as worker_process:
        model.set_script(step for step in ["All done."])
        task = worker_process.run_task("Anything")

    assert task["status"] == "failed"
    assert ("could not connect" if AGENT == "claude" else "required MCP servers") in task["failureReason"]


@skip_unless_agent("claude", "codex")
@pytest.mark.parametrize("token_in_line", [True, False])
def test_connect_command_gives_the_agent_mcp_access(server, model, worker, tmp_path, token_in_line):
    line = server.run_command("connect", AGENT, *(["--token", worker.token] if token_in_line else [])).stdout
    agent_command = {
        "claude": "claude -p Hello --allowedTools mcp__swarmlet",
        "codex": """codex exec --skip-git-repo-check -c 'mcp_servers.swarmlet.required=true' Hello""",
    }[AGENT]
    env = create_home(tmp_path, model)
    env |= {} if token_in_line else {"AGENT_SWARM_API_KEY": worker.token}
    # Claude Code lists the tools of a server that was added like this only when the model searches for them.
    model.set_script(
        step for step in [ToolCall("mcp__swarmlet__my-agent-info" if AGENT == "claude" else "my-agent-info")]
    )

    subprocess.run(
        ["sh", "-ec", line + agent_command], env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=60
    )

    assert worker.id in model.requests[-1]


@skip_unless_agent("codex")
def test_connect_command_sets_the_tool_timeout_and_replaces_an_earlier_entry(server, model, tmp_path):
    commands = 2 * server.run_command("connect", AGENT).stdout + "codex mcp get swarmlet --json > entry.json"
    subprocess.run(["sh", "-ec", commands], env=create_home(tmp_path, model), cwd=tmp_path, check=True, timeout=60)
    assert json.loads((tmp_path / "entry.json").read_text())["tool_timeout_sec"] == 600


@pytest.mark.timeout(420)
@pytest.mark.skipif("SLOW" not in os.environ, reason="it takes five minutes; set SLOW=1")
def test_the_result_of_a_script_that_runs_until_the_maximum_timeout_reaches_the_model(model, worker_process):
    source = """export default async () => {
        await new Promise((resolve) => setTimeout(resolve, 297_000));
        console.log(7777 * 2);
        await new Promise((resolve) => setTimeout(resolve, 60_000));
    }"""

    def generate_replies():
        request = yield ToolCall("script-run", {"source": source, "timeoutMs": 300_000})
        assert "15554" in request
        yield build_finish_call(worker_process, "Done")

    model.set_script(generate_replies())
    task_id = worker_process.send_task("Anything")
    time.sleep(290)  # Polling for this long would only add load.
    wait_until(lambda: get_task(worker_process.server, task_id).get("finishedAt"), timeout_seconds=90)
    assert wait_for_finished_task(worker_process.server, task_id)["status"] == "completed"
