"""Tracks agents' activity, and stops the runs and schedules that an agent owns."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlalchemy import bindparam, func, update

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.features import Registry
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.repository import UPDATE_AGENT
from swarmlet.swarm.agents.tables import agents

_UPDATE_INACTIVE_AGENTS = update(agents).where(
    agents.c.offline_since.is_(None),
    agents.c.last_seen_at < bindparam("since"),
    func.coalesce(agents.c.last_activity_at, "") < bindparam("since"),
)
_ACTIVITY_INTERVAL_SECONDS = 60


class ActivityRecorder:
    """Sets `last_activity_at` for frequent calls, at most once a minute for each agent."""

    def __init__(self) -> None:
        self._next_write_times: dict[str, float] = {}

    def record_call(self, tx: Transaction, call: CallContext) -> None:
        """Ignore a call that a script or the dashboard makes as the agent, which may not be connected."""
        agent_id, now = call.caller.agent_id, time.monotonic()
        if agent_id and not call.run and not call.is_from_dashboard and now >= self._next_write_times.get(agent_id, 0):
            self._next_write_times[agent_id] = now + _ACTIVITY_INTERVAL_SECONDS
            tx.run(UPDATE_AGENT, agent_id=agent_id, last_activity_at=clock.now())


def mark_agent_online(tx: Transaction, agent_id: str) -> None:
    now = clock.now()
    tx.run(UPDATE_AGENT, agent_id=agent_id, last_seen_at=now, last_activity_at=now, offline_since=None)


def mark_inactive_agents_offline(tx: Transaction, since: str) -> None:
    tx.run(_UPDATE_INACTIVE_AGENTS, since=since, offline_since=clock.now())


type CleanupFunction = Callable[[Transaction, str], Iterable[str]]
"""Takes an agent id and yields a description of each stopped resource, such as "the schedule `nightly`"."""


@dataclass(frozen=True)
class AgentCleanupHook:
    """A contribution of a feature whose resources run as an agent without the agent calling."""

    stop_resources: CleanupFunction


def agent_cleanup_hook(stop_resources: CleanupFunction) -> AgentCleanupHook:
    return AgentCleanupHook(stop_resources)


def stop_agent_resources(tx: Transaction, registry: Registry, agent_id: str) -> list[str]:
    return [
        description
        for hook in registry.list_contributions(AgentCleanupHook)
        for description in hook.stop_resources(tx, agent_id)
    ]
