from typing import Annotated, ClassVar, Literal

from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, ForbiddenError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Acknowledgement, Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_lead_id, get_agent
from swarmlet.swarm.search.repository import SearchFilter
from swarmlet.swarm.skills import models, repository
from swarmlet.swarm.skills.models import Scope, Skill
from swarmlet.swarm.tasks.models import NewTask
from swarmlet.swarm.tasks.service import insert_task, prepare_task_for_call


class SkillArguments(Arguments):
    aliases: ClassVar = {"id": "skillId"}

    skill_id: Id
    """The skill's id or name."""


class GetArguments(SkillArguments):
    aliases: ClassVar = {"id": "skillId", "name": "skillId"}


@operation(
    "GET /api/skills/{skillId}",
    name="get_skill",
    topic="skills",
    access=Access.LOOKUP,
    tool="skill-get",
    sdk={"skill_get": Shape.BODY},
    mcp_result_key="skill",
    format_message=lambda skill: f"Version {skill.version} of `{skill.name}`.",
)
def get_skill(call: CallContext, args: GetArguments, tx: Transaction) -> Skill:
    """Read a skill, including its content. Your own skill takes precedence over a shared skill of the same name."""
    return repository.build_skill(repository.get_skill(tx, call.caller, args.skill_id))


class ListArguments(Arguments):
    aliases: ClassVar = {"installedOnly": "installed", "scopeId": "agentId"}

    scope: Scope | None = None
    agent_id: Id | None = None
    """Only skills that this agent owns."""
    type: Literal["personal", "remote"] | None = None
    enabled: bool | None = None
    search: str = Field("", max_length=2000)
    """Only skills that match these keywords, best match first."""
    installed: bool = False
    """Only your installed, enabled skills, including default skills."""
    include_content: bool = False
    fields: Literal["slim", "full"] = "slim"
    """`full` is equivalent to `includeContent: true`."""


class SkillList(Result):
    skills: list[Skill]
    total: int


def _format_skill_count(result: SkillList) -> str:
    return f"Skills: {len(result.skills)} of {result.total}."


@operation(
    "GET /api/skills",
    name="list_skills",
    topic="skills",
    access=Access.READ,
    tool="skill-list",
    sdk={"skill_list": Shape.BODY},
    format_message=_format_skill_count,
)
async def list_skills(call: CallContext, args: ListArguments) -> SkillList:
    """List shared skills and your own, ordered by name. A lead and the operator see all agents' skills."""
    read = call.services.database.read
    rows = await read(
        lambda tx: (
            repository.list_installed_skills(tx, call.caller.id)
            if args.installed
            else repository.list_visible_skills(tx, call.caller)
        )
    )
    filters = {"scope": args.scope, "owner_agent_id": args.agent_id, "is_enabled": args.enabled}
    rows = [
        row
        for row in rows
        if args.type != "remote" and all(value in (None, row[key]) for key, value in filters.items())
    ]
    if args.search.strip():
        rows = await _rank_skills(call, args.search, rows)
    if args.include_content or args.fields == "full":
        full_rows = await read(lambda tx: [repository.load_content(tx, row) for row in rows])
        # `content` is None for a skill that was deleted between the two reads.
        rows = [row for row in full_rows if row["content"] is not None]
    return SkillList(skills=[repository.build_skill(row) for row in rows], total=len(rows))


class SearchArguments(Arguments):
    query: str = Field(min_length=1, max_length=2000)
    """Keywords, or a description of what you need to do."""
    limit: int = Field(20, ge=1, le=100)


@operation(
    "POST /api/skills/search",
    name="search_skills",
    topic="skills",
    access=Access.READ,
    tool="skill-search",
    sdk={"skill_search": Shape.BODY},
    format_message=_format_skill_count,
)
async def search_skills(call: CallContext, args: SearchArguments) -> SkillList:
    """Search enabled skills by name and description, best match first. skill-get returns the content."""
    rows = await call.services.database.read(lambda tx: repository.list_visible_skills(tx, call.caller))
    rows = await _rank_skills(call, args.query, [row for row in rows if row["is_enabled"]])
    return SkillList(skills=[repository.build_skill(row) for row in rows[: args.limit]], total=len(rows))


async def _rank_skills(call: CallContext, query: str, rows: list[Row]) -> list[Row]:
    by_id = {row["id"]: row for row in rows}
    scores = await call.services.searcher.search_corpus(
        repository.SKILL_CORPUS, query, SearchFilter(ids=by_id), len(rows)
    )
    return [by_id[skill_id] for skill_id in scores]


SkillContent = Annotated[str, Field(max_length=200_000)]


class CreateArguments(Arguments):
    content: SkillContent
    """A SKILL.md: front matter between two `---` lines, with `name:` and `description:`, and then Markdown."""
    scope: Scope | None = None
    """`agent` is private to you, and is the default. Only a lead may choose `swarm` or `global`, which are shared."""
    system_default: bool = False
    """Install this shared skill for all agents by default."""
    is_enabled: bool = True


class SavedSkill(Result):
    skill: Skill


def _format_saved_skill(result: SavedSkill) -> str:
    return f"`{result.skill.name}` is at version {result.skill.version}."


@operation(
    "POST /api/skills",
    name="create_skill",
    topic="skills",
    access=Access.WRITE,
    tool="skill-create",
    sdk={"skill_create": Shape.TOOL},
    status=201,
    format_message=_format_saved_skill,
)
def create_skill(call: CallContext, args: CreateArguments, tx: Transaction) -> SavedSkill:
    """Create a skill and install it for yourself. It applies from your next task."""
    owner = call.caller.agent_id
    scope = args.scope or ("agent" if owner else "swarm")
    if scope != "agent":
        call.caller.require_role(Role.LEAD, "share a skill with the swarm")
    repository.lock_skills(tx)
    row = repository.insert_skill(
        tx, models.parse_skill_document(args.content), scope, owner, system_default=args.system_default
    )
    row = repository.update_skill(tx, row, is_enabled=args.is_enabled)
    if owner:
        repository.upsert_installation(tx, owner, row["id"], active=True)
    return SavedSkill(skill=repository.build_skill(row))


class UpdateArguments(SkillArguments):
    content: SkillContent | None = None
    """The full new SKILL.md."""
    is_enabled: bool | None = None
    """A disabled skill is not sent to any worker."""
    scope: Scope | None = None
    """Only a lead may change it."""
    system_default: bool | None = None
    """Whether every agent has this shared skill. Only a lead may change it."""


@operation(
    "PUT /api/skills/{skillId}",
    name="update_skill",
    topic="skills",
    access=Access.WRITE,
    tool="skill-update",
    sdk={"skill_update": Shape.TOOL},
    format_message=_format_saved_skill,
)
def update_skill(call: CallContext, args: UpdateArguments, tx: Transaction) -> SavedSkill:
    """Update a skill that you own. New content increments its version."""
    row = _get_skill_for_update(tx, call.caller, args.skill_id)
    changes = args.model_dump(include={"is_enabled", "scope", "system_default"}, exclude_none=True)
    if any(changes.get(key, row[key]) != row[key] for key in ("scope", "system_default")):
        call.caller.require_role(Role.LEAD, "change a skill's `scope` or `systemDefault`")
    if args.content is not None:
        changes |= models.parse_skill_document(args.content)._asdict()
    return SavedSkill(skill=repository.build_skill(repository.update_skill(tx, row, **changes)))


@operation(
    "DELETE /api/skills/{skillId}",
    name="delete_skill",
    topic="skills",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="skill-delete",
    sdk={"skill_delete": Shape.BODY},
    format_message=lambda _: "Deleted.",
)
def delete_skill(call: CallContext, args: SkillArguments, tx: Transaction) -> Acknowledgement:
    """Delete a skill that you own, and uninstall it for all agents."""
    repository.delete_skill(tx, _get_skill_for_update(tx, call.caller, args.skill_id)["id"])
    return Acknowledgement(success=True)


def _get_skill_for_update(tx: Transaction, caller: Caller, id_or_name: str) -> Row:
    repository.lock_skills(tx)
    row = repository.get_skill(tx, caller, id_or_name)
    if row["system_default"]:
        caller.require_role(Role.LEAD, "change a skill that has `systemDefault`")
    if not caller.can_manage(row["owner_agent_id"]):
        raise ForbiddenError(f"only its owner or a lead may change `{row['name']}`.")
    return row


class InstallArguments(SkillArguments):
    agent_id: Id | None = None
    """Defaults to the caller. Only a lead may specify another agent."""


class AgentSkill(Result):
    agent_id: str
    skill_id: str
    is_active: bool
    installed_at: str


class SkillInstallation(Result):
    agent_skill: AgentSkill


@operation(
    "POST /api/skills/{skillId}/install",
    name="install_skill",
    topic="skills",
    access=Access.WRITE,
    quota=None,
    tool="skill-install",
    sdk={"skill_install": Shape.TOOL},
    format_message=lambda _: "Installed. It applies from the next task.",
)
def install_skill(call: CallContext, args: InstallArguments, tx: Transaction) -> SkillInstallation:
    """Install a skill. It applies from the agent's next task."""
    return SkillInstallation(agent_skill=AgentSkill(**_set_installed(tx, call.caller, args, active=True)))


@operation(
    "DELETE /api/skills/{skillId}/install/{agentId}",
    name="uninstall_skill",
    topic="skills",
    access=Access.WRITE,
    quota=None,
    tool="skill-uninstall",
    sdk={"skill_uninstall": Shape.TOOL},
    format_message=lambda _: "Uninstalled.",
)
def uninstall_skill(call: CallContext, args: InstallArguments, tx: Transaction) -> Acknowledgement:
    """Uninstall a skill, including a default skill. The skill is not deleted."""
    _set_installed(tx, call.caller, args, active=False)
    return Acknowledgement(success=True)


def _set_installed(tx: Transaction, caller: Caller, args: InstallArguments, *, active: bool) -> Row:
    agent_id = args.agent_id or caller.require_agent_id()
    if agent_id != caller.id:
        caller.require_role(Role.LEAD, "install or uninstall another agent's skills")
        get_agent(tx, agent_id)
    repository.lock_skills(tx)
    skill = repository.get_skill(tx, caller, args.skill_id)
    return repository.upsert_installation(tx, agent_id, skill["id"], active=active)


class SkillReview(Result):
    task_id: str


@operation(
    "POST /api/skills/{skillId}/publish",
    name="publish_skill",
    topic="skills",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=None,
    tool="skill-publish",
    sdk={"skill_publish": Shape.TOOL},
    format_message=lambda review: f"Created review task {review.task_id} for the lead.",
)
async def publish_skill(call: CallContext, args: SkillArguments) -> SkillReview:
    """Create a task for the lead to review one of your private skills and share it with the swarm."""

    def build_review_task(tx: Transaction) -> NewTask:
        skill, lead_id = repository.get_skill(tx, call.caller, args.skill_id), find_lead_id(tx)
        if skill["owner_agent_id"] != call.caller.id:
            raise ForbiddenError(f"only its owner may publish `{skill['name']}`.")
        if skill["scope"] != "agent":
            raise ConflictError(f"`{skill['name']}` is already shared.")
        if lead_id is None:
            raise ConflictError(
                "The swarm has no lead to review the skill. The operator can share the skill with skill-update."
            )
        text = (
            f"Review the skill `{skill['name']}`, which its owner wants to share. Read it with skill-get, as "
            f'`{skill["id"]}`. To approve it, set its `scope` to "swarm" with skill-update. Otherwise give a reason.'
        )
        return NewTask.model_validate({"task": text, "agentId": lead_id, "taskType": "skill-approval"})

    new_task = await call.services.database.lookup(build_review_task)
    prepared = await prepare_task_for_call(call, new_task)
    return await call.commit(lambda tx: SkillReview(task_id=insert_task(tx, prepared).id))
