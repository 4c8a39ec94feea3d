"""Seeded sequences of reviews, checks, revisions and outside pushes, compared with a model of the merge queue."""

import random
from dataclasses import dataclass
from typing import get_args

from swarmlet.swarm.changes.models import MergeStatus
from tests.swarm.changes.support import Checkout, Remote, claim_check, report_check, run_git

SEED, STEP_COUNT = 1, 30
PATHS = ("a.txt", "b.txt", "c.txt")


@dataclass(eq=False)
class ModelChange:
    """Replaces the only line of one file, so it conflicts exactly if that line differs from `base_content`."""

    checkout: Checkout
    path: str
    base_content: str
    content: str
    merge_status: str = "pending"
    is_active: bool = False


class Model:
    def __init__(self, remote, worker, generator):
        self.remote, self.worker, self.generator = remote, worker, generator
        self.files = dict.fromkeys(PATHS, "start")
        self.changes, self.queue, self.subjects = [], [], ["Start"]
        self.content_count, self.seen_statuses = 0, set()

    def list_actions(self):
        """Returns the enabled actions. One that is listed several times is more likely."""
        reviewable = [change for change in self.changes if not change.is_active and change.merge_status != "merged"]
        return [
            *[(self.add_change,)] * (4 - len(reviewable)),
            *[(self.approve_change, change) for change in reviewable if change.merge_status == "pending"] * 2,
            *[(self.approve_change, change) for change in self.generator.sample(self.changes, len(self.changes[:1]))],
            *[(self.request_changes, change) for change in reviewable[:1]],
            *[(self.revise_change, change) for change in self.changes if change.is_active],
            *[(self.finish_check, outcome) for outcome in ("pass", "pass", "fail", "stale") if self.queue],
            *[(self.push_outside_commit,)] * (not self.queue),
        ]

    def create_content(self):
        self.content_count += 1
        return f"content {self.content_count}"

    def add_change(self):
        path, content = self.generator.choice(PATHS), self.create_content()
        checkout = self.remote.make_change(self.worker, {path: content}, content)
        self.changes.append(ModelChange(checkout, path, self.files[path], content))

    def approve_change(self, change):
        assert change.checkout.send_review(self.remote.operator).status_code == (409 if change.is_active else 200)
        if not change.is_active and change.merge_status == "pending":
            change.merge_status = "queued"
            self.queue.append(change)

    def request_changes(self, change):
        change.checkout.review_change("request_changes")
        self.return_to_author(change, "pending")

    def return_to_author(self, change, merge_status):
        change.merge_status, change.is_active = merge_status, True
        self.queue = [queued for queued in self.queue if queued is not change]

    def revise_change(self, change):
        checkout = self.remote.open_checkout(self.worker, change.checkout.get_diff()["taskId"])
        run_git(checkout.path, "reset", "--hard", checkout.fields["tipCommit"])
        change.base_content, change.content = self.files[change.path], self.create_content()
        checkout.commit_files({change.path: change.content}, change.content)
        checkout.complete_task()
        change.merge_status, change.is_active = "pending", False

    def push_outside_commit(self):
        path, content = self.generator.choice(PATHS), self.create_content()
        self.remote.push_files({path: content}, content)
        self.files[path] = content
        self.subjects.append(content)

    def finish_check(self, outcome):
        change, check = self.queue[0], claim_check(self.worker)
        if outcome == "stale":
            self.push_outside_commit()
            report_check(self.worker, check)
            if self.files[change.path] == change.base_content:
                assert claim_check(self.worker)["tipCommit"] == self.remote.get_commit()
            return
        assert report_check(self.worker, check, passed=outcome == "pass").status_code == 200
        if outcome == "fail":
            self.return_to_author(change, "checks_failed")
        else:
            self.queue.pop(0).merge_status, self.files[change.path] = "merged", change.content
            self.subjects.append(change.content)
            assert change.checkout.wait_for_diff(mergeStatus="merged")["mergedCommit"] == check["commit"]
            assert self.remote.get_commit() == check["commit"]

    def check_invariants(self):
        while self.queue and self.files[self.queue[0].path] != self.queue[0].base_content:
            self.return_to_author(self.queue[0], "conflict")
        for change in self.changes:
            change.checkout.wait_for_diff(mergeStatus=change.merge_status, isActive=change.is_active)
            self.seen_statuses.add(change.merge_status)
        assert self.remote.list_subjects() == self.subjects


def test_the_default_branch_gets_exactly_the_approved_changes_that_passed_in_queue_order(each_server, tmp_path):
    generator = random.Random(SEED)
    with Remote(each_server, tmp_path, dict.fromkeys(PATHS, "start"), prChecks=["make test"]) as remote:
        model = Model(remote, each_server.add_agent(), generator)
        for _ in range(STEP_COUNT):
            action, *arguments = generator.choice(model.list_actions())
            print(action.__name__, *(getattr(argument, "content", argument) for argument in arguments))
            action(*arguments)
            model.check_invariants()
        assert {path: remote.read_file(path) for path in PATHS} == model.files
        assert model.seen_statuses == set(get_args(MergeStatus))
