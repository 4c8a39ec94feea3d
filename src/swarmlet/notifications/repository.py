from collections.abc import Iterator
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.core.redaction import SECRETS_CHANGED, secret_source
from swarmlet.core.services import Services
from swarmlet.notifications.models import NotificationBody
from swarmlet.notifications.tables import notification_channels, pending_notifications
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

CHANNELS_CHANGED = "notification-channels"
"""Notified when a channel is created or deleted."""

_channel, _pending = notification_channels.c, pending_notifications.c
_HAS_ID = _channel.id == bindparam("channel")
_SELECT_CHANNELS = select(notification_channels).order_by(_channel.name)
_SELECT_BY_ID_OR_NAME = _SELECT_CHANNELS.where(_HAS_ID | (_channel.name == bindparam("channel")))
_LOCK_CHANNEL = select(notification_channels).where(_HAS_ID).with_for_update()
_INSERT_CHANNEL = insert(notification_channels).returning(notification_channels)
_UPDATE_CHANNEL = update(notification_channels).where(_HAS_ID)
_COUNT_FAILURE = _UPDATE_CHANNEL.values(consecutive_failures=_channel.consecutive_failures + 1)
_DELETE_CHANNEL = delete(notification_channels).where(_HAS_ID)
_IN_DELIVERY = _pending.delivery_id == bindparam("delivery")
_INSERT_NOTIFICATION = insert(pending_notifications)
_SELECT_NOTIFICATIONS = select(_pending.notification).where(_IN_DELIVERY).order_by(_pending.seq)
_COUNT_NOTIFICATIONS = select(func.count().label("total")).where(_pending.channel_id == bindparam("channel"))
_DELETE_NOTIFICATIONS = delete(pending_notifications).where(_IN_DELIVERY)


def list_channels(tx: Transaction) -> list[Row]:
    return tx.all(_SELECT_CHANNELS)


def find_channel(tx: Transaction, id_or_name: str) -> Row | None:
    return tx.first(_SELECT_BY_ID_OR_NAME, channel=id_or_name)


def get_channel(tx: Transaction, id_or_name: str) -> Row:
    if channel := find_channel(tx, id_or_name):
        return channel
    raise NotFoundError(f"No notification channel has the id or name `{id_or_name}`.", code="unknown_channel")


def lock_channel(tx: Transaction, channel_id: str) -> Row | None:
    return tx.first(_LOCK_CHANNEL, channel=channel_id)


def insert_channel(tx: Transaction, **columns: Any) -> Row:
    _notify_change(tx)
    counters = {"open_notification_count": 0, "burst_restored_at_ms": 0, "consecutive_failures": 0}
    return tx.one(_INSERT_CHANNEL, created_at=clock.now(), **counters, **columns)


def update_channel(tx: Transaction, channel_id: str, **columns: Any) -> None:
    tx.run(_UPDATE_CHANNEL, channel=channel_id, **columns)


def delete_channel(tx: Transaction, channel_id: str) -> None:
    """Its pending notifications are deleted with it."""
    _notify_change(tx)
    tx.run(_DELETE_CHANNEL, channel=channel_id)


def update_channel_settings(tx: Transaction, channel_id: str, **columns: Any) -> None:
    update_channel(tx, channel_id, **columns)
    _notify_change(tx)


def _notify_change(tx: Transaction) -> None:
    tx.notify(CHANNELS_CHANGED)
    tx.notify(SECRETS_CHANGED)


def record_attempt(tx: Transaction, channel_id: str, error_message: str | None) -> None:
    """`error_message` is None if the attempt succeeded."""
    if error_message is None:
        update_channel(tx, channel_id, last_delivered_at=clock.now(), consecutive_failures=0, last_error=None)
    else:
        tx.run(_COUNT_FAILURE, channel=channel_id, last_error=error_message)


def insert_notification(tx: Transaction, channel_id: str, delivery_id: str, notification: NotificationBody) -> None:
    tx.run(_INSERT_NOTIFICATION, channel_id=channel_id, delivery_id=delivery_id, notification=notification)


def list_notifications(tx: Transaction, delivery_id: str) -> list[NotificationBody]:
    return [row["notification"] for row in tx.all(_SELECT_NOTIFICATIONS, delivery=delivery_id)]


def count_notifications(tx: Transaction, channel_id: str) -> int:
    return int(tx.scalar(_COUNT_NOTIFICATIONS, channel=channel_id))


def delete_notifications(tx: Transaction, delivery_id: str) -> None:
    tx.run(_DELETE_NOTIFICATIONS, delivery=delivery_id)


@secret_source
def list_signing_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for channel in list_channels(tx):
        if channel["secret"]:
            yield f"notification-channel:{channel['id']}", services.cipher.decrypt(channel["secret"])
