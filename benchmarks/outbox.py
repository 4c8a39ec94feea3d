"""The throughput of the outbox on a backlog of small rows."""

import asyncio
import time

import uvloop
from sqlalchemy import select

from benchmarks.environment import Server, create_temporary_directory
from benchmarks.timing import print_header, report_result
from swarmlet.core.outbox import outbox_handler, outbox_table
from swarmlet.storage.engine import open_database
from tests.core.support import run_outbox

_ANY_ROW = select(outbox_table.c.seq).limit(1)


@outbox_handler("discard")
async def discard_payload(services, payload):
    return None


async def measure_backlog(url, row_count):
    async with open_database(url) as database:
        for name, key_count in (("no ordering keys", None), ("1,000 ordering keys", 1000), ("one ordering key", 1)):
            count = row_count // 10 if key_count == 1 else row_count
            for start in range(0, count, 100):
                await database.write(
                    lambda tx, start=start, key_count=key_count: [
                        discard_payload.enqueue(tx, n, ordering_key=key_count and str(n % key_count))
                        for n in range(start, start + 100)
                    ]
                )
            started_at = time.perf_counter()
            async with run_outbox(database, discard_payload):
                while await database.lookup(lambda tx: tx.first(_ANY_ROW)):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            rate = count / (time.perf_counter() - started_at)
            report_result(f"{count:,} rows, {name}", f"{rate:,.0f} a second")


def run_benchmark():
    print_header("Case", "Result")
    with create_temporary_directory() as data:
        uvloop.run(measure_backlog(Server(data).database_url, 10_000))
