"""Operations that register, list and update repositories."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.repos import repository, service
from swarmlet.swarm.repos.models import BranchName, NewGuidelines, NewHooks, NewRepo, Repo, RepoName, RepoUrl


class SavedRepo(Repo):
    warning: str | None = None


def _add_warning(repo: Repo) -> SavedRepo:
    inert_fields = {
        "clonePath": repo.clone_path,
        "autoClone": not repo.auto_clone,
        "mergePolicy": repo.guidelines and repo.guidelines.merge_policy,
    }
    warnings = [f"`{name}` is stored, but has no effect." for name, value in inert_fields.items() if value]
    if repo.allows_merge and repo.location.startswith("/") and Path(repo.location, ".git").exists():
        warnings.append(
            f"git refuses a push to a branch that is checked out in {repo.location}. Use a bare repository."
        )
    return SavedRepo(**dict(repo), warning=" ".join(warnings) or None)


@operation(
    "POST /api/repos", name="create_repo", topic="repos", access=Access.WRITE, role=Role.LEAD, quota=None, status=201
)
def create_repo(call: CallContext, args: NewRepo, tx: Transaction) -> SavedRepo:
    """Register a git repository. A task whose `vcsRepo` is its name or URL then gets a worktree and a branch."""
    return _add_warning(service.insert_repo(tx, args, call.caller))


class RepoFilter(Arguments):
    name: Id | None = None
    auto_clone: bool | None = None


class RepoList(Result):
    repos: list[Repo]
    count: int


@operation(
    "GET /api/repos",
    name="list_repos",
    topic="repos",
    access=Access.READ,
    tool="get-repos",
    sdk={"repo_list": Shape.BODY},
    format_message=lambda page: f"Repositories: {page.count}.",
)
def list_repos(call: CallContext, args: RepoFilter, tx: Transaction) -> RepoList:
    """List the registered git repositories and their guidelines."""
    repos = [
        repo
        for repo in repository.list_all_repos(tx)
        if args.name in (None, repo.name) and args.auto_clone in (None, repo.auto_clone)
    ]
    return RepoList(repos=repos, count=len(repos))


class RepoArguments(Arguments):
    id: Id
    """The repository's id or name."""


@operation("GET /api/repos/{id}", name="get_repo", topic="repos", access=Access.READ)
def get_repo(call: CallContext, args: RepoArguments, tx: Transaction) -> Repo:
    """Get one repository."""
    return repository.get_repo(tx, args.id)


class RepoUpdate(RepoArguments):
    clearable: ClassVar = ("guidelines", "clonePath", "hooks")

    url: RepoUrl | None = None
    name: RepoName | None = None
    clone_path: str | None = Field(None, max_length=4096)
    default_branch: BranchName | None = None
    auto_clone: bool | None = None
    hooks: NewHooks | None = None
    guidelines: NewGuidelines | None = None
    """Omitted keys are unchanged. Null clears all."""


@operation(
    "PUT /api/repos/{id}",
    name="update_repo",
    topic="repos",
    access=Access.WRITE,
    quota=None,
    tool="update-repo",
    sdk={"repo_update": Shape.TOOL},
    mcp_result_key="repo",
    format_message=lambda repo: f"Updated {repo.name}.",
)
def update_repo(call: CallContext, args: RepoUpdate, tx: Transaction) -> SavedRepo:
    """Update a repository. A worker may change only `autoClone`, `mergeChecks` and `review`."""
    fields = args.model_dump(by_alias=True, exclude_unset=True, exclude={"id"})
    return _add_warning(service.update_repo(tx, args.id, fields, call.caller))
