import pytest

from swarmlet.sandbox.extension_process import ExtensionProcess
from tests.sandbox.support import wait_until_async

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.mark.parametrize("method_name", ["_read_frames", "_run_watchdog"])
async def test_crashed_task_is_logged_and_stops_the_process(monkeypatch, caplog, method_name):
    error = RuntimeError()

    async def raise_error(process):
        raise error

    monkeypatch.setattr(ExtensionProcess, method_name, raise_error)
    process = await ExtensionProcess.start([], {}, "typescript", None)
    try:
        await wait_until_async(lambda: not process.is_alive)
    finally:
        await process.stop()
    assert [record.exc_info[1] for record in caplog.records] == [error]
