"""Fills a database with generated history. Most rows are inserted directly, in the form that a server writes."""

import asyncio
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import sqlalchemy as sa

from benchmarks.samples import rng, sample_text
from swarmlet.core import clock
from swarmlet.core.identity import OPERATOR
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.github.tables import github_tasks
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.tables import script_runs
from swarmlet.storage import engine
from swarmlet.swarm.agents.tables import agents
from swarmlet.swarm.approvals.tables import approval_requests
from swarmlet.swarm.budgets.tables import budget_refusals, budgets, daily_spend
from swarmlet.swarm.changes.tables import change_bundles, change_files, change_reviews, change_tasks, changes
from swarmlet.swarm.kv.tables import kv_entries
from swarmlet.swarm.memory import repository as memory_repository
from swarmlet.swarm.pages.tables import page_versions, pages
from swarmlet.swarm.profiles.tables import profile_versions
from swarmlet.swarm.repos.tables import repos
from swarmlet.swarm.sessions.tables import session_costs
from swarmlet.swarm.steering.tables import steering_messages
from swarmlet.swarm.tasks.tables import task_tags, task_tallies, tasks
from swarmlet.swarm.tasks.trigram_index import index_tasks

_SCRIPT = {
    "source": "export default () => 1",
    "signature": {"argsType": "unknown", "resultType": "number", "description": ""},
    "args_json_schema": None,
}
_BATCH_SIZE = 2000
_COMMIT_ID = "0" * 40
REPO_NAME = "history"
QUESTIONS = [{"id": "deploy", "type": "approval", "label": "Deploy?", "required": True}]


@dataclass(frozen=True)
class DatabaseSize:
    name: str
    task_count: int
    """Each task has a cost row. Memories, runs, KV entries and changes number 10% of this, steering messages and
    GitHub threads 5%, approval requests 2%, and scripts, pages, profile versions and budget refusals 1%."""
    agent_count: int


SMALL, LARGE = DatabaseSize("Small", 1000, 10), DatabaseSize("Large", 1_000_000, 200)


def format_agent_id(number):
    return f"agent-{number}"


def format_task_id(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def seed_database(url, size):
    engine.migrate_database(url)
    with engine.open_transaction(url) as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -500000")
        for table, generate_rows in _ROW_GENERATORS.items():
            with _defer_indexes(connection, table):
                rows = generate_rows(size)
                while batch := list(islice(rows, _BATCH_SIZE)):
                    connection.execute(table.insert(), batch)
        task = tasks.c
        task_type = sa.func.coalesce(task.task_type, sa.literal_column("''"))
        group = (task.agent_id, task.status, task.source, task_type, task.is_heartbeat)
        counts = sa.select(*group, sa.func.count()).where(task.finished_at.is_not(None)).group_by(*group)
        connection.execute(task_tallies.insert().from_select(task_tallies.c, counts))
    asyncio.run(_insert_memories_and_scripts(url, size))
    if url.drivername != "sqlite":
        with engine.open_transaction(url) as connection:
            connection.exec_driver_sql("ANALYZE")  # Autovacuum would have done this.


@contextmanager
def _defer_indexes(connection, table):
    """On PostgreSQL, a foreign key may depend on a unique index."""
    indexes = [index for index in table.indexes if connection.dialect.name == "sqlite" or not index.unique]
    for index in indexes:
        index.drop(connection)
    yield
    for index in indexes:
        index.create(connection)


def _generate_timestamps(count):
    """Return `count` pairs of index and timestamp, one second apart and ending now."""
    start = clock.now_ms() - count * 1000
    return ((number, clock.format_epoch_ms(start + number * 1000)) for number in range(count))


def _generate_agents(size):
    for number, timestamp in _generate_timestamps(size.agent_count):
        fields = {
            "is_lead": False,
            "capabilities": [],
            "max_tasks": 1,
            "created_at": timestamp,
            "last_updated_at": timestamp,
        }
        yield {"id": format_agent_id(number), "name": format_agent_id(number), **fields}


def _generate_tasks(size):
    """90% of the tasks are completed. 1% are pending, and assigned to the first agent."""
    statuses = ["completed"] * 90 + ["failed"] * 7 + ["cancelled"] * 2 + ["pending"]
    for number, timestamp in _generate_timestamps(size.task_count):
        status = rng.choice(statuses)
        yield {
            "id": format_task_id(number),
            "status": status,
            "agent_id": format_agent_id(0 if status == "pending" else number % size.agent_count),
            "is_heartbeat": False,
            "priority": 50,
            "created_at": timestamp,
            "last_updated_at": timestamp,
            "finished_at": None if status == "pending" else timestamp,
            "key": "shared/",
            "source": rng.choice(["mcp", "api", "slack"]),
            "task_type": rng.choice([None, None, "bug", "follow-up"]),
            "tags": [f"ticket-{number // 100}"],
            "depends_on": [],
            "task": f"OPS-{number // 100}: {sample_text(rng.randint(10, 60))}",
            "output": sample_text(15) if status == "completed" else None,
            "failure_reason": sample_text(6) if status == "failed" else None,
        }


def _generate_tags(size):
    return ({"tag": f"ticket-{number // 100}", "task_id": format_task_id(number)} for number in range(size.task_count))


def _generate_costs(size):
    counts = {column.name: 1000 for column in session_costs.c if column.name.endswith(("_tokens", "_ms"))}
    for number, timestamp in _generate_timestamps(size.task_count):
        ids = {"id": f"cost-{number}", "session_id": f"session-{number}", "task_id": format_task_id(number)}
        fields = {
            "agent_id": format_agent_id(number % size.agent_count),
            "total_cost_usd": rng.random(),
            "model": "a-model",
        }
        yield {**ids, **fields, **counts, "is_error": False, "created_at": timestamp}


def _generate_runs(size):
    for number, timestamp in _generate_timestamps(size.task_count // 10):
        ids = {"id": f"run-{number}", "agent_id": format_agent_id(number % size.agent_count), "script_name": "script-0"}
        times = {"started_at": timestamp, "finished_at": timestamp, "duration_ms": 2}
        status = "completed" if number % 20 else "failed"
        yield {**ids, **times, "kind": "inline", "status": status, "source": _SCRIPT["source"], "intent": ""}


def _generate_kv_entries(size):
    now = clock.now_ms()
    for number in range(size.task_count // 10):
        fields = {"value": str(number), "value_type": "json", "created_at": now, "updated_at": now}
        yield {"namespace": "history", "key": f"key-{number}", **fields}


def _sample_tasks(size, step):
    """Return the index, id, agent id and timestamp of every `step`-th task."""
    for index, timestamp in _generate_timestamps(size.task_count // step):
        yield index, format_task_id(index * step), format_agent_id(index % size.agent_count), timestamp


def _generate_repos(size):
    """Nothing fetches this repository, so its path does not exist."""
    path, now = "/nonexistent/history.git", clock.now()
    fields = {"default_branch": "main", "auto_clone": True, "hooks": {"enabled": False}}
    yield {"id": REPO_NAME, "name": REPO_NAME, "url": path, "location": path, **fields, **_build_times(now)}


def _build_times(timestamp, update_column="last_updated_at"):
    return {"created_at": timestamp, update_column: timestamp}


def _generate_changes(size):
    """1% of the changes await review. The others are merged."""
    commits = dict.fromkeys(("start_commit", "base_commit", "head_commit"), _COMMIT_ID)
    counts = {"file_count": 1, "additions": 10, "deletions": 0, "last_checkpoint_at_ms": 0, "check_attempt_count": 0}
    state = {"repo_id": REPO_NAME, "is_active": False, "is_checked_out": False, "push_attempts": []}
    for index, task_id, agent_id, timestamp in _sample_tasks(size, 10):
        yield {
            **dict.fromkeys(("id", "task_id", "stack_id"), task_id),
            **commits | counts | state | _build_times(timestamp),
            "branch": f"swarmlet/{task_id}",
            "title": sample_text(6),
            "author_ids": [agent_id],
            "merge_status": "merged" if index % 100 else "pending",
            "review_status": "approved" if index % 100 else "awaiting_review",
        }


def _generate_change_tasks(size):
    return ({"task_id": task_id, "change_id": task_id} for _, task_id, *_ in _sample_tasks(size, 10))


def _generate_change_files(size):
    fields = {"position": 0, "path": "main.py", "status": "added", "additions": 10, "deletions": 0, "is_binary": False}
    patch = b"diff --git a/main.py b/main.py\n--- /dev/null\n+++ b/main.py\n@@ -0,0 +1,10 @@\n" + b"+pass\n" * 10
    return ({"change_id": task_id, **fields, "patch": patch} for _, task_id, *_ in _sample_tasks(size, 10))


def _generate_change_bundles(size):
    for index, task_id, agent_id, _ in _sample_tasks(size, 10):
        fields = {"kind": "head", "commit_id": f"{index:040x}", "agent_id": agent_id, "content": rng.randbytes(500)}
        yield {"change_id": task_id, **fields}


def _generate_reviews(size):
    fields = {"commit_id": _COMMIT_ID, "decision": "approve", "reviewer_id": format_agent_id(0), "comments": []}
    for index, task_id, _, timestamp in _sample_tasks(size, 10):
        if index % 100:
            yield {"change_id": task_id, **fields, "created_at": timestamp}


def _generate_github_threads(size):
    for index, task_id, *_ in _sample_tasks(size, 20):
        yield {"task_id": task_id, "repo": "example/history", "number": index + 1, "purpose": "work"}


def _generate_steering_messages(size):
    fields = {"status": "handled", "mode": "queue", "source": "api", "created_by_kind": "user"}
    for index, task_id, _, timestamp in _sample_tasks(size, 20):
        yield {"id": f"message-{index}", "task_id": task_id, **fields, "created_at": timestamp, "body": sample_text(20)}


def _generate_approval_requests(size):
    fields = {"status": "approved", "approvers": {"policy": "any"}, "notification_channels": [], "questions": QUESTIONS}
    for index, task_id, agent_id, timestamp in _sample_tasks(size, 50):
        ids = {"id": f"request-{index}", "created_by_agent_id": agent_id, "source_task_id": task_id}
        answer = {"resolved_at": timestamp, "responses": {"deploy": {"approved": True}}}
        yield {**ids, **fields, **answer, **_build_times(timestamp, "updated_at"), "title": sample_text(5)}


def _build_page_fields(index):
    return {"title": f"Report {index}", "content_type": "text/html", "auth_mode": "authed", "version": 1}


def _generate_pages(size):
    for index, _, agent_id, timestamp in _sample_tasks(size, 100):
        ids = {"id": f"{index:032x}", "agent_id": agent_id, "slug": f"report-{index}", "key": f"shared/page:{index}/"}
        yield {**ids, **_build_page_fields(index), **_build_times(timestamp, "updated_at"), "view_count": 0}


def _generate_page_versions(size):
    for index, _, agent_id, timestamp in _sample_tasks(size, 100):
        fields = {"changed_by_agent_id": agent_id, "created_at": timestamp, "body": sample_text(300)}
        yield {"page_id": f"{index:032x}", **_build_page_fields(index), **fields}


def _generate_profile_versions(size):
    fields = {"field": "soulMd", "change_source": "self_edit", "content_hash": "0" * 64}
    for index, _, agent_id, timestamp in _sample_tasks(size, 100):
        ids = {"id": f"version-{index}", "agent_id": agent_id, "version": index // size.agent_count + 1}
        yield {**ids, **fields, "changed_by_agent_id": agent_id, "created_at": timestamp, "content": sample_text(200)}


def _generate_budgets(size):
    for number in range(size.agent_count):
        fields = {"scope": "agent", "scope_id": format_agent_id(number), "daily_budget_usd": 100}
        yield fields | _build_times(clock.now_ms())


def _generate_daily_spend(size):
    for day, number in product(range(14), range(size.agent_count)):
        date = clock.get_past_timestamp(days=day)[:10]
        yield {"date": date, "agent_id": format_agent_id(number), "cost_usd": rng.random() * 50, "unpriced_count": 0}


def _generate_budget_refusals(size):
    fields = {"cause": "agent", "agent_spend_usd": 101, "agent_budget_usd": 100}
    for _, task_id, agent_id, timestamp in _sample_tasks(size, 100):
        times = {"date": timestamp[:10], "created_at": clock.to_epoch_ms(timestamp)}
        yield {"task_id": task_id, "agent_id": agent_id, **fields, **times}


_ROW_GENERATORS = {
    agents: _generate_agents,
    tasks: _generate_tasks,
    task_tags: _generate_tags,
    session_costs: _generate_costs,
    script_runs: _generate_runs,
    kv_entries: _generate_kv_entries,
    repos: _generate_repos,
    changes: _generate_changes,
    change_tasks: _generate_change_tasks,
    change_files: _generate_change_files,
    change_bundles: _generate_change_bundles,
    change_reviews: _generate_reviews,
    github_tasks: _generate_github_threads,
    steering_messages: _generate_steering_messages,
    approval_requests: _generate_approval_requests,
    pages: _generate_pages,
    page_versions: _generate_page_versions,
    profile_versions: _generate_profile_versions,
    budgets: _generate_budgets,
    daily_spend: _generate_daily_spend,
    budget_refusals: _generate_budget_refusals,
}


async def _insert_memories_and_scripts(url, size):
    """All entries are shared, which is the slowest case for a search."""

    def insert_batch(numbers, tx):
        for number in numbers:
            memory_repository.insert_memory(tx, None, sample_text(60), name=sample_text(5), scope="swarm")
            if number % 10 == 0:
                scripts_repository.save_script(
                    tx, OPERATOR, "global", f"script-{number // 10}", _SCRIPT, {"description": sample_text(25)}, None
                )

    async with engine.open_database(url) as database:
        numbers = range(size.task_count // 10)
        for start in numbers[::_BATCH_SIZE]:
            await database.write(partial(insert_batch, numbers[start : start + _BATCH_SIZE]))
        await index_tasks.run_once(Services(database, Settings(), ""))
