"""The webhook, on a server without a token."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlencode
from uuid import uuid4

import pytest

from tests.durable.graphs import build_node, create_workflow
from tests.errors import assert_names
from tests.extensions.support import InstalledExtension, build_bundle
from tests.github.support import BOT, OUTSIDER, Item, build_content, finish_task, get_task, post_delivery
from tests.harness import Server, wait_until

HOOKS = """
  api.on("pre.task.create", (event) => {
    const { vcsAuthor, vcsNumber, vcsProvider } = event.options;
    return block(`${event.origin} ${vcsProvider} ${vcsAuthor} ${vcsNumber}`);
  });
  for (const name of ["vcs.event", "vcs.pr.merged", "vcs.pr.checks_done", "github.pull_request.closed"] as const) {
    api.on(`post.${name}`, async (event, ctx) => {
      await ctx.state.set(`${name}:${event.deliveryId}`, event);
    });
  }
"""


def test_ping_is_answered_and_a_wrong_signature_is_rejected(server):
    assert post_delivery(server, "ping", b"{}").json() == {"message": "pong"}
    assert post_delivery(server, "push", b"{}").json() == {"created": False}
    response = post_delivery(server, "ping", b"{}", secret="another")
    assert (response.status_code, response.json()["code"]) == (401, "bad_signature")


def test_invalid_payload_error_names_the_field(server):
    response = post_delivery(server, "issues", json.dumps(Item(server, repo="a/..").build_payload("opened")).encode())
    assert (response.status_code, response.json()["code"]) == (400, "invalid_request")
    assert_names(response.json()["error"], "repository.full_name")


def test_mention_creates_a_task_for_the_lead_with_the_vcs_fields(server):
    issue, comment = Item(server), build_content("@swarm fix it, please")
    payload = issue.build_payload("created", comment=comment, installation={"id": 2**40})
    form = urlencode({"payload": json.dumps(payload)}).encode()
    result = post_delivery(server, "issue_comment", form, content_type="application/x-www-form-urlencoded").json()

    task = get_task(server, result["taskId"])
    assert (
        task
        | {
            "agentId": server.lead.id,
            "source": "github",
            "taskType": "github-comment",
            "contextKey": f"task:trackers:github:{issue.repo.replace('/', ':')}:issue:7",
            "vcsProvider": "github",
            "vcsRepo": issue.repo,
            "vcsEventType": "issue_comment",
            "vcsNumber": 7,
            "vcsAuthor": "member",
            "vcsUrl": comment["html_url"],
            "vcsCommentId": comment["id"],
            "vcsNodeId": comment["node_id"],
            "vcsInstallationId": 2**40,
        }
        == task
    )
    assert_names(task["task"], "Fix the parser", "> @swarm fix it, please", "> It crashes.")


def test_concurrent_redeliveries_create_one_task(server):
    issue, delivery_id = Item(server), str(uuid4())
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: issue.send_comment("@swarm go", delivery_id=delivery_id), range(6)))
    assert sorted(result.get("reason", "") for result in results) == ["", *["duplicate"] * 5]
    assert issue.send_comment("@swarm again")["created"]


def test_untrusted_own_and_unaddressed_comments_create_no_task(server):
    issue = Item(server)
    assert issue.send_comment("@swarm go", OUTSIDER) == {
        "created": False,
        "skipped": True,
        "reason": "untrusted_sender",
    }
    results = [issue.send_comment("@swarm go", BOT), issue.send_comment("<!-- swarmlet:1 -->\n@swarm")]
    assert [*results, issue.send_comment("Thanks"), issue.send_event("closed")] == [{"created": False}] * 4
    assert issue.send_comment("@swarm go", {"login": "friend"})["created"]


def test_issue_that_mentions_and_assigns_the_bot_gets_one_open_task(server):
    issue = Item(server, body="@agent-swarm-bot go")
    task_id = issue.send_event("opened")["taskId"]
    assert issue.send_event("assigned", assignee=BOT) == {
        "created": False,
        "skipped": True,
        "reason": "task_open",
        "taskId": task_id,
    }
    finish_task(server.lead, task_id, output="Done")
    assert get_task(server, issue.send_event("assigned", assignee=BOT)["taskId"])["taskType"] == "github-issue"


@pytest.mark.parametrize(
    ("action", "withdrawal", "field", "config_key"),
    [
        ("assigned", "unassigned", "assignee", "github.cancelOnUnassign"),
        ("review_requested", "review_request_removed", "requested_reviewer", "github.cancelOnReviewRequestRemoved"),
    ],
)
def test_withdrawal_cancels_the_resumed_task_unless_disabled(server, action, withdrawal, field, config_key):
    pull_request = Item(server, "pull_request")
    first_id = pull_request.send_event(action, **{field: BOT})["taskId"]
    server.lead.call_tool("store-progress", taskId=first_id, progress="Started", status="in_progress")
    server.lead.request_json("POST", f"/api/tasks/{first_id}/supersede", {"reason": "manual_supersede"})
    task_id = get_task(server, first_id)["supersededBy"]

    for value, user, expected in [("false", BOT, "pending"), ("true", OUTSIDER, "pending"), ("true", BOT, "cancelled")]:
        server.operator.call_tool("set-config", scope="global", key=config_key, value=value)
        pull_request.send_event(withdrawal, **{field: user})
        task = get_task(server, task_id)
        assert (task["status"], task["vcsNumber"]) == (expected, 7)


def test_only_a_configured_label_creates_a_review_task(server):
    pull_request = Item(server, "pull_request", user=OUTSIDER)
    assert pull_request.send_event("labeled", label={"name": "bug"}) == {"created": False}
    task = get_task(server, pull_request.send_event("labeled", label={"name": "Swarm-Review"})["taskId"])
    assert (task["taskType"], task["contextKey"].endswith(":pr:7")) == ("github-pr", True)


def test_review_counts_on_the_bots_pull_request_or_with_a_mention(server):
    review = build_content("Add a test.", state="changes_requested")
    assert Item(server, "pull_request").send_review(review) == {"created": False}
    assert Item(server, "pull_request").send_review(review | {"body": "@swarm add a test"})["created"]
    task = get_task(server, Item(server, "pull_request", user=BOT).send_review(review)["taskId"])
    assert (task["taskType"], "> Add a test." in task["task"]) == ("github-review", True)


def test_extension_reads_the_vcs_fields_and_receives_the_events(server):
    extension = InstalledExtension(server.operator, build_bundle(HOOKS)).enable()
    try:
        result = Item(server).send_comment("@swarm go")
        assert (result["reason"], result["extension"]["name"]) == ("github github member 7", extension.name)
        pull_request, close_id, suite_id = Item(server, "pull_request"), str(uuid4()), str(uuid4())
        pull_request.fields["merged"] = True
        pull_request.send_event("closed", delivery_id=close_id)
        suite = {"head_sha": "abc", "conclusion": "failure", "pull_requests": [{"number": 7}]}
        pull_request.send_event("completed", "check_suite", delivery_id=suite_id, pull_request=None, check_suite=suite)

        keys = [f"{name}:{close_id}" for name in ("vcs.event", "github.pull_request.closed", "vcs.pr.merged")]
        for key in [*keys, f"vcs.pr.checks_done:{suite_id}"]:
            event = wait_until(partial(extension.get_state, key))
            assert (event["repo"], event["number"]) == (pull_request.repo, 7)
        assert event["conclusion"] == "failure"
    finally:
        extension.post("disable")


def test_label_event_starts_the_workflow_whose_trigger_matches(server):
    issue = Item(server)
    trigger = {"type": "event", "eventName": "github.issue.labeled", "match": {"repo": issue.repo, "label": "bug"}}
    workflow = create_workflow(
        server.lead, build_node("end", "wait", {"mode": "time", "durationMs": 0}), triggers=[trigger]
    )
    for item, label in [(issue, "question"), (Item(server), "bug"), (issue, "bug")]:
        item.send_event("labeled", label={"name": label})
    (run,) = wait_until(lambda: server.lead.call_tool("list-workflow-runs", workflowId=workflow["id"])["runs"])
    assert (run["triggerData"]["repo"], run["triggerData"]["label"]) == (issue.repo, "bug")


def test_server_without_a_secret_rejects_a_delivery(tmp_path):
    with Server(tmp_path) as server:
        response = post_delivery(server, "ping", b"{}", secret="")
    assert (response.status_code, response.json()["code"]) == (503, "github_not_configured")
