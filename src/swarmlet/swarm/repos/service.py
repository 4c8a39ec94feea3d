"""Creates and updates repositories, and checks which fields a caller may set."""

from typing import Any
from uuid import uuid4

from sqlalchemy import bindparam, insert, or_, select, update

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import Caller, Role
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.repos.models import NewGuidelines, NewHooks, NewRepo, Repo, parse_url
from swarmlet.swarm.repos.repository import build_repo, get_repo, list_all_repos
from swarmlet.swarm.repos.tables import repos

_LOCK_NAME = "repos"
_INSERT_REPO = insert(repos).returning(repos)
_UPDATE_REPO = update(repos).where(repos.c.id == bindparam("repo_id")).returning(repos)
_SELECT_DUPLICATE = select(repos.c.name).where(
    repos.c.id != bindparam("id"), or_(repos.c.name == bindparam("name"), repos.c.location == bindparam("location"))
)
_PUBLIC_HOSTS = ("github.com", "gitlab.com")
_WORKER_FIELDS = ("autoClone", "mergeChecks", "review")
"""These affect neither where a change goes nor what it must pass."""


def insert_repo(tx: Transaction, new_repo: NewRepo, caller: Caller) -> Repo:
    tx.acquire_lock(_LOCK_NAME)
    _require_url_access(tx, new_repo.url, caller)
    repo_id, now = str(uuid4()), clock.now()
    row = _build_row(tx, repo_id, new_repo)
    return build_repo(tx.one(_INSERT_REPO, id=repo_id, created_at=now, last_updated_at=now, **row))


def update_repo(tx: Transaction, reference: str, fields: dict[str, Any], caller: Caller) -> Repo:
    """Set `fields`, which has the JSON names of `NewRepo`. The keys of `guidelines` that it omits are unchanged."""
    tx.acquire_lock(_LOCK_NAME)
    repo = get_repo(tx, reference)
    stored = repo.model_dump(by_alias=True, include=set(NewRepo.model_fields))
    if fields.get("guidelines") is not None:
        fields = fields | {"guidelines": (stored["guidelines"] or {}) | fields["guidelines"]}
    updated = NewRepo.model_validate(stored | fields)
    before, after = _flatten_fields(NewRepo.model_validate(stored)), _flatten_fields(updated)
    if names := [f"`{name}`" for name in after if after[name] != before[name] and name not in _WORKER_FIELDS]:
        caller.require_role(Role.LEAD, f"change a repository's {', '.join(names)}")
    if updated.url != repo.url:
        _require_url_access(tx, updated.url, caller)
    row = _build_row(tx, repo.id, updated)
    return build_repo(tx.one(_UPDATE_REPO, repo_id=repo.id, last_updated_at=clock.now(), **row))


def _flatten_fields(repo: NewRepo) -> dict[str, Any]:
    guidelines = repo.guidelines or NewGuidelines.model_validate({})
    return repo.model_dump(by_alias=True, exclude={"guidelines"}) | guidelines.model_dump(by_alias=True)


def _require_url_access(tx: Transaction, url: str, caller: Caller) -> None:
    """git connects from the server's network with its user's keys, and the egress guard cannot restrict it."""
    transport, location = parse_url(url)
    if transport not in ("https", "ssh"):
        caller.require_role(Role.OPERATOR, "set `url` to a path on the server or to an http:// URL")
    known_hosts = {*_PUBLIC_HOSTS, *(repo.location.partition("/")[0] for repo in list_all_repos(tx))}
    if (host := location.partition("/")[0]) and host not in known_hosts:
        caller.require_role(Role.OPERATOR, f"set `url` to the host {host}, which no registered repository uses")


def _build_row(tx: Transaction, repo_id: str, repo: NewRepo) -> Row:
    """Return the columns of `repo`. Raise ConflictError if another repository has its name or location."""
    location = parse_url(repo.url)[1]
    if name := tx.scalar(_SELECT_DUPLICATE, id=repo_id, name=repo.name, location=location):
        field_name = "name" if name == repo.name else "url"
        raise ConflictError(f"The repository `{name}` already has this `{field_name}`.", code="repo_exists")
    return repo.model_dump() | {
        "location": location,
        "hooks": (repo.hooks or NewHooks(enabled=False)).model_dump(),
        "guidelines": repo.guidelines and repo.guidelines.model_dump(by_alias=True),
    }
