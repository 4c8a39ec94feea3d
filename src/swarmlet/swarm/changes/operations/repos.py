"""Deletes a repository together with its changes."""

from sqlalchemy import delete

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import Role
from swarmlet.core.models import Acknowledgement
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes.repository import lock_repo_changes
from swarmlet.swarm.changes.tables import changes
from swarmlet.swarm.repos.operations import RepoArguments
from swarmlet.swarm.repos.repository import get_repo
from swarmlet.swarm.repos.tables import repos


class RepoDeletion(RepoArguments):
    force: bool = False
    """Also delete work that is neither merged nor pushed."""


@operation(
    "DELETE /api/repos/{id}",
    name="delete_repo",
    topic="repos",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def delete_repo(call: CallContext, args: RepoDeletion, tx: Transaction) -> Acknowledgement:
    """Unregister a repository, and delete its stored changes. The remote is not changed."""
    repo, columns = get_repo(tx, args.id), changes.c
    lock_repo_changes(tx, repo.id)
    is_unpushed = (columns.file_count > 0) & columns.pushed_commit.is_distinct_from(columns.head_commit)
    conditions = (columns.repo_id == repo.id, columns.merge_status != "merged", columns.is_active | is_unpushed)
    if not args.force and (change_count := tx.count_rows(changes, *conditions)):
        raise ConflictError(
            f"`{repo.name}` has changes that are neither merged nor pushed: {change_count}. `force` deletes them.",
            code="repo_in_use",
        )
    tx.run(delete(repos).where(repos.c.id == repo.id))
    return Acknowledgement(success=True)
