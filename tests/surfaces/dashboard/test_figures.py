"""In Chromium, figures and records are right and complete, also at the width of a phone."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from swarmlet.core import clock
from tests.extensions.support import build_python_bundle
from tests.harness import Server, create_unique_name
from tests.surfaces.dashboard.support import click_button, save_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A dedicated server, since the overview counts all rows."""
    data_directory = tmp_path_factory.mktemp("data")
    with Server(data_directory, database=f"sqlite:///{data_directory}/swarmlet.db") as instance:
        yield instance


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


def execute_sql(server, statement, *parameters):
    with closing(sqlite3.connect(server.data / "swarmlet.db", autocommit=True)) as connection:
        connection.execute(statement, parameters)


def read_full_text(page):
    with page.expect_popup() as popup:
        page.locator("a.full-text").first.click()
    with popup.value as text_page:
        return text_page.locator("pre").text_content()


def test_overview_counts_only_active_agents_and_a_corrected_task_when_it_finished(page, server, operator, worker):
    revoked, _never_connected = server.add_agent(), server.add_agent()
    for agent in (worker, revoked):
        agent.request_json("POST", "/api/ping")
    operator.request_json("DELETE", f"/api/agents/{revoked.id}/token")
    old_id, new_id = (
        operator.request_json("POST", "/api/tasks", {"task": "Go", "agentId": worker.id})["id"] for _ in range(2)
    )
    for task_id in (old_id, new_id):
        worker.call_tool("store-progress", taskId=task_id, status="completed", output="First")
    # As after a correction of its result, which sets only `last_updated_at`.
    execute_sql(server, "UPDATE tasks SET finished_at = ? WHERE id = ?", clock.get_past_timestamp(days=2), old_id)
    page.goto("/")
    expect(page.locator(".figures a", has_text="Agents online").locator("strong")).to_have_text("1 of 2")
    expect(page.locator("figcaption", has_text="Tasks ended").locator("strong")).to_have_text("1")


def test_failing_schedule_needs_a_person_until_the_operator_disables_it(page, server, operator):
    script = save_script(operator, "export default () => { throw new Error('no'); }", "global")
    fields = {"name": "failing", "cronExpression": "@yearly", "scriptName": script["name"]}
    schedule_id = operator.request_json("POST", "/api/schedules", fields)["id"]

    def open_from_overview_and_click(button):
        page.goto("/")
        page.locator("#needs a", has_text="failing").click()
        click_button(page, button)
        expect(page.locator("#toast .success")).to_be_visible()
        page.goto("/")
        expect(page.locator("#needs a")).to_have_count(0)

    operator.request("POST", f"/api/schedules/{schedule_id}/run")
    open_from_overview_and_click("Disable")
    # As the server leaves a schedule that it disabled for its failures.
    execute_sql(server, "UPDATE schedules SET consecutive_errors = 9, last_error_at = ?", clock.now())
    open_from_overview_and_click("Keep disabled")


def test_workflow_run_shows_the_graph_that_it_ran_after_a_change_and_a_deletion(page, operator):
    def build_definition(node_id):
        return {"nodes": [{"id": node_id, "type": "agent-task", "config": {"template": "Go"}}]}

    workflow = operator.request_json(
        "POST", "/api/workflows", {"name": "flow", "definition": build_definition("original")}
    )
    path = f"/api/workflows/{workflow['id']}"
    run_id = operator.request_json("POST", f"{path}/trigger", {})["runId"]
    for method, body in (("PUT", {"definition": build_definition("replacement")}), ("DELETE", None)):
        operator.request_json(method, path, body)
        page.goto(f"/runs/{run_id}")
        expect(page.locator(".graph .node text").first).to_have_text("original")


def test_history_lists_only_its_own_script_and_a_dry_run_keeps_its_planned_writes(page, operator, worker):
    source = "export default (_: unknown, ctx: any) => ctx.swarm.kv_set({ key: 'planned-key', value: 1 })"
    script = save_script(operator, source, "global")
    save_script(worker, source, name=script["name"])
    for scope in ("agent", "global"):
        worker.request_json("POST", "/api/scripts/run", {"name": script["name"], "scope": scope, "dryRun": True})
    page.goto(f"/scripts/{script['id']}/runs")
    expect(page.locator("a.row")).to_have_count(1)
    page.locator("a.row").click()
    expect(page.locator("#steps .badge")).to_have_text("Planned")
    expect(page.locator("#steps")).to_contain_text("planned-key")


def test_every_line_of_a_long_transcript_and_progress_message_is_reachable(page, operator, worker):
    task_id = operator.request_json("POST", "/api/tasks", {"task": "Привет Über", "agentId": worker.id})["id"]
    progress = "word " * 1000 + "end"
    worker.call_tool("store-progress", taskId=task_id, progress=progress)
    for start in (0, 3000):
        lines = [f"line {index + 1}" for index in range(start, start + 3000)]
        worker.request_json("POST", "/api/session-logs", {"sessionId": "long", "taskId": task_id, "lines": lines})
    page.goto("/tasks?search=привет üBER")
    page.locator("a.row").click()
    page.locator("#history summary").click()
    assert read_full_text(page) == progress
    pager = page.get_by_label("Transcript pages")
    for link, first, last in (("Earlier", 5001, 5500), ("First", 1, 500), ("Later", 501, 1000), ("Latest", 5501, 6000)):
        pager.get_by_role("link", name=link).click()
        expect(pager).to_contain_text(f"{first:,}\N{EN DASH}{last:,} of 6,000")
        assert page.locator(".transcript p").all_text_contents() == [f"line {n}" for n in range(first, last + 1)]


def test_long_file_and_config_value_are_readable_in_full(page, operator, worker):
    content = "<b>text</b> " * 6000 + "end"
    worker.evaluate_script("await ctx.fs.writeFile('/afs/shared/long.txt', args.content)", {"content": content})
    page.goto("/files?path=/afs/shared/long.txt")
    assert read_full_text(page) == content
    operator.request_json("PUT", "/api/config", {"key": "LONG_TEXT", "value": content[-20_000:]})
    page.goto("/settings/config")
    page.get_by_role("link", name="LONG_TEXT").click()
    expect(page.locator("section pre")).to_have_text(content[-20_000:])


def test_long_names_scopes_and_buttons_are_fully_visible_at_390_pixels(page, server, operator):
    name = "VERY_LONG_COMMON_PREFIX_" * 3 + "SUFFIX"
    agent = server.add_agent(name=name)
    operator.request_json("PUT", "/api/config", {"key": name, "value": "1", "scope": "agent", "scopeId": agent.id})
    operator.request_json("POST", "/api/schedules", {"name": name, "cronExpression": "@yearly", "taskTemplate": "Go"})
    operator.request_json("POST", "/api/tasks", {"task": name})
    script = save_script(agent, "export default () => 1", name=name)
    agent.request_json("POST", "/api/scripts/run", {"name": name})
    agent.call_tool("kv-set", namespace=name, key=name, value=1)
    agent.call_tool("memory-store", name=name, content=create_unique_name("fact"))
    # Returns for each occurrence of the name, and each button, whether it is within its clipping ancestors.
    check_visibility = """(name) => {
      const walker = document.createTreeWalker(document.querySelector("#content"), NodeFilter.SHOW_TEXT), results = [];
      while (walker.nextNode()) {
        const node = walker.currentNode, parent = node.parentElement, range = new Range();
        if (!(node.data.includes(name) || parent.matches("button")) || !parent.checkVisibility()) continue;
        range.selectNode(node);
        let limit = innerWidth;
        for (let each = parent; each; each = each.parentElement) {
          if (getComputedStyle(each).overflowX === "visible") continue;
          limit = Math.min(limit, each.getBoundingClientRect().right);
        }
        results.push([node.data, range.getBoundingClientRect().right <= limit + 1]);
      }
      return results;
    }"""
    page.set_viewport_size({"width": 390, "height": 800})
    minimum_counts = dict.fromkeys(("/agents", "/tasks", "/runs", "/schedules", "/kv"), 1) | dict.fromkeys(
        (f"/kv?namespace={name}", "/memory", "/scripts", f"/scripts/{script['id']}", "/settings/config"), 2
    )
    for path, minimum_count in minimum_counts.items():
        page.goto(path)
        results = page.evaluate(check_visibility, name)
        assert [text for text, is_visible in results if not is_visible] == [], path
        assert sum(name in text for text, _ in results) >= minimum_count, path
    click_button(page.locator("tr", has_text=name), "Delete")
    expect(page.locator("#toast .success")).to_be_visible()
    assert page.confirmations[0].count(name) == 2


def test_python_extension_has_its_source_highlighted_and_a_config_form(page, operator):
    source = """from pydantic import BaseModel

class Config(BaseModel):
    note: str | None = None

def register(api):
    pass
"""
    operator.request_json("POST", "/api/extensions/install", build_python_bundle(source, "python-hooks"))
    page.goto("/settings/extensions/python-hooks/source")
    expect(page.locator(".cm-content")).to_have_attribute("data-language", "python")
    page.goto("/settings/extensions/python-hooks/config")
    page.get_by_label("note").fill("plain text")
    click_button(page, "Save")
    expect(page.locator("#toast .success")).to_be_visible()
    assert (
        operator.request_json("GET", "/api/extensions/python-hooks")["extension"]["configJson"]
        == '{"note":"plain text"}'
    )


def test_agent_beyond_the_first_page_of_the_list_is_offered_for_a_task(page, server):
    execute_sql(
        server,
        """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000)
        INSERT INTO agents (id, name, is_lead, capabilities, max_tasks, created_at, last_updated_at)
        SELECT 'filler-' || n, 'filler', 0, '[]', 1, ?1, ?1 FROM numbers""",
        clock.now(),
    )
    agent = server.add_agent()
    page.goto("/tasks")
    expect(page.locator(f"#new-task option[value='{agent.id}']")).to_have_count(1)
