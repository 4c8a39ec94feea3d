"""The time from claiming a task to having its worktree of 10,000 files, against `git worktree add`.

It includes the worker's requests to the server, and the server's query of the remote.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing

from benchmarks.environment import create_temporary_directory, start_server
from benchmarks.timing import Timing, print_header, print_row, time_call
from swarmlet.worker.api_client import ApiClient
from swarmlet.worker.git.command import Git
from swarmlet.worker.git.storage import RepoStorage
from swarmlet.worker.git.task_worktree import TaskWorktree
from swarmlet.worker.harnesses.base import TurnResult
from swarmlet.worker.models import Assignment, Profile
from tests.swarm.changes.support import Remote, run_git

FILE_COUNT, SAMPLE_COUNT = 10_000, 5
BASELINE = "`git worktree add`"


async def add_commit(remote, files):
    lines = ["commit refs/heads/main", "committer a <a@example.com> now", "data 0", "from refs/heads/main^0"]
    for name, content in files.items():
        lines += [f"M 644 inline {name}", f"data {len(content)}", content]
    await Git(remote.path).run("fast-import", "--quiet", "--date-format=now", stdin="\n".join(lines))


async def raise_warning(message):
    raise AssertionError(message)


async def measure_task(storage, remote, agent):
    """Returns the seconds to create the worktree, and to store its final checkpoint."""
    task_id = remote.send_task(agent)
    report = await storage.api.call("store_progress", taskId=task_id, status="in_progress")
    worktree, started_at = TaskWorktree(storage, report["task"], raise_warning), time.perf_counter()
    await worktree.open({"id": agent.id, "name": "coder"})
    opened_at = time.perf_counter()
    (worktree.path / "package_99/module_9999.py").write_text(task_id)
    await worktree.close(TurnResult())
    closed_at = time.perf_counter()
    await storage.api.call("store_progress", taskId=task_id, status="completed")
    return opened_at - started_at, closed_at - opened_at


async def measure_cases(server, directory):
    remote, agent, seconds = Remote(server, directory), server.add_agent(), defaultdict(list, {BASELINE: []})
    files = {f"package_{index // 100}/module_{index}.py": f"VALUE = {index}\n" * 200 for index in range(FILE_COUNT)}
    await add_commit(remote, files)
    profile = Profile(harness="command", command=["true"])
    assignment = Assignment(
        profile=profile, url=server.url, agent_id=agent.id, token=agent.token, directory=directory / "work"
    )
    async with aclosing(ApiClient(server.url, agent.token)) as api:
        storage = RepoStorage(assignment, api)
        seconds["The first task, with both clones"].append((await measure_task(storage, remote, agent))[0])
        for index in range(SAMPLE_COUNT):  # Interleaved, so that other load affects every case alike.
            arguments = ("worktree", "add", "--quiet", "-b", f"plain-{index}", directory / f"plain-{index}", "main")
            seconds[BASELINE].append(time_call(run_git, remote.path, *arguments))
            open_seconds, checkpoint_seconds = await measure_task(storage, remote, agent)
            seconds["A later task"].append(open_seconds)
            await add_commit(remote, {"VERSION": str(index)})
            seconds["A task after a push"].append((await measure_task(storage, remote, agent))[0])
            seconds["A checkpoint of one changed file"].append(checkpoint_seconds)
    return seconds


def run_benchmark():
    with create_temporary_directory() as directory, start_server() as server:
        seconds = asyncio.run(measure_cases(server, directory))
        print_header("Case", "Milliseconds", "Ratio")
        timings = {name: Timing.from_seconds(samples) for name, samples in seconds.items()}
        for name, timing in timings.items():
            print_row(name, timing, f"{timing.p50 / timings[BASELINE].p50:.2f}")
