from typing import Literal

from swarmlet.core.models import Result


class Capacity(Result):
    current: int
    """The number of tasks in progress."""
    max: int
    available: int


class Agent(Result):
    id: str
    name: str
    is_lead: bool
    status: Literal["idle", "busy", "offline", "waiting_for_credentials"]
    description: str | None = None
    role: str | None = None
    capabilities: list[str]
    max_tasks: int
    capacity: Capacity
    last_activity_at: str | None = None
    created_at: str
    last_updated_at: str


class AgentWithTexts(Agent):
    """An agent with the profile texts that every agent may read."""

    soul_md: str = ""
    identity_md: str = ""
    claude_md: str = ""
    tools_md: str = ""
    heartbeat_md: str = ""
