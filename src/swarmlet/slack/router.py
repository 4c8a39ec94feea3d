"""Selects the agents that get a task for a Slack message."""

import re
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import bindparam, select

from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.core.settings import Settings
from swarmlet.slack.markup import decode_markup
from swarmlet.slack.models import MENTION, Message
from swarmlet.slack.tables import slack_threads
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.models import Agent
from swarmlet.swarm.agents.repository import find_agent, find_lead_id, list_all_agents
from swarmlet.swarm.tasks.tables import tasks

_AGENT_ADDRESS = re.compile(r"\bswarm#([a-z0-9](?:[\w.-]*\w)?)", re.IGNORECASE)
_SELECT_LATEST_TASK = select(tasks.c.id, tasks.c.agent_id).where(
    tasks.c.id == slack_threads.c.task_id,
    slack_threads.c.channel_id == bindparam("channel_id"),
    slack_threads.c.thread_ts == bindparam("thread_ts"),
)


@dataclass(frozen=True)
class Target:
    """A hook's override of the default routing. It does not require a mention."""

    kind: Literal["agent", "lead", "broadcast"]
    agent_id: str | None = None


@dataclass(frozen=True)
class Route:
    agent_ids: list[str | None]
    """One task is created per entry. None means the unassigned pool."""
    previous_task_id: str | None
    """The latest task created from this thread."""
    request: str
    """The message text without the bot mention and agent addresses."""
    is_addressed: bool
    """Whether the message or a hook chose the agents."""


def route_message(tx: Transaction, message: Message, settings: Settings, target: Target | None = None) -> Route:
    previous_task = tx.first(_SELECT_LATEST_TASK, channel_id=message.channel_id, thread_ts=message.root_ts)
    names = {name.lower() for name in _AGENT_ADDRESS.findall(message.text)}
    agents = list_all_agents(tx) if names else []
    agent_ids = (target and _resolve_target(tx, target)) or _resolve_addresses(agents, names)
    is_addressed = bool(agent_ids)
    if not agent_ids and previous_task and _continues_thread(message, settings):
        agent = find_agent(tx, previous_task["agent_id"]) if previous_task["agent_id"] else None
        agent_ids = [agent.id if agent and agent.status != "offline" else find_lead_id(tx)]
    if not agent_ids and message.bot_mentioned:
        agent_ids = [find_lead_id(tx)]
    return Route(
        agent_ids, previous_task["id"] if previous_task else None, _extract_request(message, agents), is_addressed
    )


def _extract_request(message: Message, agents: list[Agent]) -> str:
    """An address such as `swarm#12` is removed only if it names an agent, because it can be an issue reference."""
    names = {"all", *(agent.id.lower() for agent in agents)}
    text = MENTION.sub(lambda mention: "" if mention[1] == message.bot_user_id else mention[0], message.text)
    return decode_markup(
        _AGENT_ADDRESS.sub(lambda address: "" if address[1].lower() in names else address[0], text)
    ).strip()


def _resolve_target(tx: Transaction, target: Target) -> list[str | None]:
    if target.kind == "broadcast":
        return [
            agent.id for agent in list_all_agents(tx) if not (agent.is_lead or agent.id.startswith(EXTENSION_PREFIX))
        ]
    agent_id = find_lead_id(tx) if target.kind == "lead" else target.agent_id
    return [agent_id] if agent_id and not agent_id.startswith(EXTENSION_PREFIX) and find_agent(tx, agent_id) else []


def _resolve_addresses(agents: list[Agent], names: set[str]) -> list[str | None]:
    online = [agent for agent in agents if agent.status != "offline"]
    return [agent.id for agent in online if agent.id.lower() in names or ("all" in names and not agent.is_lead)]


def _continues_thread(message: Message, settings: Settings) -> bool:
    return message.bot_mentioned or not (settings.slack_thread_needs_mention or MENTION.search(message.text))
