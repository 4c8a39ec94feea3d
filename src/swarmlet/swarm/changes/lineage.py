"""Selects the repository of a task, and the earlier changes that it continues from."""

from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes.models import ChangeState
from swarmlet.swarm.changes.repository import find_change_by_task
from swarmlet.swarm.repos.repository import find_repo
from swarmlet.swarm.tasks.follow_ups import is_digest
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task

_MAX_ANCESTOR_COUNT = 50
_COORDINATION_ORIGINS = ("followUp", "heartbeat")
"""These tasks ask the lead to decide about their parent, not to work on its files."""


def find_lineage(tx: Transaction, task: Task) -> tuple[str, list[ChangeState]] | None:
    """Return the repository's id, and the changes of the task's dependencies and of its nearest ancestor with one."""
    while task.parent_task_id and (parent := get_task(tx, task.parent_task_id)).superseded_by == task.id:
        task = parent
    dependencies = [change for task_id in task.depends_on if (change := find_change_by_task(tx, task_id))]
    ancestors = _list_ancestor_changes(tx, task)
    if task.vcs_repo:
        repo = find_repo(tx, task.vcs_repo)
        repo_id = repo and repo.id
    elif task.origin not in _COORDINATION_ORIGINS:
        repo_id = next((change.repo_id for change in [*ancestors[:1], *dependencies] if change), None)
    else:
        repo_id = None
    if not repo_id:
        return None
    nearest = [change for change in ancestors if change and change.repo_id == repo_id][:1]
    earlier = {change.id: change for change in [*nearest, *dependencies] if change.repo_id == repo_id}
    return repo_id, list(earlier.values())


def _list_ancestor_changes(tx: Transaction, task: Task) -> list[ChangeState | None]:
    """Return the change of each ancestor, from the parent up to a digest, whose parent may be unrelated."""
    changes: list[ChangeState | None] = []
    while task.parent_task_id and len(changes) < _MAX_ANCESTOR_COUNT and not is_digest(tx, task):
        task = get_task(tx, task.parent_task_id)
        changes.append(find_change_by_task(tx, task.id))
    return changes
