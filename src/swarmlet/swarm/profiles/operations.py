"""Operations that read and update profiles and show their history."""

from difflib import unified_diff
from typing import Annotated, ClassVar

from pydantic import Field
from pydantic.alias_generators import to_snake

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ForbiddenError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Arguments, Id, Result, Trimmed
from swarmlet.core.operations import Access, QuotaCharge, Shape, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.models import AgentWithTexts
from swarmlet.swarm.agents.repository import QUEUE_CHANGED, UPDATE_AGENT, get_agent
from swarmlet.swarm.profiles import repository
from swarmlet.swarm.profiles.models import ChangeSource, ProfileField, VersionSummary

_AGENT_FIELDS = {"name", "description", "role", "capabilities"}
_MIN_PERSONA_LENGTH = 200


class ProfileArguments(Arguments):
    aliases: ClassVar = {"id": "agentId"}

    agent_id: Id | None = None
    """Defaults to the caller. Only a lead may specify another agent."""


def _authorize_reader(caller: Caller, agent_id: str | None) -> str:
    """Return `agent_id`, or else the caller's id."""
    agent_id = agent_id or caller.require_agent_id()
    if not caller.can_manage(agent_id):
        raise ForbiddenError("only a lead or the operator may read another agent's profile or its history.")
    return agent_id


class Profile(AgentWithTexts):
    setup_script: str = ""
    content_hashes: dict[ProfileField, str]
    """The SHA-256 of each text, for `expectedHashes`."""
    stale_fields: list[ProfileField] = []
    """The fields that were not written, because their `expectedHashes` entry is out of date."""


def _build_profile(tx: Transaction, agent_id: str) -> Profile:
    texts = repository.get_texts(tx, agent_id)
    hashes = {field: repository.compute_content_hash(text) for field, text in texts.items()}
    fields: Row = dict(get_agent(tx, agent_id)) | {to_snake(field): text for field, text in texts.items()}
    return Profile(**fields, content_hashes=hashes)


@operation(
    "GET /api/agents/{agentId}/profile",
    name="get_profile",
    topic="profiles",
    access=Access.LOOKUP,
    sdk={"profile_get": Shape.BODY},
)
def get_profile(call: CallContext, args: ProfileArguments, tx: Transaction) -> Profile:
    """Read an agent with its six profile texts."""
    agent_id = _authorize_reader(call.caller, args.agent_id)
    return _build_profile(tx, agent_id)


class UpdateArguments(ProfileArguments):
    name: Annotated[Id, Trimmed] | None = None
    description: str | None = Field(None, max_length=10_000)
    role: str | None = Field(None, max_length=200)
    capabilities: list[Id] | None = Field(None, max_length=100)
    soul_md: str | None = Field(None, max_length=10_000)
    """Persona. At least 200 characters."""
    identity_md: str | None = Field(None, max_length=10_000)
    """Expertise and style. At least 200 characters."""
    claude_md: str | None = Field(None, max_length=20_000)
    """Personal instructions."""
    tools_md: str | None = Field(None, max_length=20_000)
    """Notes on the environment."""
    heartbeat_md: str | None = Field(None, max_length=65_536)
    """A checklist. The lead gets it as a recurring task."""
    setup_script: str | None = Field(None, max_length=65_536)
    """Bash that the worker runs when it starts."""
    expected_hashes: dict[ProfileField, str] = {}
    """A text is written only if its current SHA-256 is the one given here."""
    change_source: ChangeSource | None = None
    change_reason: str | None = Field(None, max_length=2000)
    changed_by_agent_id: Id | None = None
    """Only the operator may specify another agent."""


@operation(
    "PUT /api/agents/{agentId}/profile",
    name="update_profile",
    topic="profiles",
    access=Access.WRITE,
    quota=QuotaCharge(is_update=True),
    tool="update-profile",
    sdk={"profile_update": Shape.TOOL},
    mcp_result_key="agent",
    format_message=lambda _: "Updated. The texts apply from the next task.",
)
def update_profile(call: CallContext, args: UpdateArguments, tx: Transaction) -> Profile:
    """Update an agent's description and profile texts. Each text replaces the whole field; an empty one clears it."""
    agent_id = args.agent_id or call.caller.require_agent_id()
    if agent_id != call.caller.id:
        call.caller.require_role(Role.LEAD, "update another agent's profile")
    tx.acquire_lock(f"agent:{agent_id}")
    attribution, stale_fields = _build_attribution(call.caller, agent_id, args), []
    for field, current_text in repository.get_texts(tx, get_agent(tx, agent_id).id).items():
        if (text := getattr(args, to_snake(field))) in (None, current_text):
            continue
        if field in ("soulMd", "identityMd") and 0 < len(text) < _MIN_PERSONA_LENGTH:
            raise ArgumentsError(f"`{field}` has {len(text)} characters, and the minimum is {_MIN_PERSONA_LENGTH}.")
        if args.expected_hashes.get(field) in (None, repository.compute_content_hash(current_text)):
            repository.insert_version(tx, agent_id, field, text, attribution)
        else:
            stale_fields.append(field)
    changes = args.model_dump(include=_AGENT_FIELDS, exclude_none=True)
    tx.run(UPDATE_AGENT, agent_id=agent_id, last_updated_at=clock.now(), **changes)
    tx.notify(QUEUE_CHANGED)  # New capabilities may match a task in the pool.
    return _build_profile(tx, agent_id).model_copy(update={"stale_fields": stale_fields})


def _build_attribution(caller: Caller, agent_id: str, args: UpdateArguments) -> Row:
    if args.changed_by_agent_id not in (None, caller.id):
        caller.require_role(Role.OPERATOR, "set `changedByAgentId` to another agent")
    if args.change_source not in (None, "self_edit", "session_sync"):
        caller.require_role(Role.LEAD, f"set `changeSource` to `{args.change_source}`")
    default_source = "api" if caller.agent_id is None else "self_edit" if agent_id == caller.id else "lead_coaching"
    return {
        "change_source": args.change_source or default_source,
        "changed_by_agent_id": args.changed_by_agent_id or caller.agent_id,
        "change_reason": args.change_reason,
    }


class HistoryArguments(ProfileArguments):
    field: ProfileField | None = None
    limit: int = Field(10, ge=1, le=repository.MAX_VERSIONS)


class History(Result):
    versions: list[VersionSummary]


@operation(
    "GET /api/agents/{agentId}/profile/versions",
    name="list_profile_versions",
    topic="profiles",
    access=Access.READ,
    tool="context-history",
    sdk={"context_history": Shape.TOOL},
    format_message=lambda history: f"Versions: {len(history.versions)}.",
)
def list_profile_versions(call: CallContext, args: HistoryArguments, tx: Transaction) -> History:
    """List the versions of an agent's profile texts, newest first."""
    agent_id = _authorize_reader(call.caller, args.agent_id)
    rows = repository.list_versions(tx, get_agent(tx, agent_id).id, args.field, args.limit)
    return History(versions=[VersionSummary(**row) for row in rows])


class DiffArguments(Arguments):
    version_id: Id
    compare_to_version_id: Id | None = None
    """Defaults to the previous version."""


class VersionDiff(Result):
    field: ProfileField
    from_version: int
    """0 for the empty text before the first version."""
    to_version: int
    diff: str
    change_source: ChangeSource
    created_at: str


@operation(
    "GET /api/profile-versions/{versionId}/diff",
    name="diff_profile_versions",
    topic="profiles",
    access=Access.READ,
    tool="context-diff",
    sdk={"context_diff": Shape.TOOL},
)
def diff_profile_versions(call: CallContext, args: DiffArguments, tx: Transaction) -> VersionDiff:
    """Return the unified diff between two versions of a profile text."""
    new = repository.get_version(tx, args.version_id)
    _authorize_reader(call.caller, new["agent_id"])
    old_id = args.compare_to_version_id or new["previous_version_id"]
    old: Row = repository.get_version(tx, old_id) if old_id else new | {"version": 0, "content": ""}
    if (old["agent_id"], old["field"]) != (new["agent_id"], new["field"]):
        raise ArgumentsError(f"`compareToVersionId` must be a version of the same agent's `{new['field']}`.")
    # Redacted first, because a line prefix would split a secret of several lines.
    old_lines, new_lines = (call.services.redactor.redact_text(row["content"]).splitlines() for row in (old, new))
    lines = unified_diff(old_lines, new_lines, f"v{old['version']}", f"v{new['version']}", lineterm="")
    return VersionDiff(**new, from_version=old["version"], to_version=new["version"], diff="\n".join(lines))
