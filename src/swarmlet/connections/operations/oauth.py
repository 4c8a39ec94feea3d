"""The authorization-code flow and its callback, and the routes that list and delete OAuth apps."""

import base64
import hashlib
import html
import secrets
from dataclasses import replace
from urllib.parse import quote, urlencode, urlsplit

from pydantic import Field

from swarmlet.connections.credentials.repository import reject_script_caller
from swarmlet.connections.egress.models import EgressError
from swarmlet.connections.oauth import repository as oauth_repository
from swarmlet.connections.oauth.models import OAuthAuthorization
from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import Role
from swarmlet.core.models import Acknowledgement, Arguments, Document, Result
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

AUTHORIZATION_TIMEOUT_MINUTES = 30
_CALLBACK_PATH = "/api/oauth/callback"


def get_redirect_uri(services: Services) -> str:
    return services.public_url + _CALLBACK_PATH


def begin_authorization(tx: Transaction, services: Services, provider: str, label: str) -> dict[str, str]:
    app = oauth_repository.get_app(tx, services, provider)
    state = secrets.token_urlsafe(32)
    verifier = secrets.token_urlsafe(48)
    # An existing label is not trimmed, because its trimmed form may belong to another account.
    if all(authorization.label != label for authorization in oauth_repository.list_authorizations(tx, provider)):
        label = label.strip()
    request = {"provider": provider, "label": label, "redirect_uri": get_redirect_uri(services)}
    encrypted, expires_at = services.cipher.encrypt(verifier), clock.now_ms() + AUTHORIZATION_TIMEOUT_MINUTES * 60_000
    columns = {"state_hash": _compute_s256(state), "code_verifier": encrypted, "expires_at": expires_at}
    oauth_repository.insert_request(tx, **request, **columns)
    query = {
        "response_type": "code",
        "client_id": app.client_id,
        "redirect_uri": request["redirect_uri"],
        "state": state,
        "code_challenge": _compute_s256(verifier),
        "code_challenge_method": "S256",
        **({"scope": app.scope_separator.join(app.scopes)} if app.scopes else {}),
        **app.extra_params,
        **app.get_resource_params(),
    }
    endpoint = urlsplit(app.authorize_url)
    url = endpoint._replace(query="&".join(filter(None, (endpoint.query, urlencode(query, quote_via=quote))))).geturl()
    return {**request, "authorize_url": url, "state": state}


def _compute_s256(text: str) -> str:
    """Return the SHA-256 digest of `text` in unpadded base64url, as PKCE's S256 method defines it."""
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


class CallbackArguments(Arguments):
    state: str = ""
    code: str | None = None
    error: str | None = None
    error_description: str | None = Field(None, alias="error_description")


@operation(
    f"GET {_CALLBACK_PATH}",
    name="finish_authorization",
    topic="oauth",
    access=Access.WRITE,
    role=Role.ANYONE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def finish_authorization(call: CallContext, args: CallbackArguments) -> Document:
    """Handle the browser redirect from an OAuth provider after consent. Returns an HTML page."""
    database = call.services.database

    def find_request(tx: Transaction) -> Row | None:
        return oauth_repository.find_pending_request(tx, _compute_s256(args.state))

    if request := await database.lookup(find_request):
        if not args.code:
            reason = ": ".join(filter(None, (args.error, args.error_description))) or "it sent no code"
            return _render_page(400, f"{request['provider']} did not authorize this ({reason[:500]}).")
        async with database.advisory_lock(oauth_repository.get_lock_name(request)):
            if await database.lookup(find_request):
                return await _redeem_code(call, request, args.code)
    return _render_page(400, "This link is unknown, has expired or has already been used. Request a new one.")


async def _redeem_code(call: CallContext, request: Row, code: str) -> Document:
    """The request remains pending after a failure, so that reloading the page retries the exchange."""
    from swarmlet.connections.oauth import client

    services, name = call.services, request["provider"]
    egress, cipher = services.egress, services.cipher
    app = await services.database.lookup(lambda tx: oauth_repository.get_app(tx, services, name))
    try:
        verifier = cipher.decrypt(request["code_verifier"])
        grant = await client.exchange_code(egress, app, code, verifier, request["redirect_uri"])
    except EgressError as error:
        return _render_page(502, f"{services.redactor.redact_text(error.message)[:500]} Reload this page to try again.")
    grant = replace(grant, scope=grant.scope or app.scope_separator.join(app.scopes) or None)
    email = await client.fetch_account_email(egress, app, grant.access_token)

    def store_grant(tx: Transaction) -> Document:
        oauth_repository.delete_request(tx, request["state_hash"])
        oauth_repository.store_authorization(tx, cipher, name, request["label"], grant, email)
        return _render_page(
            200, f"{name} is authorized, under the label “{request['label']}”. You may close this page."
        )

    return await call.commit(store_grant)


def _render_page(status: int, text: str) -> Document:
    title = "Authorized" if status == 200 else "Not authorized"
    content = (
        f'<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>{title}</title>'
        '<body style="font: 1rem/1.5 system-ui; max-width: 36rem; margin: 4rem auto; padding: 0 1rem">'
        f"<h1>{title}</h1><p>{html.escape(text)}</p></body></html>"
    )
    return Document(content=content, media_type="text/html", status=status)


class DeleteOAuthAppArguments(Arguments):
    provider: str
    """The OAuth app's name."""


@operation(
    "DELETE /api/oauth/apps/{provider}",
    name="delete_oauth_app",
    topic="connections",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def delete_oauth_app(call: CallContext, args: DeleteOAuthAppArguments, tx: Transaction) -> Acknowledgement:
    """Delete an OAuth app. Revoke its authorizations first, so that the provider is notified."""
    reject_script_caller(call.caller)
    oauth_repository.get_app(tx, call.services, args.provider)
    authorizations = oauth_repository.list_authorizations(tx, args.provider)
    if labels := [authorization.label for authorization in authorizations if authorization.status != "revoked"]:
        accounts = ", ".join(f"`{label}`" for label in labels)
        raise ConflictError(f"Revoke the accounts of `{args.provider}` first: {accounts}.", code="oauth_app_in_use")
    oauth_repository.delete_app(tx, args.provider)
    return Acknowledgement(success=True)


class OAuthApp(Result):
    provider: str
    client_id: str
    authorize_url: str
    token_url: str
    userinfo_url: str | None = None
    revocation_url: str | None = None
    resource: str | None = None
    scopes: list[str]
    authorizations: list[OAuthAuthorization]


class OAuthAppList(Result):
    apps: list[OAuthApp]
    redirect_uri: str


@operation("GET /api/oauth/apps", name="list_oauth_apps", topic="connections", access=Access.READ, role=Role.LEAD)
def list_oauth_apps(call: CallContext, args: Arguments, tx: Transaction) -> OAuthAppList:
    """List the OAuth apps, each with the accounts that have authorized it."""
    results = [
        OAuthApp(
            **vars(oauth_repository.get_app(tx, call.services, name)),
            provider=name,
            authorizations=oauth_repository.list_authorizations(tx, name),
        )
        for name in oauth_repository.list_app_names(tx)
    ]
    return OAuthAppList(apps=results, redirect_uri=get_redirect_uri(call.services))
