import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.connections.mock_http_server import MockResponse
from tests.connections.mock_oauth_provider import CLIENT_SECRET, MockOAuthProvider, parse_query
from tests.errors import assert_error, assert_names
from tests.harness import Server, wait_until
from tests.servers.support import connect_to_server, pause_server

pytestmark = pytest.mark.slow

EXPIRED = 0.001
CALLS = """const [url, key, times, method] = args;
    const headers = { Authorization: `Bearer ${ctx.stdlib.Redacted.value(ctx.swarm.config.get(key))}` };
    const call = () => fetch(url, { headers, method }).then((r) => r.status, (error) => error.message);
    return [...new Set(await Promise.all(Array.from({ length: times }, call)))]"""


@pytest.fixture
def server(each_server):
    return each_server


class Account:
    """A registered OAuth app that `authorize` authorizes and binds."""

    def __init__(self, lead, provider, **settings):
        self.lead, self.provider, self.key = lead, provider, f"OAUTH_{uuid.uuid4().hex[:8]}"
        self.app = self.run_action("oauth-app-upsert", **provider.settings, **settings)

    def run_action(self, action, **arguments):
        return self.lead.call_tool(
            "credential-bindings", action=action, **{"provider": self.provider.name, **arguments}
        )

    def get_callback_url(self):
        """Return the URL that the provider redirects the browser to after consent."""
        return self.open_url(self.run_action("oauth-authorize-url")["authorizeUrl"]).headers["location"]

    def open_url(self, url):
        return self.lead.server.http.get(url)

    def authorize(self, lifetime=3600):
        self.provider.lifetime = lifetime
        page = self.open_url(self.get_callback_url())
        assert page.status_code == 200, page.text
        self.provider.lifetime = 3600
        template = f"Authorization: Bearer [REDACTED:{self.key}]"
        fields = {"configKey": self.key, "allowedHosts": [self.provider.remote.host], "headerTemplate": template}
        self.run_action("upsert", authKind="oauth", oauthAuthorizationId=self.authorization["id"], **fields)
        return self

    @property
    def authorization(self):
        (authorization,) = self.run_action("oauth-authorizations-list")["authorizations"]
        return authorization

    @property
    def token_status(self):
        return next(
            binding["tokenStatus"]
            for binding in self.run_action("list")["bindings"]
            if binding["configKey"] == self.key
        )

    def call_api(self, agent, times=1, method="GET", **options):
        """Return the distinct outcomes of `times` concurrent calls."""
        return agent.evaluate_script(CALLS, [f"{self.provider.remote.url}/api", self.key, times, method], **options)


@pytest.fixture
def provider(remote):
    return MockOAuthProvider(remote)


@pytest.fixture
def account(lead, provider):
    return Account(lead, provider)


@pytest.mark.parametrize(("style", "body_format"), [("body", "form"), ("basic", "json")])
def test_authorization_is_granted_refreshed_and_revoked(server, lead, worker, remote, style, body_format):
    provider = MockOAuthProvider(remote, basic=style == "basic", as_json=body_format == "json")
    account = Account(lead, provider, tokenAuthStyle=style, tokenBodyFormat=body_format, extraParams={"prompt": "a b"})
    assert account.app["redirectUri"] == f"{server.url}/api/oauth/callback"
    account.authorize(EXPIRED)
    assert remote.requests[0].query.items() >= {"tenant": "1", "prompt": "a b", "scope": "read write"}.items()
    assert account.token_status == "expiring"
    assert (account.call_api(worker, 20), provider.refreshes, account.token_status) == ([200], 1, "ok")
    expected = {"label": "default", "accountEmail": "account@example.test", "status": "active", "scope": "read write"}
    assert account.authorization.items() >= expected.items()

    account.run_action("oauth-revoke", id=account.authorization["id"])
    assert (provider.refresh_token, account.token_status) == (None, "revoked")
    assert_names(account.call_api(worker)[0], account.key, account.token_status, "oauth-authorize-url")
    assert account.authorize().call_api(worker) == [200]


def test_tokens_are_encrypted_and_redacted(server, worker, account, provider):
    account.authorize()
    script = "return [...await (await fetch(args[0], {headers: {Authorization: args[1]}})).text()].join('|')"
    echoed = worker.evaluate_script(script, [f"{provider.remote.url}/api", f"Bearer [REDACTED:{account.key}]"])
    assert f'"token": "[REDACTED:{account.key}]"' in echoed.replace("|", "")
    on_disk = b"".join(path.read_bytes() for path in server.data.glob("swarmlet.db*"))
    for secret in (provider.access_token, provider.refresh_token, CLIENT_SECRET):
        assert secret.encode() not in on_disk
        assert worker.evaluate_script("return args", secret).startswith("[REDACTED:oauth:")


def test_a_callback_needs_its_own_state_and_works_once(server, account, provider):
    first, second = account.get_callback_url(), account.get_callback_url()
    forged = first.replace(parse_query(first)["state"], "made-up")
    assert (account.open_url(forged).status_code, provider.remote.count_requests("/token")) == (400, 0)
    # The code of one request with the state of another fails PKCE.
    mixed = account.open_url(first.replace(parse_query(first)["state"], parse_query(second)["state"]))
    assert (mixed.status_code, "invalid_grant" in mixed.text) == (502, True)
    with ThreadPoolExecutor() as threads:
        assert sorted(page.status_code for page in threads.map(account.open_url, [second] * 3)) == [200, 400, 400]
    assert provider.remote.count_requests("/token") == 2


def test_provider_error_is_html_escaped(server, account):
    state = account.run_action("oauth-authorize-url")["state"]
    page = account.open_url(f"{server.url}/api/oauth/callback?state={state}&error=denied&error_description=<b>no</b>")
    assert (page.status_code, page.headers["content-type"]) == (400, "text/html; charset=utf-8")
    assert "denied: &lt;b&gt;no&lt;/b&gt;" in page.text


def test_a_callback_can_be_reloaded_after_an_outage(account, provider):
    provider.outage, callback = MockResponse(status=503), account.get_callback_url()
    assert "returned 503" in account.open_url(callback).text
    provider.outage = None
    assert account.open_url(callback).status_code == 200


def test_failed_refresh_preserves_the_stored_tokens(worker, account, provider):
    account.authorize(EXPIRED)
    for outage, cause in [
        (MockResponse(status=503), "returned 503"),
        (MockResponse("<html>", 429), "429"),
        (
            MockResponse({"error": "invalid_grant", "error_description": provider.refresh_token}, 400),
            "invalid_grant: [REDACTED",
        ),
        (MockResponse([]), "`access_token`"),
        (MockResponse({"access_token": "a", "expires_in": "soon"}), "`access_token`"),
    ]:
        provider.outage = outage
        (error,) = account.call_api(worker)
        assert (cause in error, account.key in error, account.token_status) == (True, True, "refresh-failed"), error
    provider.outage = None
    assert (account.call_api(worker), account.token_status, provider.refreshes) == ([200], "ok", 6)


def test_response_without_a_refresh_token_preserves_the_stored_one(worker, account, provider):
    account.authorize(EXPIRED)
    provider.rotates, provider.lifetime = False, EXPIRED
    assert account.call_api(worker) == account.call_api(worker) == account.authorize(EXPIRED).call_api(worker) == [200]
    assert provider.refreshes == 3


def test_expired_token_without_a_refresh_token_names_the_renewal_action(worker, account, provider):
    provider.rotates = False
    assert_names(account.authorize(EXPIRED).call_api(worker)[0], account.key, "refresh_token", "oauth-authorize-url")


def test_rejected_token_is_refreshed_once(worker, account, provider):
    account.authorize()
    provider.access_token = "another"
    assert (account.call_api(worker, 20, "POST"), provider.refreshes) == ([200], 1)
    provider.access_token = "another"
    assert (account.call_api(worker), provider.refreshes) == ([401], 1)


def test_refresh_completes_after_its_run_times_out(worker, account, provider):
    account.authorize(EXPIRED)
    run_ended = threading.Event()
    provider.before_refresh = run_ended.wait
    args = [f"{provider.remote.url}/api", account.key, 1, "GET"]
    wait_until(lambda: worker.run_script(CALLS, args, timeoutMs=200)["error"] == "timeout" and provider.refreshes)
    run_ended.set()
    assert (account.call_api(worker), provider.refreshes) == ([200], 1)


@pytest.mark.parametrize("each_server", ["postgresql"], indirect=True)
def test_servers_on_one_database_share_one_refresh(server, worker, account, provider):
    with Server(server.data, database=server.settings["database"]) as second, ThreadPoolExecutor() as threads:
        workers = [worker, connect_to_server(second, worker)]
        account.authorize()
        assert account.call_api(workers[1]) == [200]
        account.authorize(EXPIRED)
        provider.before_refresh = lambda: time.sleep(0.3)
        assert list(threads.map(lambda agent: account.call_api(agent, 10), workers)) == [[200], [200]]
    assert provider.refreshes == 1


@pytest.mark.parametrize("each_server", ["postgresql"], indirect=True)
@pytest.mark.fault_injection
def test_server_paused_in_a_refresh_does_not_overwrite_newer_tokens(server, worker, account, provider):
    account.authorize(EXPIRED)
    takeover_finished = threading.Event()
    provider.before_refresh = lambda: provider.refreshes > 1 or takeover_finished.wait()
    with (
        Server(server.data, database=server.settings["database"], takeover_seconds=2) as paused_server,
        ThreadPoolExecutor() as threads,
    ):
        paused_call = threads.submit(account.call_api, connect_to_server(paused_server, worker), timeoutMs=120_000)
        wait_until(lambda: provider.refreshes)
        with pause_server(paused_server):
            try:
                assert account.call_api(worker) == [200]
            finally:
                takeover_finished.set()
        assert paused_call.result() == [200]
    assert (account.token_status, account.call_api(worker), provider.refreshes) == ("ok", [200], 2)


def test_preset_supplies_omitted_settings(lead):
    app = {"presetId": "linear", "clientId": "id", "clientSecret": "made-up", "extraParams": {"prompt": "consent"}}
    assert lead.call_tool("credential-bindings", action="oauth-app-upsert", **app)["provider"] == "linear"
    link = lead.call_tool("credential-bindings", action="oauth-authorize-url", provider="linear")["authorizeUrl"]
    assert link.startswith("https://linear.app/oauth/authorize?")
    assert parse_query(link).items() >= {"scope": "read,write", "actor": "app", "prompt": "consent"}.items()


@pytest.mark.parametrize(
    ("changes", "code", "names"),
    [
        ({"clientSecret": None}, "invalid_arguments", ["clientSecret"]),
        ({"tokenUrl": None}, "invalid_arguments", ["presetId", "tokenUrl"]),
        ({"authorizeUrl": "javascript:alert(1)"}, "invalid_arguments", ["authorizeUrl", "https://"]),
        ({"extraParams": {"state": "fixed"}}, "invalid_arguments", ["extraParams", "state"]),
        ({"action": "oauth-authorize-url"}, "unknown_oauth_app", []),
    ],
)
def test_invalid_app_error_names_the_field(lead, provider, changes, code, names):
    arguments = {"action": "oauth-app-upsert", **provider.settings, **changes}
    assert_error(lead.call_tool_expecting_error("credential-bindings", **arguments), code, *names)
