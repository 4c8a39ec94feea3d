"""Groups notifications into deliveries, and sends them through the outbox.

A channel has at most one open delivery, which notifications join until its first attempt. A rate limit delays that
attempt during a storm, and an earlier delivery that is being retried also does.
"""

import logging
from functools import partial
from typing import Any
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.events import EmittedEvent, event_subscriber
from swarmlet.core.outbox import RetryLaterError, outbox_handler
from swarmlet.core.services import Services
from swarmlet.notifications import repository, service
from swarmlet.notifications.models import NotificationBody
from swarmlet.notifications.senders import DeliveryError, send_delivery
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row

logger = logging.getLogger(__name__)

BURST_SIZE = 5
"""The number of deliveries that an idle channel sends without delay."""
MAX_DELIVERY_SIZE = 500
_RETRY_PERIOD_MS = 24 * 3_600_000
_MIN_RETRY_DELAY_MS, _MAX_RETRY_DELAY_MS = 500, 300_000


def _list_subscribed_events(services: Services, tx: Transaction) -> list[str]:
    default_names = [event.name for event in services.registry.post_events.values() if event.notifies_by_default]
    return [name for channel in repository.list_channels(tx) for name in channel["events"] or default_names]


@event_subscriber(channel=repository.CHANNELS_CHANGED, list_event_names=_list_subscribed_events)
def enqueue_notification(services: Services, tx: Transaction, event: EmittedEvent) -> None:
    definition, default_rule = event.definition, event.definition.notifies_by_default
    if not definition.build_notification:
        return
    is_default = default_rule(event.payload) if callable(default_rule) else default_rule
    notification = definition.build_notification(event.payload)
    body = service.build_notification_body(services, definition.name, notification, event.at)
    for listed in repository.list_channels(tx):
        is_subscribed = definition.name in listed["events"] if listed["events"] else is_default
        if is_subscribed and (channel := repository.lock_channel(tx, listed["id"])):
            _add_notification(tx, services, channel, body)


def _add_notification(tx: Transaction, services: Services, channel: Row, body: NotificationBody) -> None:
    delivery_id, notification_count = channel["open_delivery_id"], channel["open_notification_count"]
    if delivery_id is None or notification_count >= MAX_DELIVERY_SIZE:
        # The successor of a full delivery follows it immediately. Otherwise a backlog could grow without limit.
        due_at_ms = None if delivery_id else _reserve_delivery_time(tx, services, channel)
        delivery_id, notification_count = str(uuid4()), 0
        payload = {"id": delivery_id, "channel": channel["id"], "expiresAt": clock.now_ms() + _RETRY_PERIOD_MS}
        deliver_notifications.enqueue(tx, payload, ordering_key=f"notifications:{channel['id']}", at_ms=due_at_ms)
    repository.insert_notification(tx, channel["id"], delivery_id, body)
    repository.update_channel(
        tx, channel["id"], open_delivery_id=delivery_id, open_notification_count=notification_count + 1
    )


def _reserve_delivery_time(tx: Transaction, services: Services, channel: Row) -> int:
    """Take a token from the channel's token bucket, and return the time at which that token is available."""
    now, interval_ms = clock.now_ms(), round(services.settings.notification_interval_seconds * 1000)
    restored_at_ms: int = max(now, channel["burst_restored_at_ms"]) + interval_ms
    repository.update_channel(tx, channel["id"], burst_restored_at_ms=restored_at_ms)
    return max(now, restored_at_ms - BURST_SIZE * interval_ms)


@outbox_handler("notification.deliver", concurrency=service.MAX_CHANNELS)
async def deliver_notifications(services: Services, delivery: dict[str, Any]) -> TransactionFunction[object] | None:
    channel, notifications = await services.database.write(partial(_close_delivery, delivery=delivery))
    if channel is None:
        return None
    error_message = None
    try:
        await send_delivery(services, channel, delivery["id"], notifications)
    except DeliveryError as error:
        error_message = str(error)
        if error.is_retryable and clock.now_ms() < delivery["expiresAt"]:
            logger.warning("A delivery to the notification channel %r will be retried: %s", channel["name"], error)
            await services.database.write(lambda tx: repository.record_attempt(tx, channel["id"], error_message))
            backoff_ms = compute_backoff_delay(channel["consecutive_failures"], _MIN_RETRY_DELAY_MS)
            delay_ms = min(max(backoff_ms, error.retry_after_seconds * 1000), _MAX_RETRY_DELAY_MS)
            raise RetryLaterError(clock.now_ms() + round(delay_ms)) from None
        error_message += f" Notifications discarded: {len(notifications)}."
        logger.error("A delivery to the notification channel %r failed: %s", channel["name"], error_message)

    def finish_delivery(tx: Transaction) -> None:
        repository.record_attempt(tx, channel["id"], error_message)
        repository.delete_notifications(tx, delivery["id"])

    return finish_delivery


def _close_delivery(tx: Transaction, delivery: dict[str, Any]) -> tuple[Row | None, list[NotificationBody]]:
    """Return the channel, or None if it was deleted, and the notifications, which are the same in every attempt."""
    channel = repository.lock_channel(tx, delivery["channel"])
    if channel and channel["open_delivery_id"] == delivery["id"]:
        repository.update_channel(tx, channel["id"], open_delivery_id=None)
    return channel, repository.list_notifications(tx, delivery["id"])
