"""After a failure, a page says what happened and names its own controls."""

import pytest
from playwright.sync_api import expect

from swarmlet.surfaces.dashboard.formatters import format_error
from swarmlet.surfaces.dashboard.request import PAGE_SIZE
from tests.connections.mock_http_server import MockHttpServer
from tests.connections.mock_oauth_provider import CLIENT_ID, MockMcpOAuthProvider, MockOAuthProvider
from tests.harness import create_unique_name, wait_until
from tests.surfaces.dashboard.support import (
    DashboardClient,
    click_button,
    install_extension,
    replace_source,
    save_script,
)

pytestmark = pytest.mark.slow

WRITE_SOURCE = (
    "export default async (_: unknown, ctx: any) => { await ctx.swarm.kv_set({ key: 'KEY', value: 1 }); END }"
)


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


def build_source(key, ending=""):
    return WRITE_SOURCE.replace("KEY", key).replace("END", ending)


def get_run(client, run_id):
    return client.request_json("GET", f"/api/script-runs/{run_id}")["run"]


def test_message_depends_only_on_the_code_and_details():
    details = {"write": "kv_set {key}", "earlierWrite": "kv_set {0}"}
    formatted = format_error("First wording", "write_unmatched", details)
    assert formatted == format_error("Second wording", "write_unmatched", details)
    assert all(write in formatted for write in details.values())
    assert format_error("Original", "write_unmatched", {}) == format_error("Original", None, details) == "Original"


def test_script_error_is_shown_verbatim_and_without_api_advice(page, worker):
    thrown = "No such user. list-users shows them. <b>{report}</b>"
    script = save_script(worker, build_source(create_unique_name("key"), f"throw new Error('{thrown}');"))
    page.goto(f"/scripts/{script['id']}")
    click_button(page, "Run")
    expect(page.get_by_label("Result")).to_contain_text(thrown)
    expect(page.get_by_label("Result")).not_to_contain_text("idempotencyKey")
    page.get_by_role("link", name="Open the run").click()
    expect(page.locator("pre.notice")).to_contain_text(thrown)
    expect(page.locator("pre.notice")).not_to_contain_text("idempotencyKey")


def test_stopped_resume_records_its_code_and_both_writes(worker):
    original_id = worker.request_json("POST", "/api/scripts/run", {"source": build_source("one", "throw 1;")})["runId"]
    assert get_run(worker, original_id)["errorCode"] == "failed_after_writes"
    stopped_id = worker.request_json(
        "POST", "/api/scripts/run", {"source": build_source("two"), "resumeFrom": original_id}
    )["runId"]
    run = get_run(worker, stopped_id)
    assert run["errorCode"] == "write_unmatched"
    assert '"two"' in run["errorDetails"]["write"]
    assert '"one"' in run["errorDetails"]["earlierWrite"]


def test_durable_run_loses_its_error_code_when_it_resumes(worker):
    def wait_for_end():
        wait_until(lambda: get_run(worker, run_id)["status"] != "running")
        return get_run(worker, run_id)

    run_id = worker.request_json("POST", "/api/script-runs", {"source": build_source("one", "throw 1;")})["id"]
    wait_for_end()
    worker.request_json("POST", f"/api/script-runs/{run_id}/resume", {"source": build_source("two")})
    assert wait_for_end()["errorCode"] == "write_unmatched"
    worker.request_json("POST", f"/api/script-runs/{run_id}/resume", {"onUnmatched": "continue"})
    run = wait_for_end()
    assert (run["status"], run.keys() & {"errorCode", "errorDetails"}) == ("completed", set())


def test_errors_name_no_tool_or_api_parameter(server, operator):
    fields = {"name": create_unique_name("schedule"), "delayMs": 1, "taskTemplate": "Go"}
    path = f"/schedules/{operator.request_json('POST', '/api/schedules', fields)['id']}"
    wait_until(lambda: not operator.request_json("GET", f"/api{path}")["enabled"])
    form = {"name": "new", "timing": "cronExpression", "cronExpression": "@yearly", "targetType": "script"}
    with DashboardClient(server) as dashboard_client:
        dashboard_client.sign_in()
        assert "delayMs" not in dashboard_client.submit(f"{path}/enable", status=400).text
        assert "get-tasks" not in dashboard_client.submit("/tasks/missing/cancel", status=404).text
        notice = dashboard_client.submit("/schedules", form | {"scriptName": "zzzzzz"}, status=404).text
        assert ("zzzzzz" in notice, "script-search" in notice) == (True, False)


def test_secret_that_a_failed_save_cleared_is_reported_and_not_called_saved(page, operator):
    entry = {"key": "ROTATED_TOKEN", "value": create_unique_name("made-up"), "description": "First line\nSecond line"}
    page.goto(f"/settings/config/{operator.request_json('PUT', '/api/config', entry)['id']}")
    operator.request_json("PUT", "/api/config", {"key": entry["key"], "exportToEnv": True})
    page.get_by_label("New value").fill(create_unique_name("made-up"))
    click_button(page, "Save")
    expect(page.locator("#config .outcome .warning")).to_contain_text("secret")
    click_button(page, "Save")
    expect(page.locator("#toast .success")).to_contain_text("unchanged")
    expect(page.locator("#config .outcome")).to_be_empty()
    (stored,) = operator.request_json("GET", f"/api/config?key={entry['key']}&includeSecrets=true")["configs"]
    assert entry.items() <= stored.items()


def test_auto_disabled_guard_is_shown_as_running_and_shadow_asks_for_confirmation(page, operator):
    name = create_unique_name("extension")
    hooks = "export default (api: any) => { api.on('pre.task.create', () => { throw new Error('no'); }); };"
    install_extension(operator, name, hooks)
    operator.request_json("POST", f"/api/extensions/{name}/enable")
    for _ in range(5):
        assert operator.request("POST", "/api/tasks", {"task": "Go"}).json()["code"] == "guard_failed"
    page.goto("/settings/extensions")
    expect(page.locator("tr", has_text=name)).to_contain_text("fail-closed")
    page.get_by_role("link", name=name).click()
    click_button(page, "Shadow")
    expect(page.locator("h1 .badge")).to_have_text("Shadow")
    assert ["fail-closed" in message for message in page.confirmations] == [True]
    click_button(page, "Disable")
    expect(page.locator("h1 .badge")).to_have_text("Disabled")


def test_oauth_form_adds_a_discovered_app_and_a_public_client(page, server, operator):
    def fill_form(**fields):
        click_button(page, "Add OAuth app")
        for name, value in fields.items():
            page.locator(f"#oauth-app [name={name}]").fill(value)
        click_button(page, "Save")

    page.goto("/settings/connections")
    with MockHttpServer() as remote:
        discovered = MockMcpOAuthProvider(remote)
        fill_form(**discovered.settings)
        app_row = page.locator(f"#app-{discovered.name}")
        expect(app_row).to_contain_text(discovered.resource)
        click_button(app_row, "Connect")
        consent_url = page.get_by_role("link", name="Open it").get_attribute("href")
        assert server.http.get(consent_url, follow_redirects=True).status_code == 200
        click_button(page, "Close")
        expect(page.locator("[id^=authorization-]", has_text=discovered.name)).to_contain_text("Active")

        public = MockOAuthProvider(remote)
        urls = {name: public.settings[name] for name in ("authorizeUrl", "tokenUrl")}
        fill_form(provider=public.name, clientId=CLIENT_ID, **urls)
        expect(page.locator("#oauth-app .error")).to_contain_text("Public client")
        page.get_by_label("Public client").check()
        click_button(page, "Save")
        expect(page.locator(f"#app-{public.name}")).to_be_visible()

    arguments = {"action": "oauth-authorize-url", "provider": public.name}
    assert operator.call_tool("credential-bindings", **arguments, label=" work\n")["label"] == "work"
    assert (
        operator.call_tool_expecting_error("credential-bindings", **arguments, label=" ")["code"] == "invalid_arguments"
    )


@pytest.mark.parametrize("path", ["/api/scripts/run", "/api/script-runs"])
def test_agent_is_active_after_its_own_run_and_not_after_a_run_from_the_dashboard(server, operator, path):
    def read_agent_row():
        # The server is shared and lists the oldest agent first, so the row may be on any page.
        page_count = operator.request_json("GET", "/api/agents")["total"] // PAGE_SIZE + 1
        html = "".join(dashboard_client.read(f"/agents?page={index + 1}") for index in range(page_count))
        return html.partition(f'id="agent-{agent.id}"')[2].partition("</tr>")[0]

    agent, script = server.add_agent(), save_script(operator, "export default () => 1", "global")
    with DashboardClient(server) as dashboard_client:
        dashboard_client.sign_in()
        for mode in ("inline", "durable"):
            dashboard_client.submit(f"/scripts/{script['id']}/run", {"as": agent.id, "how": mode})
        assert "No activity yet" in read_agent_row()
        agent.request_json("POST", path, {"source": script["source"]})
        assert "Idle" in read_agent_row()


def test_run_stays_disabled_after_a_save_conflict_when_the_edit_is_undone(page, worker):
    script = save_script(worker, "export default () => 1")
    page.goto(f"/scripts/{script['id']}")
    replace_source(page, "export default () => 2")
    worker.call_tool("script-upsert", name=script["name"], source="export default () => 3")
    click_button(page, "Save")
    expect(page.locator("#edit .error")).to_be_visible()
    replace_source(page, script["source"])
    expect(page.locator(".cm-content")).to_have_text(script["source"])
    expect(page.locator(".run-buttons button:disabled")).to_have_count(3)
    click_button(page, "Save")
    click_button(page, "Run")
    expect(page.get_by_label("Result")).to_have_text("1")
