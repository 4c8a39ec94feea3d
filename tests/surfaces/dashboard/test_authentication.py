"""Sign-in, sessions, CSRF protection, and the routes that ignore the session cookie."""

import re
import subprocess
import sys

import pytest

from swarmlet.core import clock
from swarmlet.core.sign_in_links import compute_signature, create_sign_in_link
from tests.harness import OPERATOR_KEY, Server
from tests.surfaces.dashboard.support import DashboardClient

pytestmark = pytest.mark.slow


@pytest.fixture
def dashboard_client(server):
    with DashboardClient(server) as client:
        yield client


def get_sign_in_form(link):
    return {"code": link.strip().partition("#")[2]}


def test_only_the_operator_key_signs_in(dashboard_client, worker, lead):
    for key in (worker.token, lead.token, "", "é"):
        assert dashboard_client.post("/sign-in", data={"key": key}).status_code == 401
    redirect = dashboard_client.get("/tasks?status=failed", headers={"Authorization": f"Bearer {lead.token}"})
    assert redirect.headers["location"] == "/sign-in?next=%2Ftasks%3Fstatus%3Dfailed"
    signed_in = dashboard_client.post(redirect.headers["location"], data={"key": OPERATOR_KEY})
    assert signed_in.headers["location"] == "/tasks?status=failed"
    assert "HttpOnly; SameSite=Lax" in signed_in.headers["set-cookie"]
    assert "unsafe" not in dashboard_client.get("/").headers["content-security-policy"]
    over_tls = dashboard_client.post(
        "/sign-in", data={"key": OPERATOR_KEY}, headers={"Origin": "https://swarm.example"}
    )
    assert over_tls.headers["set-cookie"].endswith("; Secure")


@pytest.mark.parametrize("next_url", ["//example.com", "https://example.com", "/\\example.com", "/\t/example.com"])
def test_sign_in_does_not_redirect_to_another_site(dashboard_client, next_url):
    assert (
        dashboard_client.post("/sign-in", params={"next": next_url}, data={"key": OPERATOR_KEY}).headers["location"]
        == "/"
    )


def test_sign_in_link_is_rejected_if_reused_expired_or_forged(server, dashboard_client):
    link_form = get_sign_in_form(server.run_command("dashboard").stdout)
    assert [dashboard_client.post("/sign-in", data=link_form).status_code for _ in range(2)] == [303, 401]
    claim = f"{clock.now_ms() - 1}.00"
    expired_form = {"code": f"{claim}.{compute_signature(OPERATOR_KEY, 'link', claim)}"}
    for code in (expired_form, get_sign_in_form(create_sign_in_link("", "another key")), {"code": "é.."}):
        assert dashboard_client.post("/sign-in", data=code).status_code == 401


def test_post_requires_the_csrf_token_and_the_api_ignores_the_cookie(dashboard_client):
    dashboard_client.sign_in()
    for headers in (
        {},
        {"X-CSRF-Token": "0" * 32},
        {"X-CSRF-Token": dashboard_client.csrf_token, "Sec-Fetch-Site": "same-site"},
    ):
        assert dashboard_client.post("/tasks", data={"task": "Forged"}, headers=headers).status_code == 403
    assert "Nothing matches" in dashboard_client.read("/tasks?search=Forged")
    for method, path in (("GET", "/api/tasks"), ("POST", "/api/tasks"), ("POST", "/mcp")):
        assert (
            dashboard_client.request(method, path, headers={"X-CSRF-Token": dashboard_client.csrf_token}).status_code
            == 401
        )
    assert dashboard_client.get("/api/oauth/callback").headers["content-security-policy"].startswith("sandbox;")


def test_unknown_path_returns_json_unless_the_client_accepts_html(server, dashboard_client):
    assert server.http.get(f"{server.url}/nowhere").json()["code"] == "not_found"
    not_found = dashboard_client.get("/nowhere")
    assert (not_found.status_code, not_found.headers["content-type"].partition(";")[0]) == (404, "text/html")
    assert dashboard_client.get("/assets/..%2Fapp.py").status_code == 404


def test_sessions_links_and_change_events_work_across_servers(each_module_server, tmp_path):
    if "postgresql" not in each_module_server.settings["database"]:
        pytest.skip("SQLite has one server")
    with (
        Server(tmp_path, database=each_module_server.settings["database"]) as second,
        DashboardClient(each_module_server) as dashboard_client,
    ):
        link_form = get_sign_in_form(re.search(r"http\S+", second.output.readline())[0])
        assert dashboard_client.post("/sign-in", data=link_form).status_code == 303
        assert dashboard_client.post(f"{second.url}/sign-in", data=link_form).status_code == 401
        dashboard_client.sign_in()
        with dashboard_client.stream("GET", f"{second.url}/live") as stream:
            events = (line for line in stream.iter_lines() if line.startswith("data:"))
            next(events)
            agent = each_module_server.add_agent()
            assert next(events) == "data: changed"
        assert agent.id in dashboard_client.read(f"{second.url}/agents")
        cookies = dict(dashboard_client.cookies)
        dashboard_client.submit("/sign-out")
        dashboard_client.cookies.update(cookies)
        assert dashboard_client.get(f"{second.url}/agents").status_code == 303


def test_server_start_does_not_import_jinja():
    check = "import sys, swarmlet.surfaces.cli.server_runner; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
