"""The dashboard in Chromium behind a TLS proxy on loopback, with one server and with two on PostgreSQL."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests import postgres
from tests.conftest import require_postgres
from tests.harness import Server, create_unique_name
from tests.surfaces.dashboard.support import click_button, open_page, replace_source, save_script, sign_in
from tests.surfaces.dashboard.tls_proxy import TlsProxy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def proxy(request, tmp_path_factory):
    """Balances requests over two servers on PostgreSQL, and has one server on SQLite."""
    if request.param == "postgresql":
        require_postgres()
        database_urls = [postgres.get_shared_cluster().create_database()] * 2
    else:
        database_urls = [f"sqlite:///{tmp_path_factory.mktemp('database')}/swarmlet.db"]
    with ExitStack() as stack:
        instance = stack.enter_context(TlsProxy(tmp_path_factory.mktemp("certificate")))
        for url in database_urls:
            server = Server(tmp_path_factory.mktemp("data"), database=url, public_url=instance.url)
            instance.servers.append(stack.enter_context(server))
        yield instance


@pytest.fixture(scope="module")
def server(proxy):
    return proxy.servers[0]


@pytest.fixture(scope="module")
def tab(proxy, browser):
    page = sign_in(open_page(browser, proxy.url, ignore_https_errors=True))
    yield page
    page.close()


def test_session_cookie_is_secure_and_every_server_accepts_it(page, proxy):
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]
    for _ in proxy.servers:
        assert page.request.get("/tasks", max_redirects=0).status == 200
    click_button(page, "Sign out")
    expect(page).to_have_url(f"{proxy.url}/sign-in")
    for _ in proxy.servers:
        assert page.request.get("/tasks", max_redirects=0).status == 303
    sign_in(page)


def test_open_page_shows_the_writes_of_every_server(page, proxy):
    page.goto("/tasks")
    expect(page.locator("#connection")).to_have_text("Live")
    for server in proxy.servers:
        text = create_unique_name("task")
        server.operator.request_json("POST", "/api/tasks", {"task": text})
        expect(page.get_by_role("link", name=text)).to_be_visible()


def test_action_sent_again_to_the_next_server_takes_effect_once(page, operator):
    fields = {"name": create_unique_name("schedule"), "cronExpression": "@yearly", "taskTemplate": "Go"}
    schedule_id = operator.request_json("POST", "/api/schedules", fields)["id"]
    page.goto(f"/schedules/{schedule_id}")
    page.route("**/run", lambda route: (route.fetch(), route.continue_()), times=1)
    click_button(page, "Run now")
    expect(page.locator("#toast .success")).to_be_visible()
    assert operator.request_json("GET", f"/api/schedules/{schedule_id}/runs")["total"] == 1


def test_script_is_saved_launched_and_answered_and_its_endpoint_has_the_public_url(page, proxy, operator):
    script = save_script(operator, "export default () => 1", "global")
    page.goto(f"/scripts/{script['id']}")
    replace_source(page, "export default (_: unknown, ctx: any) => ctx.step.humanInTheLoop('a', { question: 'Why?' })")
    click_button(page, "Save")
    expect(page.locator("h1")).to_contain_text("version 2")
    click_button(page, "Launch")
    page.get_by_label("Answer").fill("Because")
    click_button(page, "Send answer")
    expect(page.locator("h1 .badge")).to_have_text("Completed")

    page.goto(f"/scripts/{script['id']}/api")
    click_button(page, "New endpoint")
    page.get_by_label("Runs as").select_option(label="The operator")
    click_button(page, "Create")
    expect(page.locator("#result-dialog pre").first).to_contain_text(f"{proxy.url}/api/x/script/")
