"""A nested script's entries are read after its calls are cancelled, to decide what a resume must not repeat."""

import asyncio

import pytest

from swarmlet.scripts.journal.write_buffer import JournalWriteBuffer

pytestmark = pytest.mark.anyio


async def test_cancelled_call_ends_only_after_its_shared_commit():
    events, may_commit = [], asyncio.Event()

    async def commit_work(work):
        await may_commit.wait()
        return work(None)

    buffer = JournalWriteBuffer(None, lambda tx: None, events.append)
    buffer.add_write("start", lambda tx: None)
    call = asyncio.create_task(buffer.share_commit(commit_work, lambda tx: events.append("written")), eager_start=True)
    call.cancel()
    await asyncio.sleep(0)
    may_commit.set()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert events == ["written"]
