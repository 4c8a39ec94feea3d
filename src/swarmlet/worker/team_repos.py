"""The `[[repos]]` tables of the team file."""

import asyncio
import logging
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from swarmlet.client.repos import UNDETECTED_BRANCH_WARNING, derive_repo_name, detect_default_branch, resolve_repo_url
from swarmlet.client.requests import RefusedError
from swarmlet.worker.api_client import ApiClient
from swarmlet.worker.models import WorkerError

logger = logging.getLogger(__name__)


class RepoTable(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str
    name: str | None = None
    default_branch: str | None = None
    allow_merge: bool = False
    pr_checks: list[str] = []
    merge_checks: list[str] = []
    review: list[str] = []

    def get_name(self, base_directory: Path) -> str:
        return self.name or derive_repo_name(resolve_repo_url(self.url, base_directory))


async def register_repo(operator_api: ApiClient, table: RepoTable, base_directory: Path) -> None:
    """Create the repository, or update the one with the same name. A path is relative to `base_directory`."""
    url, name = resolve_repo_url(table.url, base_directory), table.get_name(base_directory)
    guidelines = {
        "allowMerge": table.allow_merge,
        "prChecks": table.pr_checks,
        "mergeChecks": table.merge_checks,
        "review": table.review,
    }
    fields = {"url": url, "guidelines": guidelines}
    try:
        if existing := (await operator_api.call("get_repos", name=name))["repos"]:
            repo = await operator_api.call(
                "update_repo", id=existing[0]["id"], defaultBranch=table.default_branch, **fields
            )
        else:
            branch = table.default_branch or await asyncio.to_thread(detect_default_branch, url)
            repo = await operator_api.call("create_repo", name=name, defaultBranch=branch, **fields)
            if not branch:
                logger.warning("%s: %s", name, UNDETECTED_BRANCH_WARNING)
    except RefusedError as error:
        raise WorkerError(f"Cannot register the repository `{name}`: {error.message}") from None
    if warning := repo.get("warning"):
        logger.warning("%s: %s", name, warning)
