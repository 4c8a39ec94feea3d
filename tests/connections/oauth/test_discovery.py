"""OAuth as MCP servers use it, and token endpoints that depart from the usual JSON reply."""

import json
from urllib.parse import urlencode

import pytest

from tests.connections.mock_http_server import MockResponse
from tests.connections.mock_oauth_provider import (
    CLIENT_ID,
    CLIENT_SECRET,
    FORM_HEADERS,
    MockMcpOAuthProvider,
    MockOAuthProvider,
)
from tests.connections.oauth.test_service import Account
from tests.connections.support import generate_slug
from tests.harness import create_unique_name


def get_upsert_error(lead, provider, **arguments):
    return lead.call_tool_expecting_error(
        "credential-bindings", action="oauth-app-upsert", **provider.settings | arguments
    )["message"]


def test_mcp_server_is_authorized_from_its_url_alone(lead, worker, remote):
    provider, slug = MockMcpOAuthProvider(remote), generate_slug()
    account = Account(lead, provider).authorize(lifetime=0)
    requests = {request.path: request for request in remote.requests}
    registration = json.loads(requests["/register"].body)
    assert registration["redirect_uris"] == [account.app["redirectUri"]]
    assert registration["token_endpoint_auth_method"] == "none"
    expected_query = {"resource": provider.resource, "scope": "jobs offline_access"}
    assert requests["/authorize"].query.items() >= expected_query.items()

    account.run_action("oauth-app-upsert", resource=provider.resource)
    auth = {"type": "oauth", "authorizationId": account.authorization["id"]}
    lead.call_tool("script-connections", action="upsert-mcp", slug=slug, url=provider.resource, auth=auth)
    assert worker.evaluate_script(f"return (await ctx.mcp.{slug}.status()).content[0].text") == "status"
    assert (provider.refreshes, remote.count_requests("/register")) == (1, 1)


def test_unauthorized_mcp_connection_names_the_oauth_action(lead, remote):
    arguments = {"action": "upsert-mcp", "slug": generate_slug(), "url": MockMcpOAuthProvider(remote).resource}
    assert "`oauth-app-upsert`" in lead.call_tool_expecting_error("script-connections", **arguments)["error"]


def test_public_client_with_explicit_endpoints_sends_resource(lead, worker, remote):
    provider = MockMcpOAuthProvider(remote)
    endpoints = {"authorizeUrl": f"{remote.url}/authorize", "tokenUrl": f"{remote.url}/token"}
    account = Account(lead, provider, clientId=CLIENT_ID, **endpoints).authorize(lifetime=0)
    assert (account.call_api(worker), provider.refreshes, remote.count_requests("/mcp")) == ([200], 1, 0)


@pytest.mark.parametrize(
    ("document", "changes", "expected_cause"),
    [
        ("resource_metadata", {"resource": "https://other.example.test/mcp"}, "other.example.test"),
        ("server_metadata", {"issuer": "https://other.example.test"}, "`issuer`"),
        ("server_metadata", {"code_challenge_methods_supported": ["plain"]}, "S256"),
        ("server_metadata", {"registration_endpoint": None}, "`clientId`"),
    ],
)
def test_unusable_metadata_is_rejected_with_the_cause(lead, remote, document, changes, expected_cause):
    provider = MockMcpOAuthProvider(remote)
    getattr(provider, document).update(changes)
    assert expected_cause in get_upsert_error(lead, provider)


def test_discovered_private_host_gets_no_request(lead, remote, other_remote):
    provider = MockMcpOAuthProvider(remote)
    provider.server_metadata["token_endpoint"] = f"{other_remote.url}/token"
    account = Account(lead, provider)
    assert account.open_url(account.get_callback_url()).status_code == 502
    provider.resource_metadata["authorization_servers"] = [other_remote.url]
    assert other_remote.host in get_upsert_error(lead, provider)
    assert other_remote.requests == []


def test_omitted_client_secret_does_not_erase_the_stored_one(lead, remote):
    provider = MockMcpOAuthProvider(remote)
    Account(lead, provider, clientId=CLIENT_ID, clientSecret=CLIENT_SECRET)
    assert "`clientSecret`" in get_upsert_error(lead, provider, clientId=CLIENT_ID)


def test_form_encoded_token_replies_are_accepted(lead, worker, remote):
    provider = MockOAuthProvider(remote)
    remote.set_responses(
        "/token", lambda request: MockResponse(urlencode(provider._handle_token(request).body), headers=FORM_HEADERS)
    )
    account = Account(lead, provider).authorize(lifetime=0)
    assert (account.token_status, account.call_api(worker), provider.refreshes) == ("expiring", [200], 1)
    remote.set_responses("/token", MockResponse("error=bad_verification_code", headers=FORM_HEADERS))
    assert "bad_verification_code" in account.open_url(account.get_callback_url()).text


@pytest.mark.parametrize("response", [{"ok": False, "error": "invalid_auth"}, {"ok": True, "revoked": True}])
def test_revocation_rejected_with_status_200_gives_a_warning(lead, remote, response):
    account = Account(lead, MockOAuthProvider(remote)).authorize()
    remote.set_responses("/revoke", MockResponse(response))
    result = account.run_action("oauth-revoke", id=account.authorization["id"])
    assert "warning" not in result if response["ok"] else "invalid_auth" in result["warning"]


def test_binding_is_inactive_until_its_key_is_set(lead, worker, other):
    key = create_unique_name("KEY")
    fields = {"configKey": key, "allowedHosts": ["api.example.test"], "headerTemplate": f"X-Key: [REDACTED:{key}]"}
    lead.call_tool("credential-bindings", **fields)
    lead.call_tool("credential-bindings", **fields, scope="agent", scopeId=worker.id)

    def list_states():
        bindings = lead.call_tool("credential-bindings", action="list")["bindings"]
        return {
            binding["scope"]: (binding["active"], binding.get("tokenStatus"))
            for binding in bindings
            if key in binding.values()
        }

    assert list_states() == {"global": (False, "missing"), "agent": (False, "missing")}
    lead.call_tool("set-config", key=key, value="made-up-for-one", scope="agent", scopeId=other.id)
    assert list_states() == {"global": (True, None), "agent": (False, "missing")}
    lead.call_tool("set-config", key=key, value="made-up-for-all", scope="global")
    assert list_states() == {"global": (True, None), "agent": (True, None)}
