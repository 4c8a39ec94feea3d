"""The entry point of a process that runs one script."""

import annotationlib
import ast
import asyncio
import inspect
import json
import posix
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from swarmlet.sandbox.models import ModuleGraph
from swarmlet.sandbox.protocol import SEPARATOR, FromGuest, ToGuest
from swarmlet.sandbox.python.runtime import (
    arguments,
    calls,
    identity_hashes,
    legacy_semantics,
    pipe,
    script_module,
    shared_modules,
)
from swarmlet.sandbox.python.runtime.calls import Call
from swarmlet.sandbox.python.runtime.clock import clock, pin_clock
from swarmlet.sandbox.python.runtime.connection import Connection
from swarmlet.sandbox.python.runtime.context import Context, Run, Steps
from swarmlet.sandbox.python.runtime.errors import SwarmError
from swarmlet.sandbox.python.runtime.event_loop import install_event_loop, list_unobserved_tasks, unobserved_futures
from swarmlet.sandbox.python.runtime.failures import USER_FILE, RunError, encode_failure
from swarmlet.sandbox.python.runtime.json_codec import encode_payload
from swarmlet.sandbox.python.runtime.open_files import save_open_files
from swarmlet.sandbox.python.runtime.output import flush_output, install_output
from swarmlet.sandbox.python.runtime.randomness import entropy, seed_randomness
from swarmlet.sandbox.python.runtime.readings import Readings
from swarmlet.sandbox.python.runtime.step_handlers import can_catch_step_failure

_OUT_OF_MEMORY_FAILURE = encode_failure(MemoryError())
_WARM_UP_RUNS = 20
_WARM_UP_FRAME = SEPARATOR.join(
    [
        ToGuest.RUN,
        b'{"config":{"agentId":""},"caller":null}',
        b'{"seed":"","readings":"","durable":null}',
        b'{"key":1}',
        b'async def main(args, ctx):\n    return {"value": [args["key"], None]}\n',
    ]
)


def warm_up() -> None:
    """Run a script in the fork server, so that each forked process inherits specialized bytecode and filled caches."""
    execution = Execution(frozenset())
    for _ in range(_WARM_UP_RUNS):
        execution.run(_WARM_UP_FRAME)
    calls.transport = clock.readings = None
    entropy.use_host_entropy()


def serve(setup: dict[str, Any]) -> NoReturn:
    """Report that the process is ready, run the script that the server sends, and report its outcome."""
    install_output()
    execution = Execution(frozenset(setup["methods"]))
    # This copies the memory pages that a run writes to, which takes longer than a short script.
    execution.run(_WARM_UP_FRAME)
    pipe.send_final_frame(*execution.run(pipe.exchange(FromGuest.READY)))


class Execution:
    def __init__(self, methods: frozenset[str]) -> None:
        self._methods = methods
        self._connection = calls.transport = Connection()
        self._loop = install_event_loop(self._connection)
        self._abandoned_calls: list[Call] = []
        """Those that were wrapped in a task that nothing waited for."""

    def run(self, frame: bytes) -> tuple[bytes, bytes]:
        """Execute a RUN, DESCRIBE or CHECK frame. Returns the kind and the body of the final frame."""
        try:
            try:
                result = encode_payload(self._evaluate_job(frame), "The result")
            except BaseException:
                self._finish_run(has_failed=True)
                raise
            self._finish_run(has_failed=False)
            self._raise_unhandled_rejection()
        except BaseException as error:
            try:
                return FromGuest.FAILURE, encode_failure(error)
            except MemoryError:
                return FromGuest.FAILURE, _OUT_OF_MEMORY_FAILURE
        return FromGuest.RESULT, result

    def _evaluate_job(self, frame: bytes) -> Any:
        kind, (_, identities, pin_json, args_json, source) = frame[:1], frame[1:].split(SEPARATOR, 4)
        # `os.urandom` follows the seed of the warm-up run.
        pin: dict[str, Any] = json.loads(pin_json) if pin_json else {"seed": posix.urandom(32).hex(), "durable": None}
        self._connection.accepts_calls = kind == ToGuest.RUN
        context_fields = json.loads(identities)
        module = self._load_script(source, pin, context_fields.pop("modules", None))
        if not callable(entry := getattr(module, "main", None)):
            if kind == ToGuest.DESCRIBE and entry is None and shared_modules.has_exports(module):
                return None
            raise RunError("TypeError", "The script must define its entry: async def main(args, ctx).")
        parameters = _list_positional_parameters(entry)
        schema = arguments.find_schema(parameters[0].annotation, vars(module)) if parameters else None
        if kind == ToGuest.DESCRIBE:
            return schema and arguments.build_json_schema(schema)
        raw_args = {} if args_json in (b"", b"null") else json.loads(args_json)
        args = arguments.parse_arguments(schema, raw_args) if schema else raw_args
        if kind == ToGuest.CHECK:
            return None
        ctx = Context(self._methods, **context_fields)
        if durable := pin["durable"]:
            ctx.run, ctx.step = Run(durable["run"], raw_args), Steps(durable["steps"])
        is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        return self._call_entry(entry, [args, ctx][: None if is_variadic else len(parameters)])

    def _load_script(self, encoded_source: bytes, pin: dict[str, Any], graph: ModuleGraph | None) -> ModuleType:
        source = script_module.decode_source(encoded_source)
        seed_randomness(pin["seed"])
        clock.readings = Readings(pin["readings"]) if "readings" in pin else None
        sources = {USER_FILE: source} | {each["file"]: each["source"] for each in (graph["modules"] if graph else ())}
        trees, global_values = dict[str, ast.Module](), dict[str, Any]()
        if "startedAt" in pin:
            pin_clock(pin["startedAt"])
            for file, text in sources.items():
                trees[file] = script_module.parse_source(text)
                identity_hashes.decorate_classes(trees[file])
            global_values[identity_hashes.DECORATOR_NAME] = identity_hashes.use_sequential_hash
            if durable := pin["durable"]:
                self._connection.is_durable = True
                self._connection.can_catch_step_failure = any(map(can_catch_step_failure, trees.values()))
                if durable.get("usesLegacySemantics"):
                    global_values |= legacy_semantics.apply(trees[USER_FILE], pin["seed"])
        codes = {file: script_module.compile_source(text, trees.get(file), file) for file, text in sources.items()}
        self._connection.overlaps_calls = any(map(script_module.imports_asyncio, codes.values()))
        if graph:
            shared_modules.install_importer(graph, codes, global_values)
        return script_module.load_module(codes[USER_FILE], **global_values)

    def _call_entry(self, entry: Callable[..., Any], positional: list[Any]) -> Any:
        try:
            result = entry(*positional)
            return self._run_until_complete(result) if inspect.isawaitable(result) else result
        except SystemExit as exit_request:
            if exit_request.code:
                raise
            return None

    def _run_until_complete(self, awaitable: Any) -> Any:
        """Like `asyncio.run`: the tasks that remain are cancelled, and their `finally` blocks run."""
        loop = self._loop
        try:
            return loop.run_until_complete(awaitable)
        finally:
            if remaining := sorted(asyncio.all_tasks(loop), key=hash):
                coroutines = (task.get_coro() for task in list_unobserved_tasks() if not task.done())
                self._abandoned_calls += [call for call in coroutines if isinstance(call, Call)]
                for task in remaining:
                    task.cancel()
                loop.run_until_complete(asyncio.tasks.gather(*remaining, return_exceptions=True))

    def _finish_run(self, *, has_failed: bool) -> None:
        save_open_files()
        flush_output()
        self._connection.drain(has_failed=has_failed)

    def _raise_unhandled_rejection(self) -> None:
        for call in self._connection.rejected_calls:
            if not call.is_awaited or call in self._abandoned_calls:
                raise RunError("UnawaitedFailure", call.error_message or "", call.site)
        for future in list(unobserved_futures):
            # `_log_traceback` is true until the future's exception has been retrieved.
            if future.done() and future._log_traceback and (error := future.exception()):
                if isinstance(error, SwarmError):
                    sites = {call.error_message: call.site for call in self._connection.rejected_calls}
                    raise RunError("UnawaitedFailure", str(error), sites[str(error)]) if str(error) in sites else error
                if not isinstance(error, asyncio.CancelledError):
                    message = "Task exception was never retrieved"
                    self._loop.call_exception_handler({"message": message, "exception": error})


def _list_positional_parameters(entry: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(entry, annotation_format=annotationlib.Format.FORWARDREF).parameters.values()
    return [parameter for parameter in parameters if parameter.kind <= parameter.VAR_POSITIONAL]
