"""What a workflow gets from each kind of webhook body."""

import hmac
import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import InvalidError
from swarmlet.core.webhooks import parse_webhook_body
from tests.durable.graphs import WorkflowRun, build_task_node, create_workflow
from tests.harness import wait_until

FORM, JSON = "application/x-www-form-urlencoded", "application/json"
SECRET = "a-made-up-signing-secret"
LONG_ID = 2**63 - 1
ORDER = json.dumps({"state": "shipped", "id": LONG_ID})


def deliver_webhook(worker, content_type, body):
    node = build_task_node("review", "Order {{trigger.id}} is {{trigger.state}}.")
    workflow = create_workflow(worker, node, triggers=[{"type": "webhook", "hmacSecret": SECRET}])
    signature = hmac.digest(SECRET.encode(), body.encode(), "sha256").hex()
    headers = {"Content-Type": content_type, "X-Hub-Signature-256": f"sha256={signature}"}
    response = worker.server.http.post(
        f"{worker.server.url}/api/webhooks/{workflow['id']}", content=body, headers=headers
    )
    assert response.status_code == 201, response.text
    return WorkflowRun(worker, response.json()["runId"])


@pytest.mark.parametrize(
    ("content_type", "body"),
    [(JSON, ORDER), (FORM, urlencode({"payload": ORDER})), (FORM, f"state=shipped&id={LONG_ID}")],
)
def test_signed_delivery_creates_a_task_with_its_exact_fields(worker, content_type, body):
    run = deliver_webhook(worker, content_type, body)
    task_id = wait_until(lambda: next((step.get("taskId") for step in run.get_workflow_details()["steps"]), None))
    assert worker.request_json("GET", f"/api/tasks/{task_id}")["task"] == f"Order {LONG_ID} is shipped."


def test_path_into_a_text_body_fails_the_run(worker):
    assert "`trigger.id`" in deliver_webhook(worker, "application/xml", "<order id='1'/>").wait_for_error()


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        (FORM, b"tag=a&tag=b+c&empty=", {"tag": ["a", "b c"], "empty": ""}),
        (FORM, b"payload=%7B%22id%22%3A7%7D&source=ci", {"id": 7, "source": "ci"}),
        (FORM, b"payload=plain", {"payload": "plain"}),
        (f"{FORM}; charset=ISO-8859-1", b"name=Ren%E9", {"name": "René"}),
        (FORM, b'{"sent":"a=b"}', {"sent": "a=b"}),
        (FORM, b"exit code=1 on main", "exit code=1 on main"),
        (JSON, b"[9007199254740991, -9007199254740992, 0.5]", [2**53 - 1, "-9007199254740992", 0.5]),
        ("", b"", {}),
    ],
)
def test_body_is_parsed_by_its_content_type(content_type, body, expected):
    assert parse_webhook_body(body, content_type) == expected


@pytest.mark.parametrize(
    ("content_type", "body", "expected_cause"),
    [
        (FORM, b"payload=%7Bbroken", "JSON"),
        (FORM, b"name=Ren%E9", "`utf-8`"),
        ("text/plain; charset=unknown", b"text", "`unknown`"),
        ("multipart/form-data; boundary=x", b"--x--", "multipart/form-data"),
    ],
)
def test_unreadable_body_is_rejected_with_the_cause(content_type, body, expected_cause):
    with pytest.raises(InvalidError, match=expected_cause):
        parse_webhook_body(body, content_type)


@given(st.dictionaries(st.text(min_size=1).filter(lambda name: name != "payload"), st.text(), min_size=1))
def test_form_fields_round_trip(fields):
    assert parse_webhook_body(urlencode(fields).encode(), FORM) == fields
