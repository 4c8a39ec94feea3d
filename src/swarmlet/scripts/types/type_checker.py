"""Type-checks a script in a subprocess, because a few lines of types can take unbounded time and memory."""

import asyncio
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, Literal

import orjson

from swarmlet.core import json_codec
from swarmlet.core.absent_features import find_feature_of_method
from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Result
from swarmlet.core.subprocess_pool import SubprocessExitedError, SubprocessPool, build_module_command
from swarmlet.core.type_sources import Stub
from swarmlet.sandbox import deno
from swarmlet.sandbox.confinement.self_test import get_unavailable_reason
from swarmlet.sandbox.models import ModuleGraph
from swarmlet.scripts.types.declarations import Declarations
from swarmlet.scripts.types.models import PYTHON_SCRIPT, TYPESCRIPT_SCRIPT, PythonTarget, TypeFile, TypeScriptTarget
from swarmlet.scripts.types.python_source import normalize_source

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
_HEAP_MEGABYTES = 512
_V8_FLAGS = (
    f"--max-old-space-size={_HEAP_MEGABYTES}",
    # These three reduce peak memory at no measurable cost in time.
    "--max-semi-space-size=1",
    "--heap-growing-percent=30",
    "--no-turbofan",
)
_ENVIRONMENT = {**deno.ENVIRONMENT, "MALLOC_MMAP_THRESHOLD_": "32768"}
"""With this threshold, glibc returns the 26 MB that V8 uses to parse TypeScript's source."""
_LINE_BREAK = re.compile("\r\n|[\n\r\u2028\u2029]")
_MAX_QUOTE_WIDTH = 160
_SDK_TYPES = {"ScriptSwarm", "SwarmSdk"}
_WARM_UP_SOURCE = """
import * as z from "zod";
import type { ScriptContext } from "swarm-sdk";
export const argsSchema = z.object({ key: z.string(), limit: z.number().optional() });
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  return [await ctx.swarm.kv_get({ key: args.key })].map((entry) => entry.data);
}
"""
"""Makes the checker resolve the types that most scripts use."""


class Diagnostic(Result):
    severity: Literal["error"]
    code: int | str
    """The TypeScript error number, or for Python the rule name."""
    message: str
    file: str
    line: int
    column: int
    end_line: int | None = None
    end_column: int | None = None
    identifier: str | None = None
    suggestion: str | None = None


class Signature(Result):
    args_type: str
    result_type: str
    description: str
    """The entry function's doc comment."""


class TypeChecker:
    def __init__(self, declarations: Declarations, python_modules: Sequence[str] = ()) -> None:
        """`python_modules` are the top-level modules outside the standard library that a Python script may import."""
        self._declarations, self._python_modules = declarations, python_modules
        # The second process starts only when checks overlap, so that a slow check does not block others.
        self._typescript_pool = SubprocessPool(
            deno.build_command("checker", v8_flags=_V8_FLAGS), size=2, env=_ENVIRONMENT
        )
        self._python_pool = SubprocessPool(
            build_module_command("swarmlet.scripts.types.python_checker_main", str(os.getpid())), size=2
        )
        self._warm_up_task: asyncio.Task[None] | None = None

    def start_warm_up(self) -> None:
        """Start a checker for each language in the background, and keep one running however long it is idle."""
        self._typescript_pool.keeps_last_process = self._python_pool.keeps_last_process = True
        self._warm_up_task = asyncio.create_task(self._warm_up())

    async def _warm_up(self) -> None:
        try:
            # The first builds generate the JSON schemas of all SDK methods, which would block the event loop.
            await asyncio.to_thread(lambda: self._declarations.files)
            await self._check_typescript(_WARM_UP_SOURCE, (), TYPESCRIPT_SCRIPT, None)
            if get_unavailable_reason() is None:
                await asyncio.to_thread(self._declarations.build_python_stub)
                await self.check_python("def main(args, ctx): ...")
        except (InvalidError, OSError) as error:
            logger.warning("The type checker's warm-up failed: %s", error)

    async def check_typescript(
        self,
        source: str,
        generated: Sequence[TypeFile] = (),
        target: TypeScriptTarget = TYPESCRIPT_SCRIPT,
        graph: ModuleGraph | None = None,
    ) -> Signature:
        """Return the entry's signature. Raises InvalidError with the code `typecheck_failed` if the check fails.

        `generated` contains the types of stored data. The signature is empty if `source` has no entry.
        """
        if self._warm_up_task:
            await asyncio.wait([self._warm_up_task])  # A second process would take longer to start.
        return await self._check_typescript(source, generated, target, graph)

    async def _check_typescript(
        self, source: str, generated: Sequence[TypeFile], target: TypeScriptTarget, graph: ModuleGraph | None
    ) -> Signature:
        files = [*self._declarations.files, *target.modules, *generated]
        rules = {"noun": target.noun, "file": target.file, "imports": target.imports, "exports": target.exports}
        request = {"source": source, "graph": graph, "target": rules, "keys": [file_name.key for file_name in files]}
        response = await _send_request(self._typescript_pool, request)
        if "unknownKeys" in response:
            # Send all files, because a different process may receive the second request.
            response = await _send_request(
                self._typescript_pool, {**request, "texts": [file_name._asdict() for file_name in files]}
            )
        return _parse_check_result(_LINE_BREAK.split(source.removeprefix("\ufeff")), target.file, response)

    async def check_python(
        self,
        source: str,
        generated: Sequence[Stub] = (),
        target: PythonTarget = PYTHON_SCRIPT,
        graph: ModuleGraph | None = None,
    ) -> Signature:
        """Like `check_typescript`, against `swarm_sdk.pyi` and the modules of `target`."""
        if reason := get_unavailable_reason():
            raise InvalidError(f"Python requires kernel confinement. {reason}", code="confinement_unavailable")
        request = {
            "source": source,
            "graph": graph,
            "modules": {"swarm_sdk": self._declarations.build_python_stub((), generated), **target.modules},
            "packages": self._python_modules,
            "implicitTypes": target.implicit_types,
            "cpuSeconds": TIMEOUT_SECONDS,
            "memoryBytes": _HEAP_MEGABYTES << 20,
        }
        response = await _send_request(self._python_pool, request)
        if "exitStatus" in response:
            limits = f"{TIMEOUT_SECONDS} s, {_HEAP_MEGABYTES} MB of memory or its stack"
            raise _build_limit_error(f"exceeded {limits} (exit status {response['exitStatus']})")
        return _parse_check_result(normalize_source(source).split("\n"), target.file, response)

    async def aclose(self) -> None:
        if self._warm_up_task:
            self._warm_up_task.cancel()
            await asyncio.wait([self._warm_up_task])
        await self._typescript_pool.aclose()
        await self._python_pool.aclose()


async def _send_request(pool: SubprocessPool, request: dict[str, Any]) -> Any:
    try:
        frame = await pool.send_request(orjson.dumps(request), timeout_seconds=TIMEOUT_SECONDS, use_cpu_time=True)
    except TimeoutError:
        raise _build_limit_error(f"took more than {TIMEOUT_SECONDS} s") from None
    except SubprocessExitedError:
        raise _build_limit_error(f"ran out of stack, or of its {_HEAP_MEGABYTES} MB of memory") from None
    return json_codec.parse_json(frame[1:])  # The first byte is the frame type, which is constant.


def _parse_check_result(lines: list[str], file_name: str, response: dict[str, Any]) -> Signature:
    if "signature" in response:
        return Signature(**response["signature"])
    diagnostics = [Diagnostic(severity="error", file=file_name, **problem) for problem in response["problems"]]
    for diagnostic in diagnostics:
        _explain_absent_feature(diagnostic)
    raise _build_diagnostics_error(lines, diagnostics, response["total"])


def _explain_absent_feature(diagnostic: Diagnostic) -> None:
    """Replace the message for an unknown method of `ctx.swarm` that belongs to an absent feature."""
    names = re.findall(r"['`](\w+)['`]", diagnostic.message)[:2]
    if _SDK_TYPES.isdisjoint(names):
        return
    for name in names:
        if feature := find_feature_of_method(name):
            diagnostic.message, diagnostic.suggestion = f"ctx.swarm has no method `{name}`. {feature.message}", None


def _build_error(message: str, texts: list[str], diagnostics: list[Diagnostic]) -> InvalidError:
    structured = [diagnostic.to_body() for diagnostic in diagnostics]
    code = "typecheck_failed"
    return InvalidError(message, code=code, error=code, diagnostics=texts, structured=structured)


def _build_limit_error(reason: str) -> InvalidError:
    message = f"The type check {reason}. Simplify the script's most deeply nested code, or its recursive types."
    return _build_error(message, [message], [])


def _build_diagnostics_error(lines: list[str], diagnostics: list[Diagnostic], error_count: int) -> InvalidError:
    texts = [_format_diagnostic(diagnostic, lines[diagnostic.line - 1]) for diagnostic in diagnostics]
    count = "1 error" if error_count == 1 else f"{error_count} errors"
    suffix = f" The first {len(texts)}:" if error_count > len(texts) else ""
    return _build_error("\n".join([f"The type check found {count}.{suffix}", *texts]), texts, diagnostics)


def _format_diagnostic(diagnostic: Diagnostic, line: str) -> str:
    start = max(diagnostic.column - _MAX_QUOTE_WIDTH // 2, 0) if len(line) > _MAX_QUOTE_WIDTH else 0
    location = f"{diagnostic.file}:{diagnostic.line}:{diagnostic.column}"
    quote = f"{diagnostic.line} | {line[start : start + _MAX_QUOTE_WIDTH].strip()}"
    rule = f"TS{diagnostic.code}" if isinstance(diagnostic.code, int) else diagnostic.code
    return f"{location} - error {rule}: {diagnostic.message}\n  {quote}"
