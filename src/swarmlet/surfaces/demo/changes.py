"""Creates the demo's repository, with changes that are merged, in conflict, sent back and awaiting review."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing
from pathlib import Path

from swarmlet.surfaces.demo.fixtures import RequestSender
from swarmlet.worker.api_client import ApiClient
from swarmlet.worker.git.command import Git
from swarmlet.worker.git.storage import RepoStorage
from swarmlet.worker.git.task_worktree import TaskWorktree
from swarmlet.worker.harnesses.base import TurnResult
from swarmlet.worker.models import Assignment, Profile

_REPO_NAME = "shop"
_PAYMENTS = """\
from shop import gateway
from shop.database import pool

TIMEOUT_SECONDS = 30


def charge_order(order):
    with pool.connection() as connection:
        receipt = gateway.charge(order.total, timeout=TIMEOUT_SECONDS)
        connection.save_receipt(order.id, receipt)
    return receipt
"""
_ORDERS = """\
from dataclasses import dataclass


@dataclass
class Order:
    id: int
    prices: list[int]

    @property
    def total(self):
        return sum(self.prices)
"""
_INITIAL_FILES = {"README.md": "# Shop\n", "shop/payments.py": _PAYMENTS, "shop/orders.py": _ORDERS}
_DISCOUNT_FILES = {
    "shop/orders.py": _ORDERS.replace("list[int]\n", "list[int]\n    discount: int = 0\n").replace(
        "sum(self.prices)", "sum(self.prices) - self.discount"
    )
}
_DISCOUNT_COMMENT = {"path": "shop/orders.py", "line": 12, "body": "A large discount makes the total negative."}
_CONNECTION_LINE = "    with pool.connection() as connection:\n"
_POOL_FILES = {
    "shop/payments.py": _PAYMENTS.replace("        receipt =", "    receipt =")
    .replace(_CONNECTION_LINE, "")
    .replace("        connection.save", f"{_CONNECTION_LINE}        connection.save"),
    "docs/payments.md": "# Payments\n\nNo database connection is held while the gateway is called.\n",
}

logger = logging.getLogger(__name__)


async def add_changes(send: RequestSender, agents: Mapping[str, str], url: str, directory: Path) -> None:
    """The repository has no `prChecks`, so a change that the user approves is merged without a worker."""
    await _create_remote(remote := directory / f"{_REPO_NAME}.git")
    await send("POST /api/repos", name=_REPO_NAME, url=str(remote), guidelines={"allowMerge": True})

    async def make_change(agent_name: str, text: str, files: Mapping[str, str]) -> str:
        agent_id = agents[agent_name]
        token = (await send(f"POST /api/agents/{agent_id}/token"))["token"]
        profile = Profile(harness="command", command=["true"], heartbeat_seconds=30)
        assignment = Assignment(
            profile=profile,
            url=url,
            agent_id=agent_id,
            token=token,
            directory=directory / agent_name,
            is_confined=False,
        )
        task_id: str = (await send("POST /api/tasks", task=text, agentId=agent_id, vcsRepo=_REPO_NAME))["id"]
        await _run_task(assignment, task_id, files)
        return task_id

    def set_timeout(seconds: int) -> dict[str, str]:
        return {"shop/payments.py": _PAYMENTS.replace("= 30", f"= {seconds}")}

    merged_id = await make_change("infra", "Lower the payment gateway's timeout", set_timeout(10))
    conflicting_id = await make_change("frontend", "Allow a minute for card verification", set_timeout(60))
    rejected_id = await make_change("frontend", "Add a discount to orders", _DISCOUNT_FILES)
    await make_change("backend", "Release the database connection during a charge", _POOL_FILES)
    for task_id in (merged_id, conflicting_id):
        await send(f"POST /api/tasks/{task_id}/review", decision="approve")
    await send(f"POST /api/tasks/{rejected_id}/review", decision="request_changes", comments=[_DISCOUNT_COMMENT])


async def _create_remote(path: Path) -> None:
    git = Git(path)
    await git.create_repository()
    lines = ["commit refs/heads/main", "committer Demo <demo@example.com> now", "data <<END", "Start the shop", "END"]
    for name, content in _INITIAL_FILES.items():
        lines += [f"M 644 inline {name}", f"data {len(content.encode())}", content]
    await git.run("fast-import", "--quiet", "--date-format=now", stdin="\n".join(lines))


async def _run_task(assignment: Assignment, task_id: str, files: Mapping[str, str]) -> None:
    """Do what a worker does, with a harness that writes `files`."""

    async def report_warning(message: str) -> None:
        logger.warning("%s", message)

    async with aclosing(ApiClient(assignment.url, assignment.token)) as api:
        agent, report = await asyncio.gather(
            api.call("my_agent_info"), api.call("store_progress", taskId=task_id, status="in_progress")
        )
        worktree = TaskWorktree(RepoStorage(assignment, api), report["task"], report_warning)
        await worktree.open(agent)
        assert worktree.path
        for name, content in files.items():
            (worktree.path / name).parent.mkdir(exist_ok=True)
            (worktree.path / name).write_text(content)
        await worktree.close(TurnResult())
        await api.call("store_progress", taskId=task_id, status="completed", output="The change is ready for review.")
