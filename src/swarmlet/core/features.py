"""`Feature` declares a feature's parts and lifespan. `Registry` indexes the declarations of all features."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from swarmlet.core.errors import InvalidError, format_suggestion
from swarmlet.core.events import Event, EventListener, EventPayload, EventSubscriber, PostEvent, PreEvent
from swarmlet.core.operations import Operation
from swarmlet.core.outbox import OutboxHandler
from swarmlet.core.periodic_jobs import PeriodicJob
from swarmlet.core.services import Services


@dataclass(frozen=True, kw_only=True)
class Feature:
    operations: Sequence[Operation] = ()
    outbox_handlers: Sequence[OutboxHandler] = ()
    periodic_jobs: Sequence[PeriodicJob] = ()
    events: Sequence[Event[Any]] = ()
    event_listeners: Sequence[EventListener | EventSubscriber] = ()
    contributions: Sequence[object] = ()
    """Declarations that another feature reads by their type, such as a `View` for `db_query`."""
    lifespan: Callable[[Services], AbstractAsyncContextManager[object]] = nullcontext
    """Entered when the server starts, in the order of `FEATURES`. It assigns the feature's attributes of `Services`."""


class Registry:
    def __init__(self, features: Sequence[Feature]) -> None:
        self.all_operations = [operation for feature in features for operation in feature.operations]
        self.outbox_handlers = [handler for feature in features for handler in feature.outbox_handlers]
        self.periodic_jobs = [job for feature in features for job in feature.periodic_jobs]
        events = sorted((event for feature in features for event in feature.events), key=lambda event: event.name)
        self.pre_events = {event.name: event for event in events if isinstance(event, PreEvent)}
        self.post_events = {event.name: event for event in events if isinstance(event, PostEvent)}
        self.events: Mapping[str, Event[EventPayload]] = {**self.pre_events, **self.post_events}
        """The event catalog, by full name."""
        self._subscribable_events = {
            name: event
            for event in self.post_events.values()
            if not event.is_extension_only
            for name in (event.short_name, event.name, *event.aliases)
        }
        self.event_listeners = [listener for feature in features for listener in feature.event_listeners]
        self._contributions = [contribution for feature in features for contribution in feature.contributions]
        self.runtime_calls = {operation.runtime: operation for operation in self.all_operations if operation.runtime}
        self.operations = [
            operation for operation in self.all_operations if operation.routes or operation.tool or operation.sdk
        ]
        """The operations that have a route, a tool or an SDK method."""
        self.tools = {operation.tool: operation for operation in self.operations if operation.tool}
        self.methods = {method: operation for operation in self.operations for method in operation.sdk}

    def find_post_event(self, name: str) -> PostEvent[Any] | None:
        """Return the event whose full name, short name or alias is `name`."""
        return self._subscribable_events.get(name)

    def get_post_event(self, name: str) -> PostEvent[Any]:
        """Like `find_post_event`, but raise InvalidError if there is no such event."""
        if event := self.find_post_event(name):
            return event
        suggestion = format_suggestion(name, self._subscribable_events)
        raise InvalidError(f"There is no post event `{name[:100]}`.{suggestion}", code="unknown_event")

    def list_contributions[T](self, contribution_type: type[T]) -> list[T]:
        """Return the contributions of `contribution_type`, in the order of their declaration."""
        return [contribution for contribution in self._contributions if isinstance(contribution, contribution_type)]
