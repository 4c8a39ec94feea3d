from swarmlet.core.features import Feature
from swarmlet.notifications import jobs, operations, repository

notifications = Feature(
    operations=[
        operations.create_notification_channel,
        operations.replace_notification_channel,
        operations.list_notification_channels,
        operations.send_test_notification,
        operations.delete_notification_channel,
    ],
    outbox_handlers=[jobs.deliver_notifications],
    event_listeners=[jobs.enqueue_notification],
    contributions=[repository.list_signing_secrets],
)
