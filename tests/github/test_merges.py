"""A pull request that is merged on GitHub sets its change's `mergeStatus`."""

import pytest

from tests.github.support import MERGE_COMMIT, Item
from tests.swarm.changes.support import Remote


@pytest.fixture
def remote(server, tmp_path):
    with Remote(server, tmp_path, allowMerge=False) as remote:
        remote.name = f"owner/{remote.name}"
        server.operator.request_json("PUT", f"/api/repos/{remote.id}", {"name": remote.name})
        yield remote


def test_only_a_merge_of_the_head_commit_into_the_default_branch_merges_the_change(server, remote):
    checkout = remote.make_change(server.add_agent(), {"a.txt": "a\n"})
    pull_request, branch = Item(server, "pull_request", repo=remote.name), checkout.fields["branch"]

    pull_request.send_merge(branch, checkout.head, base="release")
    pull_request.send_merge(branch, "e" * 40)
    assert checkout.get_diff()["mergeStatus"] == "pending"

    pull_request.send_merge(branch, checkout.head)
    diff = checkout.get_diff()
    assert (diff["mergeStatus"], diff["reviewStatus"], diff["mergedCommit"]) == ("merged", "approved", MERGE_COMMIT)


def test_merge_during_a_task_takes_effect_when_the_task_ends_without_a_new_commit(server, remote):
    checkout = remote.make_change(server.add_agent(), {"a.txt": "a\n"})
    revision = remote.open_checkout(checkout.agent, checkout.review_change("request_changes")["revisionTaskId"])

    Item(server, "pull_request", repo=remote.name).send_merge(checkout.fields["branch"], checkout.head)
    assert checkout.get_diff()["mergeStatus"] == "pending"

    revision.complete_task()
    diff = checkout.get_diff()
    assert (diff["mergeStatus"], diff["isActive"]) == ("merged", False)
