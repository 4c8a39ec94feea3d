"""The event catalog, and the bus that passes a post event to its subscribers."""

import re
from collections import Counter

import pytest

from swarmlet.core.context import use_causes
from swarmlet.core.errors import InvalidError
from swarmlet.core.event_bus import EventBus
from swarmlet.core.events import EventPayload, PostEvent, event_subscriber
from swarmlet.core.features import Feature, Registry
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.server import FEATURES, registry
from swarmlet.storage.engine import open_database, parse_url
from tests.errors import expect_error


class PingEvent(EventPayload):
    sequence_number: int


PING = PostEvent("post.ping", "For a test.", PingEvent)


def test_event_names_and_payload_type_names_are_unique():
    events = [event for feature in FEATURES for event in feature.events]
    event_names = [name for event in events for name in (event.name, *getattr(event, "aliases", ()))]
    type_names = [model.__name__ for model in {event.model for event in events}]

    assert [name for name, count in Counter(event_names + type_names).items() if count > 1] == []
    assert all(re.fullmatch(r"pre\.[\w.]+", name) for name in registry.pre_events)
    assert all(re.fullmatch(r"post\.[\w.]+", name) for name in registry.post_events)


@pytest.mark.parametrize("name", ["post.task.updated", "task.updated", "swarm:task.updated"])
def test_a_subscription_accepts_the_full_name_the_short_name_and_an_alias(name):
    assert registry.get_post_event(name).name == "post.task.updated"


@pytest.mark.parametrize("name", ["pre.task.create", "post.tool.call"])
def test_a_subscription_to_an_event_that_only_extensions_receive_is_rejected(name):
    with expect_error(InvalidError, "unknown_event", name):
        registry.get_post_event(name)


@pytest.mark.anyio
async def test_subscriptions_are_cached_until_notified_and_an_unsubscribed_payload_is_not_built(tmp_path):
    subscribed_names, calls = [], []

    def list_event_names(services, tx):
        calls.append("list")
        return subscribed_names

    @event_subscriber(channel="subscriptions", list_event_names=list_event_names)
    def record_event(services, tx, event):
        calls.append((event.body, event.causes))

    def build_payload():
        calls.append("build")
        return PingEvent(sequence_number=1)

    def emit_ping(tx):
        with use_causes(["a hook"]):
            PING.emit(tx, build_payload)

    def subscribe_and_emit(tx):
        subscribed_names.append(PING.name)
        tx.notify("subscriptions")
        emit_ping(tx)

    async with open_database(parse_url(f"sqlite:///{tmp_path}/swarmlet.db")) as database:
        services = Services(database, Settings(), "")
        services.registry = Registry([Feature(events=[PING], event_listeners=[record_event])])
        database.emit_event = EventBus(services).emit_event
        for work in (emit_ping, emit_ping, subscribe_and_emit, emit_ping, emit_ping):
            await database.write(work)

    delivery = ["build", ({"sequenceNumber": 1}, ("a hook",))]
    assert calls == ["list", "list", *delivery, "list", *delivery, *delivery]
