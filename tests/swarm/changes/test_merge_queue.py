"""Approved changes are rebased, checked and pushed."""

import pytest

from tests.errors import assert_error, assert_names
from tests.harness import Client, wait_until
from tests.swarm.changes.support import claim_check, download_commits, report_check, run_git


def get_task(operator, task_id):
    return operator.request_json("GET", f"/api/tasks/{task_id}")


def test_a_single_commit_on_the_tip_is_merged_unchanged(remote, worker):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    assert checkout.merge_change()["mergedCommit"] == checkout.head == remote.get_commit()


def test_several_commits_are_merged_as_one_on_the_current_tip(remote, worker):
    checkout = remote.start_task(worker)
    checkout.commit_files({"a.txt": "a\n", "unreviewed.txt": "x\n"}, "Add a")
    checkout.commit_files({"unreviewed.txt": None}, "Remove a draft")
    checkout.commit_files({"b.txt": "b\n"}, "Checkpoint")
    checkout.complete_task()
    tip = remote.push_files({"other.txt": "other\n"})
    diff = checkout.merge_change()
    assert run_git(remote.path, "log", "-1", "--format=%P %an%n%B", "main") == (
        f"{tip} agent\nAdd a\n\nRemove a draft\n\nSwarmlet-Task: {checkout.task_id}"
    )
    assert run_git(remote.path, "diff", tip, "main") == diff["patch"].strip()


def test_checks_run_on_the_rebased_commit_and_again_if_the_tip_moves(remote, worker, tmp_path):
    remote.set_guidelines(prChecks=["make test"])
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    remote.push_files({"b.txt": "b\n"})
    assert checkout.review_change()["mergeStatus"] == "queued"
    first = claim_check(worker)
    tip = remote.push_files({"c.txt": "c\n"})
    report_check(worker, first)
    second = claim_check(worker)
    assert (second["commands"], second["tipCommit"], remote.get_commit()) == (["make test"], tip, tip)
    download_commits(worker, remote.id, tmp_path / "check", second["commit"])
    paths = run_git(tmp_path / "check", "ls-tree", "--name-only", second["commit"]).split()
    assert paths == ["README.md", "a.txt", "b.txt", "c.txt"]
    report_check(worker, second)
    assert checkout.wait_for_diff(mergeStatus="merged")["mergedCommit"] == second["commit"] == remote.get_commit()


def test_a_check_added_during_the_checks_must_also_pass(remote, worker):
    remote.set_guidelines(prChecks=["lint"])
    remote.make_change(worker, {"a.txt": "a\n"}).review_change()
    check = claim_check(worker)
    remote.set_guidelines(prChecks=["lint", "test"])
    report_check(worker, check)
    assert (claim_check(worker)["commands"], remote.list_subjects()) == (["lint", "test"], ["Start"])


def test_failed_checks_go_back_to_the_author_and_the_next_change_proceeds(remote, worker, other, operator):
    remote.set_guidelines(prChecks=["make test"])
    limits = {"maxCostUsd": 2, "timeoutSeconds": 600}
    failing = remote.make_change(worker, {"a.txt": "a\n"}, **limits)
    passing = remote.make_change(other, {"b.txt": "b\n"}, "B")
    failing.review_change()
    passing.review_change()
    report_check(other, claim_check(other), passed=False, output="test_total FAILED")
    report_check(other, claim_check(other))
    passing.wait_for_diff(mergeStatus="merged")
    diff = failing.get_diff()
    assert (diff["mergeStatus"], diff["output"]) == ("checks_failed", "test_total FAILED")
    revision = get_task(operator, diff["taskId"])
    assert (revision["agentId"], revision["taskType"]) == (worker.id, "revision")
    assert revision | limits == revision
    assert_names(revision["task"], "test_total FAILED")
    assert remote.list_subjects() == ["Start", "B"]


def test_a_conflict_goes_back_to_the_author_and_its_resolution_needs_a_new_approval(remote, worker, operator):
    checkout = remote.make_change(worker, {"README.md": "one\nmine\nthree\n"})
    remote.push_files({"README.md": "one\ntheirs\nthree\n"})
    checkout.review_change()
    revision_id = checkout.wait_for_diff(mergeStatus="conflict")["taskId"]
    assert_names(get_task(operator, revision_id)["task"], "README.md", "origin/main")
    revision = remote.open_checkout(worker, revision_id)
    run_git(revision.path, "merge", "--strategy=ours", revision.fields["tipCommit"])
    revision.commit_files({"README.md": "one\nboth\nthree\n"})
    revision.complete_task()
    diff = revision.get_diff()
    assert (diff["mergeStatus"], diff["reviewStatus"]) == ("pending", "awaiting_review")
    assert "-theirs\n+both\n" in diff["patch"]
    revision.merge_change()
    assert remote.read_file("README.md") == "one\nboth\nthree"


def test_a_change_whose_content_is_already_on_the_tip_is_merged_without_a_commit(remote, worker):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    tip = remote.push_files({"a.txt": "a\n"})
    assert checkout.merge_change()["mergedCommit"] == tip == remote.get_commit()


def test_a_harness_token_has_the_rights_of_its_agent_but_cannot_act_as_the_worker(remote, worker, server, operator):
    remote.set_guidelines(prChecks=["make test"])
    harness = Client(server, worker.request_json("POST", "/api/harness-token")["token"])
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    checkout.review_change()
    check = claim_check(worker)
    assert harness.request_json("GET", "/api/me")["id"] == worker.id
    for path, body in {
        "/api/checks/claim": {"runnerId": "runner"},
        f"/api/checks/{check['id']}/result": {"passed": True},
        f"/api/checkouts/{checkout.fields['id']}/checkpoints": {},
        "/api/harness-token": {},
    }.items():
        assert harness.request("POST", path, body).status_code == 403, path
    script = """const { value } = ctx.stdlib.Redacted, { apiKey, mcpBaseUrl } = ctx.swarm.config;
        const headers = { Authorization: `Bearer ${value(apiKey)}` };
        return (await fetch(value(mcpBaseUrl) + args, { method: "POST", headers, body: '{"passed": true}' })).status;"""
    assert worker.evaluate_script(script, f"/api/checks/{check['id']}/result") == 403
    assert checkout.get_diff()["mergeStatus"] == "queued"
    operator.request_json("POST", f"/api/agents/{worker.id}/token")
    assert harness.request("GET", "/api/me").status_code == 401


def test_only_the_holder_of_the_current_lease_can_report(remote, worker, other):
    remote.set_guidelines(prChecks=["make test"])
    remote.make_change(worker, {"a.txt": "a\n"}).review_change()
    first = claim_check(worker)
    assert claim_check(other, wait_ms=0) is None
    assert_error(report_check(other, first).json(), "stale_check", first["id"])
    second = claim_check(worker)  # As after a restart.
    assert_error(report_check(worker, first).json(), "stale_check", first["id"])
    assert worker.request("POST", f"/api/checks/{second['id']}/renew").status_code == 200


def test_a_candidate_whose_checks_never_finish_leaves_the_queue(remote, worker):
    remote.set_guidelines(prChecks=["make test"])
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    checkout.review_change()
    assert all(claim_check(worker) for _ in range(10))
    assert claim_check(worker, wait_ms=0) is None
    assert checkout.get_diff()["mergeStatus"] == "checks_failed"


def test_without_allow_merge_only_the_branch_is_pushed_and_a_revision_replaces_it(remote, worker):
    remote.set_guidelines(allowMerge=False)
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    branch = checkout.wait_for_diff(pushedCommit=checkout.head)["branch"]
    revision = remote.open_checkout(worker, checkout.review_change("request_changes")["revisionTaskId"])
    run_git(revision.path, "commit", "--amend", "--message", "Amended")
    revision.complete_task()
    revision.wait_for_diff(pushedCommit=revision.head)
    result = revision.review_change()
    assert (result["mergeStatus"], result["reviewStatus"]) == ("pending", "approved")
    assert (remote.get_commit(branch), remote.list_subjects()) == (revision.head, ["Start"])


def test_a_commit_that_a_person_pushed_to_the_branch_is_not_overwritten(remote, worker):
    remote.set_guidelines(allowMerge=False)
    checkout = remote.start_task(worker)
    branch, commit = checkout.fields["branch"], remote.push_files({"person.txt": "x\n"})
    run_git(remote.path, "branch", branch, commit)
    checkout.commit_files({"a.txt": "a\n"})
    checkout.complete_task()
    assert_names(wait_until(lambda: checkout.get_diff().get("output")), branch)
    assert remote.get_commit(branch) == commit


def test_a_rejected_push_is_reported_and_keeps_its_queue_position(remote, worker):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    (remote.path / "refs/heads/main.lock").touch()
    checkout.review_change()
    assert_names(wait_until(lambda: checkout.get_diff().get("output")), "main")
    assert_error(checkout.send_review(remote.operator, "request_changes").json(), "already_merged")
    (remote.path / "refs/heads/main.lock").unlink()
    assert "output" not in checkout.wait_for_diff(mergeStatus="merged")


def test_a_change_whose_history_is_lost_reports_the_cause_in_the_queue(remote, worker, server):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    run_git(remote.clone, "commit", "--quiet", "--amend", "--message", "Rewritten")
    run_git(remote.clone, "push", "--quiet", "--force", remote.path, "main")
    (server.data / "repos" / f"{remote.id}.git").rename(remote.directory / "mirror")
    checkout.review_change()
    assert_names(wait_until(lambda: checkout.get_diff().get("output")), checkout.fields["tipCommit"])


def test_a_deleted_mirror_is_rebuilt_from_the_remote_and_the_bundles(remote, worker, server):
    remote.set_guidelines(prChecks=["make test"])
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    remote.push_files({"b.txt": "b\n"})
    mirror = server.data / "repos" / f"{remote.id}.git"
    mirror.rename(remote.directory / "first mirror")
    checkout.review_change()
    check = claim_check(worker)
    mirror.rename(remote.directory / "second mirror")
    report_check(worker, check)
    assert checkout.wait_for_diff(mergeStatus="merged")["mergedCommit"] == check["commit"] == remote.get_commit()


def test_the_hooks_and_attributes_of_a_repository_have_no_effect_on_the_server(remote, worker, tmp_path):
    for name in ("pre-receive", "update", "post-receive", "post-update", "reference-transaction"):
        (remote.path / "hooks" / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/canary\n")
        (remote.path / "hooks" / name).chmod(0o755)
    checkout = remote.make_change(worker, {".gitattributes": "* -diff\n", "a.txt": "visible\n"})
    assert "+visible" in checkout.merge_change()["patch"]
    assert not (tmp_path / "canary").exists()


@pytest.mark.parametrize("first_merged", ["parent", "child"])
def test_a_child_that_edits_the_lines_of_its_parent_merges_in_either_order(remote, worker, first_merged):
    parent = remote.start_task(worker)
    parent.commit_files({"a.txt": "parent\n", "b.txt": "b\n"}, "Checkpoint")
    parent.complete_task()
    child = remote.make_change(worker, {"a.txt": "child\n"}, "Child", parentTaskId=parent.task_id)
    assert [file["path"] for file in child.get_diff()["files"]] == ["a.txt", "b.txt"]
    if first_merged == "parent":
        parent.merge_change()
        assert "-parent\n+child\n" in child.wait_for_diff(baseCommit=parent.head, fileCount=1)["patch"]
    child.merge_change()
    parent.wait_for_diff(mergeStatus="merged")
    assert (remote.read_file("a.txt"), remote.read_file("b.txt")) == ("child", "b")
    assert len(remote.list_subjects()) == (3 if first_merged == "parent" else 2)
