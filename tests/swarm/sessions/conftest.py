import pytest


@pytest.fixture
def task_id(operator, worker):
    return operator.request_json("POST", "/api/tasks", {"task": "work", "agentId": worker.id})["id"]
