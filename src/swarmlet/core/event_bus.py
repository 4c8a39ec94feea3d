"""Passes each post event to its subscribers and listeners, within the emitting transaction."""

from collections.abc import Callable
from typing import Any

from swarmlet.core.context import commit_causes
from swarmlet.core.events import EmittedEvent, EventListener, EventPayload, EventSubscriber, PostEvent
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction


class EventBus:
    def __init__(self, services: Services) -> None:
        self._services, declarations = services, services.registry.event_listeners
        self._subscribers = [entry for entry in declarations if isinstance(entry, EventSubscriber)]
        self._listeners_by_event = {
            event: [entry for entry in declarations if isinstance(entry, EventListener) and event in entry.events]
            for event in services.registry.events.values()
        }

    def emit_event(
        self, tx: Transaction, event: PostEvent[Any], payload: EventPayload | Callable[[], EventPayload]
    ) -> None:
        """Subscribers are called first, so that they receive `event` before any event that a listener emits."""
        if (listeners := self._listeners_by_event.get(event)) is None:
            raise LookupError(f"The event {event.name} is not listed in any `Feature.events`.")
        subscribers = [entry for entry in self._subscribers if event.name in self._get_event_names(tx, entry)]
        if not (subscribers or listeners):
            return
        value = payload if isinstance(payload, EventPayload) else payload()
        if subscribers:
            causes, origin, ordering_key = value.get_metadata()
            emitted = EmittedEvent(event, value, max(commit_causes.get(), causes, key=len), origin, ordering_key)
            for subscriber in subscribers:
                subscriber.callback(self._services, tx, emitted)
        for listener in listeners:
            listener.callback(self._services, tx, value)

    def has_subscribers(self, tx: Transaction, event: PostEvent[Any]) -> bool:
        return any(event.name in self._get_event_names(tx, subscriber) for subscriber in self._subscribers)

    def _get_event_names(self, tx: Transaction, subscriber: EventSubscriber) -> frozenset[str]:
        # A transaction that has changed the subscriptions must neither read the cache nor store uncommitted names.
        is_changed = subscriber.channel in tx.notify_channels
        cache = {} if is_changed else self._services.database.get_cache(subscriber.channel)
        if (names := cache.get(subscriber)) is None:
            names = cache[subscriber] = frozenset(subscriber.list_event_names(self._services, tx))
        return names
