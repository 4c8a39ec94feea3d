"""Builds app configurations, and provides access tokens. Concurrent calls and servers share one refresh."""

import asyncio

from swarmlet.connections.egress.models import EgressError
from swarmlet.connections.oauth import repository
from swarmlet.connections.oauth.models import OAuthAppArguments, OAuthAppConfig
from swarmlet.connections.oauth.presets import PRESETS
from swarmlet.connections.oauth.repository import is_in_past
from swarmlet.core.errors import ArgumentsError
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.core.services import Services
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.storage.statements import Row


def build_app(args: OAuthAppArguments) -> OAuthAppConfig:
    """Return the app that `args` and their preset describe."""
    preset = PRESETS[args.preset_id] if args.preset_id else {}
    if args.token_url not in (None, preset.get("token_url")):
        # These endpoints receive tokens, so the preset's must not be used with another server's `tokenUrl`.
        preset = {name: value for name, value in preset.items() if name not in ("userinfo_url", "revocation_url")}
    settings = preset | args.get_provider_settings()
    settings["extra_params"] = preset.get("extra_params", {}) | (args.extra_params or {})
    if not ("authorize_url" in settings and "token_url" in settings):
        raise ArgumentsError("Pass a `presetId`, an MCP server's URL as `resource`, or `authorizeUrl` and `tokenUrl`.")
    if not args.client_id:
        raise ArgumentsError("The action `oauth-app-upsert` requires `clientId`.")
    if not args.client_secret:
        # A public client must be explicit, so that an accidentally omitted secret does not erase the stored one.
        if not (args.resource or args.token_auth_style == "none"):
            raise ArgumentsError('The app requires `clientSecret`, or `tokenAuthStyle: "none"` for a public client.')
        settings["token_auth_style"] = "none"
    return OAuthAppConfig(client_id=args.client_id, client_secret=args.client_secret, **settings)


_MIN_REFRESH_INTERVAL_MS = 60_000
"""A 401 within this interval after a refresh does not trigger another refresh."""


class TokenManager:
    def __init__(self, services: Services) -> None:
        self._services, self._database, self._cipher = services, services.database, services.cipher
        self._refresh_tasks: dict[str, asyncio.Task[Row]] = {}

    async def get_stored_token(self, authorization_id: str) -> str | None:
        return self._decrypt_access_token(await self._get_authorization(authorization_id))

    async def get_valid_token(self, authorization_id: str) -> str:
        """Return the access token, after a refresh if one is due. Raises EgressError if there is no usable token."""
        row = await self._get_authorization(authorization_id)
        if row["refresh_token"] and is_in_past(row["refresh_due_at"]):
            row = await self._await_shared_refresh(row)
        is_refreshed = row["refresh_token"] and row["status"] == "active"
        if (token := self._decrypt_access_token(row)) and (is_refreshed or not is_in_past(row["expires_at"])):
            return token
        subject = f"the OAuth authorization `{row['label']}` of `{row['provider']}`"
        if row["status"] == "refresh-failed":
            raise EgressError(f"{subject} could not be refreshed. {row['last_error']} The next call retries.")
        reason = "was revoked" if row["status"] == "revoked" else "has expired, and has no `refresh_token`"
        raise EgressError(f"{subject} {reason}. A lead can renew it with `oauth-authorize-url`.")

    async def replace_rejected_token(self, authorization_id: str, rejected_token: str) -> bool:
        """Refresh a token that was rejected before its expiry. Return whether a different token is available."""
        row = await self._get_authorization(authorization_id)
        may_refresh = row["refresh_token"] and is_in_past((row["refresh_tried_at"] or 0) + _MIN_REFRESH_INTERVAL_MS)
        if may_refresh and self._decrypt_access_token(row) == rejected_token:
            row = await self._await_shared_refresh(row)
        return self._decrypt_access_token(row) not in (None, rejected_token)

    async def revoke_authorization(self, authorization_id: str) -> str | None:
        """Delete the tokens, then notify the provider. Return a warning if the notification fails."""
        from swarmlet.connections.oauth import client

        async with self._database.advisory_lock(
            repository.get_lock_name(await self._get_authorization(authorization_id))
        ):
            row, app = await self._read_authorization_and_app(authorization_id)
            cleared_columns = dict.fromkeys(
                ("access_token", "refresh_token", "expires_at", "refresh_due_at", "last_error")
            )
            await self._database.write(
                lambda tx: repository.update_authorization(tx, row, status="revoked", **cleared_columns)
            )
        if app.revocation_url and (token := row["refresh_token"] or row["access_token"]):
            try:
                await client.revoke_token(self._services.egress, app, app.revocation_url, self._cipher.decrypt(token))
            except EgressError as error:
                return f"The tokens were deleted, but the provider may still accept them: {error.message}"
        return None

    async def aclose(self) -> None:
        await asyncio.gather(*self._refresh_tasks.values(), return_exceptions=True)

    def _decrypt_access_token(self, row: Row) -> str | None:
        return self._cipher.decrypt(row["access_token"]) if row["access_token"] else None

    async def _get_authorization(self, authorization_id: str) -> Row:
        key = "authorization", authorization_id
        return await self._database.lookup_cached(
            SECRETS_CHANGED, key, lambda tx: repository.get_authorization(tx, authorization_id)
        )

    async def _read_authorization_and_app(self, authorization_id: str) -> tuple[Row, OAuthAppConfig]:
        return await self._database.lookup(
            lambda tx: (
                row := repository.get_authorization(tx, authorization_id),
                repository.get_app(tx, self._services, row["provider"]),
            )
        )

    async def _await_shared_refresh(self, cached_row: Row) -> Row:
        """The refresh continues if the caller is cancelled, since the provider may have rotated the refresh token."""
        if (task := self._refresh_tasks.get(cached_row["id"])) is None:
            task = self._refresh_tasks[cached_row["id"]] = asyncio.create_task(self._refresh_token(cached_row))
            task.add_done_callback(lambda _: self._refresh_tasks.pop(cached_row["id"]))
        return await asyncio.shield(task)

    async def _refresh_token(self, cached_row: Row) -> Row:
        from swarmlet.connections.oauth import client

        async with self._database.advisory_lock(repository.get_lock_name(cached_row)):
            row, app = await self._read_authorization_and_app(cached_row["id"])
            if row["revision"] != cached_row["revision"]:
                return row
            try:
                grant = await client.refresh_access_token(
                    self._services.egress, app, self._cipher.decrypt(row["refresh_token"])
                )
                after = repository.apply_grant(self._cipher, row, grant)
            except EgressError as error:
                cause = self._services.redactor.redact_text(error.message)[:500]
                after = row | {"status": "refresh-failed", "last_error": cause}
            return await self._store_refresh_result(row, after)

    async def _store_refresh_result(self, before: Row, after: Row) -> Row:
        """Retry while the database is unavailable, because `after` may contain the only valid refresh token."""
        while True:
            try:
                return await self._database.write(lambda tx: repository.store_refresh_result(tx, before, after))
            except DatabaseUnavailableError:
                if self._services.shutdown_event.is_set():
                    raise
            await asyncio.sleep(1)
