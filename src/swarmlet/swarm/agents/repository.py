"""Agent queries. Status and capacity are computed from the agent's tasks, not stored."""

from pydantic.alias_generators import to_snake
from sqlalchemy import bindparam, func, select, update

from swarmlet.core.errors import InvalidError, NotFoundError, format_suggestion
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.models import Agent, AgentWithTexts, Capacity
from swarmlet.swarm.agents.tables import agent_status, agents, in_progress_count, shared_profile_texts

UPDATE_AGENT = update(agents).where(agents.c.id == bindparam("agent_id"))


QUEUE_CHANGED = "tasks.queue"
"""Notified when a task or an agent changes, so that some agent may have a task to claim."""

_SELECT_AGENTS = select(agents, in_progress_count.label("task_count"), agent_status.label("status")).order_by(
    agents.c.seq
)
_SELECT_PAGE = _SELECT_AGENTS.limit(bindparam("limit")).offset(bindparam("offset"))
_SELECT_PAGE_WITH_TEXTS = _SELECT_PAGE.add_columns(
    *(func.coalesce(text, "").label(to_snake(field)) for field, text in shared_profile_texts.items())
)
_SELECT_BY_ID = _SELECT_AGENTS.where(agents.c.id == bindparam("id"))
_SELECT_ID = select(agents.c.id).where(agents.c.id == bindparam("id"))
_SELECT_NAMES = select(agents.c.id, agents.c.name).order_by(agents.c.seq)
_SELECT_LEAD_ID = select(agents.c.id).where(agents.c.is_lead).order_by(agents.c.seq).limit(1)


def list_all_agents(tx: Transaction) -> list[Agent]:
    return [_build_agent(row) for row in tx.all(_SELECT_AGENTS)]


def list_agent_page(tx: Transaction, limit: int, offset: int, *, include_texts: bool) -> list[AgentWithTexts]:
    rows = tx.all(_SELECT_PAGE_WITH_TEXTS if include_texts else _SELECT_PAGE, limit=limit, offset=offset)
    return [AgentWithTexts(**row, capacity=_build_capacity(row)) for row in rows]


def find_agent(tx: Transaction, agent_id: str) -> Agent | None:
    row = tx.first(_SELECT_BY_ID, id=agent_id)
    return _build_agent(row) if row else None


def get_agent(tx: Transaction, agent_id: str) -> Agent:
    if agent := find_agent(tx, agent_id):
        return agent
    raise build_unknown_agent_error(agent_id)


def resolve_agent_id(tx: Transaction, id_or_name: str) -> str:
    """Return the id of the agent with this id, or else with this name. An exact name precedes one in another case."""
    if tx.scalar(_SELECT_ID, id=id_or_name):
        return id_or_name
    rows = [row for row in tx.all(_SELECT_NAMES) if not row["id"].startswith(EXTENSION_PREFIX)]
    agent_ids: list[str] = [row["id"] for row in rows if row["name"] == id_or_name] or [
        row["id"] for row in rows if row["name"].casefold() == id_or_name.casefold()
    ]
    if len(agent_ids) > 1:
        raise InvalidError(
            f"{len(agent_ids)} agents have the name `{id_or_name}`. Pass an id instead: {', '.join(agent_ids[:10])}.",
            code="ambiguous_agent",
        )
    if not agent_ids:
        hint = format_suggestion(id_or_name, (row["name"] for row in rows)) or " get-swarm lists them."
        raise NotFoundError(f"No agent has the id or name `{id_or_name}`.{hint}", code="unknown_agent")
    return agent_ids[0]


def require_assignable_agent(tx: Transaction, agent_id: str) -> None:
    """Raise unless `agent_id` is an agent that tasks can be assigned to."""
    if get_agent(tx, agent_id).id.startswith(EXTENSION_PREFIX):
        raise InvalidError(f"`{agent_id}` is an extension, so tasks cannot be assigned to it.", code="takes_no_tasks")


def build_unknown_agent_error(agent_id: str) -> NotFoundError:
    return NotFoundError(f"No agent has the id `{agent_id}`. get-swarm lists them.", code="unknown_agent")


def find_lead_id(tx: Transaction) -> str | None:
    """Return the id of the default lead, which is the oldest one."""
    lead_id: str | None = tx.scalar(_SELECT_LEAD_ID)
    return lead_id


def _build_agent(row: Row) -> Agent:
    return Agent(**row, capacity=_build_capacity(row))


def _build_capacity(row: Row) -> Capacity:
    task_count, max_tasks = row["task_count"], row["max_tasks"]
    return Capacity(current=task_count, max=max_tasks, available=max(0, max_tasks - task_count))
