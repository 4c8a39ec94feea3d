"""Mock OAuth providers that follow RFC 6749 and RFC 7636, with single-use refresh tokens."""

import base64
import hashlib
import json
import uuid
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.connections.mock_http_server import MockResponse, build_redirect
from tests.connections.support import create_mcp_handler, declare_tool
from tests.harness import create_unique_name

CLIENT_ID, CLIENT_SECRET = "the-client", "the/client+secret"


class MockOAuthProvider:
    def __init__(self, remote, *, basic=False, as_json=False):
        self.remote, self.basic, self.as_json = remote, basic, as_json
        self.name = create_unique_name("provider")
        self.lifetime, self.rotates, self.outage, self.before_refresh = 3600, True, None, lambda: None
        self.codes, self.access_token, self.refresh_token, self.refreshes = {}, None, None, 0
        self.settings = {
            "provider": self.name,
            "clientId": CLIENT_ID,
            "clientSecret": CLIENT_SECRET,
            "authorizeUrl": remote.set_responses("/authorize", self._handle_authorize) + "?tenant=1",
            "tokenUrl": remote.set_responses("/token", self._handle_token),
            "userinfoUrl": remote.set_responses("/api", self._handle_api),
            "revocationUrl": remote.set_responses("/revoke", self._handle_revoke),
            "scopes": ["read", "write"],
        }

    def _handle_authorize(self, request):
        query, code = request.query, uuid.uuid4().hex
        assert (query["response_type"], query["client_id"], query["code_challenge_method"]) == (
            "code",
            CLIENT_ID,
            "S256",
        )
        self.codes[code] = query["code_challenge"], query["redirect_uri"]
        return build_redirect(
            f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state'], 'iss': 'us'})}"
        )

    def _authenticate_client(self, request):
        assert request.headers["content-type"].startswith("application/json") == self.as_json
        form = json.loads(request.body) if self.as_json else dict(parse_qsl(request.body.decode()))
        client = [form.get("client_id"), form.get("client_secret")]
        if self.basic:
            assert "client_secret" not in form
            client = [*map(unquote, base64.b64decode(request.headers["authorization"].split()[1]).decode().split(":"))]
        assert client == [CLIENT_ID, CLIENT_SECRET]
        return form

    def _handle_token(self, request):
        form = self._authenticate_client(request)
        if refreshing := form["grant_type"] == "refresh_token":
            self.refreshes += 1
            self.before_refresh()
        if self.outage:
            return self.outage
        if refreshing:
            valid = form["refresh_token"] == self.refresh_token
        else:
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            valid = self.codes.pop(form["code"], None) == (challenge.decode(), form["redirect_uri"])
        if not valid:
            return MockResponse({"error": "invalid_grant"}, 400)
        self.access_token = create_unique_name("access")
        tokens = {"access_token": self.access_token, "token_type": "Bearer", "expires_in": self.lifetime}
        if self.rotates:
            self.refresh_token = tokens["refresh_token"] = create_unique_name("refresh")
        return MockResponse(tokens)

    def _handle_api(self, request):
        if request.headers.get("authorization") != f"Bearer {self.access_token}":
            return MockResponse(status=401)
        return MockResponse({"email": "account@example.test", "token": self.access_token})

    def _handle_revoke(self, request):
        if self._authenticate_client(request)["token"] == self.refresh_token:
            self.access_token = self.refresh_token = None
        return MockResponse()


def parse_query(url):
    return dict(parse_qsl(urlsplit(url).query))


FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}


class MockMcpOAuthProvider(MockOAuthProvider):
    """An MCP server and its authorization server, which registers public clients and requires `resource`."""

    def __init__(self, remote):
        super().__init__(remote)
        self.resource, issuer = remote.set_responses("/mcp", self._serve_mcp), f"{remote.url}/tenant"
        self.resource_metadata = {"resource": self.resource, "authorization_servers": [issuer]}
        self.server_metadata = {
            "issuer": issuer,
            "authorization_endpoint": self.settings["authorizeUrl"],
            "token_endpoint": self.settings["tokenUrl"],
            "registration_endpoint": remote.set_responses("/register", MockResponse({"client_id": CLIENT_ID}, 201)),
            "scopes_supported": ["jobs", "admin", "offline_access"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "none"],
        }
        self.metadata_url = remote.set_responses("/resource-metadata", lambda _: MockResponse(self.resource_metadata))
        remote.set_responses("/.well-known/oauth-authorization-server/tenant", MockResponse(status=404))
        remote.set_responses("/.well-known/openid-configuration/tenant", lambda _: MockResponse(self.server_metadata))
        self.settings = {"provider": self.name, "resource": self.resource}

    def _serve_mcp(self, request):
        if request.headers.get("authorization") == f"Bearer {self.access_token}":
            return create_mcp_handler(lambda _: {"tools": [declare_tool("status")]})(request)
        challenge = f'Bearer resource_metadata="{self.metadata_url}", scope="jobs"'
        return MockResponse(status=401, headers={"WWW-Authenticate": challenge})

    def _authenticate_client(self, request):
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        assert (form["client_id"], form["resource"]) == (CLIENT_ID, self.resource)
        assert "client_secret" not in form
        assert "authorization" not in request.headers
        return form
