"""Repository queries."""

from contextlib import suppress

from sqlalchemy import bindparam, select

from swarmlet.core.errors import NotFoundError, format_suggestion
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.repos.models import Guidelines, NewGuidelines, Repo, parse_url
from swarmlet.swarm.repos.tables import repos

_SELECT_ALL = select(repos).order_by(repos.c.name)
_SELECT_BY_ID = select(repos).where(repos.c.id == bindparam("id"))


def build_repo(row: Row) -> Repo:
    guidelines = row["guidelines"] and Guidelines(**dict(NewGuidelines.model_validate(row["guidelines"])))
    return Repo.model_validate({**row, "guidelines": guidelines})


def list_all_repos(tx: Transaction) -> list[Repo]:
    return [build_repo(row) for row in tx.all(_SELECT_ALL)]


def find_repo(tx: Transaction, reference: str) -> Repo | None:
    """Return the repository whose id, name, URL or `owner/name` is `reference`. A URL may use any transport."""
    if row := tx.first(_SELECT_BY_ID, id=reference):
        return build_repo(row)
    rows, location = tx.all(_SELECT_ALL), reference.lower()
    with suppress(ValueError):
        location = parse_url(reference)[1]
    matches = [row for row in rows if row["name"] == reference] or [
        row
        for row in rows
        if location == row["location"] or (row["location"][:1] != "/" and location == row["location"].partition("/")[2])
    ]
    return build_repo(matches[0]) if len(matches) == 1 else None


def get_repo(tx: Transaction, reference: str) -> Repo:
    if repo := find_repo(tx, reference):
        return repo
    suggestion = format_suggestion(reference, (repo.name for repo in list_all_repos(tx)))
    raise NotFoundError(f"No repository has the id, name or URL `{reference}`.{suggestion}", code="unknown_repo")
