"""The diff of a task, and its review."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name, wait_until
from tests.swarm.changes.support import Remote, claim_check, report_check, run_git

LINES = "".join(f"line {number}\n" for number in range(20))


def test_the_diff_describes_renames_binary_files_and_unusual_names(server, worker, tmp_path):
    with Remote(server, tmp_path, {"old.txt": LINES, "gone.txt": "-- a\n", "link": "text\n"}) as remote:
        checkout = remote.start_task(worker)
        (checkout.path / "link").unlink()
        (checkout.path / "link").symlink_to("new.txt")
        files = {"old.txt": None, "new.txt": f"{LINES}more\n", "gone.txt": None, "image.png": b"\0\1"}
        checkout.commit_files(files | {b"caf\xe9": b"\xe9\n", "-ü\n'x": "++ b\ndiff --git a b\nBinary files differ\n"})
        checkout.complete_task()
        diff = checkout.get_diff()
        assert diff["files"] == [
            {"path": "-ü\n'x", "additions": 3, "deletions": 0, "status": "added"},
            {"path": "caf\\xe9", "additions": 1, "deletions": 0, "status": "added"},
            {"path": "gone.txt", "additions": 0, "deletions": 1, "status": "deleted"},
            {"path": "image.png", "additions": 0, "deletions": 0, "status": "added", "isBinary": True},
            {"path": "link", "additions": 1, "deletions": 1, "status": "modified"},
            {"path": "new.txt", "additions": 1, "deletions": 0, "status": "renamed", "oldPath": "old.txt"},
        ]
        assert (diff["baseCommit"], diff["headCommit"]) == (remote.get_commit(), checkout.head)
        assert diff["patch"].strip() == run_git(checkout.path, "diff", diff["baseCommit"], "HEAD")
        remote.push_files({"other.txt": "x\n"})
        checkout.merge_change()
        assert run_git(remote.path, "diff", "main^", "main") == diff["patch"].strip()


def test_the_pages_of_the_tool_add_up_to_the_whole_patch(remote, worker):
    files = {"a.txt": LINES, "b.txt": LINES * 500} | {f"c/{number:03}": "x\n" for number in range(120)}
    checkout = remote.make_change(worker, files)
    pages = [worker.call_tool("get-task-diff", taskId=checkout.task_id)]
    while cursor := pages[-1].get("next"):
        pages.append(worker.call_tool("get-task-diff", taskId=checkout.task_id, **cursor))
    whole = worker.evaluate_script("return await ctx.swarm.task_diff({ taskId: args });", checkout.task_id)["data"]
    assert "".join(page["patch"] for page in pages) == whole["patch"]
    assert [[file["path"] for file in page["files"]] for page in pages[:2]] == [["a.txt"], ["b.txt"]]
    assert max(len(page["patch"]) for page in pages) == 30_000


def test_task_diff_prints_a_patch_that_applies_and_task_review_approves(remote, worker, server):
    checkout = remote.make_change(worker, {"README.md": "one\n2\nthree\n"})
    patch = server.run_command("task", "diff", checkout.task_id).stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=remote.clone, check=True)
    assert (remote.clone / "README.md").read_text() == "one\n2\nthree\n"
    assert "+1 -1" in server.run_command("task", "diff", checkout.task_id, "--stat").stdout
    assert checkout.task_id in server.run_command("repo", "changes", remote.name, "--awaiting").stdout
    assert server.run_command("task", "review", checkout.task_id, "--approve").returncode == 0
    checkout.wait_for_diff(mergeStatus="merged")


def test_the_diff_and_the_follow_up_include_files_that_arrive_after_completion(remote, worker, lead, operator):
    checkout = remote.start_task(worker)
    checkout.commit_files({"src/late.py": "a\nb\n"})
    checkout.report_completion()
    with ThreadPoolExecutor() as executor:
        diff = executor.submit(checkout.get_diff)
        assert checkout.get_diff(waitMs=300)["isActive"]
        checkout.store_checkpoint(isFinal=True)
        assert diff.result()["headCommit"] == checkout.head
    (follow_up,) = wait_until(lambda: operator.list_follow_ups(checkout.task_id))
    assert_names(follow_up["task"], "src/late.py | +2 -0", checkout.head)


def test_neither_a_worker_nor_an_author_can_review(remote, worker, other, lead, server):
    by_lead = remote.make_change(lead, {"a.txt": "a\n"})
    child = remote.make_change(worker, {"b.txt": "b\n"}, parentTaskId=by_lead.task_id)
    assert [by_lead.send_review(agent).status_code for agent in (other, lead)] == [403, 403]
    assert_error(child.send_review(lead).json(), "forbidden", lead.id)
    assert child.send_review(server.add_agent(isLead=True)).status_code == 200


def test_requested_changes_become_a_task_on_the_branch_and_the_old_commit_cannot_be_approved(remote, worker, lead):
    first = remote.make_change(worker, {"a.txt": "a\n"})
    comments = [{"path": "a.txt", "line": 1, "body": "Use $(capitals)"}]
    revision_id = first.send_review(lead, "request_changes", comments=comments).json()["revisionTaskId"]
    assert_names(lead.request_json("GET", f"/api/tasks/{revision_id}")["task"], "a.txt:1", "Use $(capitals)")
    assert_error(first.send_review(lead).json(), "change_active", revision_id)
    second = remote.open_checkout(worker, revision_id)
    assert (second.head, second.fields["branch"]) == (first.head, first.fields["branch"])
    second.commit_files({"a.txt": "A\n"})
    second.complete_task()
    assert_error(second.send_review(lead, commit=first.head).json(), "stale_commit", second.head)
    error = lead.call_tool_expecting_error("review-change", taskId=revision_id, decision="approve")
    assert_error(error, "invalid_arguments", "commit")
    lead.call_tool("review-change", taskId=revision_id, decision="approve", commit=second.head)
    reviews = first.wait_for_diff(mergeStatus="merged")["reviews"]
    assert [(review["commit"], review["comments"]) for review in reviews] == [(second.head, []), (first.head, comments)]


def test_requesting_changes_withdraws_a_queued_change_and_its_check(remote, worker):
    remote.set_guidelines(prChecks=["make test"])
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    checkout.review_change()
    check = claim_check(worker)
    assert checkout.review_change("request_changes")["mergeStatus"] == "pending"
    assert_error(report_check(worker, check).json(), "stale_check", check["id"])


def test_a_dry_run_approves_nothing(remote, worker, lead):
    checkout = remote.make_change(worker, {"a.txt": "a\n"})
    script = 'return await ctx.swarm.task_review({ taskId: args, decision: "approve" });'
    assert lead.evaluate_script(script, checkout.task_id, dryRun=True)["data"]["mergeStatus"] == "queued"
    assert checkout.get_diff()["reviewStatus"] == "awaiting_review"


HOOKS = """
import { block, type SwarmExtension } from "swarm-extension";
const extension: SwarmExtension = (api) => {
  api.on("pre.change.merge", ({ paths }) => {
    if (paths.includes("protected.txt")) return block("protected.txt is frozen.");
  });
  api.on("post.change.merged", async ({ change }, ctx) => {
    await ctx.swarm.kv_set({ namespace: "merged", key: change.id, value: change.mergedCommit });
  });
};
export default extension;
"""


def test_an_extension_blocks_a_merge_and_sees_the_next_one(remote, worker, operator):
    name = create_unique_name("freeze")
    manifest = {"name": name, "description": "", "version": "1.0.0", "runtime": "api", "assets": {"hooks": "hooks.ts"}}
    bundle = {"manifest": manifest, "files": {"hooks.ts": HOOKS}}
    path = f"/api/extensions/{operator.request_json('POST', '/api/extensions/install', bundle)['extension']['id']}"
    operator.request_json("POST", f"{path}/enable")
    try:
        blocked = remote.make_change(worker, {"protected.txt": "x\n"})
        blocked.review_change()
        diff = blocked.wait_for_diff(mergeStatus="pending", reviewStatus="awaiting_review")
        assert_names(diff["output"], "protected.txt is frozen.")
        merged = remote.make_change(worker, {"a.txt": "a\n"}, "Allowed").merge_change()
        entry = wait_until(lambda: operator.request("GET", f"/api/kv/_/merged/{merged['id']}").json().get("value"))
        assert (entry, remote.list_subjects()) == (remote.get_commit(), ["Start", "Allowed"])
    finally:
        operator.request_json("POST", f"{path}/disable")
