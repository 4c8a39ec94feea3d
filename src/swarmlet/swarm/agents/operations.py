"""Operations that register, list and authenticate agents, and record whether they are online."""

from typing import Annotated, ClassVar
from uuid import uuid4

from pydantic import Field
from sqlalchemy import insert

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError, InvalidError
from swarmlet.core.identity import OPERATOR_ID, SCHEDULE_ID, WORKFLOW_ID, Role
from swarmlet.core.models import Arguments, Id, Offset, Pattern, Result, Trimmed
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.authentication import IDENTITIES_CHANGED, get_token_issue_times, issue_token, revoke_token
from swarmlet.swarm.agents.models import Agent, AgentWithTexts
from swarmlet.swarm.agents.repository import QUEUE_CHANGED, UPDATE_AGENT, find_agent, get_agent, list_agent_page
from swarmlet.swarm.agents.service import mark_agent_online
from swarmlet.swarm.agents.tables import agents

_INSERT_AGENT = insert(agents)

_AGENT_ID_PATTERN = Pattern(
    r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,199}$", "up to 200 ASCII letters, digits and `_.-`, starting with a letter or digit"
)


class RegisterArguments(Arguments):
    id: Annotated[str, _AGENT_ID_PATTERN] | None = None
    """The agent's id, also read from `X-Agent-ID`. Defaults to a new UUID."""
    name: Annotated[Id, Trimmed]
    is_lead: bool = False
    description: str | None = Field(None, max_length=10_000)
    role: str | None = Field(None, max_length=200)
    """The agent's purpose, such as "reviewer". It grants no permissions."""
    capabilities: list[Id] = Field([], max_length=100)
    max_tasks: int = Field(1, ge=1, le=1000)
    """The maximum number of tasks in progress."""


class RegisteredAgent(Agent):
    token: str | None = None
    """Returned only once, when the token is created."""

    def get_http_status(self) -> int | None:
        return None if self.token else 200


@operation(
    "POST /api/agents",
    name="register_agent",
    topic="agents",
    access=Access.WRITE,
    role=Role.OPERATOR,
    quota=None,
    status=201,
    agent_header="id",
    returns_secrets=True,
)
def register_agent(call: CallContext, args: RegisterArguments, tx: Transaction) -> RegisteredAgent:
    """Add an agent and return its token. For an existing `id`, update the fields that are passed."""
    return _upsert_agent(tx, args)


def _upsert_agent(tx: Transaction, args: RegisterArguments) -> RegisteredAgent:
    agent_id = args.id or str(uuid4())
    if agent_id in (OPERATOR_ID, SCHEDULE_ID, WORKFLOW_ID):
        raise InvalidError(f"The id `{agent_id}` is reserved for the operator. Use another `id`.")
    tx.acquire_lock(f"agent:{agent_id}")
    now, token = clock.now(), None
    if find_agent(tx, agent_id):
        tx.run(UPDATE_AGENT, agent_id=agent_id, last_updated_at=now, **args.model_dump(exclude_unset=True))
        tx.notify(IDENTITIES_CHANGED)
        tx.notify(QUEUE_CHANGED)
    else:
        tx.run(_INSERT_AGENT, id=agent_id, created_at=now, last_updated_at=now, **args.model_dump(exclude={"id"}))
        token = issue_token(tx, agent_id)
    return RegisteredAgent(**dict(get_agent(tx, agent_id)), token=token)


class JoinArguments(RegisterArguments):
    aliases: ClassVar = {"lead": "isLead", "requestedId": "id"}


@operation(
    "POST /api/agents/join",
    name="join_swarm",
    topic="agents",
    access=Access.WRITE,
    quota=None,
    tool="join-swarm",
    sdk={"agent_join": Shape.TOOL},
    mcp_result_key="agent",
    format_message=lambda agent: f"{agent.name} is in the swarm, with the id {agent.id}.",
)
def join_swarm(call: CallContext, args: JoinArguments, tx: Transaction) -> RegisteredAgent:
    """Set your name, description, role and capabilities. An agent with a token is already a member.

    With the operator key, this adds an agent.
    """
    if call.caller.agent_id is None:
        return _upsert_agent(tx, args)
    tx.acquire_lock(f"agent:{call.caller.id}")
    agent = get_agent(tx, call.caller.id)
    operator_fields = {"id", "is_lead", "max_tasks"}
    if any(getattr(args, name) != getattr(agent, name) for name in operator_fields & args.model_fields_set):
        raise ForbiddenError("only the operator may add an agent, or change `isLead` or `maxTasks`.")
    return _upsert_agent(tx, args.model_copy(update={"id": agent.id}))


class AgentArguments(Arguments):
    id: Id


@operation(
    "POST /api/agents/{id}/token",
    name="rotate_agent_token",
    topic="agents",
    access=Access.WRITE,
    role=Role.OPERATOR,
    quota=None,
    returns_secrets=True,
)
def rotate_agent_token(call: CallContext, args: AgentArguments, tx: Transaction) -> RegisteredAgent:
    """Issue a new token for an agent. Its previous token is revoked immediately."""
    return RegisteredAgent(**dict(get_agent(tx, args.id)), token=issue_token(tx, args.id))


class TokenRevocation(Result):
    revoked: bool
    """False if the agent had no token."""


@operation(
    "DELETE /api/agents/{id}/token",
    name="revoke_agent_token",
    topic="agents",
    access=Access.WRITE,
    role=Role.OPERATOR,
    quota=None,
)
def revoke_agent_token(call: CallContext, args: AgentArguments, tx: Transaction) -> TokenRevocation:
    """Revoke an agent's token. The agent and its data are not deleted."""
    return TokenRevocation(revoked=revoke_token(tx, get_agent(tx, args.id).id))


class TokenIssueTimes(Result):
    issued_at: dict[str, str]
    """By agent id. An agent whose token was revoked is omitted."""


@operation("GET /api/agent-tokens", name="list_agent_tokens", topic="agents", access=Access.READ, role=Role.OPERATOR)
def list_agent_tokens(call: CallContext, args: Arguments, tx: Transaction) -> TokenIssueTimes:
    """List the agents that have a token, and when each token was issued."""
    return TokenIssueTimes(issued_at=get_token_issue_times(tx))


class OwnAgent(Agent):
    should_block_polling: bool
    """Whether the agent has no capacity for another task."""


@operation(
    "GET /api/me",
    "GET /me",
    name="get_own_agent",
    topic="agents",
    access=Access.LOOKUP,
    tool="my-agent-info",
    sdk={"agent_info": Shape.BODY},
    mcp_result_key="yourAgentInfo",
    format_message=lambda agent: f"You are {agent.name}.",
)
def get_own_agent(call: CallContext, args: Arguments, tx: Transaction) -> OwnAgent:
    """Get your own id, name, role and capacity."""
    agent = get_agent(tx, call.caller.require_agent_id())
    return OwnAgent(**dict(agent), should_block_polling=agent.capacity.available == 0)


class SwarmArguments(Arguments):
    include_full: bool = False
    """Include the profile texts, except `setupScript`."""
    limit: int = Field(1000, ge=1, le=1000)
    offset: Offset = 0


class Swarm(Result):
    agents: list[AgentWithTexts]
    total: int
    """The number of agents on all pages."""


@operation(
    "GET /api/agents",
    name="list_agents",
    topic="agents",
    access=Access.READ,
    tool="get-swarm",
    sdk={"swarm_get": Shape.BODY},
    format_message=lambda swarm: f"Agents in the swarm: {len(swarm.agents)} of {swarm.total}.",
)
def list_agents(call: CallContext, args: SwarmArguments, tx: Transaction) -> Swarm:
    """List the agents, oldest first, each with its status and capacity."""
    page = list_agent_page(tx, args.limit, args.offset, include_texts=args.include_full)
    return Swarm(agents=page, total=tx.count_rows(agents))


@operation("POST /api/ping", "POST /ping", name="ping", topic="agents", access=Access.WRITE, quota=None, status=204)
def record_ping(call: CallContext, args: Arguments, tx: Transaction) -> Result:
    """Mark yourself online. After your first ping, prolonged inactivity marks you offline."""
    mark_agent_online(tx, call.caller.require_agent_id())
    return Result()


@operation("POST /api/close", "POST /close", name="close", topic="agents", access=Access.WRITE, quota=None, status=204)
def record_disconnect(call: CallContext, args: Arguments, tx: Transaction) -> Result:
    """Mark yourself offline until your next ping or poll."""
    tx.run(UPDATE_AGENT, agent_id=call.caller.require_agent_id(), offline_since=clock.now())
    return Result()
