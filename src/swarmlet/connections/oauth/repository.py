"""Queries on OAuth apps, their authorizations, and pending authorization requests."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any
from uuid import uuid4

from sqlalchemy import bindparam, delete, insert, select

from swarmlet.connections.oauth.models import (
    OAuthAppArguments,
    OAuthAppConfig,
    OAuthAuthorization,
    ProviderSettings,
    TokenGrant,
    TokenStatus,
)
from swarmlet.connections.oauth.tables import oauth_apps, oauth_authorizations, oauth_requests
from swarmlet.core import clock
from swarmlet.core.encryption import Cipher
from swarmlet.core.errors import ArgumentsError, NotFoundError, format_suggestion
from swarmlet.core.redaction import SECRETS_CHANGED, secret_source
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert

_SELECT_APPS = select(oauth_apps)
_SELECT_APP = _SELECT_APPS.where(oauth_apps.c.provider == bindparam("provider"))
_UPSERT_APP = Upsert(oauth_apps, ("client_id", "client_secret", "settings"))


def upsert_app(tx: Transaction, services: Services, args: OAuthAppArguments, app: OAuthAppConfig) -> str:
    """Store `app` and return its name. Existing authorizations are preserved."""
    name, stored_app = args.get_app_name(), find_app(tx, services, args.get_app_name())
    drops_secret = stored_app and stored_app.client_secret and not app.client_secret
    if drops_secret and args.client_id and args.token_auth_style != "none":
        raise ArgumentsError(f'`{name}` has a `clientSecret`. Pass it again, or `tokenAuthStyle: "none"` to remove it.')
    settings = {model_field.name: getattr(app, model_field.name) for model_field in fields(ProviderSettings)}
    secret = services.cipher.encrypt(app.client_secret or "")
    tx.run(_UPSERT_APP, provider=name, client_id=app.client_id, client_secret=secret, settings=settings)
    tx.notify(SECRETS_CHANGED)
    return name


def delete_app(tx: Transaction, name: str) -> None:
    for table in (oauth_requests, oauth_authorizations, oauth_apps):
        tx.run(delete(table).where(table.c.provider == name))
    tx.notify(SECRETS_CHANGED)


def list_app_names(tx: Transaction) -> list[str]:
    return sorted(row["provider"] for row in tx.all(_SELECT_APPS))


def find_app(tx: Transaction, services: Services, name: str) -> OAuthAppConfig | None:
    if row := tx.first(_SELECT_APP, provider=name):
        secret = services.cipher.decrypt(row["client_secret"]) or None
        return OAuthAppConfig(client_id=row["client_id"], client_secret=secret, **row["settings"])
    return None


def get_app(tx: Transaction, services: Services, name: str) -> OAuthAppConfig:
    if app := find_app(tx, services, name):
        return app
    hint = format_suggestion(name, list_app_names(tx)) or " `oauth-app-upsert` adds one."
    raise NotFoundError(f"No OAuth app is named `{name}`.{hint}", code="unknown_oauth_app")


@secret_source
def list_client_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_SELECT_APPS):
        if secret := services.cipher.decrypt(row["client_secret"]):
            yield f"oauth:{row['provider']}:client_secret", secret


_REFRESH_MARGIN_MS = 60_000

_authorization = oauth_authorizations.c
_AUTHORIZATION_COLUMNS = _authorization.keys()
_SELECT_AUTHORIZATIONS = select(oauth_authorizations).order_by(_authorization.label)
_SELECT_BY_ID = _SELECT_AUTHORIZATIONS.where(_authorization.id == bindparam("id"))
_SELECT_FOR_UPDATE = _SELECT_BY_ID.with_for_update()
_SELECT_BY_PROVIDER = _SELECT_AUTHORIZATIONS.where(_authorization.provider == bindparam("provider"))
_SELECT_BY_LABEL = _SELECT_BY_PROVIDER.where(_authorization.label == bindparam("label"))
_UPSERT_AUTHORIZATION = Upsert(oauth_authorizations, [name for name in _AUTHORIZATION_COLUMNS if name != "id"])


def get_lock_name(row: Row) -> str:
    """Return the name of the advisory lock that protects the authorization with this provider and label."""
    return f"oauth:{row['provider']}:{row['label']}"


def find_authorization(tx: Transaction, authorization_id: str) -> Row | None:
    return tx.first(_SELECT_BY_ID, id=authorization_id)


def get_authorization(tx: Transaction, authorization_id: str) -> Row:
    if row := find_authorization(tx, authorization_id):
        return row
    message = f"No OAuth authorization has the id `{authorization_id}`. `oauth-authorizations-list` lists them."
    raise NotFoundError(message, code="unknown_authorization")


def list_authorizations(tx: Transaction, provider: str) -> list[OAuthAuthorization]:
    rows = tx.all(_SELECT_BY_PROVIDER, provider=provider)
    return [
        OAuthAuthorization.model_validate(row | {"expires_at": _format_timestamp(row["expires_at"])}) for row in rows
    ]


def _format_timestamp(timestamp_ms: int | None) -> str | None:
    return None if timestamp_ms is None else clock.format_epoch_ms(timestamp_ms)


def is_in_past(timestamp_ms: int | None) -> bool:
    return timestamp_ms is not None and timestamp_ms <= clock.now_ms()


def get_token_status(row: Row | None) -> TokenStatus:
    if row and row["status"] == "active":
        return "expiring" if is_in_past(row["refresh_due_at"]) else "ok"
    return row["status"] if row else "missing"


def update_authorization(tx: Transaction, row: Row, **changes: Any) -> Row:
    tx.notify(SECRETS_CHANGED)
    return tx.one(_UPSERT_AUTHORIZATION, **{**row, **changes, "revision": row["revision"] + 1})


def store_refresh_result(tx: Transaction, before: Row, after: Row) -> Row:
    """Store `after`, unless another server has updated the row since `before` was read.

    A concurrent failure with the same refresh token is overwritten, because this refresh had consumed that token.
    """
    current = tx.first(_SELECT_FOR_UPDATE, id=before["id"]) or get_authorization(tx, before["id"])
    has_changed = current["revision"] != before["revision"]
    has_failed_concurrently = (
        current["status"] == "refresh-failed" and current["refresh_token"] == before["refresh_token"]
    )
    if has_changed and not has_failed_concurrently:
        return current
    return update_authorization(tx, after | {"revision": current["revision"]}, refresh_tried_at=clock.now_ms())


def apply_grant(cipher: Cipher, row: Row, grant: TokenGrant) -> Row:
    """Return `row` updated with `grant`. A refresh token or scope that `grant` omits is preserved."""
    now, lifetime_ms = clock.now_ms(), grant.lifetime_ms
    return row | {
        "status": "active",
        "last_error": None,
        "access_token": cipher.encrypt(grant.access_token),
        "refresh_token": cipher.encrypt(grant.refresh_token) if grant.refresh_token else row["refresh_token"],
        "scope": grant.scope or row["scope"],
        "expires_at": None if lifetime_ms is None else now + lifetime_ms,
        # The margin is at most half of the lifetime, so that a short-lived token is not refreshed immediately.
        "refresh_due_at": None
        if lifetime_ms is None
        else now + lifetime_ms - min(_REFRESH_MARGIN_MS, lifetime_ms // 2),
    }


def store_authorization(
    tx: Transaction, cipher: Cipher, provider: str, label: str, grant: TokenGrant, email: str | None
) -> None:
    """Store `grant`. An existing authorization with this label keeps its id, so its bindings remain valid."""
    empty_row = dict.fromkeys(_AUTHORIZATION_COLUMNS) | {
        "id": str(uuid4()),
        "provider": provider,
        "label": label,
        "revision": 0,
    }
    row = tx.first(_SELECT_BY_LABEL, provider=provider, label=label) or empty_row
    if email != row["account_email"]:
        row = row | {"account_email": email, "refresh_token": None, "scope": None}
    update_authorization(tx, apply_grant(cipher, row, grant), refresh_tried_at=None)


@secret_source
def list_token_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in tx.all(_SELECT_AUTHORIZATIONS):
        for column in ("access_token", "refresh_token"):
            if row[column]:
                yield f"oauth:{row['provider']}:{column}", services.cipher.decrypt(row[column])


_MATCHES_STATE = oauth_requests.c.state_hash == bindparam("hash")
_SELECT_PENDING_REQUEST = select(oauth_requests).where(_MATCHES_STATE, oauth_requests.c.expires_at > bindparam("now"))
_INSERT_REQUEST = insert(oauth_requests)
_DELETE_REQUEST = delete(oauth_requests).where(_MATCHES_STATE)


def insert_request(tx: Transaction, **columns: Any) -> None:
    tx.run(_INSERT_REQUEST, **columns)


def find_pending_request(tx: Transaction, state_hash: str) -> Row | None:
    return tx.first(_SELECT_PENDING_REQUEST, hash=state_hash, now=clock.now_ms())


def delete_request(tx: Transaction, state_hash: str) -> None:
    tx.run(_DELETE_REQUEST, hash=state_hash)
