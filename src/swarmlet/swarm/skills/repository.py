"""Queries on skills and their installations, and the synchronization of built-in skills."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import and_, bindparam, delete, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.builtin_content import claim_builtin_update
from swarmlet.core.errors import ConflictError, NotFoundError, format_suggestion
from swarmlet.core.identity import Caller, Role
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.search.repository import Corpus
from swarmlet.swarm.skills import models
from swarmlet.swarm.skills.models import Scope, Skill, SkillDocument
from swarmlet.swarm.skills.tables import SHARED_NAMESPACE, agent_skills, is_visible_to, select_is_installed, skills

MAX_SKILLS_PER_NAMESPACE = 500
SKILL_CORPUS = Corpus("skills")


_columns = skills.c
_AGENT_ID = bindparam("agent", type_=_columns.shelf.type)
# For equal names, the order is: the agent's own skill, another agent's that a lead installed, the shared skill.
_SELECT_ALL = select(*(column for column in _columns if column is not _columns.content)).order_by(
    _columns.name, _columns.shelf != _AGENT_ID, _columns.shelf == SHARED_NAMESPACE, _columns.id
)
_SELECT_VISIBLE = _SELECT_ALL.where(is_visible_to(_AGENT_ID))
_SELECT_INSTALLED = _SELECT_ALL.where(
    and_(_columns.is_enabled, func.coalesce(select_is_installed(_AGENT_ID), _columns.system_default))
)
_SELECT_BY_ID = _SELECT_ALL.where(_columns.id == bindparam("id"))
_SELECT_VISIBLE_BY_ID = _SELECT_VISIBLE.where(_columns.id == bindparam("id"))
_SELECT_VISIBLE_BY_NAME = _SELECT_VISIBLE.where(_columns.name == bindparam("id"))
_SELECT_IN_NAMESPACE = select(skills).where(_columns.shelf == bindparam("shelf"), _columns.name == bindparam("name"))
_SELECT_CONTENT = select(_columns.content).where(_columns.id == bindparam("id"))
_INSERT = insert(skills).returning(skills)
_UPDATE = update(skills).where(_columns.id == bindparam("skill_id")).returning(skills)
_DELETE = delete(skills).where(_columns.id == bindparam("id"))
_DELETE_INSTALLATIONS = delete(agent_skills).where(agent_skills.c.skill_id == bindparam("id"))
_UPSERT_INSTALLATION = Upsert(agent_skills, update_columns=("is_active", "installed_at"))


def lock_skills(tx: Transaction) -> None:
    tx.acquire_lock("skills")


def build_skill(row: Row) -> Skill:
    return Skill.model_validate({"content": "", **row, "type": "personal"})


def load_content(tx: Transaction, row: Row) -> Row:
    return {**row, "content": tx.scalar(_SELECT_CONTENT, id=row["id"])}


def list_visible_skills(tx: Transaction, caller: Caller) -> list[Row]:
    return tx.all(_SELECT_ALL if caller.role >= Role.LEAD else _SELECT_VISIBLE, agent=caller.id)


def list_installed_skills(tx: Transaction, agent_id: str) -> list[Row]:
    """Return the agent's enabled skills, with only the highest-precedence skill for each name."""
    by_name: dict[str, Row] = {}
    for row in tx.all(_SELECT_INSTALLED, agent=agent_id):
        by_name.setdefault(row["name"], row)
    return list(by_name.values())


def get_skill(tx: Transaction, caller: Caller, id_or_name: str) -> Row:
    by_id = _SELECT_BY_ID if caller.role >= Role.LEAD else _SELECT_VISIBLE_BY_ID
    for statement in (by_id, _SELECT_VISIBLE_BY_NAME):
        if row := tx.first(statement, agent=caller.id, id=id_or_name):
            return load_content(tx, row)
    hint = format_suggestion(id_or_name, (row["name"] for row in tx.all(_SELECT_VISIBLE, agent=caller.id)))
    raise NotFoundError(f"No skill has the id or name `{id_or_name}`.{hint or ' Use skill-list.'}")


def find_in_namespace(tx: Transaction, namespace: str, name: str) -> Row | None:
    return tx.first(_SELECT_IN_NAMESPACE, shelf=namespace, name=name)


def insert_skill(
    tx: Transaction, document: SkillDocument, scope: Scope, owner: str | None, *, system_default: bool
) -> Row:
    now = clock.now()
    row = {**document._asdict(), "scope": scope, "owner_agent_id": owner, "system_default": system_default}
    row |= {"id": str(uuid4()), "version": 1, "is_enabled": True, "created_at": now, "last_updated_at": now}
    return _index_skill(tx, tx.one(_INSERT, **row, shelf=_resolve_namespace(tx, row)))


def update_skill(tx: Transaction, row: Row, **changes: Any) -> Row:
    updated_row = row | changes
    if updated_row == row:
        return row
    changes |= {
        "shelf": _resolve_namespace(tx, updated_row),
        "version": row["version"] + (updated_row["content"] != row["content"]),
    }
    return _index_skill(tx, tx.one(_UPDATE, skill_id=row["id"], **changes, last_updated_at=clock.now()))


def delete_skill(tx: Transaction, skill_id: str) -> None:
    tx.run(_DELETE_INSTALLATIONS, id=skill_id)
    tx.run(_DELETE, id=skill_id)
    SKILL_CORPUS.delete_entry(tx, skill_id)


def upsert_installation(tx: Transaction, agent_id: str, skill_id: str, *, active: bool) -> Row:
    return tx.one(
        _UPSERT_INSTALLATION, agent_id=agent_id, skill_id=skill_id, is_active=active, installed_at=clock.now()
    )


def _index_skill(tx: Transaction, row: Row) -> Row:
    """The entry has no audience: visibility depends on installations, so searches filter by id."""
    SKILL_CORPUS.upsert_entry(tx, row["id"], "{name}\n{name}\n{description}".format_map(row))
    return row


def _resolve_namespace(tx: Transaction, row: Row) -> str:
    """Return the skill's namespace. Raise ConflictError if its name is taken there or the namespace is full."""
    is_private = row["scope"] == "agent"
    if is_private and (row["system_default"] or not row["owner_agent_id"]):
        raise ConflictError("A default skill, or one that no agent owns, cannot be private. Use the scope `swarm`.")
    namespace: str = row["owner_agent_id"] if is_private else SHARED_NAMESPACE
    existing = find_in_namespace(tx, namespace, row["name"])
    if existing and existing["id"] != row["id"]:
        raise ConflictError(
            f"A skill named `{row['name']}` already exists. Use skill-update or another name.",
            code="name_taken",
            skillId=existing["id"],
        )
    if (
        namespace != row.get("shelf")
        and not row["system_default"]
        and tx.count_rows(skills, _columns.shelf == namespace) >= MAX_SKILLS_PER_NAMESPACE
    ):
        raise ConflictError(
            f"The limit is {MAX_SKILLS_PER_NAMESPACE} skills per agent, and as many shared. Delete one."
        )
    return namespace


def load_builtin_skills() -> list[SkillDocument]:
    paths = sorted(Path(__file__).with_name("builtin").glob("*.md"))
    return [models.parse_skill_document(path.read_text(encoding="utf-8")) for path in paths]


def sync_builtin_skills(tx: Transaction, documents: Iterable[SkillDocument]) -> None:
    lock_skills(tx)
    for document in documents:
        row = find_in_namespace(tx, SHARED_NAMESPACE, document.name)
        if not claim_builtin_update(
            tx, "skill", document.name, stored_content=row["content"] if row else None, builtin_content=document.content
        ):
            continue
        if row:
            update_skill(tx, row, **document._asdict())
        else:
            insert_skill(tx, document, "global", None, system_default=True)
