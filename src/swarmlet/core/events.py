"""The event catalog. A feature declares each event once, and lists it in `Feature.events`.

Extensions and their types, notifications, workflow triggers and the reference docs all read these declarations.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Result
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction

MAX_CAUSES = 8
"""The loop limit: a hook or a trigger whose chain of causes is longer than this may not write to the swarm."""

EventBody = dict[str, Any]
"""A payload as JSON, with camelCase keys."""


class EventMetadata(NamedTuple):
    causes: Sequence[str] = ()
    """The hooks, triggers and follow-ups that led to the event, oldest first."""
    origin: str | None = None
    """The `origin` of the event's task. An extension receives no events for the tasks that it created."""
    ordering_key: str | None = None
    """Extensions receive the post events that share this key in order."""


class EventPayload(Result):
    # A subclass's name becomes the name of its generated type, so it must be unique in the catalog.

    def get_metadata(self) -> EventMetadata:
        return EventMetadata()


class Modify(Arguments):
    """Only the keys that a handler sets are applied, so the defaults are never used."""

    clearable: ClassVar = ("agentId", "offeredTo", "taskType", "outputSchema", "dir", "model", "modelTier", "effort")


class RequestInfo(Result):
    call_origin: Literal["mcp", "rest", "script-sdk", "extension"]
    agent_id: str | None = None
    source_task_id: str | None = None
    session_id: str | None = None
    runtime_instance_id: str | None = None
    context_key: str | None = None


def build_request_info(call: CallContext) -> RequestInfo:
    origin = "script-sdk" if call.via == "script" or call.caller.run_id else call.via
    return RequestInfo.model_validate(
        {
            "call_origin": "extension" if call.caller.is_extension_hook else origin,
            "agent_id": call.caller.agent_id,
            "source_task_id": call.source_task_id,
        }
    )


@dataclass(frozen=True, kw_only=True)
class Notification:
    """An event as a person reads it. The texts are plain: the sender redacts, truncates and escapes them."""

    summary: str
    id: str
    """The id of the task, run or other subject of the event."""
    path: str
    """The subject's page in the dashboard, as in `/tasks/123`."""
    detail: str | None = None


@dataclass(frozen=True, eq=False)
class Event[P: EventPayload]:
    name: str
    """Public and stored. It starts with `pre.` or `post.`."""
    description: str
    """For the reference: when the event fires, and the effect of a block."""
    model: type[P]


@dataclass(frozen=True, eq=False)
class PreEvent[P: EventPayload](Event[P]):
    """Precedes a change, which an extension's handler can block or modify."""

    _: KW_ONLY
    modify: type[Modify] | None = None
    """The fields that a handler may modify. With None, a handler can only block."""
    merge_changes: Callable[[EventBody, EventBody], EventBody] = dict.__or__
    """Returns the body for the next handler, given the body and the changes of a `modify`."""
    default_on_error: Literal["continue", "block"] = "continue"

    async def has_handlers(self, services: Services) -> bool:
        return await services.hooks.has_handlers(self.name)

    async def run_hooks(
        self,
        services: Services,
        payload: P | Callable[[], P],
        *,
        call: CallContext | None = None,
        causes: Sequence[str] = (),
        event_id: str | None = None,
    ) -> dict[str, Any]:
        """Return the handlers' validated changes by field name, or raise BlockedError or GuardFailedError.

        Call this outside any transaction. A function `payload` is called only if the event has a handler. `call`
        provides causes, the dry-run flag and the payload's `request_info` field, if it has one.
        """
        if not await self.has_handlers(services):
            return {}
        value = payload if isinstance(payload, EventPayload) else payload()
        if call and "request_info" in self.model.model_fields:
            value = value.model_copy(update={"request_info": build_request_info(call)})
        metadata = value.get_metadata()
        longest_causes = max(causes, metadata.causes, call.caller.causes if call else (), key=len)
        return await services.hooks.run_pre_hooks(
            self.name,
            value.to_body(),
            metadata._replace(causes=longest_causes),
            event_id=event_id or str(uuid4()),
            is_dry_run=call is not None and call.caller.is_dry_run,
        )


@dataclass(frozen=True, eq=False)
class PostEvent[P: EventPayload](Event[P]):
    """Reports a change, from the transaction that makes it."""

    _: KW_ONLY
    build_notification: Callable[[P], Notification] | None = None
    """Lets a notification channel subscribe to the event."""
    notifies_by_default: bool | Callable[[P], bool] = False
    """Whether a channel without `events` receives it."""
    read_role: Role = Role.LEAD
    """The lowest role that may subscribe with a workflow trigger or a wait."""
    aliases: Sequence[str] = ()
    """Names that subscriptions accept besides `name` and `short_name`."""
    is_extension_only: bool = False
    """Whether it bypasses `emit`, so that only extensions receive it."""

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("post.")

    def emit(self, tx: Transaction, payload: P | Callable[[], P]) -> None:
        """Call the listeners and subscribers within `tx`. A function `payload` is called only if there is one."""
        if tx.emit_event:
            tx.emit_event(tx, self, payload)


@dataclass(frozen=True)
class EmittedEvent:
    """One occurrence of a post event."""

    definition: PostEvent[Any]
    payload: EventPayload
    causes: Sequence[str]
    origin: str | None
    ordering_key: str | None
    id: str = field(default_factory=lambda: str(uuid4()))
    at: str = field(default_factory=clock.now)

    @cached_property
    def body(self) -> EventBody:
        """Not redacted. Subscribers share it, and must not modify it."""
        return self.payload.to_body()


type ListenerCallback = Callable[[Services, Transaction, Any], None]
type SubscriberCallback = Callable[[Services, Transaction, EmittedEvent], None]


@dataclass(frozen=True)
class EventListener:
    events: Sequence[PostEvent[Any]]
    callback: ListenerCallback


def event_listener(*events: PostEvent[Any]) -> Callable[[ListenerCallback], EventListener]:
    """Declare a function that receives the payloads of `events`, for `Feature.event_listeners`.

    It runs in the emitting transaction, so it leaves slow work to an outbox handler.
    """
    return lambda callback: EventListener(events, callback)


@dataclass(frozen=True, eq=False)
class EventSubscriber:
    channel: str
    list_event_names: Callable[[Services, Transaction], Collection[str]]
    callback: SubscriberCallback


def event_subscriber(
    *, channel: str, list_event_names: Callable[[Services, Transaction], Collection[str]]
) -> Callable[[SubscriberCallback], EventSubscriber]:
    """Like `event_listener`, for subscriptions that are stored in the database.

    `list_event_names` returns the full names of the subscribed events. Its result is cached until `channel` is
    notified, so each write that changes it must call `tx.notify(channel)`.
    """
    return lambda callback: EventSubscriber(channel, list_event_names, callback)
