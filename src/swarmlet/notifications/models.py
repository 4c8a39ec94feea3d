from typing import Annotated, Literal, Self, TypedDict
from urllib.parse import unquote

from pydantic import AfterValidator, Field, model_validator

from swarmlet.connections.egress.hosts import HttpUrl
from swarmlet.connections.egress.policy import PLACEHOLDER_PATTERN
from swarmlet.core.models import Arguments, Id, Pattern, Result, Trimmed

ChannelType = Literal["webhook", "slack"]


def _reject_placeholder(url: str) -> str:
    if PLACEHOLDER_PATTERN.search(unquote(url)):
        raise ValueError("contains a `[REDACTED:…]` placeholder. Pass the complete URL, which is stored encrypted")
    return url


_SIGNING_SECRET_PATTERN = Pattern(
    r"^whsec_([A-Za-z0-9+/]{4}){8,21}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$", "`whsec_` and 24 to 64 bytes in base64"
)


class NewChannel(Arguments):
    name: Annotated[str, Field(min_length=1, max_length=100), Trimmed]
    """Must be unique."""
    type: ChannelType
    url: Annotated[HttpUrl, AfterValidator(_reject_placeholder)] | None = None
    """For a webhook. It may be on a private network."""
    channel_id: Annotated[Id, Pattern(r"^[A-Z][A-Z0-9]+$", "a Slack id such as C0123ABCD, not a name")] | None = None
    """For Slack. The app must be a member of the channel."""
    events: Annotated[list[Id], Field(min_length=1, max_length=200)] | None = None
    """Names such as `task.failed`. Defaults to the events that need a person's attention."""
    signing_secret: Annotated[str, _SIGNING_SECRET_PATTERN] | None = None
    """The key of a webhook's signatures. By default it is generated, and an update keeps it."""

    @model_validator(mode="after")
    def _require_one_destination(self) -> Self:
        required_name, excluded_name = ("url", "channelId") if self.type == "webhook" else ("channelId", "url")
        destinations = {"url": self.url, "channelId": self.channel_id}
        if not destinations[required_name] or destinations[excluded_name]:
            raise ValueError(
                f"a channel of type `{self.type}` requires `{required_name}`, and has no `{excluded_name}`"
            )
        if self.signing_secret and not self.url:
            raise ValueError("only a webhook has a `signingSecret`")
        return self


class NotificationChannel(Result):
    id: str
    name: str
    type: ChannelType
    url: str | None = None
    channel_id: str | None = None
    events: list[str] | None = None
    """Absent if the channel receives the default events."""
    created_at: str
    pending_count: int
    """The number of notifications that have not been delivered yet."""
    last_delivered_at: str | None = None
    consecutive_failures: int
    last_error: str | None = None
    """The error of the last attempt, if it failed."""


class NotificationBody(TypedDict):
    """One notification, as it is stored and as a webhook receives it."""

    event: str
    id: str
    summary: str
    detail: str | None
    url: str
    at: str
