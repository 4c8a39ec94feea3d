"""Formats a delivery as one Slack message. It is posted without `mrkdwn`, so only `&`, `<` and `>` are special."""

import html
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from textwrap import indent

from swarmlet.notifications.models import NotificationBody
from swarmlet.slack.markup import MAX_MESSAGE_LENGTH

_MAX_LISTED_NOTIFICATIONS = 10


def format_slack_message(notifications: Sequence[NotificationBody], dashboard_url: str) -> str:
    """For a group, list the events in rotation, so that a storm of one event does not hide another event."""
    if len(notifications) == 1:
        return _format_notification(notifications[0])
    by_event = defaultdict(list)
    for notification in notifications:
        by_event[notification["event"]].append(notification)
    counts = ", ".join(f"{len(group)} {event.removeprefix('post.')}" for event, group in by_event.items())
    paragraphs = [f"{len(notifications)} notifications: {counts}"]
    rotation = [entry for entry in chain.from_iterable(zip_longest(*by_event.values())) if entry]
    for notification in rotation[: max(_MAX_LISTED_NOTIFICATIONS, len(by_event))]:
        paragraphs.append(_format_notification(notification))
        if len(paragraphs) > len(by_event) + 1 and sum(map(len, paragraphs)) > MAX_MESSAGE_LENGTH:
            paragraphs.pop()
            break
    if omitted_count := len(notifications) - (len(paragraphs) - 1):
        paragraphs.append(f"And {omitted_count} more: {dashboard_url}/")
    return "\n\n".join(paragraphs)


def _format_notification(notification: NotificationBody) -> str:
    # The indent keeps a line of the detail from looking like a separate notification.
    lines = [notification["summary"], indent(notification["detail"] or "", "    "), notification["url"]]
    return html.escape("\n".join(filter(None, lines)), quote=False)
