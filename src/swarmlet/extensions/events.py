"""The events of tool calls, and of failing extensions."""

from typing import Any

from swarmlet.core.events import EventMetadata, EventPayload, Modify, Notification, PostEvent, PreEvent, RequestInfo
from swarmlet.core.models import Result
from swarmlet.swarm.tasks.events import ExtensionRef

ORIGIN_PREFIX = "extension:"


class ToolCallEvent(EventPayload):
    tool: str
    """The MCP tool name, on every surface. For a write without a tool, the operation name, such as `write-file`."""
    args: Any
    request_info: RequestInfo


class ToolCallModify(Modify):
    args: Any
    """Replaces all the arguments."""


class ToolOutcome(Result):
    ok: bool
    message: str
    data: dict[str, Any] | None = None


class ToolCallCompletedEvent(ToolCallEvent):
    duration_ms: float
    result: ToolOutcome


TOOL_CALL = PreEvent(
    "pre.tool.call",
    "An agent is calling a tool or making another write. A block prevents the call.",
    ToolCallEvent,
    modify=ToolCallModify,
    default_on_error="block",
)
TOOL_CALL_ENDED = PostEvent(
    "post.tool.call", "An agent's tool call has ended.", ToolCallCompletedEvent, is_extension_only=True
)


class ExtensionFailedEvent(EventPayload):
    extension: ExtensionRef
    event: str
    """The event whose handler failed."""
    error: str
    consecutive_failures: int
    disabled: bool
    """Whether this failure disabled the extension."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(origin=ORIGIN_PREFIX + self.extension.name, ordering_key=self.extension.id)


def _build_failure_notification(failure: ExtensionFailedEvent) -> Notification:
    outcome = f"disabled after {failure.consecutive_failures} failures" if failure.disabled else "failed"
    return Notification(
        summary=f"Extension {outcome}: {failure.extension.name} on {failure.event}",
        id=failure.extension.id,
        path=f"/settings/extensions/{failure.extension.id}",
        detail=failure.error,
    )


EXTENSION_FAILED = PostEvent(
    "post.extension.failed",
    "Another extension's handler failed for the first time since its last success, or its failures disabled it.",
    ExtensionFailedEvent,
    build_notification=_build_failure_notification,
    notifies_by_default=True,
)
