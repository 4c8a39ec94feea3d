"""A workload under seeded faults. For a longer run: FAULTS=200 SEED=7 pytest -s tests/servers/test_faults.py"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import psycopg
import pytest
import sqlalchemy as sa

from swarmlet.storage.engine import parse_url
from tests import postgres
from tests.conftest import BOTH_DATABASES, require_postgres
from tests.harness import Server, wait_until
from tests.servers.support import pause_server, requires_linux, simulate_full_disk
from tests.servers.workload import HARNESS, Workload
from tests.worker.support import Worker

pytestmark = pytest.mark.slow

FAULTS, SEED = int(os.environ.get("FAULTS", 0)), int(os.environ.get("SEED", 1))
MAX_FAULT_SECONDS = 8 if FAULTS else 0.5
SHORT_TIMEOUTS = {
    "takeover_seconds": 3,
    "heartbeat_interval_seconds": 1,
    "stall_no_session_minutes": 0.15,
    "stall_stale_session_minutes": 0.15,
    "resume_pin_minutes": 0.1,
}


class Installation:
    """Servers and two workers. Each public method injects a fault, and returns when it has ended."""

    def __init__(self, stack, directory, cluster):
        self.directory, self.cluster, self.random = directory, cluster, random.Random(SEED)
        self.url = cluster.create_database() if cluster else f"sqlite:///{directory}/swarmlet.db"
        server_count = 2 if cluster else 1
        self.servers = [
            stack.enter_context(Server(directory, database=self.url, **SHORT_TIMEOUTS)) for _ in range(server_count)
        ]
        self.workers = [self._start_worker(self.servers[index % server_count].add_agent()) for index in (0, 1)]
        self.killed_hook_count = 0
        stack.callback(lambda: [worker.stop() for worker in self.workers])

    def _start_worker(self, agent):
        directory = self.directory / f"work-{agent.id}"
        return Worker(agent.server, agent, directory, "--harness", "command", "--heartbeat-seconds", 1, "--", *HARNESS)

    def _sleep_during_fault(self):
        time.sleep(MAX_FAULT_SECONDS * self.random.random() ** 3)

    def _restart_server(self, signal_number):
        server = self.random.choice(self.servers)
        server.stop(signal_number)
        self._sleep_during_fault()
        server.start()

    def kill_server(self):
        self._restart_server(signal.SIGKILL)

    def stop_server(self):
        self._restart_server(signal.SIGTERM)

    def pause_server(self):
        with pause_server(self.random.choice(self.servers)):
            self._sleep_during_fault()

    def kill_sandboxes(self):
        for child in psutil.Process(self.random.choice(self.servers).process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.name() == "deno":
                    child.kill()
        self.killed_hook_count += 1

    def kill_worker(self):
        worker = self.workers.pop(self.random.randrange(2))
        worker.stop(signal.SIGKILL)
        self._sleep_during_fault()
        self.workers.append(self._start_worker(worker.agent))

    def fill_disk(self):
        size = self.random.choice([0, 2 << 20])
        if self.cluster:
            self.cluster.limit_file_size(size)
            self._sleep_during_fault()
            wait_until(self._remove_file_size_limit)
        else:
            with simulate_full_disk(self.servers[0], size):
                self._sleep_during_fault()

    def _remove_file_size_limit(self):
        """PostgreSQL restarts when it cannot write its WAL, so the connection may fail."""
        with suppress(psycopg.OperationalError):
            self.cluster.limit_file_size("unlimited")
            return True

    def restart_postgres(self):
        self.cluster.stop(self.random.choice(["immediate", "fast"]))
        self._sleep_during_fault()
        self.cluster.start()

    def terminate_connections(self):
        self.cluster.terminate_sessions("random() < 0.5")


def print_open_work(engine):
    with engine.connect() as connection:
        for query in (
            "SELECT id, phase, attempt, mishaps FROM durable_runs WHERE phase <> 'ended'",
            "SELECT run_id, label, status, task_id FROM journal_entries WHERE status <> 'completed'",
            "SELECT id, task, status, failure_reason FROM tasks WHERE status <> 'completed' AND task <> 'tick'",
            "SELECT kind, attempts, due_at, held_by FROM outbox",
        ):
            print(query, *connection.execute(sa.text(query)), sep="\n")


@requires_linux
@pytest.mark.fault_injection
@pytest.mark.timeout(400 + 60 * FAULTS)
@pytest.mark.parametrize("database", BOTH_DATABASES)
def test_workload_completes_exactly_once_under_faults(database, tmp_path):
    kinds = ["kill_server", "pause_server", "kill_sandboxes", "kill_worker", "fill_disk"]
    kinds += ["stop_server"] * bool(FAULTS)
    with ExitStack() as stack:
        cluster = None
        if database == "postgresql":
            require_postgres()
            cluster = stack.enter_context(postgres.Cluster())
            kinds += ["restart_postgres", "terminate_connections"]
        swarm = Installation(stack, tmp_path, cluster)
        engine = sa.create_engine(parse_url(swarm.url), poolclass=sa.NullPool)
        stack.push(lambda failed, *_: failed and print_open_work(engine))
        faults = swarm.random.choices(kinds, k=FAULTS) if FAULTS else swarm.random.sample(kinds, len(kinds))
        with Workload(swarm.servers) as workload:
            workload.wait_for_round()
            for number, fault in enumerate(faults, start=1):
                time.sleep(swarm.random.random() * 0.3)
                getattr(swarm, fault)()
                print(f"{number} {fault}: a round finished {workload.wait_for_round():.1f} s later", flush=True)
            workload.finish()

        def list_started_tasks():
            return [line for file in tmp_path.glob("work-*/begun") for line in file.read_text().split()]

        completed = workload.assert_consistent(engine, list_started_tasks, killed_hook_count=swarm.killed_hook_count)
        print(f"Faults: {Counter(faults)}\n{len(workload.rounds)} durable runs, {completed} tasks")
        print(f"Increments: {workload.increments}\nErrors: {workload.error_counts}")
