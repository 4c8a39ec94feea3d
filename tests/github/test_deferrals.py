"""A pull request's merge wakes a deferred task."""

from tests.github.support import Item, get_task
from tests.swarm.approvals.support import start_task


def test_only_the_merge_of_the_awaited_pull_request_wakes_the_task(server):
    worker, pull_request = server.add_agent(), Item(server, "pull_request", body="Text from a stranger")
    wake_on = {"event": "vcs.pr.merged", "source": "github", "match": {"repo": pull_request.repo.upper(), "number": 7}}
    arguments = {"taskId": start_task(worker)["id"], "summary": "Opened it", "note": "Release", "delayMs": 3_600_000}
    task_id = worker.call_tool("defer-task", **arguments, wakeOn=wake_on)["continuationTaskId"]
    other_pull_request = Item(server, "pull_request", repo=pull_request.repo, number=8)
    for item, is_merged, expected_status in (
        (other_pull_request, True, "backlog"),
        (pull_request, False, "backlog"),
        (pull_request, True, "pending"),
    ):
        item.fields["merged"] = is_merged
        item.send_event("closed")
        assert get_task(server, task_id)["status"] == expected_status
    assert "stranger" not in get_task(server, task_id)["task"]
