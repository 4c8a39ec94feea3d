"""Requests to an OAuth provider, sent through the egress. Import this module lazily, because it imports Authlib."""

from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl

import httpx2
import orjson
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oauth2.auth import ClientAuth
from pydantic import BaseModel, BeforeValidator, Field

from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError, EgressRequest
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.connections.egress.service import Egress
from swarmlet.connections.oauth.models import AUTH_METHODS, OAuthAppConfig, TokenGrant

_TIMEOUT_SECONDS = 15
_MAX_TOKEN_LIFETIME_SECONDS = 100 * 365 * 24 * 3600


def _join_scopes(scope: Any) -> Any:
    return " ".join(map(str, scope)) if type(scope) is list else scope


class _TokenResponse(BaseModel):
    access_token: str = Field(min_length=1)
    refresh_token: str | None = None
    expires_in: float | None = Field(None, allow_inf_nan=False)
    scope: Annotated[str | None, BeforeValidator(_join_scopes)] = None


async def exchange_code(egress: Egress, app: OAuthAppConfig, code: str, verifier: str, redirect_uri: str) -> TokenGrant:
    form: dict[str, Any] = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
    form |= app.get_resource_params()
    return await _request_tokens(egress, app, lambda client: client.fetch_token(app.token_url, **form))


async def refresh_access_token(egress: Egress, app: OAuthAppConfig, refresh_token: str) -> TokenGrant:
    form: dict[str, Any] = {"refresh_token": refresh_token, **app.get_resource_params()}
    return await _request_tokens(egress, app, lambda client: client.refresh_token(app.token_url, **form))


async def revoke_token(egress: Egress, app: OAuthAppConfig, url: str, token: str) -> None:
    async with _create_client(egress, app, url) as client:
        response = await client.revoke_token(url, token)
    if not response.is_success:
        raise EgressError(f"it returned {response.status_code}.")
    # Slack reports a failure with status 200.
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(response.content):
            case ({"ok": False} | {"revoked": False} | {"error": str()}) as failure:
                raise EgressError(f"it returned `{str(failure.get('error') or 'not revoked')[:200]}`.")


async def fetch_account_email(egress: Egress, app: OAuthAppConfig, access_token: str) -> str | None:
    """Return the account's email address, or None on any failure, since it is only displayed."""
    if url := app.userinfo_url:
        request = EgressRequest(
            "GET", url, [("authorization", f"Bearer {access_token}")], max_attempts=1, timeout_seconds=_TIMEOUT_SECONDS
        )
        with suppress(EgressError, orjson.JSONDecodeError):
            match orjson.loads((await egress.send_request(request, _create_policy(app, url))).body):
                case {"email": str(email)}:
                    return email[:320]
    return None


async def _request_tokens(
    egress: Egress, app: OAuthAppConfig, send_request: Callable[[AsyncOAuth2Client], Awaitable[Any]]
) -> TokenGrant:
    """Never retries: providers treat the reuse of a code or refresh token as theft."""
    try:
        async with _create_client(egress, app, app.token_url) as client:
            response = _TokenResponse.model_validate(await send_request(client))
    except AuthlibBaseError as error:
        raise EgressError(f"The token endpoint returned an error: {str(error).strip(': .')}.") from None
    except ValueError, TypeError, AttributeError:
        raise EgressError("The token endpoint's response is not JSON with an `access_token`.") from None
    lifetime_ms = (
        None
        if response.expires_in is None
        else int(min(max(response.expires_in, 0), _MAX_TOKEN_LIFETIME_SECONDS) * 1000)
    )
    return TokenGrant(response.access_token, response.refresh_token, lifetime_ms, response.scope)


def _create_policy(app: OAuthAppConfig, url: str) -> EgressPolicy:
    """Exempt only a host that a lead configured from the address guard, and never a discovered host."""
    return EgressPolicy([Host.from_url(app.resource if app.is_discovered and app.resource else url)])


def _create_client(egress: Egress, app: OAuthAppConfig, url: str) -> AsyncOAuth2Client:
    def authenticate_client(
        auth: ClientAuth, method: str, uri: str, headers: MutableMapping[str, str], body: Any
    ) -> tuple[str, MutableMapping[str, str], Any]:
        standard_method = ClientAuth.DEFAULT_AUTH_METHODS[AUTH_METHODS[app.token_auth_style]]
        uri, headers, body = standard_method(auth, method, uri, headers, body.decode())
        if app.token_body_format == "json":
            headers["Content-Type"], body = "application/json", orjson.dumps(dict(parse_qsl(body)))
        return uri, headers, body

    client = AsyncOAuth2Client(
        app.client_id,
        app.client_secret,
        token_endpoint_auth_method=authenticate_client,
        revocation_endpoint_auth_method=authenticate_client,
        transport=egress.create_transport(_create_policy(app, url), _TIMEOUT_SECONDS),
        timeout=None,
        trust_env=False,
    )
    client.register_compliance_hook("access_token_response", _normalize_token_response)
    client.register_compliance_hook("refresh_token_response", _normalize_token_response)
    return client


def _normalize_token_response(response: httpx2.Response) -> httpx2.Response:
    """Return `response` as JSON, which is all that Authlib parses. Raises `EgressError` for a non-OAuth failure."""
    if response.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        response = httpx2.Response(response.status_code, json=dict(parse_qsl(response.text.strip())))
    if not response.is_success and (response.is_server_error or "json" not in response.headers.get("content-type", "")):
        raise EgressError(f"The token endpoint returned {response.status_code}.")
    return response
