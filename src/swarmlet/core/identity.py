from dataclasses import dataclass, field
from enum import IntEnum

from swarmlet.core.errors import ForbiddenError, InvalidError


class Role(IntEnum):
    """Each role includes the permissions of all lower roles."""

    ANYONE = 0
    """An operation with this role needs no token, and validates `call.request` itself."""
    WORKER = 1
    LEAD = 2
    OPERATOR = 3


OPERATOR_ID = "operator"
SCHEDULE_ID, WORKFLOW_ID = "schedule", "workflow"
"""The caller ids of the operator's schedules and workflows, which have the worker role."""
EXTENSION_PREFIX = "ext:"
"""An extension's agent id is this prefix and its name. No other id contains a colon."""
TRIGGER_CAUSE_PREFIX = "the workflow "
"""Starts the cause that an event trigger adds to a chain."""


@dataclass(frozen=True, slots=True)
class Caller:
    id: str
    """An agent's id, or `OPERATOR_ID`."""
    role: Role
    run_id: str | None = None
    """The script run that makes the call, if any."""
    causes: tuple[str, ...] = ()
    """The hooks and follow-ups that led to the call, oldest first."""
    is_dry_run: bool = False
    """If true, writes are rolled back, pre hooks run without side effects, and no post event is emitted."""
    rights_used: list[str] | None = field(default=None, compare=False)
    """The actions that `require_role` has allowed during one call, for the audit trail."""
    has_agent_token: bool = field(default=False, compare=False)
    """Whether the call has the agent's own token. A worker keeps that token, and gives its harness another."""

    @property
    def agent_id(self) -> str | None:
        return None if self.id == OPERATOR_ID else self.id

    @property
    def is_extension_hook(self) -> bool:
        """True for a hook and the runs that it starts. False for its schedules and triggers, which a lead can edit."""
        return (
            self.id.startswith(EXTENSION_PREFIX)
            and bool(self.causes)
            and not self.causes[-1].startswith(TRIGGER_CAUSE_PREFIX)
        )

    def require_agent_id(self) -> str:
        """Return the agent's id, or raise InvalidError if the caller is the operator."""
        if self.agent_id is None:
            raise InvalidError("Only an agent can do this. Use an agent's token, or add `X-Agent-ID`.")
        return self.id

    def bind_to_run(self, run_id: str) -> Caller:
        """Return the caller for the calls of run `run_id`. The role is at most lead, since leads write scripts."""
        return Caller(self.id, min(self.role, Role.LEAD), run_id, self.causes, self.is_dry_run, self.rights_used)

    def can_manage(self, *owners: str | None) -> bool:
        """Whether the caller is one of `owners`, a lead or the operator."""
        return self.role >= Role.LEAD or self.id in owners

    def require_role(self, role: Role, action: str) -> None:
        if self.role < role:
            allowed_roles = "the operator" if role is Role.OPERATOR else "a lead or the operator"
            raise ForbiddenError(f"only {allowed_roles} may {action}.")
        if self.rights_used is not None and role >= Role.LEAD:
            self.rights_used.append(action)


OPERATOR = Caller(OPERATOR_ID, Role.OPERATOR)
ANONYMOUS = Caller("", Role.ANYONE)
