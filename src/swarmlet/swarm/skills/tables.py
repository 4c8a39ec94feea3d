from sqlalchemy import Boolean, Column, ColumnElement, Index, Integer, Table, Text, func, literal, or_, select

from swarmlet.core.identity import Role
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import (
    View,
    build_empty_view,
    caller_can_manage,
    caller_has_role,
    caller_id,
    label_in_camel_case,
)

SHARED_NAMESPACE = ""
"""The `shelf` of swarm and global skills."""

skills = Table(
    "skills",
    metadata,
    Column("id", String, primary_key=True),
    # The namespace in which `name` is unique: a private skill's owner, or SHARED_NAMESPACE.
    Column("shelf", String, nullable=False),
    Column("name", String, nullable=False),
    Column("description", String, nullable=False),
    Column("scope", String, nullable=False),
    Column("owner_agent_id", String),
    Column("version", Integer, nullable=False),
    Column("is_enabled", Boolean, nullable=False),
    Column("system_default", Boolean, nullable=False),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
    Column("content", String, nullable=False),
    Index(None, "shelf", "name", unique=True),
)

agent_skills = Table(
    "agent_skills",
    metadata,
    Column("agent_id", String, primary_key=True),
    Column("skill_id", String, primary_key=True),
    # False after an uninstall, which overrides `skills.system_default`.
    Column("is_active", Boolean, nullable=False),
    Column("installed_at", String, nullable=False),
)


def select_is_installed(agent: ColumnElement[str]) -> ColumnElement[bool]:
    """Return a subquery that is true if `agent` installed the skill, false if it uninstalled it, otherwise NULL."""
    installation = agent_skills.c
    return (
        select(installation.is_active)
        .where(installation.skill_id == skills.c.id, installation.agent_id == agent)
        .scalar_subquery()
    )


def is_visible_to(agent: ColumnElement[str]) -> ColumnElement[bool]:
    return or_(
        skills.c.shelf == SHARED_NAMESPACE, skills.c.shelf == agent, func.coalesce(select_is_installed(agent), False)
    )


skills_view = View(
    "skills",
    skills,
    [*label_in_camel_case(skills, exclude=["shelf"]), literal("personal", Text).label("type")],
    row_filter=or_(caller_has_role(Role.LEAD), is_visible_to(caller_id)),
    public_columns=["id"],
)

installations_view = View(
    "agent_skills",
    agent_skills,
    label_in_camel_case(agent_skills),
    row_filter=caller_can_manage(agent_skills.c.agent_id),
    public_columns=["agentId"],
)
files_view = build_empty_view("skill_files", skills, "id", "skillId", "path", "content", "createdAt", "lastUpdatedAt")

skills_storage = StorageCategory("skills", skills.c.owner_agent_id, sum_byte_lengths(skills.c.content))
