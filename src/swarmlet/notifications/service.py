"""Creates channels, and builds the notifications of catalog events."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from swarmlet.core.errors import ConflictError, InvalidError
from swarmlet.core.events import Notification, PostEvent
from swarmlet.core.features import Registry
from swarmlet.core.services import Services
from swarmlet.notifications import repository
from swarmlet.notifications.models import NewChannel, NotificationBody, NotificationChannel
from swarmlet.notifications.senders import generate_signing_secret
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

MAX_CHANNELS = 100
_LOCK_NAME = "notification channels"
_MAX_SUMMARY_LENGTH = 200
_MAX_DETAIL_LENGTH = 500


def list_notifiable_events(registry: Registry) -> list[PostEvent[Any]]:
    return [event for event in registry.post_events.values() if event.build_notification]


def create_channel(tx: Transaction, services: Services, new_channel: NewChannel) -> Row:
    tx.acquire_lock(_LOCK_NAME)
    columns = _build_columns(services, new_channel, None)
    if repository.find_channel(tx, new_channel.name):
        raise ConflictError(f"A notification channel named `{new_channel.name}` already exists.", code="name_taken")
    if len(repository.list_channels(tx)) >= MAX_CHANNELS:
        raise ConflictError(f"The limit is {MAX_CHANNELS} notification channels.", code="too_many_channels")
    return repository.insert_channel(tx, id=str(uuid4()), name=new_channel.name, **columns)


def replace_channel(tx: Transaction, services: Services, settings: NewChannel) -> Row:
    tx.acquire_lock(_LOCK_NAME)
    channel = repository.get_channel(tx, settings.name)
    columns = _build_columns(services, settings, channel["secret"])
    repository.update_channel_settings(tx, channel["id"], **columns)
    return channel | columns


def _build_columns(services: Services, settings: NewChannel, stored_secret: str | None) -> Row:
    event_names = settings.events and _resolve_event_names(services.registry, settings.events)
    if settings.type == "slack" and services.slack_api.client is None:
        raise ConflictError("A Slack channel requires SWARMLET_SLACK_BOT_TOKEN.", code="slack_not_configured")
    url, encrypt = settings.url, services.cipher.encrypt
    secret = encrypt(settings.signing_secret) if settings.signing_secret else stored_secret
    return {
        "type": settings.type,
        "url": url and encrypt(url),
        "secret": url and (secret or encrypt(generate_signing_secret())),
        "slack_channel_id": settings.channel_id,
        "events": event_names,
    }


def _resolve_event_names(registry: Registry, names: Sequence[str]) -> list[str]:
    events = dict.fromkeys(map(registry.get_post_event, names))
    for event in events:
        if not event.build_notification:
            choices = ", ".join(choice.short_name for choice in list_notifiable_events(registry))
            raise InvalidError(f"`{event.name}` has no notification. `events` accepts {choices}.", code="unknown_event")
    return [event.name for event in events]


def build_channel_result(tx: Transaction, services: Services, channel: Row) -> NotificationChannel:
    fields = {
        "url": channel["url"] and services.cipher.decrypt(channel["url"]),
        "channel_id": channel["slack_channel_id"],
        "pending_count": repository.count_notifications(tx, channel["id"]),
    }
    return NotificationChannel.model_validate(channel | fields)


def build_notification_body(
    services: Services, event_name: str, notification: Notification, at: str
) -> NotificationBody:
    truncate = services.redactor.redact_and_truncate
    return {
        "event": event_name,
        "id": notification.id,
        "summary": " ".join(truncate(notification.summary, _MAX_SUMMARY_LENGTH).split()),
        "detail": truncate(notification.detail, _MAX_DETAIL_LENGTH) if notification.detail else None,
        "url": services.public_url + notification.path,
        "at": at,
    }
