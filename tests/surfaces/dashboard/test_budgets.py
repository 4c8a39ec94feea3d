"""In Chromium, the operator sets budgets and prices, and steers a task."""

import pytest
from playwright.sync_api import expect

from tests.harness import create_unique_name
from tests.surfaces.dashboard.support import click_button
from tests.swarm.budgets.support import poll_task, record_cost, send_task, start_task

pytestmark = pytest.mark.slow


def test_budget_and_price_are_set_and_deleted(page, worker):
    record_cost(worker, 2)
    record_cost(worker)
    model = f"local/{create_unique_name('model')}"
    page.goto("/settings/budgets")
    click_button(page, "Set a budget")
    page.get_by_label("For").select_option(worker.id)
    page.get_by_label("US dollars a day").fill("1.5")
    click_button(page, "Save")
    budget_row = page.locator(f"#budget-{worker.id}")
    expect(budget_row).to_contain_text("$2.00 + 1 unknown")
    task_id = send_task(worker)
    poll_task(worker)
    expect(page.locator("#refusals")).to_contain_text(task_id[:8])

    click_button(page, "Set a price")
    for name, value in {"model": model, "inputUsd": "2", "outputUsd": "10"}.items():
        page.locator(f"[name={name}]").fill(value)
    click_button(page, "Save")
    price_row = page.locator("#prices tr", has_text=model)
    expect(price_row).to_contain_text("$10.00")
    for row in (price_row, budget_row):
        click_button(row, "Delete")
        expect(row).to_have_count(0)


def test_task_is_steered_and_shows_an_unknown_cost_as_unknown(page, worker):
    worker.request_json("PUT", "/api/me/steer-modes", {"steerModes": ["queue", "steer"]})
    task_id = start_task(worker, maxCostUsd=2, timeoutSeconds=1800)
    record_cost(worker, taskId=task_id)
    page.goto(f"/tasks/{task_id}")
    expect(page.locator("#cost")).to_contain_text("Unknown")
    click_button(page, "Steer")
    page.get_by_label("Message").fill("Use <b>tabs</b>")
    page.get_by_label("Interrupt").check()
    click_button(page, "Send")
    expect(page.locator("#steering")).to_contain_text("Use <b>tabs</b>")
    (message,) = worker.request_json("GET", f"/api/tasks/{task_id}/steering-messages")["messages"]
    assert (message["mode"], message["source"]) == ("steer", "ui")
