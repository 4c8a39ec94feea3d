"""Reactions, answers, pull requests, paging and rate limits, against the mock."""

import itertools
import time

import pytest

from tests.errors import assert_names
from tests.github.mock import TOKEN
from tests.github.support import BOT, Item, build_content, finish_task, get_task
from tests.harness import wait_until
from tests.swarm.approvals.support import start_task
from tests.swarm.changes.support import Remote

pytestmark = pytest.mark.slow


@pytest.fixture
def server(api_server):
    return api_server


def send_child_task(agent, parent_id, assignee):
    routing = {"agentId": assignee.id, "routingReason": "skill", "routingNote": "It knows the parser."}
    return agent.call_tool("send-task", task=f"Help {agent.id}", parentTaskId=parent_id, **routing)["task"]["id"]


def test_answer_is_redacted_and_posted_once_although_the_reaction_fails_and_a_response_is_lost(server):
    issue, github = Item(server), server.github
    github.collections[issue.get_path()] = [build_content("Me too") for _ in range(150)]
    github.add_fault("POST", issue.get_path(suffix="reactions"), 403)
    github.add_fault("POST", issue.get_path(), 502, is_applied=True)
    task_id = issue.send_event("assigned", assignee=BOT)["taskId"]
    worker, other_agent = server.add_agent(), server.add_agent()
    delegated_id = send_child_task(server.lead, task_id, worker)
    finish_task(worker, send_child_task(other_agent, task_id, worker), output="Not asked")
    finish_task(server.lead, task_id, output=f"Fixed. {TOKEN} {'x' * 70_000}")
    finish_task(worker, delegated_id, "failed", failureReason="A private reason")

    answer, failure = issue.wait_for_comments(2)
    assert (answer.startswith("Fixed. [REDACTED"), delegated_id in failure, "private" in failure) == (True, True, False)
    writes = [request for request in github.requests if request.method == "POST" and issue.repo in request.path]
    assert [request.body.get("content") for request in writes] == ["eyes", None, None]
    assert all(later.received_at - earlier.received_at >= 1 for earlier, later in itertools.pairwise(writes))


@pytest.mark.parametrize("status", [403, 429])
def test_rate_limited_review_waits_and_becomes_one_task_with_every_page_of_comments(server, status):
    pull_request, github = Item(server, "pull_request", user=BOT), server.github
    review = build_content(None, state="commented")
    path = pull_request.get_path("pulls", f"reviews/{review['id']}/comments")
    github.collections[path] = comments = [
        build_content(f"@agent-swarm-bot note {line}.", path="a.py", line=line, pull_request_review_id=review["id"])
        for line in range(1, 206)
    ]
    retry_at = int(time.time()) + 3
    primary_headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": retry_at}
    github.add_fault("GET", path, status, primary_headers if status == 403 else {"Retry-After": 3})

    assert pull_request.send_review(review) == {"created": False, "reason": "queued"}

    (task,) = wait_until(
        lambda: server.operator.request_json("GET", "/api/tasks", params={"search": pull_request.repo})["tasks"]
    )
    assert_names(get_task(server, task["id"])["task"], "a.py:1:", "note 101.", "a.py:205:")
    assert github.list_requests("GET", path)[1].received_at >= retry_at
    assert (
        pull_request.send_event("created", "pull_request_review_comment", comment=comments[0])["reason"] == "duplicate"
    )


def test_inline_mention_is_answered_in_its_thread_and_the_answer_creates_no_task(server):
    pull_request, github = Item(server, "pull_request"), server.github
    comment = build_content("@agent-swarm-bot why?", path="a.py", pull_request_review_id=1, in_reply_to_id=42)
    github.collections[pull_request.get_path("pulls", "reviews/1/comments")] = [comment]
    github.reviews[pull_request.get_path("pulls", "reviews/1")] = build_content("", state="COMMENTED")
    task_id = pull_request.send_event("created", "pull_request_review_comment", comment=comment)["taskId"]
    finish_task(server.lead, task_id, output="Because.")

    assert pull_request.wait_for_comments(1, "pulls") == ["Because."]
    (reply,) = github.collections[pull_request.get_path("pulls")]
    assert reply["in_reply_to_id"] == 42
    assert github.list_requests("POST", f"/repos/{pull_request.repo}/pulls/comments/{comment['id']}/reactions")
    github.collections[pull_request.get_path("pulls", "reviews/2/comments")] = [reply]
    assert pull_request.send_review(build_content(None, id=2, state="commented")) == {"created": False}


def test_inline_comment_that_arrives_before_its_review_creates_the_reviews_task(server):
    pull_request, review = Item(server, "pull_request", user=BOT), build_content("Overall.", state="CHANGES_REQUESTED")
    comment = build_content("@agent-swarm-bot here", path="a.py", pull_request_review_id=review["id"])
    path = pull_request.get_path("pulls", f"reviews/{review['id']}")
    server.github.reviews[path], server.github.collections[f"{path}/comments"] = review, [comment]
    task_id = pull_request.send_event("created", "pull_request_review_comment", comment=comment)["taskId"]
    assert_names(get_task(server, task_id)["task"], "> Overall.", "> @agent-swarm-bot here")
    assert pull_request.send_review(review)["reason"] == "duplicate"


def test_next_page_on_another_origin_is_not_requested(server):
    pull_request, review = Item(server, "pull_request", user=BOT), build_content("See inline.", state="commented")
    path = pull_request.get_path("pulls", f"reviews/{review['id']}/comments")
    other_origin = server.github.url.replace("127.0.0.1", "localhost")
    server.github.add_fault("GET", path, 200, {"Link": f'<{other_origin}{path}>; rel="next"'}, body=[])
    assert_names(get_task(server, pull_request.send_review(review)["taskId"])["task"], path)
    assert len(server.github.list_requests("GET", path)) == 1


def test_deferred_task_wakes_only_when_every_check_run_has_completed(server):
    pull_request, worker, github = Item(server, "pull_request"), server.add_agent(), server.github
    wake_on = {"event": "vcs.pr.checks_done", "source": "github", "match": {"repo": pull_request.repo, "number": 7}}
    fields = {"taskId": start_task(worker, "Push")["id"], "summary": "Pushed", "note": "Read CI", "delayMs": 3_600_000}
    task_id = worker.call_tool("defer-task", wakeOn=wake_on, **fields)["continuationTaskId"]
    path = f"/repos/{pull_request.repo}/commits/abc/check-runs"
    suite = {"head_sha": "abc", "conclusion": "success", "pull_requests": [{"number": 7}]}
    runs = [{"id": index, "status": "completed", "conclusion": "success"} for index in range(100)]

    for page_count, status, conclusion in [(2, "in_progress", None), (4, "completed", "failure")]:
        github.collections[path] = [*runs, {"id": 100, "status": status, "conclusion": conclusion}]
        pull_request.send_event("completed", "check_suite", pull_request=None, check_suite=suite)
        wait_until(lambda count=page_count: len(github.list_requests("GET", path)) == count)

    task = wait_until(lambda: (task := get_task(server, task_id))["status"] == "pending" and task)
    assert_names(task["task"], "failure")


def test_issue_gets_one_pull_request_and_a_review_continues_its_branch(server):
    issue, github = Item(server, repo="Owner/Remote"), server.github
    (directory := github.git_directory / "owner").mkdir()
    remote, worker = Remote(server, directory, allowMerge=False), server.add_agent()
    server.operator.request_json("PUT", f"/api/repos/{remote.id}", {"url": f"{github.url}/owner/remote.git"})
    github.add_fault("POST", "/repos/owner/remote/pulls", 502, is_applied=True)
    task_id = issue.send_event("assigned", assignee=BOT)["taskId"]
    checkout = remote.open_checkout(worker, send_child_task(server.lead, task_id, worker))
    checkout.commit_files({"a.py": "one\n"})
    checkout.complete_task()

    comments = issue.wait_for_comments(2)
    (opened,) = github.collections["/repos/owner/remote/pulls"]
    assert (opened["head"], opened["base"]) == (checkout.fields["branch"], "main")
    assert opened["html_url"] in comments[1]
    assert_names(opened["body"], "owner/remote#7", "+1 -0")

    pull_request = Item(server, "pull_request", repo=issue.repo, number=opened["number"])
    review_task_id = pull_request.send_review(build_content("Add a line.", state="changes_requested"))["taskId"]
    revision = remote.open_checkout(worker, review_task_id)
    head = revision.commit_files({"a.py": "one\ntwo\n"})
    revision.complete_task()
    wait_until(lambda: "+2 -0" in opened["body"])
    assert (remote.get_commit(opened["head"]), pull_request.wait_for_comments(1)) == (head, ["ok"])
    assert github.collections["/repos/owner/remote/pulls"] == [opened]

    late_task_id = pull_request.send_review(build_content("Add another.", state="commented"))["taskId"]
    late_revision = remote.open_checkout(worker, late_task_id)
    opened.update(state="closed", merged_at="2020-01-01T00:00:00Z")
    pull_request.send_merge(opened["head"], head)
    late_head = late_revision.commit_files({"a.py": "one\ntwo\nthree\n"})
    late_revision.complete_task()
    (second,) = wait_until(lambda: github.collections["/repos/owner/remote/pulls"][1:])
    assert (remote.get_commit(second["head"]), checkout.get_diff()["mergeStatus"]) == (late_head, "pending")

    pull_request.number = pull_request.fields["number"] = second["number"]
    wait_until(lambda: len(issue.wait_for_comments(2)) == 3)
    pull_request.send_merge(second["head"], "e" * 40)  # A person has added a commit.
    assert checkout.get_diff()["mergeStatus"] == "merged"
