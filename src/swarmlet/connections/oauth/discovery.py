"""Finds an MCP server's OAuth endpoints (RFC 9728 and RFC 8414), and registers a client there (RFC 7591).

The remote supplies these URLs, so only the MCP server's own host is exempt from the address guard.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated

import httpx2
import orjson
from mcp.client.auth import utils as mcp_auth
from mcp.shared.auth_utils import check_resource_allowed
from pydantic import BaseModel, Field, ValidationError

from swarmlet.connections.egress.hosts import Host, HttpUrl
from swarmlet.connections.egress.models import EgressError, EgressRequest, EgressResponse
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.connections.egress.service import Egress
from swarmlet.connections.oauth.models import AUTH_METHODS, AuthStyle, OAuthAppArguments, OAuthAppConfig
from swarmlet.core.errors import ArgumentsError

_TIMEOUT_SECONDS = 10
_MAX_METADATA_BYTES = 1 << 20
_JSON_HEADERS = [("content-type", "application/json"), ("accept", "application/json, text/event-stream")]
_PING = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
_MANUAL_SETUP_HINT = "Pass `authorizeUrl` and `tokenUrl` as well as `resource`."


class _ResourceMetadata(BaseModel):
    resource: HttpUrl
    authorization_servers: Annotated[list[HttpUrl], Field(min_length=1)]
    scopes_supported: list[str] | None = None


class _ServerMetadata(BaseModel):
    issuer: str
    authorization_endpoint: HttpUrl
    token_endpoint: HttpUrl
    registration_endpoint: HttpUrl | None = None
    revocation_endpoint: HttpUrl | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None


class _Registration(BaseModel):
    client_id: str = Field(min_length=1)
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


async def discover_app(
    egress: Egress, args: OAuthAppArguments, redirect_uri: str, stored_app: OAuthAppConfig | None
) -> OAuthAppConfig:
    """Return the app for the MCP server at `args.resource`. Explicit arguments override its metadata.

    Without `args.client_id`, the client of `stored_app` is reused if it still applies, since its refresh tokens would
    not work with a new one.
    """
    assert args.resource
    client = _DiscoveryClient(egress, args.resource)
    resource, scopes, server = await client.fetch_metadata()
    app = OAuthAppConfig(
        client_id=args.client_id or "",
        client_secret=args.client_secret,
        authorize_url=server.authorization_endpoint,
        token_url=server.token_endpoint,
        revocation_url=server.revocation_endpoint,
        scopes=scopes,
        token_auth_style=_select_auth_style(server, ("body", "basic")) if args.client_secret else "none",
        resource=resource,
        is_discovered=True,
    )
    overrides = args.get_provider_settings()
    del overrides["resource"]
    app = replace(app, **overrides)
    if args.client_id:
        return app
    if stored_app and (stored_app.token_url, stored_app.registered_redirect_uri) == (app.token_url, redirect_uri):
        client_fields = ("client_id", "client_secret", "token_auth_style", "registered_redirect_uri")
        return replace(app, **{name: getattr(stored_app, name) for name in client_fields})
    return await client.register_client(app, server, redirect_uri)


@dataclass(frozen=True)
class _DiscoveryClient:
    egress: Egress
    server_url: str

    async def fetch_metadata(self) -> tuple[str, list[str], _ServerMetadata]:
        """Return the resource's identifier, the scopes to request, and the authorization server's metadata."""
        response = await self._send_request("POST", self.server_url, _PING)
        challenge = httpx2.Response(response.status, headers=httpx2.Headers(list(response.headers), "latin-1"))
        metadata_url = mcp_auth.extract_resource_metadata_from_www_auth(challenge)
        urls = mcp_auth.build_protected_resource_metadata_discovery_urls(metadata_url, self.server_url)
        resource = await self._fetch_first(urls, _ResourceMetadata)
        if resource and not check_resource_allowed(self.server_url, resource.resource):
            raise EgressError(f"The metadata at `resource` describes another resource, {resource.resource}.")
        server = await self._fetch_server_metadata(resource.authorization_servers[0] if resource else None)
        scopes = (mcp_auth.extract_scope_from_www_auth(challenge) or "").split()
        scopes = scopes or (resource and resource.scopes_supported) or []
        if scopes and "offline_access" in (server.scopes_supported or ()):
            scopes = list(dict.fromkeys([*scopes, "offline_access"]))
        return resource.resource if resource else self.server_url, scopes, server

    async def register_client(self, app: OAuthAppConfig, server: _ServerMetadata, redirect_uri: str) -> OAuthAppConfig:
        """Return `app` with the credentials of a new client."""
        if not server.registration_endpoint:
            raise ArgumentsError(
                f"{server.issuer} has no `registration_endpoint`. "
                f"Register a client there with the redirect URI {redirect_uri}, and pass its `clientId`."
            )
        style = _select_auth_style(server, ("none", "body", "basic"))
        request = {
            "client_name": "Swarmlet",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": AUTH_METHODS[style],
            **({"scope": " ".join(app.scopes)} if app.scopes else {}),
        }
        response = await self._send_request("POST", server.registration_endpoint, orjson.dumps(request))
        if not response.ok:
            raise EgressError(f"Client registration failed with {response.status}: {response.body[:300]!r}.")
        if not (registration := _parse_document(response, _Registration)):
            raise EgressError("The response to the client registration is not JSON with a `client_id`.")
        styles = {method: style for style, method in AUTH_METHODS.items()}
        style = styles.get(registration.token_endpoint_auth_method or "", style)
        return replace(
            app,
            client_id=registration.client_id,
            client_secret=registration.client_secret,
            token_auth_style=style if registration.client_secret else "none",
            registered_redirect_uri=redirect_uri,
        )

    async def _fetch_server_metadata(self, issuer: str | None) -> _ServerMetadata:
        """Without an `issuer`, the MCP server is its own authorization server, as in protocol 2025-03-26."""
        urls = mcp_auth.build_oauth_authorization_server_metadata_discovery_urls(issuer, self.server_url)
        if not (server := await self._fetch_first(urls, _ServerMetadata)):
            raise EgressError(f"No OAuth metadata was found at {', '.join(urls)}. {_MANUAL_SETUP_HINT}")
        if issuer and server.issuer.rstrip("/") != issuer.rstrip("/"):
            raise EgressError(
                f"The metadata of {issuer} names another `issuer`, {server.issuer[:200]}. {_MANUAL_SETUP_HINT}"
            )
        if "S256" not in (server.code_challenge_methods_supported or ["S256"]):
            raise EgressError(f"{server.issuer[:200]} does not list S256 in `code_challenge_methods_supported`.")
        for url in filter(None, (server.authorization_endpoint, server.token_endpoint, server.revocation_endpoint)):
            self._check_scheme(url)
        return server

    async def _fetch_first[M: BaseModel](self, urls: Iterable[str], model: type[M]) -> M | None:
        for url in urls:
            response = await self._send_request("GET", url)
            if response.status == 429 or response.status >= 500:
                raise EgressError(f"{url} returned {response.status}. Try again later.")
            if response.ok and (document := _parse_document(response, model)):
                return document
        return None

    async def _send_request(self, method: str, url: str, body: bytes = b"") -> EgressResponse:
        self._check_scheme(url)
        request = EgressRequest(
            method, url, _JSON_HEADERS, body, timeout_seconds=_TIMEOUT_SECONDS, max_response_bytes=_MAX_METADATA_BYTES
        )
        return await self.egress.send_request(request, EgressPolicy([Host.from_url(self.server_url)]))

    def _check_scheme(self, url: str) -> None:
        if self.server_url.lower().startswith("https:") and not url.lower().startswith("https:"):
            raise EgressError(f"The OAuth metadata names {url[:200]}, which does not use https.")


def _parse_document[M: BaseModel](response: EgressResponse, model: type[M]) -> M | None:
    try:
        return model.model_validate_json(response.body)
    except ValidationError:
        return None


def _select_auth_style(server: _ServerMetadata, preferred_styles: Iterable[AuthStyle]) -> AuthStyle:
    """Return the first style that `server` supports, or else `basic`, which is the default in RFC 8414."""
    methods = server.token_endpoint_auth_methods_supported or ()
    return next((style for style in preferred_styles if AUTH_METHODS[style] in methods), "basic")
