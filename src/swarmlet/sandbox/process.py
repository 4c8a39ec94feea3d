"""One sandbox process: start-up, source cache and memory accounting."""

import asyncio
import resource
import sys
from contextlib import suppress
from time import monotonic
from typing import ClassVar, Self

import orjson
import psutil

from swarmlet.core.errors import StartupError
from swarmlet.core.subprocess_pool import FramedSubprocess, FrameTooLargeError, SubprocessExitedError
from swarmlet.sandbox import deno
from swarmlet.sandbox.models import Language, SandboxJob
from swarmlet.sandbox.protocol import MEMORY_LIMIT_BYTES, SEPARATOR, FromGuest, ToGuest, encode_pin_field, encode_text

V8_FLAGS = (
    "--disallow-code-generation-from-strings",
    "--expose-gc",
    f"--max-old-space-size={MEMORY_LIMIT_BYTES >> 20}",
    "--max-semi-space-size=64",  # About a tenth off a script that builds 100,000 objects.
)
MEMORY_CEILING_BYTES = MEMORY_LIMIT_BYTES + (128 << 20)
"""`MEMORY_LIMIT_BYTES` plus V8's young generation and the runtime."""
START_TIMEOUT_SECONDS = 30
SOURCE_CACHE_SIZE = 64
_MAX_READY_FRAME_BYTES = 32


class SandboxProcess:
    language: ClassVar[Language] = "typescript"
    is_reusable: ClassVar[bool] = True
    """Whether the process can execute more than one run."""

    def __init__(self, child: FramedSubprocess) -> None:
        self.child = child
        self.identity = ""
        """Assigned at the first run, and never changed."""
        self.state_changed_at = monotonic()
        """The monotonic time at which the process last became busy or idle."""
        self.memory_bytes = 0
        """Private memory at the last measurement."""
        self.is_over_limit = False
        self.has_waited = False
        """Whether its last run waited for a call or a timer."""
        self.slowdown = 1.0
        """The ratio of wall time to CPU time during start-up."""
        self.compaction: asyncio.Task[None] | None = None
        """Set while the process handles COMPACT. A run must wait for it."""
        self.compacted_bytes = 0
        """`memory_bytes` after the last compaction, or 0 before the first."""
        self._inherited_bytes = 0
        """The part of its anonymous memory that it shares with the process it was forked from."""
        self._source_slots: dict[str | tuple[str, bytes], bytes] = {}
        self._stopping: asyncio.Task[tuple[int, str]] | None = None

    @classmethod
    async def start(cls, setup: bytes) -> Self:
        """Return an unassigned process that is ready for its first run."""
        process = cls(await cls._spawn())
        await process._initialize(setup)
        return process

    async def _initialize(self, setup: bytes) -> None:
        """Send `setup`, and wait until the process is ready. Raises StartupError."""
        try:
            self.child.send(setup)
            async with asyncio.timeout(START_TIMEOUT_SECONDS):
                await self.child.receive(_MAX_READY_FRAME_BYTES)
            self._os_process = psutil.Process(self.child.pid)
            self._limit_memory()
            self.slowdown = (monotonic() - self.state_changed_at) / max(sum(self._os_process.cpu_times()[:2]), 0.01)
        except SubprocessExitedError, FrameTooLargeError, TimeoutError, psutil.Error:
            status, stderr_text = await self.stop()
            raise StartupError(f"A sandbox process did not start (status {status}). {stderr_text}") from None
        except BaseException:
            await self.stop()
            raise
        self.measure_memory()

    @staticmethod
    async def _spawn() -> FramedSubprocess:
        return await deno.start_process("runtime", V8_FLAGS)

    def _limit_memory(self) -> None:
        """Set RLIMIT_DATA, since V8's heap limit excludes ArrayBuffers. Outside Linux only polling applies."""
        if sys.platform == "linux":
            # Deno's untouched initial reservation varies by host, so the limit is relative to it.
            limit = self._os_process.memory_info().data + MEMORY_CEILING_BYTES
            resource.prlimit(self.child.pid, resource.RLIMIT_DATA, (limit, limit))

    @property
    def has_run(self) -> bool:
        return bool(self._source_slots)

    @property
    def is_usable(self) -> bool:
        return self._stopping is None and not self.is_over_limit and self.child.is_alive

    def send_job(self, kind: bytes, job: SandboxJob) -> None:
        """Send the frame that starts `job`. It includes the source and modules unless the process has cached them."""
        slots, source = self._source_slots, []
        context: dict[str, object] = {"config": job.config, "caller": job.invoker}
        key = job.source if job.modules is None else (job.source, orjson.dumps(job.modules))
        if (slot := slots.pop(key, None)) is None:
            slot = b"%d" % len(slots) if len(slots) < SOURCE_CACHE_SIZE else slots.pop(next(iter(slots)))
            source.append(encode_text(job.source))
            context["modules"] = job.modules
        slots[key] = slot
        fields = kind + slot, orjson.dumps(context), encode_pin_field(job), job.args or b"", *source
        self.child.send(SEPARATOR.join(fields))

    def start_compaction(self, *, loads_zod: bool) -> None:
        """Have an idle process free its garbage. It is stopped if it does not follow the protocol, or is tainted."""
        self.compaction = asyncio.create_task(self._compact_memory(loads_zod))

    async def _compact_memory(self, loads_zod: bool) -> None:
        frame = None
        with suppress(SubprocessExitedError, FrameTooLargeError, TimeoutError):
            async with asyncio.timeout(START_TIMEOUT_SECONDS):
                self.child.send(ToGuest.COMPACT + (b"zod" if loads_zod else b""))
                frame = await self.child.receive(_MAX_READY_FRAME_BYTES)
                if loads_zod and frame == FromGuest.NEED_BUNDLE + b"zod":
                    self.child.send(deno.read_lazy_bundle(b"zod"))
                    frame = await self.child.receive(_MAX_READY_FRAME_BYTES)
        if frame != FromGuest.READY:
            await self.stop()
        self.measure_memory()
        self.compaction, self.compacted_bytes = None, self.memory_bytes

    def measure_memory(self) -> None:
        """Update `memory_bytes`, and kill the process if it exceeds `MEMORY_CEILING_BYTES`."""
        if not self.is_usable:
            return
        with suppress(psutil.Error):
            usage = self._os_process.memory_info()
            self.memory_bytes = max(usage.rss - getattr(usage, "shared", 0) - self._inherited_bytes, 0)
            self.is_over_limit = self.memory_bytes > MEMORY_CEILING_BYTES
        if self.is_over_limit:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL. Buffered frames can still be received, and the caller must still call `stop`."""
        self.child.kill()

    def stop(self) -> asyncio.Future[tuple[int, str]]:
        """Kill the process. The future resolves to its exit status and stderr."""
        if self._stopping is None:
            self.kill()
            self._stopping = asyncio.create_task(self.child.stop())
        return asyncio.shield(self._stopping)
