"""Sends one delivery to a webhook or to Slack."""

import base64
import hmac
import secrets
import time
from collections.abc import Sequence

import orjson

from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressRequest
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.core.errors import SwarmError
from swarmlet.core.services import Services
from swarmlet.notifications.models import NotificationBody
from swarmlet.notifications.slack_message import format_slack_message
from swarmlet.slack.client import NO_PREVIEWS, RateLimitedError
from swarmlet.slack.service import PostOutcomeUnknownError, post_once
from swarmlet.storage.statements import Row

_SECRET_PREFIX = "whsec_"
_TIMEOUT_SECONDS = 15
_MAX_RESPONSE_BYTES = 8 << 20
_REJECTED_BODY_STATUSES = (400, 413, 422)


class DeliveryError(Exception):
    def __init__(self, message: str, *, is_retryable: bool = True, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.is_retryable, self.retry_after_seconds = is_retryable, retry_after_seconds


def generate_signing_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(24)).decode()


async def send_delivery(
    services: Services, channel: Row, delivery_id: str, notifications: Sequence[NotificationBody]
) -> None:
    """Make one attempt, and raise DeliveryError if it fails. A retry must use the same `delivery_id`."""
    await services.redactor.refresh()
    send = _post_to_webhook if channel["type"] == "webhook" else _post_to_slack
    try:
        # A value may have become a secret while the delivery was waiting.
        await send(services, channel, delivery_id, services.redactor.redact_value(notifications))
    except SwarmError as error:
        delay_seconds = error.retry_after_seconds if isinstance(error, RateLimitedError) else 0
        raise DeliveryError(services.redactor.redact_text(error.message), retry_after_seconds=delay_seconds) from None


async def _post_to_webhook(
    services: Services, channel: Row, delivery_id: str, notifications: Sequence[NotificationBody]
) -> None:
    from swarmlet.connections.egress.client import parse_retry_after

    url, secret = (services.cipher.decrypt(channel[name]) for name in ("url", "secret"))
    body = orjson.dumps({"id": delivery_id, "channel": channel["name"], "notifications": notifications})
    headers = [("content-type", "application/json"), *_build_signature_headers(secret, delivery_id, body)]
    request = EgressRequest(
        "POST", url, headers, body, "manual", timeout_seconds=_TIMEOUT_SECONDS, max_response_bytes=_MAX_RESPONSE_BYTES
    )
    # The operator chose this host, so it may be private. No redirect is followed.
    host = Host.from_url(url)
    response = await services.egress.send_request(request, EgressPolicy(private_hosts=[host]))
    if not response.ok:
        raise DeliveryError(
            f"{host} returned status {response.status}.",
            is_retryable=response.status not in _REJECTED_BODY_STATUSES,
            retry_after_seconds=parse_retry_after(response.get_header("retry-after"), time.time()),
        )


def _build_signature_headers(secret: str, delivery_id: str, body: bytes) -> list[tuple[str, str]]:
    """Sign `body` as the Standard Webhooks specification defines."""
    key, timestamp = base64.b64decode(secret.removeprefix(_SECRET_PREFIX)), str(int(time.time()))
    digest = hmac.digest(key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")
    return [
        ("webhook-id", delivery_id),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", f"v1,{base64.b64encode(digest).decode()}"),
    ]


async def _post_to_slack(
    services: Services, channel: Row, delivery_id: str, notifications: Sequence[NotificationBody]
) -> None:
    text, call_method = format_slack_message(notifications, services.public_url), services.slack_api.call_method
    arguments = {
        "channel": channel["slack_channel_id"],
        "thread_ts": None,
        "text": text,
        "mrkdwn": False,
        **NO_PREVIEWS,
    }
    try:
        await post_once(services.database, call_method, delivery_id, arguments)
    except PostOutcomeUnknownError:
        await call_method("chat_postMessage", **arguments)  # A duplicate notification is better than a lost one.
