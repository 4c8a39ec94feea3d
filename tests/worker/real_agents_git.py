"""One real coding agent changes a repository. `test_real_agents.py` runs this file in a network namespace."""

from tests.swarm.changes.support import Remote, run_git
from tests.worker.git.support import approve_change, list_changed_paths
from tests.worker.mock_model import ToolCall, serve_scripted_model
from tests.worker.real_agents import AGENT, build_finish_call, build_shell_call, run_agent_worker, skip_unless_agent

INSTRUCTIONS = "Greetings end with a canary."


@skip_unless_agent("claude", "codex")
def test_agent_edits_and_commits_and_its_change_is_merged(server, tmp_path):
    files = {"src/greeting.txt": "Hello\n", "CLAUDE.md": INSTRUCTIONS, "AGENTS.md": INSTRUCTIONS}

    def generate_replies():
        if AGENT == "claude":
            (file,) = tmp_path.glob("work-repos/tasks/*/worktree/src/greeting.txt")
            yield ToolCall("Read", {"file_path": str(file)})
            yield ToolCall("Edit", {"file_path": str(file), "old_string": "Hello", "new_string": "Hello, canary"})
        else:
            patch = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-Hello\n+Hello, canary\n*** End Patch"
            yield build_shell_call(f"apply_patch <<'END'\n{patch}\nEND")
        yield build_shell_call("git add --all && git commit -m 'Extend the greeting'")
        yield build_finish_call(worker, "Done")
        yield build_shell_call("echo late > ../late.txt")

    with (
        serve_scripted_model() as model,
        Remote(server, tmp_path, files, prChecks=["grep canary src/greeting.txt"]) as remote,
        run_agent_worker(server, model, tmp_path) as worker,
    ):
        model.set_script(generate_replies())
        task = worker.run_task("Change the greeting.", vcsRepo=remote.name, dir="src")

        assert task["status"] == "completed", task
        assert INSTRUCTIONS in model.requests[0]
        assert list_changed_paths(server, task["id"]) == ["late.txt", "src/greeting.txt"]
        assert approve_change(server, task["id"])["mergeStatus"] == "merged"
        assert remote.read_file("src/greeting.txt") == "Hello, canary"
        assert "Extend the greeting" in run_git(remote.path, "log", "-1", "--format=%B", "main")
