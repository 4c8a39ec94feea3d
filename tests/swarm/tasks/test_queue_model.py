"""Compares the queue with a model, for two workers and tasks that depend on each other."""

from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow

FINAL_STATUSES = ("completed", "failed", "cancelled", "superseded")
workers = st.sampled_from([0, 1])


@dataclass(eq=False)
class ModelTask:
    id: str
    status: str
    agent: int | None
    priority: int
    dependency: ModelTask | None = None
    successor: ModelTask | None = None

    def get_latest(self):
        return self.successor.get_latest() if self.successor else self

    def is_ready(self):
        return self.dependency is None or self.dependency.get_latest().status == "completed"


class QueueMachine(RuleBasedStateMachine):
    sent = Bundle("sent")

    def __init__(self, server):
        super().__init__()
        self.operator, self.workers = server.operator, [server.add_agent(), server.add_agent()]
        self.text, self.tasks = create_unique_name("queue"), []

    def post_action(self, caller, task, action, is_allowed, **body):
        response = caller.request("POST", f"/api/tasks/{task.id}/{action}", body)
        assert response.is_success == is_allowed, response.text
        return response.json() if is_allowed else None

    def has_capacity(self, worker_index):
        return not any((task.agent, task.status) == (worker_index, "in_progress") for task in self.tasks)

    def finish_in_model(self, task, status):
        task.status = status
        for other in self.tasks:
            if (
                status != "completed"
                and other.dependency
                and other.dependency.get_latest() is task
                and other.status not in FINAL_STATUSES
            ):
                self.finish_in_model(other, "failed")

    @rule(
        target=sent, worker_index=st.none() | workers, priority=st.sampled_from([40, 50]), dependency=st.none() | sent
    )
    def send_task(self, worker_index, priority, dependency):
        if dependency and dependency.get_latest().status in ("failed", "cancelled"):
            dependency = None
        fields = {"task": self.text, "priority": priority, "dependsOn": [dependency.id] if dependency else []}
        if worker_index is None:
            created = self.operator.request_json("POST", "/api/tasks/action", {"action": "create", **fields})
        else:
            created = self.operator.request_json(
                "POST", "/api/tasks", {"agentId": self.workers[worker_index].id, **fields}
            )
        self.tasks.append(
            ModelTask(
                created["id"], "unassigned" if worker_index is None else "pending", worker_index, priority, dependency
            )
        )
        return self.tasks[-1]

    @rule(worker_index=workers)
    def poll_task(self, worker_index):
        claimable = [("pending", worker_index), ("unassigned", None)] if self.has_capacity(worker_index) else []
        queue = [task for task in self.tasks if (task.status, task.agent) in claimable and task.is_ready()]
        expected = min(queue, key=lambda task: (task.agent is None, -task.priority), default=None)
        trigger = self.workers[worker_index].request_json("GET", "/api/poll")["trigger"]
        assert (trigger and trigger["taskId"]) == (expected and expected.id)
        if expected:
            expected.status, expected.agent = "in_progress", worker_index

    @rule(task=sent, late=st.booleans(), worker_index=workers, status=st.sampled_from(["completed", "failed"]))
    def finish_task(self, task, late, worker_index, status):
        task = task if late else task.get_latest()
        if task.status == "unassigned":  # The report claims the task first.
            is_allowed = task.is_ready() and self.has_capacity(worker_index)
        elif task.status in FINAL_STATUSES:
            is_allowed = (task.agent, task.status) == (worker_index, status)
        else:
            is_allowed = task.agent == worker_index and (status == "failed" or task.is_ready())
        if (
            self.post_action(self.workers[worker_index], task, "finish", is_allowed, status=status)
            and task.status not in FINAL_STATUSES
        ):
            task.agent = worker_index
            self.finish_in_model(task, status)

    @rule(task=sent)
    def cancel_task(self, task):
        if self.post_action(self.operator, task.get_latest(), "cancel", task.get_latest().status not in FINAL_STATUSES):
            self.finish_in_model(task.get_latest(), "cancelled")

    @rule(task=sent)
    def toggle_pause(self, task):
        task = task.get_latest()
        if task.status == "paused":
            if self.post_action(self.operator, task, "resume", self.has_capacity(task.agent)):
                task.status = "in_progress"
        elif self.post_action(self.operator, task, "pause", task.status == "in_progress"):
            task.status = "paused"

    @rule(task=sent)
    def supersede_task(self, task):
        task = task.get_latest()
        response = self.post_action(self.operator, task, "supersede", True, reason="graceful_shutdown")
        assert response["kind"] == ("alreadyFinished" if task.status in FINAL_STATUSES else "resumed")
        if task.status not in FINAL_STATUSES:
            priority = min(100, task.priority + 10)
            task.status = "superseded"
            task.successor = ModelTask(response["resumeTaskId"], "unassigned", None, priority, task.dependency)
            self.tasks.append(task.successor)

    def list_tasks(self, **filters):
        return self.operator.request_json("GET", "/api/tasks", params=filters)

    @invariant()
    def check_server_matches_model(self):
        stored = {task["id"]: task for task in self.list_tasks(search=self.text, limit=1000)["tasks"]}
        for task in self.tasks:
            agent_id = None if task.agent is None else self.workers[task.agent].id
            assert (stored[task.id]["status"], stored[task.id]["agentId"]) == (task.status, agent_id)

    def teardown(self):
        for worker_index, worker in enumerate(self.workers):
            assigned_tasks = [task for task in self.tasks if task.agent == worker_index]
            assert self.list_tasks(agentId=worker.id, limit=1)["total"] == len(assigned_tasks)
        for task in self.tasks:
            if task.status == "unassigned":
                self.operator.request("POST", f"/api/tasks/{task.id}/cancel")


def test_queue_matches_its_model(server, empty_pool):
    run_state_machine_as_test(lambda: QueueMachine(server), settings=settings(max_examples=12, stateful_step_count=25))
