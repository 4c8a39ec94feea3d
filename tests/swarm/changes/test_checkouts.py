"""Checkpoints, and the change that a child, dependent or resumed task continues from."""

import base64
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.errors import assert_error, assert_names
from tests.harness import Server, wait_until
from tests.swarm.changes.support import Remote, claim_check, report_check, run_git


def send_checkout(agent, task_id):
    return agent.request("POST", f"/api/tasks/{task_id}/checkout")


def send_plain_task(agent, **fields):
    """Returns the id of a started task that has no `vcsRepo` unless `fields` does."""
    body = {"task": "Continue", "agentId": agent.id, **fields}
    task_id = agent.server.operator.request_json("POST", "/api/tasks", body)["id"]
    agent.request_json("POST", f"/api/tasks/{task_id}/progress", {"status": "in_progress", "progress": "Started"})
    return task_id


@pytest.mark.parametrize("fields", [{}, {"vcsRepo": "https://git.invalid/not/registered"}])
def test_a_task_without_a_registered_repository_has_no_change(worker, fields):
    task_id = send_plain_task(worker, **fields)
    assert send_checkout(worker, task_id).json() == {"status": "none"}
    assert_error(worker.request("GET", f"/api/tasks/{task_id}/diff").json(), "no_change", task_id)


def test_a_new_task_starts_at_the_current_tip_without_the_work_of_other_tasks(remote, worker):
    remote.make_change(worker, {"a.txt": "a\n"})
    tip = remote.push_files({"b.txt": "b\n"})
    assert remote.start_task(worker, vcsRepo=f"file://{remote.path}").head == tip


def test_a_missing_default_branch_is_named(remote, worker, operator):
    operator.request_json("PUT", f"/api/repos/{remote.id}", {"defaultBranch": "trunk"})
    assert_error(send_checkout(worker, send_plain_task(worker, vcsRepo=remote.name)).json(), "git_failed", "trunk")


def test_a_resumed_task_continues_on_the_same_branch_and_the_old_checkout_is_stale(remote, worker, other):
    first = remote.start_task(worker)
    head = first.commit_files({"a.txt": "a\n"})
    first.store_checkpoint(isFinal=True)
    worker.request_json("POST", f"/api/tasks/{first.task_id}/supersede", {"reason": "graceful_shutdown"})
    second = remote.open_checkout(other, first.get_diff()["taskId"])
    assert (second.head, second.fields["branch"]) == (head, first.fields["branch"])
    first.commit_files({"late.txt": "x\n"})
    assert_error(first.send_checkpoint().json(), "stale_checkout", first.fields["id"])
    second.commit_files({"b.txt": "b\n"})
    second.complete_task()
    assert first.get_diff()["authorIds"] == [worker.id, other.id]


def test_a_deferred_task_keeps_its_branch_and_does_not_await_review(remote, worker):
    checkout = remote.start_task(worker)
    checkout.commit_files({"a.txt": "a\n"})
    worker.call_tool("defer-task", taskId=checkout.task_id, summary="Half done", note="Finish", delayMs=3_600_000)
    checkout.store_checkpoint(isFinal=True)
    diff = checkout.get_diff()
    assert (diff["headCommit"], diff["reviewStatus"], diff["isActive"]) == (checkout.head, "draft", True)
    assert diff["taskId"] != checkout.task_id


def test_a_dependent_inherits_the_repository_and_waits_for_the_final_checkpoint(remote, worker, other):
    first = remote.start_task(worker)
    head = first.commit_files({"a.txt": "a\n"})
    first.report_completion()
    task_id = send_plain_task(other, dependsOn=[first.task_id])
    assert send_checkout(other, task_id).json() == {"status": "waiting"}
    first.store_checkpoint(isFinal=True)
    checkout = send_checkout(other, task_id).json()["checkout"]
    assert checkout["startCommit"] == head
    assert checkout["branch"] != first.fields["branch"]


def test_a_child_of_a_running_task_requests_its_current_files(remote, worker, other):
    parent = remote.start_task(worker)
    head = parent.commit_files({"a.txt": "a\n"})
    with ThreadPoolExecutor() as executor:
        child = executor.submit(remote.start_task, other, parentTaskId=parent.task_id)
        assert worker.request_json("GET", f"/api/checkouts/{parent.fields['id']}/request?waitMs=30000")["isRequested"]
        parent.store_checkpoint()
        assert child.result().head == head


def test_several_dependencies_are_merged_and_a_conflict_is_named_in_the_notes(remote, worker):
    first = remote.make_change(worker, {"a.txt": "a\n", "shared.txt": "first\n"})
    second = remote.make_change(worker, {"b.txt": "b\n", "shared.txt": "second\n"})
    third = remote.start_task(worker, dependsOn=[first.task_id, second.task_id])
    assert [(third.path / name).read_text() for name in ("a.txt", "b.txt")] == ["a\n", "b\n"]
    assert "<<<<<<<" in (third.path / "shared.txt").read_text()
    assert_names("\n".join(third.fields["notes"]), "shared.txt")


def test_a_child_that_changes_nothing_does_not_await_review(remote, worker):
    parent = remote.make_change(worker, {"a.txt": "a\n"})
    child = remote.start_task(worker, parentTaskId=parent.task_id)
    child.complete_task()
    page = worker.call_tool("list-changes", repo=remote.name, reviewStatus="awaiting_review")
    assert [change["id"] for change in page["changes"]] == [parent.task_id]


def test_a_checkpoint_over_the_limit_keeps_the_earlier_one_and_cannot_be_approved(remote, worker, operator):
    checkout = remote.start_task(worker)
    head = checkout.commit_files({"a.txt": "a\n"})
    checkout.store_checkpoint()
    checkout.commit_files({"large.bin": random.Random(1).randbytes(checkout.fields["maxBundleBytes"] + 1)})
    assert_error(checkout.send_checkpoint().json(), "checkpoint_too_large", 10)
    run_git(checkout.path, "reset", "--hard", head)
    checkout.report_completion()
    checkout.store_checkpoint(isFinal=True, error="large.bin is too large.")
    assert checkout.get_diff()["headCommit"] == head
    assert_error(checkout.send_review(operator).json(), "incomplete_change", "large.bin")


def test_an_invalid_checkpoint_is_rejected(remote, worker, other):
    checkout = remote.start_task(worker)
    checkout.commit_files({"a.txt": "a\n"})
    for bundle in ("?", "", base64.b64encode(b"# v2 git bundle\n\nPACK").decode()):
        assert_error(checkout.send_checkpoint(bundle=bundle).json(), "invalid_bundle", "bundle")
    assert_error(checkout.send_checkpoint(headCommit="--all").json(), "invalid_arguments", "headCommit")
    run_git(checkout.path, "checkout", "--orphan", "unrelated")
    head = checkout.commit_files({"README.md": None})
    assert_error(checkout.send_checkpoint().json(), "invalid_bundle", head)
    assert send_checkout(other, checkout.task_id).status_code == 403
    assert checkout.get_diff()["files"] == []


def test_a_checkpoint_is_stored_and_its_branch_continued_while_the_remote_is_unreachable(remote, worker):
    checkout = remote.start_task(worker)
    remote.path.rename(remote.path.with_name("moved"))
    head = checkout.commit_files({"a.txt": "a\n"})
    checkout.complete_task()
    assert checkout.get_diff()["headCommit"] == head
    assert remote.open_checkout(worker, checkout.review_change("request_changes")["revisionTaskId"]).head == head


def test_a_repository_with_unmerged_work_is_deleted_only_with_force(remote, worker, operator):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    assert_error(operator.request("DELETE", f"/api/repos/{remote.id}").json(), "repo_in_use", "force")
    operator.request_json("DELETE", f"/api/repos/{remote.id}?force=true")
    assert operator.request("GET", f"/api/tasks/{checkout.task_id}/diff").json()["code"] == "no_change"


def test_a_lost_worker_delays_neither_a_review_nor_a_check_for_long(tmp_path):
    with Server(tmp_path / "data", final_checkpoint_seconds=0.2, check_lease_seconds=0.2) as server:
        remote, worker = Remote(server, tmp_path, prChecks=["make test"]), server.add_agent()
        checkout = remote.start_task(worker)
        checkout.commit_files({"a.txt": "a\n"})
        checkout.store_checkpoint()
        checkout.report_completion()
        assert "checkpointError" in checkout.wait_for_diff(isActive=False)
        checkout.commit_files({"b.txt": "b\n"})
        checkout.store_checkpoint(isFinal=True)
        checkout.store_checkpoint(isFinal=True)  # The first response was lost.
        assert checkout.review_change()["fileCount"] == 2
        first, second = claim_check(worker), claim_check(server.add_agent())
        assert first["commit"] == second["commit"]
        assert_error(report_check(worker, first).json(), "stale_check", first["id"])


def test_retention_deletes_a_change_with_its_task_and_the_mirror_of_a_deleted_repository(tmp_path):
    with Server(tmp_path / "data") as server:
        remote, worker = Remote(server, tmp_path), server.add_agent()
        remote.make_change(worker, {"a.txt": "a\n"}).merge_change()
        running = remote.start_task(worker)
        unused_mirror = tmp_path / "data/repos" / f"{uuid4()}.git"
        unused_mirror.mkdir()
        server.settings["task_days"] = 1e-9

        def list_change_ids():
            return worker.request_json("POST", "/api/db-query", {"sql": "SELECT id FROM changes"})["rows"]

        def restart_server():
            server.stop()
            server.start()

        restart_server()  # Retention runs at start-up, and deletes the task.
        wait_until(lambda: worker.request_json("GET", "/api/tasks")["total"] == 1)
        restart_server()
        wait_until(lambda: list_change_ids() == [[running.task_id]] and not unused_mirror.exists())
        assert (tmp_path / "data/repos" / f"{remote.id}.git").exists()


def test_pruning_deletes_only_the_old_commits_that_no_change_has(tmp_path):
    with Server(tmp_path / "data") as server:
        remote = Remote(server, tmp_path)
        checkout, mirror = remote.start_task(server.add_agent()), tmp_path / "data/repos" / f"{remote.id}.git"
        other = remote.make_change(server.add_agent(), {"other.txt": "other\n"})

        def replace_checkpoint(name):
            run_git(checkout.path, "reset", "--quiet", "--hard", checkout.fields["startCommit"])
            commit = checkout.commit_files({name: name})
            checkout.store_checkpoint()
            return commit

        def list_mirror_objects():
            return set(run_git(mirror, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())

        old_commit = replace_checkpoint("old")
        for pack in mirror.glob("objects/pack/*"):
            os.utime(pack, (time.time() - 8 * 86_400,) * 2)
        kept_commits = {replace_checkpoint("recent"), replace_checkpoint("head"), other.head, remote.get_commit()}
        server.stop()
        server.start()

        wait_until(lambda: old_commit not in list_mirror_objects())
        assert kept_commits <= list_mirror_objects()
