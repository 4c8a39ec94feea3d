"""Steering message types."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from swarmlet.core.errors import SwarmError
from swarmlet.core.models import Result, require_non_blank
from swarmlet.swarm.tasks.models import SteerMode

MAX_MESSAGE_LENGTH = 20_000
SteeringText = Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH), AfterValidator(require_non_blank)]
SteeringSource = Literal["api", "mcp", "script", "slack", "ui"]


class SteeringSender(Result):
    kind: Literal["user", "agent", "system"]
    agent_id: str | None = None
    user_id: str | None = None
    """`operator`, or a Slack user's id."""


class SteeringMessage(Result):
    id: str
    task_id: str
    body: str
    status: Literal["pending", "delivered", "handled", "promoted", "cancelled"]
    mode: SteerMode
    delivered_mode: SteerMode | None = None
    source: SteeringSource
    created_by_kind: Literal["user", "agent", "system"]
    created_by_agent_id: str | None = None
    created_by_user_id: str | None = None
    promoted_task_id: str | None = None
    created_at: str
    delivered_at: str | None = None
    handled_at: str | None = None
    handled_note: str | None = None


class SteeringOutcome(Result):
    outcome: Literal["steered", "queued", "promoted"]
    effective_mode: SteerMode
    degraded_from: SteerMode | None = None
    steering_message_id: str
    promoted_task_id: str | None = None
    """The follow-up task that has the message."""


class UnsupportedModeError(SwarmError):
    status = 422
    default_code = "unsupported_steer_mode"
