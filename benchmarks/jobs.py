"""Each retention job, when nothing has expired. On SQLite, the event loop waits for a job's write transaction."""

import asyncio
import time

from benchmarks.database_seeder import LARGE, SMALL
from benchmarks.environment import start_server
from benchmarks.timing import format_number, print_header, print_row
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.server import registry
from swarmlet.storage import engine


async def measure_jobs(url):
    """Print the duration of each job's second run, and the CPU time that it takes on the event loop's thread."""
    async with engine.open_database(url) as database:
        services = Services(database, Settings(task_days=365), "")
        services.registry = registry
        for job in registry.periodic_jobs:
            if (name := job.run_once.__name__).startswith("delete_"):
                await job.run_once(services)
                started_at, loop_started_at = time.perf_counter(), time.thread_time()
                await job.run_once(services)
                durations = time.perf_counter() - started_at, time.thread_time() - loop_started_at
                print_row(f"`{name}`", *(format_number(seconds * 1000) for seconds in durations))


def run_benchmark():
    for size in (SMALL, LARGE):
        print_header(f"{size.name} database", "Milliseconds", "CPU time on the event loop")
        with start_server(size, prepare=lambda url: asyncio.run(measure_jobs(url))):
            pass
