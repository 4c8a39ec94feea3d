"""Sessions of one long-running worker with the `command` harness."""

import json

import psutil
import pytest

from tests.errors import assert_names
from tests.harness import Server, create_unique_name, wait_until
from tests.worker.support import (
    SHELL_HARNESS,
    get_task,
    have_exited,
    list_costs,
    read_transcript,
    run_worker,
    wait_for_finished_task,
)

pytestmark = pytest.mark.slow

WRITE_OUTPUT = 'echo done > "$TASK_OUTPUT_FILE"'
WORKER_SECRET = "a-key-that-only-the-worker-has"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A dedicated server, because a worker claims any pool task."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="module")
def shared_worker(server, tmp_path_factory):

    env = {"GIT_AUTHOR_NAME": "Swarm", "OWN_KEY": WORKER_SECRET, "UNRELATED": "x", "SWARMLET_ENCRYPTION_KEY": "y"}
    arguments = ("--harness", "command", "--env", "OWN_KEY", "--env", "SET=a=b")
    arguments += ("--model-tier", "smol=small-model", "--", *SHELL_HARNESS)
    with run_worker(server, server.add_agent(), tmp_path_factory.mktemp("work") / "own", *arguments, env=env) as worker:
        yield worker


@pytest.fixture
def worker_process(shared_worker):
    """Run a successful task first, so that earlier tests' failures do not trigger the worker's backoff."""
    assert shared_worker.run_task(f"run: {WRITE_OUTPUT}")["output"] == "done"
    return shared_worker


def test_the_transcript_and_the_session_are_recorded(server, worker_process):
    task = worker_process.run_task(f"run: seq 2500; printf 'caf\\303\\251 \\377\\000'; echo oops >&2; {WRITE_OUTPUT}")

    lines = read_transcript(server, task["id"])
    lines.remove('{"type":"stderr","text":"oops"}')
    assert lines == [*map(str, range(1, 2501)), "café \ufffd\ufffd"]
    assert [row["agentId"] for row in list_costs(server, task["id"])] == [worker_process.agent.id]


def test_transcript_is_uploaded_while_the_harness_runs(server, worker_process):
    task_id = worker_process.send_task(f"run: echo early; until [ -e go ]; do sleep 0.02; done; rm go; {WRITE_OUTPUT}")
    assert wait_until(lambda: read_transcript(server, task_id)) == ["early"]
    (worker_process.directory / "go").touch()
    assert wait_for_finished_task(server, task_id)["status"] == "completed"


def test_environment_has_only_allowed_variables_and_exported_config(server, worker_process):
    for key, options in {"PLAIN": {}, "HIDDEN": {"isSecret": True}}.items():
        server.operator.request_json(
            "PUT", "/api/config", {"scope": "global", "key": key, "value": f"value-of-{key}", **options}
        )

    task = worker_process.run_task(f"run: env > env; {WRITE_OUTPUT}")

    env = dict(line.split("=", 1) for line in worker_process.wait_for_file("env").splitlines())
    assert {name: value for name, value in env.items() if name not in ("PATH", "LC_CTYPE", "SHLVL", "_")} == {
        "MCP_BASE_URL": server.url,
        "AGENT_ID": worker_process.agent.id,
        "AGENT_SWARM_API_KEY": worker_process.agent.request_json("POST", "/api/harness-token")["token"],
        "TASK_ID": task["id"],
        "TASK_OUTPUT_FILE": str(worker_process.directory / ".swarmlet/result/output"),
        "HOME": str(worker_process.directory / ".swarmlet/home"),
        "TMPDIR": str(worker_process.directory / ".swarmlet/tmp"),
        "PWD": str(worker_process.directory),
        "GIT_AUTHOR_NAME": "Swarm",
        "OWN_KEY": WORKER_SECRET,
        "SET": "a=b",
        "PLAIN": "value-of-PLAIN",
    }


@pytest.mark.parametrize("final_command", ['echo $OWN_KEY > "$TASK_OUTPUT_FILE"', "echo $OWN_KEY >&2; exit 1"])
def test_secret_known_only_to_the_worker_is_redacted(server, worker_process, final_command):
    task = worker_process.run_task(f"run: echo $OWN_KEY; {final_command}")
    assert "[REDACTED:OWN_KEY]" in task.get("output", task.get("failureReason"))
    assert "[REDACTED:OWN_KEY]" in read_transcript(server, task["id"])
    assert WORKER_SECRET not in json.dumps([task, read_transcript(server, task["id"])])


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("echo All done!", ["$TASK_OUTPUT_FILE", "All done!"]),
        (f"{WRITE_OUTPUT}; echo no credit >&2; exit 3", ["sh", 3, "no credit"]),
        (r"""printf 'caf\351' > "$TASK_OUTPUT_FILE" """, ["$TASK_OUTPUT_FILE", "UTF-8"]),
        ("echo no credit >&2", ["$TASK_OUTPUT_FILE", "no credit"]),
        (r"printf '%09000d no credit\n' 0 >&2; yes '' | head -n 20 >&2; exit 3", ["sh", 3, "no credit"]),
        ("kill -KILL $$", [137]),
        ('head -c 1000001 /dev/zero > "$TASK_OUTPUT_FILE"', ["1,000,000"]),
    ],
)
def test_harness_exit_without_valid_output_fails_the_task(worker_process, line, names):
    task = worker_process.run_task(f"run: {line}")
    assert task["status"] == "failed"
    assert_names(task["failureReason"], *names)


def test_the_output_must_match_the_schema(worker_process):
    schema = {"type": "object", "required": ["count"]}
    valid = worker_process.run_task("""run: echo '{"count": 1}' > "$TASK_OUTPUT_FILE" """, outputSchema=schema)
    assert json.dumps(schema) in worker_process.wait_for_file("prompt")
    invalid = worker_process.run_task("""run: echo '{}' > "$TASK_OUTPUT_FILE" """, outputSchema=schema)

    assert (valid["status"], invalid["status"]) == ("completed", "failed")
    assert "outputSchema" in invalid["failureReason"]


def test_the_prompt_has_parents_dependencies_and_memories(worker_process):
    worker_process.agent.call_tool(
        "memory-store", name="Zeppelin", content="The zeppelin build needs the flag --helium."
    )
    worker_process.agent.call_tool("memory-store", name="Lunch", content="Soup on Fridays.")
    grandparent = worker_process.run_task('run: echo from-the-grand""parent > "$TASK_OUTPUT_FILE"')
    parent = worker_process.run_task("run: echo from-the-pa''rent >&2; exit 1", parentTaskId=grandparent["id"])
    dependency = worker_process.run_task('run: echo from-the-depen""dency > "$TASK_OUTPUT_FILE"')

    task = worker_process.run_task(
        f"Fix the zeppelin build.\nrun: {WRITE_OUTPUT}", parentTaskId=parent["id"], dependsOn=[dependency["id"]]
    )

    prompt = worker_process.wait_for_file("prompt")
    expected = (
        task["id"],
        "Fix the zeppelin",
        "from-the-parent",
        "from-the-grandparent",
        "from-the-dependency",
        "helium",
    )
    assert [text for text in expected if text not in prompt] == []
    assert "Soup" not in prompt


def test_prompt_larger_than_the_pipe_buffer_is_not_truncated(worker_process):
    worker_process.run_task(f"run: {WRITE_OUTPUT}\n{'é' * 900_000}")
    assert worker_process.wait_for_file("prompt").count("é") == 900_000


def test_skills_match_the_server_and_other_directories_are_unchanged(worker_process):
    root, name = worker_process.directory / ".agents/skills", create_unique_name("skill")
    (root / "by-hand").mkdir()
    defaults = set(root.iterdir())
    content = f"---\nname: {name}\ndescription: Folds paper\n---\nFold it twice.\n"
    skill = worker_process.agent.call_tool("skill-create", content=content)["skill"]
    worker_process.agent.call_tool("skill-install", skillId=skill["id"])

    worker_process.run_task(f"run: {WRITE_OUTPUT}")
    assert (root / name / "SKILL.md").read_text() == content
    worker_process.agent.call_tool("skill-delete", skillId=skill["id"])
    worker_process.run_task(f"run: {WRITE_OUTPUT}")
    assert set(root.iterdir()) == defaults
    assert len(defaults) > 1


def test_skills_with_similar_names_get_a_directory_each(worker_process):
    (worker_process.directory / ".agents/skills/release-notes-2").mkdir()
    skills = {
        name: worker_process.agent.call_tool("skill-create", content=f"---\nname: {name}\ndescription: d\n---\n")[
            "skill"
        ]
        for name in ("release notes", "release-notes", "release.notes")
    }
    worker_process.run_task(f"run: {WRITE_OUTPUT}")

    files = list(worker_process.directory.glob(".agents/skills/release-notes*/SKILL.md"))
    assert sorted(file.read_text() for file in files) == sorted(skill["content"] for skill in skills.values())
    assert (worker_process.directory / ".agents/skills/release-notes/SKILL.md").read_text() == skills["release-notes"][
        "content"
    ]
    assert list((worker_process.directory / ".agents/skills/release-notes-2").iterdir()) == []


def test_output_and_transcript_keep_carriage_returns_and_blank_lines(server, worker_process):
    task = worker_process.run_task(r"""run: printf 'a\r\nb\rc\n\nd\r\n' | tee "$TASK_OUTPUT_FILE" """)
    assert task["output"] == "a\r\nb\rc\n\nd"
    assert read_transcript(server, task["id"]) == ["a\r", "b\rc", "", "d\r"]


def test_control_characters_from_a_task_are_escaped_in_the_workers_log(worker_process):
    task = worker_process.run_task(r"run: printf '\033]0;title\007\rforged' >&2; exit 1")
    assert task["failureReason"].endswith("\x1b]0;title\x07\rforged")
    log = worker_process.log.read_bytes()
    assert rb"    \u001b]0;title\u0007\u000dforged" in log
    assert b"\x1b" not in log


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"modelTier": "smol", "effort": "high"}, "small-model,smol,high"),
        ({"modelTier": "smol", "model": "own-model"}, "own-model,smol,"),
        ({"modelTier": "ultra"}, ",ultra,"),
    ],
)
def test_model_tier_and_effort_reach_a_command(worker_process, fields, expected):
    task = worker_process.run_task(
        'run: echo $TASK_MODEL,$TASK_MODEL_TIER,$TASK_EFFORT > "$TASK_OUTPUT_FILE"', **fields
    )
    assert task["output"] == expected


def test_the_prompt_names_every_dependency(worker_process):
    dependency_ids = [worker_process.send_task(f"run: {WRITE_OUTPUT}") for _ in range(11)]
    worker_process.run_task(f"run: {WRITE_OUTPUT}", dependsOn=dependency_ids)
    assert [task_id for task_id in dependency_ids if task_id not in worker_process.wait_for_file("prompt")] == []


def test_task_dir_must_be_inside_the_workspace(worker_process):
    assert worker_process.run_task('run: pwd > "$TASK_OUTPUT_FILE"', dir="repos/a")["output"] == str(
        worker_process.directory / "repos/a"
    )
    assert_names(
        worker_process.run_task(f"run: {WRITE_OUTPUT}", dir="../other")["failureReason"],
        "`dir`",
        "other",
        worker_process.directory,
    )


def test_an_offer_is_accepted(server, worker_process):
    task = server.operator.request_json(
        "POST", "/api/tasks", {"task": f"run: {WRITE_OUTPUT}", "offeredTo": worker_process.agent.id}
    )
    assert wait_for_finished_task(server, task["id"])["output"] == "done"


def test_cancellation_kills_the_harness_and_its_descendants(server, worker_process):
    task_id, processes = worker_process.start_long_running_task()
    server.operator.request_json("POST", f"/api/tasks/{task_id}/cancel")
    worker_process.wait_until_idle()
    assert have_exited(processes)
    assert get_task(server, task_id)["status"] == "cancelled"


def test_background_process_is_killed_when_the_harness_exits(worker_process):
    task = worker_process.run_task('run: sleep 60 & echo $! > "$TASK_OUTPUT_FILE"')
    assert not psutil.pid_exists(int(task["output"]))


def test_a_paused_task_stops_and_runs_again_when_resumed(server, worker_process):
    task_id = worker_process.send_task(
        f"run: if [ -e begun ]; then {WRITE_OUTPUT}; else echo yes > begun; sleep 60; fi"
    )
    worker_process.wait_for_file("begun")
    server.operator.request_json("POST", f"/api/tasks/{task_id}/pause")
    worker_process.wait_until_idle()
    assert worker_process.run_task(f"run: {WRITE_OUTPUT}")["status"] == "completed"
    wait_until(lambda: worker_process.agent.request_json("GET", "/api/me")["capacity"]["available"])

    server.operator.request_json("POST", f"/api/tasks/{task_id}/resume")

    assert wait_for_finished_task(server, task_id)["output"] == "done"


def test_exported_config_is_redacted_by_its_secret_flag_not_its_name(server, worker_process):
    for key, is_secret in (("SORT_KEY", False), ("SIGNATURE", True)):
        row = {"key": key, "value": f"value-of-{key}", "isSecret": is_secret, "exportToEnv": True}
        server.operator.request_json(
            "PUT", "/api/config", {"scope": "agent", "scopeId": worker_process.agent.id, **row}
        )
    task = worker_process.run_task('run: echo $SORT_KEY $SIGNATURE > "$TASK_OUTPUT_FILE"')
    assert task["output"] == "value-of-SORT_KEY [REDACTED:SIGNATURE]"


@pytest.mark.parametrize("destructive_command", ['rm -r "$PWD"', "rm -r .swarmlet", 'mkdir "$TASK_OUTPUT_FILE"'])
def test_damage_to_the_workspace_does_not_fail_the_next_task(server, worker_process, destructive_command):
    assert wait_for_finished_task(server, worker_process.send_task(f"run: {destructive_command}"))["status"] == "failed"
    assert worker_process.run_task(f"run: {WRITE_OUTPUT}")["output"] == "done"


def test_task_resumed_while_the_previous_harness_is_exiting_is_run(server, worker_process):
    paused = worker_process.send_task(
        f"run: if [ -e began ]; then rm began; {WRITE_OUTPUT}; else echo 1 > began; sleep 60; fi"
    )
    worker_process.wait_for_file("began")
    server.operator.request_json("POST", f"/api/tasks/{paused}/pause")
    last = worker_process.send_task("run: echo 1 > winding; until [ -e leave ]; do sleep 0.02; done; rm winding leave")
    worker_process.wait_for_file("winding")
    worker_process.agent.call_tool("store-progress", taskId=last, status="completed")
    server.operator.request_json("POST", f"/api/tasks/{paused}/resume")
    (worker_process.directory / "leave").touch()
    assert wait_for_finished_task(server, paused)["output"] == "done"
