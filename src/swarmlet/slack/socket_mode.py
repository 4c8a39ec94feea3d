"""The Socket Mode client. It acknowledges an event only after storing it, so Slack redelivers events lost in a crash.

It uses aiohttp's WebSocket client directly, because slack-sdk's client retries a failed handshake forever with the same
URL, which Slack accepts only once.
"""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.errors import SwarmError
from swarmlet.core.services import Services
from swarmlet.slack.approvals import handle_block_actions
from swarmlet.slack.jobs import accept_if_allowed
from swarmlet.slack.models import Bot, parse_message_event

if TYPE_CHECKING:
    from aiohttp import ClientWebSocketResponse

logger = logging.getLogger(__name__)

_HANDSHAKE_TIMEOUT_SECONDS = 10
_PING_INTERVAL_SECONDS = 10
_MAX_RETRY_DELAY_SECONDS = 60
_PLANNED_DISCONNECT_REASONS = ("warning", "refresh_requested")


class SlackConnection:
    def __init__(self, services: Services, app_token: str) -> None:
        self._services, self._api, self._app_token = services, services.slack_api, app_token
        self._retry_count = 0
        self.is_connected = False

    async def run_receive_loop(self) -> None:
        """Receive events until cancelled, with a new URL for each connection attempt."""
        while True:
            try:
                if (reason := await self._run_connection()) in _PLANNED_DISCONNECT_REASONS:
                    continue
            except SwarmError as error:
                reason = error.message
            except Exception as error:
                # The exception's text can include the URL, which is a credential.
                reason = f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
            delay_seconds = compute_backoff_delay(self._retry_count, 1, _MAX_RETRY_DELAY_SECONDS)
            logger.error("Not connected to Slack (%s). Retrying in %d s.", reason, delay_seconds)
            await asyncio.sleep(delay_seconds)
            self._retry_count += 1

    async def _run_connection(self) -> str:
        """Open one connection and handle its events. Returns the reason that it ended."""
        from aiohttp import ClientSession, WSMsgType

        assert self._api.client
        identity = await self._api.call_with_retry("auth_test")
        bot = Bot(identity["user_id"], identity["team_id"], identity.get("enterprise_id"))
        url = (await self._api.call_with_retry("apps_connections_open", app_token=self._app_token))["url"]
        try:
            async with (
                asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS) as handshake_timeout,
                ClientSession() as http,
                http.ws_connect(url, heartbeat=_PING_INTERVAL_SECONDS, proxy=self._api.client.proxy) as socket,
            ):
                async for frame in socket:
                    match frame.json() if frame.type is WSMsgType.TEXT else {}:
                        case {"type": "hello"}:
                            handshake_timeout.reschedule(None)
                            self.is_connected, self._retry_count = True, 0
                        case {"type": "disconnect", "reason": str(reason)}:
                            return reason
                        case {"envelope_id": _} as envelope:
                            await self._handle_envelope(socket, envelope, bot)
        finally:
            self.is_connected = False
        return "the connection was closed"

    async def _handle_envelope(self, socket: ClientWebSocketResponse, envelope: dict[str, Any], bot: Bot) -> None:
        try:
            payload = envelope.get("payload", {})
            if payload.get("type") == "block_actions":
                await handle_block_actions(self._services, payload)
            elif message := parse_message_event(payload.get("event", {}), bot):
                await accept_if_allowed(self._services, message, payload, bot)
        except Exception:
            logger.exception("A Slack event could not be stored. It is not acknowledged, so Slack sends it again")
        else:
            await socket.send_json({"envelope_id": envelope["envelope_id"]})
