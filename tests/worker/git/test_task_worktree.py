"""What a task finds in its worktree, and what it cannot pass to another task."""

import shutil

import pytest

from tests.swarm.changes.support import run_git
from tests.worker.git.support import (
    continue_task,
    get_diff,
    list_changed_paths,
    run_commands,
    run_git_worker,
    start_paused_task,
)
from tests.worker.support import wait_for_finished_task

pytestmark = pytest.mark.slow


def test_task_starts_on_its_own_branch_at_the_current_tip_and_its_worktree_is_deleted(server, coder, remote):
    commands = "git branch --show-current; git rev-parse HEAD origin/main; git status --porcelain; cat app.py"
    for tip in (remote.get_commit(), None):
        tip = tip or remote.push_files({"new.txt": "new"})
        task = run_commands(coder, remote, commands, dir="src")
        assert task["output"].split("\n") == [f"swarmlet/{task['id']}", tip, tip, "print(1)"]
    assert list((coder.repos_directory / "tasks").iterdir()) == []


def test_change_has_commits_and_uncommitted_files_and_none_of_the_workers_files(server, coder, remote):
    coder.agent.call_tool("skill-create", content="---\nname: tidy\ndescription: Tidies code\n---\nCanary skill text")
    skill_id = next(skill["id"] for skill in coder.agent.call_tool("skill-list")["skills"] if skill["name"] == "tidy")
    coder.agent.call_tool("skill-install", skillId=skill_id)
    commands = [
        f"grep -h Canary '{coder.directory}/.agents/skills/tidy/SKILL.md'",
        "echo a > committed; git add --all; git commit -qm 'Add a file'; git log -1 --format=%ae",
        "echo b > untracked; echo c > ignored.log; echo d > forced.log; git add -f forced.log; rm src/app.py",
        "mkdir .claude; echo {} > .claude/settings.local.json",
    ]
    task = run_commands(coder, remote, "; ".join(commands))

    assert task["output"] == f"Canary skill text\n{coder.agent.id}@swarmlet.invalid"
    assert list_changed_paths(server, task["id"]) == ["committed", "forced.log", "src/app.py", "untracked"]


def test_git_state_and_files_of_one_task_do_not_reach_the_next(server, coder, remote):
    commands = [
        "echo a > file; git add file; git commit -qm First; git rev-parse HEAD; git tag marker; git branch other",
        "echo b > file; git stash -q; echo c > ignored.log; git config alias.x status; git config --global alias.y log",
        "mkdir .git/hooks; echo 'exit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "mkdir -p locked.log/inner; chmod 500 locked.log",
    ]
    commit = run_commands(coder, remote, "; ".join(commands))["output"]

    commands = [
        "git status --porcelain --ignored; git stash list; git tag; git branch --list other",
        f"! git config --get-regexp alias; ! git cat-file -e {commit}; git commit -q --allow-empty -m Second",
        f"git cat-file -t {commit} 2> /dev/null || echo absent",
    ]
    assert run_commands(coder, remote, "; ".join(commands))["output"] == "absent"
    assert list((coder.repos_directory / "tasks").iterdir()) == []


@pytest.mark.parametrize("has_repository", [True, False])
def test_harness_cannot_write_to_the_cache(coder, remote, has_repository):
    run_commands(coder, remote, "true")
    cache = coder.repos_directory / "cache" / f"{remote.id}.git"
    commands = f"for name in config objects/canary; do (echo x >> '{cache}'/$name) 2> /dev/null || echo denied; done"
    task = run_commands(coder, remote, commands, vcsRepo=remote.name if has_repository else None)
    assert task["output"] == "denied\ndenied"


def test_deleted_cache_is_downloaded_again(coder, remote):
    run_commands(coder, remote, "true")
    shutil.rmtree(coder.repos_directory / "cache")
    assert run_commands(coder, remote, "cat src/app.py")["output"] == "print(1)"


def test_harness_inherits_no_push_credential_and_has_no_remote(coder, remote):
    task = run_commands(coder, remote, 'git remote; echo "$GH_TOKEN$SSH_AUTH_SOCK,${MODEL_KEY:+set}"')
    assert task["output"] == ",set"


def test_prompt_has_the_branch_and_the_guidelines(coder, remote):
    remote.set_guidelines(prChecks=["make canary-check"], review=["Canary review rule"])
    task = run_commands(coder, remote, 'echo "$prompt"')
    assert all(text in task["output"] for text in (f"swarmlet/{task['id']}", "make canary-check", "Canary review rule"))


@pytest.mark.parametrize("is_enabled", [True, False])
def test_repository_hooks_run_for_the_harness_only_if_enabled(server, coder, remote, is_enabled):
    hook = remote.clone / ".githooks/pre-commit"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\ntouch hook-ran\n")
    hook.chmod(0o755)
    remote.push_files({})
    server.operator.request_json("PUT", f"/api/repos/{remote.id}", {"hooks": {"enabled": is_enabled}})
    task = run_commands(coder, remote, "git commit -q --allow-empty -m Empty")
    assert list_changed_paths(server, task["id"]) == ["hook-ran"] * is_enabled


def test_child_and_dependent_continue_from_the_earlier_change_on_another_worker(server, coder, remote, other, tmp_path):
    with run_git_worker(server, other, tmp_path / "other") as second:
        parent_id = start_paused_task(
            coder, remote, "echo early > a; pause_task; complete_task; sleep 1; echo late > b"
        )
        child = second.run_task("run: cat a", parentTaskId=parent_id)
        dependent_id = second.send_task("run: cat a b", dependsOn=[parent_id])
        continue_task(coder, parent_id)

        assert child["output"] == "early"
        assert wait_for_finished_task(server, dependent_id)["output"] == "early\nlate"
        coder.wait_until_idle()


def test_reviewer_sees_files_written_after_the_task_was_completed(server, coder, remote):
    task_id = coder.send_task("run: complete_task; sleep 0.5; echo late > late", vcsRepo=remote.name)
    wait_for_finished_task(server, task_id)
    assert list_changed_paths(server, task_id) == ["late"]
    coder.wait_until_idle()


def test_directory_that_leaves_the_worktree_fails_the_task(coder, remote, tmp_path):
    (remote.clone / "link").symlink_to(tmp_path)
    remote.push_files({})
    task = coder.run_task("run: true", vcsRepo=remote.name, dir="link/canary")
    assert (task["status"], "`dir`" in task["failureReason"]) == ("failed", True)
    assert not (tmp_path / "canary").exists()
    run_commands(coder, remote, "true")


def test_shell_syntax_in_the_default_branch_stays_text(server, coder, remote):
    branch = "$(touch${IFS}canary);'é"
    run_git(remote.path, "branch", branch, "main")
    server.operator.request_json("PUT", f"/api/repos/{remote.id}", {"defaultBranch": branch})
    task = run_commands(coder, remote, "git for-each-ref --format='%(refname)' refs/remotes")
    assert task["output"] == f"refs/remotes/origin/{branch}"
    assert get_diff(server, task["id"])["files"] == []


def test_unregistered_repository_gives_a_warning_and_the_workers_directory(coder, remote):
    task = run_commands(coder, remote, "pwd", vcsRepo="not-registered")
    assert (task["output"], "`not-registered`" in task["progress"]) == (str(coder.directory), True)


def test_cache_merges_its_packs_and_keeps_the_history(coder, remote):
    for index in range(5):
        remote.push_files({"VERSION": str(index)})
        task = run_commands(coder, remote, "git fsck --no-progress --no-dangling && git rev-list --count HEAD")
    assert task["output"] == "6"
    assert len(list(coder.repos_directory.glob(f"cache/{remote.id}.git/objects/pack/*.pack"))) < 5
