"""The process of a `ThrowawayServer`: a server whose clock and model requests its parent controls.

Commands arrive as JSON lines on standard input, so no route, setting or token reaches them. `swarmlet serve` never
imports this module, and this process never opens an existing data directory.
"""

import asyncio
import gc
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

import orjson

from swarmlet.core import clock

_read_system_clock = clock.now_ms


class _OffsetClock:
    offset_ms: ClassVar = 0

    @classmethod
    def read_ms(cls) -> int:
        return _read_system_clock() + cls.offset_ms

    @classmethod
    def advance_to(cls, time_ms: int) -> None:
        cls.offset_ms += max(time_ms - cls.read_ms(), 0)


async def _answer_commands(commands: dict[str, Callable[..., Awaitable[Any]]]) -> None:
    """Return when the parent closes the pipe or exits."""
    reader = asyncio.StreamReader(limit=sys.maxsize)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    while line := await reader.readline():
        name, arguments = orjson.loads(line)
        try:
            reply = {"result": await commands[name](**arguments)}
        except TimeoutError as error:
            reply = {"error": str(error)}
        with suppress(BrokenPipeError):
            print(orjson.dumps(reply).decode(), flush=True)


def main() -> None:
    gc.disable()  # Until start-up ends, as in `swarmlet serve`.
    if "SWARMLET_DATABASE" not in os.environ:
        clock.now_ms = _OffsetClock.read_ms  # Before any module binds the function.
    from swarmlet.surfaces.cli.server_runner import run_server, wait_for_shutdown_signal
    from swarmlet.surfaces.server import HttpServer
    from swarmlet.surfaces.step_controller import StepController

    async def serve(server: HttpServer) -> None:
        controller = StepController(server.services)

        async def advance_clock(to_ms: int) -> int:
            _OffsetClock.advance_to(to_ms)
            await controller.wake_outbox()
            return clock.now_ms()

        commands: dict[str, Callable[..., Awaitable[Any]]] = {
            "advance_clock": advance_clock,
            "intercept_steps": controller.intercept_steps,
            "wait_until_idle": controller.wait_until_idle,
            "complete_model_request": controller.complete_model_request,
        }
        print(server.url, flush=True)
        tasks = [asyncio.create_task(_answer_commands(commands)), asyncio.create_task(wait_for_shutdown_signal())]
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finished.pop().result()

    run_server(serve, data=Path(mkdtemp(dir=Path.cwd())))


if __name__ == "__main__":
    main()
