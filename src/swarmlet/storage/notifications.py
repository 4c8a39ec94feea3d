"""LISTEN/NOTIFY between the servers on one PostgreSQL database, with detection of lost notifications.

Each server sends a heartbeat (the message field `pulse`) several times a second. PostgreSQL delivers notifications in
commit order, so a server that receives its own heartbeat has received all earlier notifications. The heartbeats of
other servers show which peers are alive.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import orjson
import psycopg

logger = logging.getLogger(__name__)

NOTIFY_SQL = "SELECT pg_notify('swarmlet', message) FROM unnest(%s::text[]) AS message"

_HEARTBEAT_INTERVAL_SECONDS = 0.3
_MAX_LAG_SECONDS = 1.0
_PEER_TIMEOUT_SECONDS = 2.0
_DISCONNECT_THRESHOLD_SECONDS = 3.0
_LISTEN_TIMEOUT_SECONDS = 10.0
_DEBOUNCE_SECONDS = 0.005
"""Batches the notifications of consecutive commits into one message."""
_CHANNELS_PER_MESSAGE = 32
"""A NOTIFY payload is limited to 8,000 bytes."""

ConnectFunction = Callable[[], Awaitable[psycopg.AsyncConnection[Any]]]


def encode_notifications(channels: Iterable[str], sender: str | None = None) -> list[str]:
    """Return the payloads for `NOTIFY_SQL`. The server with the id `sender` ignores them."""
    names = list(channels)
    starts = range(0, len(names), _CHANNELS_PER_MESSAGE)
    return [_encode_message(sender=sender, channels=names[start : start + _CHANNELS_PER_MESSAGE]) for start in starts]


def _encode_message(**message: object) -> str:
    return orjson.dumps(message).decode()


class NotificationBus:
    def __init__(
        self, connect: ConnectFunction, on_notification: Callable[[Iterable[str]], None], on_gap: Callable[[], None]
    ) -> None:
        self._connect, self._on_notification, self._on_gap = connect, on_notification, on_gap
        self._id = uuid.uuid4().hex
        self._peer_heartbeat_times: dict[str, float] = {}
        self._current_until = self._next_heartbeat_at = 0.0
        self._own_heartbeat_at = self._reconnected_at = 0.0
        self._pending_channels: set[str] = set()
        self._has_dropped_notifications = False
        """Whether a notification was not sent. If so, peers must invalidate all channels."""
        self._send_event = asyncio.Event()
        self.connected_event = asyncio.Event()

    @property
    def is_listener_current(self) -> bool:
        return time.monotonic() < self._current_until

    def was_disconnected_since(self, since: float) -> bool:
        return self._reconnected_at > since or time.monotonic() - self._own_heartbeat_at > _DISCONNECT_THRESHOLD_SECONDS

    def broadcast_channels(self, channels: set[str]) -> None:
        """Queue notifications for `channels`, which a committed transaction passed to `notify_after_commit`."""
        if not self._peer_heartbeat_times:
            self._has_dropped_notifications = True
        else:
            self._pending_channels |= channels
            self._send_event.set()

    async def run_connection_loop(self) -> None:
        """Reconnect after a connection error or a timeout. Any other exception is raised."""
        while True:
            try:
                async with await self._connect() as listen_connection, await self._connect() as send_connection:
                    await listen_connection.execute("LISTEN swarmlet")
                    self._on_gap()
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(self._run_send_loop(send_connection))
                        await self._run_receive_loop(listen_connection)
            except* (psycopg.Error, OSError) as errors:
                if self._current_until:
                    logger.warning(
                        "The notification connection to PostgreSQL failed. Reconnecting: %r", errors.exceptions[0]
                    )
            finally:
                self._current_until, self._has_dropped_notifications = 0.0, True
            await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)

    async def _run_receive_loop(self, connection: psycopg.AsyncConnection[Any]) -> None:
        async with asyncio.timeout(_LISTEN_TIMEOUT_SECONDS) as listen_timeout:
            async for notification in connection.notifies():
                message = orjson.loads(notification.payload)
                if message["sender"] != self._id:
                    self._handle_peer_message(message)
                elif "pulse" in message:
                    self._handle_own_heartbeat(message["pulse"])
                    listen_timeout.reschedule(asyncio.get_running_loop().time() + _LISTEN_TIMEOUT_SECONDS)
                    self._expire_peers()
                    self.connected_event.set()

    def _handle_own_heartbeat(self, sent_at: float) -> None:
        if (now := time.monotonic()) - self._own_heartbeat_at > _DISCONNECT_THRESHOLD_SECONDS:
            self._reconnected_at = now
        self._own_heartbeat_at, self._current_until = now, sent_at + _MAX_LAG_SECONDS

    def _handle_peer_message(self, message: dict[str, Any]) -> None:
        if "pulse" not in message:
            self._on_notification(message["channels"])
            return
        if message["sender"] not in self._peer_heartbeat_times:
            self._next_heartbeat_at = 0.0
            self._send_event.set()
        self._peer_heartbeat_times[message["sender"]] = time.monotonic()
        if message["owed"]:
            self._on_gap()

    def _expire_peers(self) -> None:
        """Remove peers without a recent heartbeat.

        Such a peer may have exited between a commit and its notification.
        """
        for peer, heartbeat_at in list(self._peer_heartbeat_times.items()):
            if time.monotonic() - heartbeat_at > _PEER_TIMEOUT_SECONDS:
                del self._peer_heartbeat_times[peer]
                self._on_gap()

    async def _run_send_loop(self, connection: psycopg.AsyncConnection[Any]) -> None:
        while True:
            self._send_event.clear()
            payloads, self._pending_channels = encode_notifications(self._pending_channels, self._id), set()
            if (now := time.monotonic()) >= self._next_heartbeat_at:
                reports_gap = self._has_dropped_notifications and bool(self._peer_heartbeat_times)
                payloads.append(_encode_message(sender=self._id, pulse=now, owed=reports_gap))
                self._next_heartbeat_at = now + _HEARTBEAT_INTERVAL_SECONDS
                self._has_dropped_notifications &= not reports_gap
            if payloads:
                await connection.execute(NOTIFY_SQL, [payloads])
            await asyncio.sleep(_DEBOUNCE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._next_heartbeat_at - time.monotonic()):
                    await self._send_event.wait()
