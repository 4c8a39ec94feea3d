from typing import ClassVar
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import SwarmError
from swarmlet.core.events import Notification
from swarmlet.core.identity import Role
from swarmlet.core.models import Acknowledgement, Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.notifications import repository, service
from swarmlet.notifications.models import NewChannel, NotificationChannel
from swarmlet.notifications.senders import DeliveryError, send_delivery
from swarmlet.storage.database import Transaction

_PATH = "/api/notification-channels"


class CreatedChannel(NotificationChannel):
    secret: str | None = None
    """The key of a webhook's signatures. Only this response contains it."""


@operation(
    f"POST {_PATH}",
    name="create_notification_channel",
    topic="notifications",
    access=Access.WRITE,
    role=Role.OPERATOR,
    status=201,
    returns_secrets=True,
    unchecked_arguments=["url", "signing_secret"],
    quota=None,
)
def create_notification_channel(call: CallContext, args: NewChannel, tx: Transaction) -> CreatedChannel:
    """Send notifications to a webhook or a Slack channel."""
    services = call.services
    channel = service.create_channel(tx, services, args)
    secret = channel["secret"] and services.cipher.decrypt(channel["secret"])
    return CreatedChannel(**vars(service.build_channel_result(tx, services, channel)), secret=secret)


@operation(
    f"PUT {_PATH}/{{name:path}}",
    name="replace_notification_channel",
    topic="notifications",
    access=Access.WRITE,
    role=Role.OPERATOR,
    unchecked_arguments=["url", "signing_secret"],
    quota=None,
)
def replace_notification_channel(call: CallContext, args: NewChannel, tx: Transaction) -> NotificationChannel:
    """Replace a channel's settings. Its pending notifications are kept."""
    return service.build_channel_result(tx, call.services, service.replace_channel(tx, call.services, args))


class NotifiableEvent(Result):
    name: str
    description: str
    is_default: bool


class NotificationChannels(Result):
    channels: list[NotificationChannel]
    events: list[NotifiableEvent]
    """The events that a channel can select."""


@operation(
    f"GET {_PATH}", name="list_notification_channels", topic="notifications", access=Access.READ, role=Role.OPERATOR
)
def list_notification_channels(call: CallContext, args: Arguments, tx: Transaction) -> NotificationChannels:
    """List the notification channels with their delivery status, and the events that a channel can select."""
    return NotificationChannels(
        channels=[service.build_channel_result(tx, call.services, row) for row in repository.list_channels(tx)],
        events=[
            NotifiableEvent(name=event.name, description=event.description, is_default=bool(event.notifies_by_default))
            for event in service.list_notifiable_events(call.services.registry)
        ],
    )


class ChannelArguments(Arguments):
    aliases: ClassVar = {"name": "id"}

    id: Id
    """The channel's id or name."""


class DeliveryFailedError(SwarmError):
    status = 502
    default_code = "delivery_failed"


@operation(
    f"POST {_PATH}/{{id}}/test",
    name="test_notification_channel",
    topic="notifications",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def send_test_notification(call: CallContext, args: ChannelArguments) -> Acknowledgement:
    """Send a test notification now, without retries. If it is not delivered, the call fails with the cause."""
    services, database = call.services, call.services.database
    channel = await database.lookup(lambda tx: repository.get_channel(tx, args.id))
    notification = Notification(
        summary=f"Test of the notification channel {channel['name']}", id=channel["id"], path="/settings/notifications"
    )
    body = service.build_notification_body(services, "test", notification, clock.now())
    try:
        await send_delivery(services, channel, str(uuid4()), [body])
    except DeliveryError as error:
        message = str(error)
        await database.write(lambda tx: repository.record_attempt(tx, channel["id"], message))
        raise DeliveryFailedError(f"The test of `{channel['name']}` was not delivered. {message}") from None

    def record_success(tx: Transaction) -> Acknowledgement:
        repository.record_attempt(tx, channel["id"], None)
        return Acknowledgement(success=True)

    return await call.commit(record_success)


@operation(
    f"DELETE {_PATH}/{{id}}",
    name="delete_notification_channel",
    topic="notifications",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def delete_notification_channel(call: CallContext, args: ChannelArguments, tx: Transaction) -> Acknowledgement:
    """Delete a notification channel and its pending notifications."""
    repository.delete_channel(tx, repository.get_channel(tx, args.id)["id"])
    return Acknowledgement(success=True)
