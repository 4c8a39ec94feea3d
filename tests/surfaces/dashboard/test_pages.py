"""The pages, on one server with the demo's sample data. Tests that need JavaScript run in Chromium."""

import asyncio
import html
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect

from swarmlet.surfaces.demo.changes import add_changes
from swarmlet.surfaces.demo.fixtures import add_agents, add_current_activity, add_history, create_request_sender
from tests.connections.mock_http_server import MockHttpServer
from tests.connections.mock_oauth_provider import MockOAuthProvider
from tests.harness import OPERATOR_KEY, Server, create_unique_name, wait_until
from tests.surfaces.dashboard.support import (
    HOOKS,
    DashboardClient,
    click_button,
    install_extension,
    open_page,
    replace_source,
)

pytestmark = pytest.mark.slow

HOSTILE = """"'></textarea></title><img src=x onerror=alert(1)><x-hostile hx-post=/sign-out>{{7*7}}"""


def crawl_pages(dashboard_client, *start_urls):
    """Follow links and return the HTML by URL. Only a few pages are fetched for each URL pattern."""
    pages, pending_urls, url_patterns = {}, ["/", *start_urls], []
    while pending_urls:
        url = pending_urls.pop()
        url_pattern = re.sub(r"[0-9a-f-]{36}|(?<==)[^&]*", "", url)
        if url not in pages and url_patterns.count(url_pattern) < (12 if url_pattern == "/runs/" else 2):
            url_patterns.append(url_pattern)
            pages[url] = dashboard_client.read(url)
            pending_urls += map(html.unescape, re.findall(r'<a [^>]*href="(/[^"]*)"', pages[url]))
    return pages


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    async def load_samples():
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {OPERATOR_KEY}"}, trust_env=False) as http:
            http.timeout = None
            send = create_request_sender(http, instance.url)
            agents = await add_agents(send)
            await add_history(send, agents)
            await add_changes(send, agents, instance.url, tmp_path_factory.mktemp("demo"))
            await add_current_activity(send, agents)

    with (
        Server(tmp_path_factory.mktemp("data")) as instance,
        DashboardClient(instance) as dashboard_client,
        ThreadPoolExecutor(1) as thread,
    ):
        instance.link = instance.output.readline().split()[-1]
        instance.dashboard_client = dashboard_client.sign_in()
        instance.empty_server_pages = crawl_pages(dashboard_client)
        thread.submit(asyncio.run, load_samples()).result()
        yield instance


@pytest.fixture(scope="module")
def worker(server):
    """Shared by the module, since each agent's scripts need their own sandbox process."""
    return server.add_agent()


@pytest.fixture
def dashboard_client(server):
    return server.dashboard_client


@pytest.fixture(scope="module")
def tab(server, browser):
    """Signed in by the link that the server printed."""
    page = open_page(browser, server.url)
    page.goto(server.link, wait_until="commit")
    expect(page.locator("h1")).to_have_text("Overview")
    return page


def test_empty_server_shows_setup_instructions_and_empty_states(server):
    pages = server.empty_server_pages
    assert "Connect your first agent" in pages["/"]
    for section in ("tasks", "agents", "runs", "workflows", "schedules", "memory", "kv", "settings/extensions"):
        assert re.search(r"No \w+ yet", pages[f"/{section}"]), section


def test_every_link_returns_a_page_without_secrets(dashboard_client, operator):
    wait_until(
        lambda: (
            "Release billing to production?" in dashboard_client.read("/")
            and "has failed" in dashboard_client.read("/")
        )
    )
    running = operator.request_json("GET", "/api/tasks?status=in_progress&search=checkout outage")["tasks"]
    pages = crawl_pages(dashboard_client, "/scripts/queue-report/versions", f"/tasks/{running[0]['id']}")
    all_html = "".join(pages.values())
    for expected_text in (
        "grep -c",
        "$0.42",
        "Is it severe?",
        "Monday through Friday",
        "latest:pending",
        "From version 1 to 2",
    ):
        assert expected_text in all_html
    # Rendering this page starts a process, so a write must not refresh it.
    assert "data-live" not in pages["/settings/extensions/guard-tools/config"]
    assert "a-made-up-token" not in all_html
    assert "a-made-up-client-secret" not in all_html


@pytest.mark.parametrize(
    ("url", "status"),
    [
        *((f"/{section}/gone", 404) for section in ("tasks", "scripts", "runs", "workflows", "schedules")),
        ("/settings/extensions/guard-tools/source?version=9", 404),
        ("/files?path=/afs/shared/gone", 404),
        ("/tasks?page=x", 400),
        ("/tasks?status=asleep", 400),
        ("/tasks?search=%ff", 400),
    ],
)
def test_invalid_url_returns_an_error_page(dashboard_client, url, status):
    response = dashboard_client.get(url)
    assert (response.status_code, 'class="empty"' in response.text) == (status, True)


def test_lists_are_paginated(dashboard_client):
    first, second = (
        set(re.findall(r'id="run-(.+?)"', dashboard_client.read(f"/runs?agentId=&page={n}"))) for n in (1, 2)
    )
    assert len(first) == 50
    assert second - first
    for url in ("/schedules", "/agents", "/settings/connections", "/scripts/queue-report/api"):
        assert "The list ends before this page" in dashboard_client.read(f"{url}?page=9")


def test_connections_and_bindings_are_paginated_as_one_list(dashboard_client, operator):
    for index in range(50):
        binding = {
            "configKey": f"KEY_{index}",
            "allowedHosts": ["example.com"],
            "headerTemplate": f"K: [REDACTED:KEY_{index}]",
        }
        operator.call_tool("credential-bindings", action="upsert", **binding)
    first, second = (dashboard_client.read(f"/settings/connections?page={page}") for page in (1, 2))
    assert sorted(map(int, re.findall(r"<code>KEY_(\d+)", first + second))) == list(range(50))
    assert ("Typed clients" in first, "Typed clients" in second, "KEY_" in second) == (True, False, True)


def test_script_search_lists_text_matches_before_semantic_matches(dashboard_client, operator, worker):
    worker.call_tool("script-upsert", name="my invoices", source="export default () => 1")

    def search_scripts(**query):
        return re.findall(r'class="row"[^>]*>(.+?)<', dashboard_client.get("/scripts", params=query).text)

    assert search_scripts(search="INVOICES") == ["export-invoices", "my invoices"]
    assert search_scripts(search="invoices", scope="agent") == ["my invoices"]
    assert search_scripts(search="accounting invoice")[0] == "export-invoices"
    second = operator.request_json("GET", "/api/scripts?search=invoices&limit=1&offset=1")
    assert ([entry["name"] for entry in second["scripts"]], second["total"]) == (["my invoices"], 2)


def test_task_search_matches_an_id(dashboard_client, operator):
    task = operator.request_json("POST", "/api/tasks", {"task": "A needle"})
    assert re.findall(r'id="task-(.+?)"', dashboard_client.read(f"/tasks?search={task['id']}")) == [task["id"]]


def test_an_agents_token_is_shown_rotated_and_revoked(server, dashboard_client):
    def get_own_agent(response):
        token = re.search(r"swa_[\w-]+", response.text)[0]
        return server.http.get(f"{server.url}/api/me", headers={"Authorization": f"Bearer {token}"})

    added = dashboard_client.submit("/agents", {"name": "reviewer", "capabilities": "rust, go", "role": ""})
    agent = get_own_agent(added).json()
    assert agent["capabilities"] == ["rust", "go"]
    rotated = dashboard_client.submit(f"/agents/{agent['id']}/rotate")
    assert [get_own_agent(added).status_code, get_own_agent(rotated).status_code] == [401, 200]
    dashboard_client.submit(f"/agents/{agent['id']}/revoke")
    assert get_own_agent(rotated).status_code == 401
    assert dashboard_client.read("/agents").count("Revoked") == 1
    assert "reviewer" in dashboard_client.submit("/agents", {"name": "reviewer"}, status=409).text


def test_a_private_script_is_changed_and_run_as_its_owner(dashboard_client, worker):
    source = "export default async function (_: unknown, ctx: any) { await ctx.swarm.kv_incr({ key: 'n' }); return 1; }"
    worker.call_tool("script-upsert", name="count", source=source)
    path = f"/scripts/{worker.request_json('GET', '/api/scripts/count')['script']['id']}"
    assert "Planned" in dashboard_client.submit(f"{path}/run", {"how": "dry"}).text
    dashboard_client.submit(f"{path}/run")
    assert worker.request_json("GET", "/api/kv/n")["value"] == 1

    dashboard_client.submit(path, {"source": source.replace("return 1", "return 2"), "base": 1})
    assert "version 2" in dashboard_client.submit(path, {"source": source, "base": 1}, status=409).text
    dashboard_client.submit(f"{path}/versions/1/restore")
    saved = worker.request_json("GET", "/api/scripts/count")["script"]
    assert (saved["version"], saved["source"]) == (3, source)


def test_a_failed_inline_run_is_resumed_without_repeating_its_write(dashboard_client, worker):
    failed = worker.run_script("await ctx.swarm.kv_incr({ key: 'once' }); return mistake;")
    source = worker.request_json("GET", f"/api/script-runs/{failed['runId']}")["run"]["source"].replace(
        "mistake", "'fixed'"
    )
    resumed = dashboard_client.submit(f"/runs/{failed['runId']}/resume", {"source": source})
    assert "fixed" in dashboard_client.read(resumed.headers["hx-redirect"])
    assert worker.request_json("GET", "/api/kv/once")["value"] == 1


def test_actions_update_schedules_workflows_config_and_connections(dashboard_client, operator):
    schedule = operator.request_json(
        "POST", "/api/schedules", {"name": "daily", "cronExpression": "@daily", "taskTemplate": "Go"}
    )
    for action in ("run", "disable"):
        dashboard_client.submit(f"/schedules/{schedule['id']}/{action}")
    changed = operator.request_json("GET", f"/api/schedules/{schedule['id']}")
    assert (changed["enabled"], "lastRunAt" in changed) == (False, True)

    (workflow,) = operator.request_json("GET", "/api/workflows")
    started = dashboard_client.submit(f"/workflows/{workflow['id']}/trigger", {"field:json:whole:": '{"severity": 5}'})
    run = started.headers["hx-redirect"]
    wait_until(lambda: "agent-task · waiting" in dashboard_client.read(run))
    dashboard_client.submit(f"{run}/cancel")
    assert operator.request_json("GET", f"/api/workflow-runs/{run.split('/')[-1]}")["run"]["status"] == "cancelled"

    dashboard_client.submit(
        "/settings/config", {"key": "PLAIN_NAME", "value": "hidden-from-the-page", "isSecret": "true"}
    )
    assert "hidden-from-the-page" not in dashboard_client.read("/settings/config?search=plain")
    (entry,) = operator.request_json("GET", "/api/config?key=PLAIN_NAME")["configs"]
    dashboard_client.submit(f"/settings/config/{entry['id']}/delete")
    assert "Nothing matches" in dashboard_client.read("/settings/config?search=plain")

    (connection,) = operator.request_json("GET", "/api/script-connections")["connections"]
    dashboard_client.submit(f"/settings/connections/{connection['id']}/disable")
    assert "Disabled" in dashboard_client.read("/settings/connections")


def test_an_oauth_account_is_connected_and_revoked(server, dashboard_client):
    with MockHttpServer() as remote:
        provider = MockOAuthProvider(remote)
        dashboard_client.submit("/settings/oauth", provider.settings | {"scopes": "read, write"})
        consent = re.search(r'href="(.+?)"', dashboard_client.submit(f"/settings/oauth/{provider.name}/connect").text)[
            1
        ]
        assert server.http.get(html.unescape(consent), follow_redirects=True).status_code == 200
        connected = dashboard_client.read("/settings/connections")
        assert ("Active" in connected, provider.access_token in connected) == (True, False)
        dashboard_client.submit(re.search(r"/settings/authorizations/.+?/revoke", connected)[0])
        assert "Revoked" in dashboard_client.read("/settings/connections")


def test_sign_in_navigation_and_search_work_by_keyboard(page):
    page.goto("/")
    click_button(page, "Sign out")
    page.get_by_label("Operator key").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("operator key")
    page.get_by_label("Operator key").fill(OPERATOR_KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")
    page.keyboard.type("gt")
    expect(page.locator("h1")).to_have_text("Tasks")
    expect(page.locator("#connection")).to_have_text("Live")
    page.keyboard.type("/invoice table")
    expect(page.locator("a.row")).to_have_text(["Make the invoice table usable on a phone"])
    assert page.url.endswith("/tasks?search=invoice+table")


def test_a_task_is_created_followed_and_cancelled(page, worker):
    page.goto("/tasks")
    click_button(page, "New task")
    page.get_by_label("What is to be done").fill("Tidy the logs")
    page.locator("dialog [name=agentId]").select_option(worker.id)
    click_button(page, "Create")
    expect(page.locator("h1")).to_contain_text("Tidy the logs")
    lines = {"sessionId": "one", "taskId": page.url.split("/")[-1], "lines": ['{"type": "system"}']}
    worker.request_json("POST", "/api/session-logs", lines)
    page.locator("#transcript summary").click()
    worker.request_json("POST", "/api/session-logs", lines | {"lines": ["Still at it"]})
    expect(page.locator("#transcript")).to_contain_text("Still at it")
    expect(page.locator("#transcript pre")).to_be_visible()
    click_button(page, "Cancel task")
    expect(page.locator("h1 .badge")).to_have_text("Cancelled")


def test_script_is_corrected_run_and_called_through_its_endpoint(page, server, worker):
    source = """import { z } from "zod";
export const argsSchema = z.object({ n: z.number() });
export default async function (args: { n: number }): Promise<number> { return RESULT; }"""
    page.goto("/scripts/new")
    page.get_by_label("Name").fill("double")
    replace_source(page, source.replace("RESULT", "'twice'"))
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Line 3: Type 'string' is not assignable")
    expect(page.locator(".cm-line").nth(2).locator(".cm-lintRange-error")).to_be_visible()
    replace_source(page, source.replace("RESULT", "args.n * 3"))
    click_button(page, "Save")
    expect(page.locator("h1")).to_contain_text("version 1")
    for version, factor in ((2, 4), (3, 2)):  # The second save must use the version that the first one returned.
        replace_source(page, source.replace("RESULT", f"args.n * {factor}"))
        page.keyboard.press("ControlOrMeta+s")
        expect(page.locator("h1")).to_contain_text(f"version {version}")
    page.get_by_label("n required").fill("21")
    click_button(page, "Run")
    expect(page.get_by_label("Result")).to_have_text("42")

    page.get_by_role("link", name="API").click()
    click_button(page, "New endpoint")
    page.get_by_label("Runs as").select_option(worker.id)
    click_button(page, "Create")
    expect(page.locator("#result-dialog pre")).to_have_count(3)
    url, token, _ = page.locator("#result-dialog pre").all_text_contents()
    assert server.http.post(url, json={"n": 4}, headers={"Authorization": f"Bearer {token}"}).json()["result"] == 8
    click_button(page, "Done")
    expect(page.locator("main")).to_contain_text("1 call,")
    assert token not in page.content()


def test_editor_loads_new_versions_until_edited_and_then_keeps_its_text(page, dashboard_client, worker):
    def save_version(result):
        worker.call_tool("script-upsert", name="draft", source=f"export default () => {result}")

    save_version(1)
    path = f"/scripts/{worker.request_json('GET', '/api/scripts/draft')['script']['id']}"
    page.goto(path)
    expect(page.locator(".cm-content")).to_contain_text("=> 1")
    save_version(2)
    expect(page.locator(".cm-content")).to_contain_text("=> 2")
    replace_source(page, "// Half a thought")
    save_version(3)
    expect(page.locator("h1")).to_contain_text("version 3")

    page.context.clear_cookies()
    worker.call_tool("kv-set", key="change", value=1)
    expect(page.locator("#page-error")).to_contain_text("You are signed out")
    page.request.post("/sign-in", form={"key": OPERATOR_KEY}, max_redirects=0)
    worker.call_tool("kv-set", key="change", value=2)
    expect(page.locator("#page-error")).to_be_empty()
    click_button(page, "Save")
    expect(page.locator("#edit .outcome")).to_contain_text("version 3")

    dashboard_client.submit(f"{path}/delete")
    expect(page.locator("#page-error")).to_contain_text(path.rpartition("/")[2])
    expect(page.locator(".cm-content")).to_have_text("// Half a thought")


def test_an_extension_is_configured_backtested_and_enabled_and_its_block_appears(page, dashboard_client, operator):
    name, word = create_unique_name("guard"), create_unique_name("word")
    install_extension(operator, name, word="unset")
    operator.request_json("POST", "/api/tasks", {"task": f"Before, {word}"})
    page.goto(f"/settings/extensions/{name}/config")
    page.get_by_label("word required").fill(word)
    page.get_by_label("forbid").select_option(label="Yes")
    click_button(page, "Save")
    expect(page.locator("#toast")).to_contain_text("saved")
    page.get_by_role("link", name="Backtest").click()
    click_button(page, "Run backtest")
    expect(page.locator(".figures .card", has_text="Would block").locator("strong")).to_have_text("1")
    page.get_by_role("link", name="Run log").click()
    expect(page.locator("#log")).to_contain_text("No calls yet")
    click_button(page, "Enable")
    expect(page.locator("h1 .badge")).to_have_text("Enabled")
    assert operator.request("POST", "/api/tasks", {"task": f"After, {word}"}).status_code == 422
    expect(page.locator("#log tr", has_text=f"No talk of {word}.").locator(".badge")).to_have_text("Block")

    install_extension(operator, name, HOOKS.replace("No talk", "Not a word"), word=word)
    assert re.search(r'class="added">.*Not a word', dashboard_client.read(f"/settings/extensions/{name}/versions"))
    for action in ("versions/2/activate", "shadow"):
        dashboard_client.submit(f"/settings/extensions/{name}/{action}")
    expect(page.locator("h1")).to_contain_text("Shadowversion 2")


def test_a_failed_run_is_corrected_resumed_and_answered(page, worker):
    source = """export default async function (_: unknown, ctx: any) {
  await ctx.step.sleep("nap", { ms: 1 });
  const ship = await ctx.step.humanInTheLoop("ship", { question: QUESTION, schema: { type: "boolean" } });
  return ship ? "shipped" : "held";
}"""
    page.goto(f"/runs/{worker.request_json('POST', '/api/script-runs', {'source': source})['id']}")
    expect(page.locator("h1 .badge")).to_have_text("Failed")
    replace_source(page, source.replace("QUESTION", "'Ship it?'"))
    click_button(page, "Resume")
    expect(page.locator(".step .badge")).to_have_text(["Completed", "Waiting"])
    click_button(page, "No")
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    expect(page.locator("section", has=page.get_by_role("heading", name="Result"))).to_contain_text('"held"')


def test_html_in_user_text_is_escaped(page, server, dashboard_client, operator):
    agent = server.add_agent(name=HOSTILE, role=HOSTILE, capabilities=[HOSTILE])
    fields = {"task": HOSTILE, "title": HOSTILE, "tags": [HOSTILE], "agentId": agent.id}
    task = operator.request_json("POST", "/api/tasks", fields)["id"]
    agent.request_json("POST", "/api/session-logs", {"sessionId": "s", "taskId": task, "lines": [HOSTILE]})
    agent.call_tool("store-progress", taskId=task, progress=HOSTILE, status="completed", output=HOSTILE)
    agent.call_tool("memory-store", name=HOSTILE, content=HOSTILE)
    agent.call_tool("kv-set", namespace="<x-hostile>", key=HOSTILE, value=HOSTILE)
    source = f"// {HOSTILE}\nexport default async function (args: string) {{ console.log(args); throw args; }}"
    agent.call_tool("script-upsert", name=HOSTILE, source=source, description=HOSTILE)
    run = agent.request_json("POST", "/api/scripts/run", {"name": HOSTILE, "args": HOSTILE})["runId"]
    (script,) = (entry for entry in agent.request_json("GET", "/api/scripts")["scripts"] if entry["name"] == HOSTILE)

    for url in (f"/tasks/{task}", f"/runs/{run}", f"/scripts/{script['id']}"):
        page.goto(url)
        expect(page.locator("h1")).to_contain_text(HOSTILE)
        assert (page.title(), page.locator("x-hostile").count()) == (f"{HOSTILE} · Swarmlet", 0)
    for url in ("/tasks", "/agents", "/scripts", "/runs", "/memory", "/kv", "/kv?namespace=<x-hostile>"):
        text = dashboard_client.read(url)
        assert ("&lt;x-hostile" in text, "<x-hostile" in text) == (True, False), url
    assert (
        "<x-hostile"
        not in dashboard_client.get("/tasks", params={"search": HOSTILE, "agentId": HOSTILE, "tags": HOSTILE}).text
    )
    assert "<x-hostile" not in dashboard_client.get("/tasks/<x-hostile>").text


def test_sidebar_fits_a_laptop_screen_and_each_section_has_its_own_shortcut(page):
    initial_size = page.viewport_size
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto("/")
    overflow_px = page.locator(".sidebar nav").evaluate("(nav) => nav.scrollHeight - nav.clientHeight")
    page.set_viewport_size(initial_size)
    keys = page.locator("[data-key]").evaluate_all("(links) => links.map((link) => link.dataset.key)")
    assert overflow_px == 0
    assert len(set(keys) - {"g"}) == page.locator(".sidebar nav a").count()
