"""In Chromium, an action does what the page showed, once."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.connections.mock_http_server import MockHttpServer
from tests.connections.mock_oauth_provider import CLIENT_ID, CLIENT_SECRET, MockOAuthProvider
from tests.harness import create_unique_name, wait_until
from tests.surfaces.dashboard.support import (
    DashboardClient,
    click_button,
    install_extension,
    replace_source,
    save_script,
    sign_in,
)

pytestmark = pytest.mark.slow

COUNTER_SOURCE = "export default (_: unknown, ctx: any) => ctx.swarm.kv_incr({ namespace: 'clicks', key: 'KEY' })"


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


def launch_run(agent, body):
    source = f"export default async function (_: unknown, ctx: any) {{ {body} }}"
    return agent.request_json("POST", "/api/script-runs", {"source": source})["id"]


def get_center(button):
    expect(button).to_be_enabled()
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(page, name, interval_ms):
    """Click at one position twice, as a person does, whatever is there the second time."""
    position = get_center(page.get_by_role("button", name=name, exact=True))
    # Timed in the page, so that a slow test process cannot lengthen the interval.
    script = """([[x, y], intervalMs]) => {
      const click = () => document.elementFromPoint(x, y).click();
      click();
      setTimeout(click, intervalMs);
    }"""
    page.evaluate(script, [position, interval_ms])
    page.wait_for_timeout(interval_ms + 500)


def test_button_that_replaces_an_answered_question_ignores_an_immediate_click(page, operator, worker):
    steps = (
        f"await ctx.step.humanInTheLoop('{name}', {{ question: 'Deploy to {name}?', schema: {{ type: 'boolean' }} }});"
        for name in ("staging", "production")
    )
    run_id = launch_run(worker, " ".join(steps))
    page.goto(f"/runs/{run_id}")
    expect(page.locator("h1 .badge")).to_have_text("Needs an answer")
    page.evaluate("""() => new MutationObserver((_, observer) => {
      const form = document.querySelector(".approval-form");
      if (!form?.textContent.includes("production")) return;
      observer.disconnect();
      setTimeout(() => { form.querySelector("button.primary").click(); document.body.dataset.clicked = "yes"; });
    }).observe(document.body, { subtree: true, childList: true })""")
    click_button(page, "Yes")
    expect(page.locator("body")).to_have_attribute("data-clicked", "yes")
    expect(page.get_by_role("button", name="Yes")).to_be_enabled()
    assert [
        entry["label"] for entry in operator.request_json("GET", f"/api/approvals?runId={run_id}")["approvals"]
    ] == ["production"]
    click_button(page, "Yes")
    expect(page.locator("h1 .badge")).to_have_text("Completed")


@pytest.mark.parametrize("button", ["Run", "Launch", "Run now"])
def test_double_click_starts_one_run(page, operator, button):
    script = save_script(operator, COUNTER_SOURCE.replace("KEY", create_unique_name("key")), "global")
    path = f"/scripts/{script['id']}"
    if button == "Run now":
        fields = {"name": script["name"], "cronExpression": "@yearly", "scriptName": script["name"]}
        path = f"/schedules/{operator.request_json('POST', '/api/schedules', fields)['id']}"
    page.goto(path)
    click_twice(page, button, 200)
    expect(page.locator(".badge", has_text="Completed").first).to_be_visible()
    assert operator.request_json("GET", f"/api/script-runs?scriptId={script['id']}")["total"] == 1


def test_retry_after_a_lost_response_does_not_repeat_the_action_and_a_later_click_does(page, operator):
    fields = {"name": create_unique_name("schedule"), "cronExpression": "@yearly", "taskTemplate": "Go"}
    schedule_id = operator.request_json("POST", "/api/schedules", fields)["id"]
    page.goto(f"/schedules/{schedule_id}")
    page.route("**/run", lambda route: (route.fetch(), route.abort()), times=1)
    click_button(page, "Run now")
    expect(page.locator("#toast .error")).to_be_visible()
    for expected_count in (1, 2):
        with page.expect_response("**/run") as response:
            click_button(page, "Run now")
        assert response.value.ok
        assert operator.request_json("GET", f"/api/schedules/{schedule_id}/runs")["total"] == expected_count
        expect(page.locator("tbody tr")).to_have_count(expected_count)


def test_repeated_token_rotation_keeps_the_first_token_and_does_not_return_it(server):
    agent = server.add_agent()
    with DashboardClient(server) as dashboard_client:
        dashboard_client.sign_in()
        token = re.search(r"swa_[\w-]+", dashboard_client.submit(f"/agents/{agent.id}/rotate", key=agent.id).text)[0]
        assert token not in dashboard_client.submit(f"/agents/{agent.id}/rotate", status=409, key=agent.id).text
    agent.token = token
    assert agent.request_json("GET", "/api/me")["id"] == agent.id


def test_repeated_deletion_with_one_key_succeeds_both_times(server, operator, worker):
    (memory_id,) = worker.request_json("POST", "/api/memory", {"content": create_unique_name("fact")})["memoryIds"]
    with DashboardClient(server) as dashboard_client:
        dashboard_client.sign_in()
        for _ in range(2):
            dashboard_client.submit(f"/memory/{memory_id}/delete", key=memory_id)
    assert memory_id not in [memory["id"] for memory in operator.request_json("GET", "/api/memory")["memories"]]


def test_oauth_app_has_only_the_entered_settings_and_reconnect_authorizes_its_own_account(page, server, operator):
    def get_app():
        return next(
            (app for app in operator.request_json("GET", "/api/oauth/apps")["apps"] if app["provider"] == name), None
        )

    def submit_app(client_id):
        click_button(page, "Add OAuth app")
        fields = {"provider": name, "clientId": client_id, "clientSecret": CLIENT_SECRET}
        for field, value in (fields | {url: provider.settings[url] for url in ("authorizeUrl", "tokenUrl")}).items():
            page.locator(f"#oauth-app [name={field}]").fill(value)
        click_button(page, "Save")

    def give_consent():
        consent_url = page.get_by_role("link", name="Open it").get_attribute("href")
        assert server.http.get(consent_url, follow_redirects=True).status_code == 200
        click_button(page, "Close")

    with MockHttpServer() as remote:
        provider = MockOAuthProvider(remote)
        name = provider.name
        page.goto("/settings/connections")
        submit_app(CLIENT_ID)
        app_row = page.locator(f"#app-{name}")
        app_row.locator("summary").click()
        expect(app_row).to_contain_text(provider.settings["tokenUrl"])
        assert (get_app()["scopes"], "userinfoUrl" in get_app()) == ([], False)

        submit_app("another-client")
        expect(page.locator("#oauth-app .outcome")).to_contain_text(name)
        expect(page.get_by_label("Client secret")).to_be_empty()
        assert get_app()["clientId"] == CLIENT_ID
        click_button(page, "Close")

        click_button(app_row, "Connect")
        give_consent()
        click_button(app_row, "Add account")
        page.locator(f"#add-account-{name} [name=label]").fill("work")
        click_button(page, "Continue")
        give_consent()
        default, work = get_app()["authorizations"]
        default_row, work_row = (page.locator(f"#authorization-{entry['id']}") for entry in (default, work))
        click_button(work_row, "Revoke")
        expect(work_row).to_contain_text("Revoked")
        click_button(work_row, "Reconnect")
        give_consent()
        expect(work_row).to_contain_text("Active")
        assert get_app()["authorizations"][0] == default

        click_button(app_row, "Delete")
        expect(page.locator("#toast .error")).to_contain_text("work")
        for row in (default_row, work_row):
            click_button(row, "Revoke")
            expect(row).to_contain_text("Revoked")
        click_button(app_row, "Delete")
        expect(app_row).to_have_count(0)
        assert get_app() is None


def test_run_form_follows_the_saved_schema_and_is_disabled_while_the_source_is_unsaved(page, worker):
    source = """import { z } from "zod";
export const argsSchema = z.object({ flag: z.boolean().default(true) });
export default (args: { flag: boolean }) => args.flag;"""
    page.goto(f"/scripts/{save_script(worker, source)['id']}")
    expect(page.get_by_label("flag")).to_contain_text("Default: Yes")
    replace_source(page, source.replace("(true)", "(false)"))
    expect(page.locator(".run-buttons button:disabled")).to_have_count(3)
    click_button(page, "Save")
    expect(page.get_by_label("flag")).to_contain_text("Default: No")
    click_button(page, "Run")
    expect(page.get_by_label("Result")).to_have_text("false")


def test_run_form_accepts_a_leading_decimal_point_and_plain_text_for_a_nullable_string(page, worker):
    source = """import { z } from "zod";
export const argsSchema = z.object({ rate: z.number(), note: z.string().nullable(), owner: z.string().nullable() });
export default (args: object) => args;"""
    page.goto(f"/scripts/{save_script(worker, source)['id']}")
    page.get_by_label("rate").press_sequentially(".5")
    page.get_by_label("note").fill("plain text")
    click_button(page, "Run")
    assert json.loads(page.get_by_label("Result").text_content()) == {"rate": 0.5, "note": "plain text", "owner": None}


def test_stale_extension_config_form_reports_a_conflict_and_a_saved_secret_is_masked(page, operator):
    def get_config():
        return json.loads(operator.request_json("GET", f"/api/extensions/{name}")["extension"]["configJson"])

    name = create_unique_name("extension")
    hooks = """import { z } from "zod";
export const config = z.object({ word: z.string().optional(), apiToken: z.string().optional() });
export default () => {};"""
    install_extension(operator, name, hooks)
    page.goto(f"/settings/extensions/{name}/config")
    operator.request_json("PATCH", f"/api/extensions/{name}", {"config": {"word": "newer"}})
    click_button(page, "Save")
    expect(page.get_by_label("Current values")).to_contain_text("newer")
    assert get_config() == {"word": "newer"}
    for word in ("second", "third"):
        page.get_by_label("word").fill(f"{word}\n")
        page.get_by_label("apiToken").fill(f"made-up-{word}-token")
        click_button(page, "Save")
        wait_until(lambda word=word: get_config()["word"] == word)
        expect(page.get_by_label("apiToken")).to_have_value(f"[REDACTED:{name}.apiToken]")
        expect(page.get_by_role("button", name="Save")).to_be_enabled()


@pytest.mark.parametrize("button", ["Shadow", "Disable"])
def test_stopping_an_extension_asks_for_confirmation_and_lists_its_stopped_schedule(page, operator, button):
    name = create_unique_name("extension")
    install_extension(operator, name, "export default () => {};")
    agent_id = operator.request_json("POST", f"/api/extensions/{name}/enable")["extension"]["agentId"]
    fields = {"name": create_unique_name("schedule"), "cronExpression": "@yearly", "taskTemplate": "Go"}
    operator.request_json("POST", "/api/schedules", fields, headers={"X-Agent-ID": agent_id})
    page.goto(f"/settings/extensions/{name}")
    click_button(page, button)
    expect(page.locator("#result-dialog li")).to_contain_text(fields["name"])
    assert [name in message for message in page.confirmations] == [True]


@pytest.mark.parametrize("schema", ["", ", schema: {}", ", schema: { type: 'string' }"])
def test_empty_answer_leaves_the_question_open(page, worker, schema):
    run_id = launch_run(worker, f"return ctx.step.humanInTheLoop('why', {{ question: 'Why?'{schema} }});")
    page.goto("/runs?status=needs_an_answer")
    expect(page.locator(f"#run-{run_id} .badge")).to_have_text("Needs an answer")
    page.goto(f"/runs/{run_id}")
    click_button(page, "Send answer")
    expect(page.locator(".approval-form .error")).to_be_visible()
    page.get_by_label("Answer").fill('"Because"')
    click_button(page, "Send answer")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    assert "Because" in worker.request_json("GET", f"/api/script-runs/{run_id}")["run"]["output"]


def test_stopped_resume_names_a_checkbox_that_continues_it_and_the_runs_link_to_each_other(page, worker):
    original_id = worker.run_script("await ctx.swarm.kv_set({ key: 'first', value: 1 }); throw new Error('no');")[
        "runId"
    ]
    page.goto(f"/runs/{original_id}")
    expect(page.locator("pre.notice")).not_to_contain_text("resumeFrom")
    replace_source(page, "export default (_: unknown, ctx: any) => ctx.swarm.kv_set({ key: 'second', value: 2 })")
    click_button(page, "Resume")
    expect(page.locator("pre.notice")).to_contain_text("Make new writes")
    expect(page.locator("pre.notice")).not_to_contain_text("onUnmatched")
    stopped_url = page.url
    page.get_by_label("Make new writes").check()
    click_button(page, "Resume")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    assert worker.request_json("GET", "/api/kv/second")["value"] == 2

    page.goto(stopped_url)
    page.locator("dt:text-is('Resumes') + dd a").click()
    expect(page).to_have_url(re.compile(original_id))
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    page.get_by_role("link", name="Open the resumed run").click()
    expect(page).to_have_url(stopped_url)


def test_stopped_durable_resume_continues_with_the_checkbox(page, worker):
    run_id = launch_run(worker, "await ctx.swarm.kv_set({ key: 'first', value: 1 }); throw new Error('no');")
    page.goto(f"/runs/{run_id}")
    expect(page.locator("h1 .badge")).to_have_text("Failed")
    source = "export default (_: unknown, ctx: any) => ctx.swarm.kv_set({ key: 'durable', value: 2 })"
    replace_source(page, source)
    click_button(page, "Resume")
    page.get_by_label("Make new writes").check()
    click_button(page, "Resume")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    assert worker.request_json("GET", "/api/kv/durable")["value"] == 2


def test_failed_workflow_run_resumes_by_a_changed_definition_after_a_confirmation(page, operator):
    def build_definition(script):
        return {"nodes": [{"id": "node", "type": "swarm-script", "config": {"scriptName": script["name"]}}]}

    failing = save_script(operator, "export default () => { throw new Error('no'); }", "global")
    workflow = operator.request_json(
        "POST", "/api/workflows", {"name": create_unique_name("flow"), "definition": build_definition(failing)}
    )
    path = f"/api/workflows/{workflow['id']}"
    run_id = operator.request_json("POST", f"{path}/trigger", {})["runId"]
    operator.request_json(
        "PUT", path, {"definition": build_definition(save_script(operator, "export default () => 1", "global"))}
    )
    page.goto(f"/runs/{run_id}")
    click_button(page, "Resume")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    assert len(page.confirmations) == 1


def test_saving_source_keeps_a_description_that_changed_after_the_page_opened(page, worker):
    script = save_script(worker, "export default () => 1")
    page.goto(f"/scripts/{script['id']}")
    replace_source(page, "export default () => 2")
    worker.call_tool("script-upsert", name=script["name"], source=script["source"], description="Newer")
    click_button(page, "Save")
    expect(page.locator("h1")).to_contain_text("version 2")
    assert worker.request_json("GET", f"/api/scripts/{script['id']}")["script"]["description"] == "Newer"


def test_endpoint_runs_as_the_operator_and_its_script_is_deleted_after_a_second_confirmation(page, server, operator):
    script = save_script(operator, "export default () => 7", "global")
    page.goto(f"/scripts/{script['id']}/api")
    click_button(page, "New endpoint")
    page.get_by_label("Label").fill("billing")
    page.get_by_label("Runs as").select_option(label="The operator")
    click_button(page, "Create")
    expect(page.locator("#result-dialog pre")).to_have_count(3)
    url, token, _ = page.locator("#result-dialog pre").all_text_contents()
    assert server.http.post(url, json={}, headers={"Authorization": f"Bearer {token}"}).json()["result"] == 7

    page.goto(f"/scripts/{script['id']}")
    click_button(page, "Delete")
    expect(page.locator("#result-dialog li")).to_contain_text("billing")
    click_button(page, "Delete anyway")
    expect(page.locator("h1")).to_have_text("Scripts")
    assert operator.request("GET", f"/api/scripts/{script['id']}").status_code == 404


def test_schedule_is_created_edited_and_deleted(page, operator, worker):
    def save_schedule():
        click_button(page, "Save")
        expect(page.get_by_role("heading", name="Next firings")).to_be_visible()
        return operator.request_json("GET", f"/api/schedules/{page.url.split('/')[-1]}")

    page.goto("/schedules/new")
    page.get_by_label("Name").fill(create_unique_name("schedule"))
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    page.locator("[name=taskTemplate]").fill("Sum up")
    page.locator("[name=targetAgentId]").select_option(worker.id)
    click_button(page, "Save")
    expect(page.locator("#schedule .outcome")).to_contain_text("Cron expression")
    page.locator("[name=cronExpression]").fill("0 12 29 2 *")
    created = save_schedule()
    assert (created["taskTemplate"], created["targetAgentId"]) == ("Sum up", worker.id)
    year = created["nextRunAt"][:4]
    expect(page.locator(".events li").first).to_contain_text(f"29 February {year} at 12:00 JST")

    page.get_by_role("link", name="Edit").click()
    page.locator("[name=timing]").select_option("runAt")
    page.get_by_label("Date and time").fill(f"{int(year) + 1}-01-01T09:00")
    page.locator("[name=targetAgentId]").select_option("")
    operator.request_json("PATCH", f"/api/schedules/{created['id']}", {"description": "Changed elsewhere"})
    click_button(page, "Save")
    expect(page.get_by_label("Current values")).to_contain_text("Changed elsewhere")
    edited = save_schedule()
    assert edited["nextRunAt"].startswith(f"{int(year) + 1}-01-01T00:00")
    assert edited.keys().isdisjoint({"targetAgentId", "cronExpression"})

    script = save_script(operator, "export default () => 1", "global")
    page.get_by_role("link", name="Edit").click()
    page.locator("[name=timing]").select_option("intervalSeconds")
    page.get_by_label("Interval in seconds").fill("86400")
    page.locator("[name=targetType]").select_option("script")
    page.locator("[name=scriptName]").fill(script["name"])
    page.get_by_label("Arguments").fill('{"n": 1}')
    edited = save_schedule()
    assert (edited["intervalMs"], edited["targetType"], edited["scriptArgs"]) == (86_400_000, "script", {"n": 1})
    click_button(page, "Delete")
    expect(page.locator("h1")).to_have_text("Schedules")
    assert operator.request("GET", f"/api/schedules/{created['id']}").status_code == 404


def test_pasted_secret_is_trimmed_and_cleared_and_its_flags_change_without_retyping(page, operator):
    def get_entry():
        return operator.request_json("GET", f"/api/config?key={key}&includeSecrets=true")["configs"][0]

    key, secret = "PASTED_SECRET", create_unique_name("made-up")
    page.goto("/settings/config")
    click_button(page, "Set a value")
    value_field = page.locator("#set-value [name=value]")
    for entered_key, outcome in (("SWARMLET_PORT", "#set-value .error"), (key, "#toast .success")):
        page.locator("#set-value [name=key]").fill(entered_key)
        value_field.fill(f"{secret}\n")
        click_button(page, "Save")
        expect(page.locator(outcome)).to_be_visible()
        expect(value_field).to_have_value("")
    assert (get_entry()["value"], get_entry()["exportToEnv"]) == (secret, False)

    page.get_by_role("link", name=key).click()
    page.get_by_label("In the workers' environment").check()
    page.get_by_label("Every script may read the secret").check()
    click_button(page, "Save")
    expect(page.locator("#toast .success")).to_be_visible()
    expected = {"value": secret, "isSecret": True, "exportToEnv": True, "readableByScripts": True}
    assert expected.items() <= get_entry().items()
    assert secret not in page.content()


def test_new_task_stops_offering_an_agent_once_it_is_revoked(page, server, operator):
    agent = server.add_agent()
    page.goto("/tasks")
    option = page.locator(f"#new-task option[value='{agent.id}']")
    expect(option).to_have_count(1)
    operator.request_json("DELETE", f"/api/agents/{agent.id}/token")
    expect(option).to_have_count(0)


def test_sign_out_succeeds_after_the_session_has_ended(page):
    page.goto("/tasks")
    cookies = page.context.cookies()
    page.request.post("/sign-out", headers={"X-CSRF-Token": page.locator("#main").get_attribute("data-csrf-token")})
    page.context.add_cookies(cookies)
    click_button(page, "Sign out")
    expect(page.get_by_label("Operator key")).to_be_visible()
    assert page.context.cookies() == []
    sign_in(page)
