"""The Slack Web API client. Its error classes tell whether a request can be retried."""

import asyncio
from typing import TYPE_CHECKING, Any

from swarmlet.core.errors import ConflictError, SwarmError
from swarmlet.core.settings import Settings

if TYPE_CHECKING:
    from slack_sdk.web.async_client import AsyncWebClient


NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
"""To render a preview, Slack would fetch any URL that an agent wrote."""
_TIMEOUT_SECONDS = 15
_RETRY_BUDGET_SECONDS = 20
_TRANSIENT_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")
_TOKEN_ERRORS = ("invalid_auth", "not_authed", "token_expired", "token_revoked", "account_inactive")
_HINTS = {
    "not_in_channel": " Invite the app to the channel.",
    "channel_not_found": " Use the channel's id, and invite the app if it is private.",
    "missing_scope": " Add the scopes in docs/slack.md, and reinstall the app.",
    **dict.fromkeys(_TOKEN_ERRORS, " Check SWARMLET_SLACK_BOT_TOKEN and SWARMLET_SLACK_APP_TOKEN."),
}


class RejectedError(SwarmError):
    """Slack rejected the request, and a retry would fail too."""

    status = 422
    default_code = "slack_refused"


class UnavailableError(SwarmError):
    """A retry can succeed, possibly after the operator replaces a token."""

    status = 502
    default_code = "slack_unavailable"


class NotProcessedError(UnavailableError):
    """The request had no effect: the connection could not be opened, or Slack rejected the token."""


class RateLimitedError(SwarmError):
    status = 429
    default_code = "slack_rate_limited"

    def __init__(self, delay_seconds: int) -> None:
        super().__init__(
            f"Slack's rate limit was exceeded. Retry in {delay_seconds} s.", retryAfterSeconds=delay_seconds
        )
        self.retry_after_seconds = delay_seconds


class SlackApi:
    def __init__(self, settings: Settings) -> None:
        self.client: AsyncWebClient | None = None
        if settings.slack_bot_token:
            from slack_sdk.web import async_client

            # slack-sdk's retry after a connection error could post a message twice.
            self.client = async_client.AsyncWebClient(
                settings.slack_bot_token.get_secret_value().strip(),
                settings.slack_api_url,
                timeout=_TIMEOUT_SECONDS,
                retry_handlers=[],
            )

    async def call_method(self, method: str, **arguments: Any) -> dict[str, Any]:
        """`method` is a method name of `AsyncWebClient`, such as `chat_postMessage`."""
        if self.client is None:
            raise ConflictError("SWARMLET_SLACK_BOT_TOKEN is not set.", code="slack_not_configured")
        from aiohttp import ClientConnectorError, ClientError
        from slack_sdk.errors import SlackApiError

        try:
            return dict((await getattr(self.client, method)(**arguments)).data)
        except SlackApiError as error:
            raise _translate_error(error.response) from None
        except (ClientError, TimeoutError) as error:
            error_class = NotProcessedError if isinstance(error, ClientConnectorError) else UnavailableError
            raise error_class(f"The request to Slack failed ({type(error).__name__}).") from None

    async def call_with_retry(self, method: str, **arguments: Any) -> dict[str, Any]:
        """Retry after rate limit errors, waiting up to `_RETRY_BUDGET_SECONDS` in total."""
        waited_seconds = 0
        while True:
            try:
                return await self.call_method(method, **arguments)
            except RateLimitedError as error:
                if (waited_seconds := waited_seconds + error.retry_after_seconds) > _RETRY_BUDGET_SECONDS:
                    raise
                await asyncio.sleep(error.retry_after_seconds)


def _translate_error(response: Any) -> SwarmError:
    if getattr(response, "status_code", None) == 429:
        return RateLimitedError(max(1, int(response.headers.get("Retry-After", 1))))
    body = getattr(response, "data", None)
    if not (isinstance(body, dict) and (error := body.get("error"))):
        return UnavailableError("Slack returned an invalid response.")
    error_class: type[SwarmError] = RejectedError
    if error in _TRANSIENT_ERRORS:
        error_class = UnavailableError
    elif error in _TOKEN_ERRORS:
        error_class = NotProcessedError
    details = "".join(f" {line}" for line in body.get("response_metadata", {}).get("messages", ()))
    return error_class(f"Slack returned `{error}`.{_HINTS.get(error, '')}{details}", slackError=error)
