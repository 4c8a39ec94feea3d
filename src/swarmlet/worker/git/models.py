"""The state of a task's checkout. It is stored beside the worktree, for a worker that restarts after a kill."""

import re

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from swarmlet.worker.api_client import Json


class Checkout(BaseModel):
    """The fields of the server's checkout, and the author and date of its snapshots."""

    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)

    id: str
    repo: Json
    branch: str
    tip_commit: str
    start_commit: str
    notes: list[str]
    max_bundle_bytes: int
    agent_id: str
    agent_name: str
    opened_at: int
    """Seconds since the epoch."""

    @property
    def author_name(self) -> str:
        """The suffix is needed because git rejects a name that has only punctuation."""
        return f"{re.sub(r'[<>\x00-\x1f]', '', self.agent_name)} (agent)"

    @property
    def author_email(self) -> str:
        return f"{re.sub(r'[^\w.-]', '-', self.agent_id)}@swarmlet.invalid"

    @property
    def identity_variables(self) -> dict[str, str]:
        values = {"NAME": self.author_name, "EMAIL": self.author_email}
        return {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in values.items()}
