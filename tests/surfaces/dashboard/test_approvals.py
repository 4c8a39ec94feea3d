"""In Chromium, the operator answers and cancels approval requests."""

import pytest
from playwright.sync_api import expect

from tests.errors import assert_names
from tests.harness import create_unique_name
from tests.surfaces.dashboard.support import click_button
from tests.swarm.approvals.support import (
    APPROVAL,
    APPROVED,
    BOOLEAN,
    MULTI_SELECT,
    SINGLE_SELECT,
    TEXT,
    build_config_question,
    create_request,
    get_request,
    start_task,
)

pytestmark = pytest.mark.slow


def test_form_sends_an_answer_of_each_type(page, server, worker):
    key, title = create_unique_name("KEY"), f"<b>{create_unique_name('Deployment')}</b>"
    questions = APPROVAL, TEXT, SINGLE_SELECT | {"allowOther": True}, MULTI_SELECT, BOOLEAN | {"defaultValue": False}
    request_id = create_request(worker, *questions, build_config_question(key), title=title)
    page.goto("/approval-requests")
    page.get_by_role("link", name=title).click()
    click_button(page, "Approve")
    assert_names(page.locator(".approval-form .error").inner_text(), "notes")
    page.get_by_role("group", name="Which notes?").get_by_label("Answer").fill("None")
    page.get_by_label("Other").fill("asia")
    page.get_by_label("Value").fill(f"value-of-{key}\n")
    for label in ("Europe", "America"):
        page.get_by_role("checkbox", name=label).check()
    click_button(page, "Approve")
    expect(page.locator("h1 .badge")).to_have_text("Approved")
    expect(page.locator(".approval-answers")).to_contain_text("Europe, America")
    responses = get_request(server, request_id)["responses"]
    assert responses.pop("token")["key"] == key
    assert responses == APPROVED | {"notes": "None", "region": "asia", "backups": ["eu", "us"], "announce": False}
    (config,) = server.operator.request_json("GET", f"/api/config?key={key}&includeSecrets=true")["configs"]
    assert config["value"] == f"value-of-{key}"


def test_enter_in_the_task_pages_form_approves_nothing(page, server, worker):
    task, request_id = start_task(worker), create_request(worker, APPROVAL, BOOLEAN | {"defaultValue": True})
    page.goto(f"/tasks/{task['id']}")
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.get_by_role("radio", name="Yes").press("Enter")
    assert_names(page.locator(".approval-form .error").inner_text(), "deploy")
    click_button(page, "Reject")
    expect(page.locator(".approval-form")).to_have_count(0)
    assert get_request(server, request_id)["status"] == "rejected"


def test_cancel_button_cancels_the_request(page, worker):
    page.goto(f"/approval-requests/{create_request(worker)}")
    click_button(page, "Cancel request")
    expect(page.locator("h1 .badge")).to_have_text("Cancelled")
