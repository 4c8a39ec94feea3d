"""The fork server: an interpreter that preloads modules, and forks one confined process for each request.

It never receives a script, a secret or a database handle. Each forked process talks to the server on its own socket.
A request is a frame of JSON: `{"fork": entry}`, which carries that socket, or `{"reap": pid}`.
"""

import gc
import importlib
import json
import os
import posix
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from swarmlet.core.subprocess_main import FRAME_LENGTH
from swarmlet.sandbox.confinement import Confinement, Policy, compile_policy, get_interpreter_paths
from swarmlet.sandbox.python.runtime import pipe
from swarmlet.sandbox.python.runtime.clock import install_clock
from swarmlet.sandbox.python.runtime.event_loop import install_deterministic_order
from swarmlet.sandbox.python.runtime.failures import USER_FILE, hide_runtime_frames
from swarmlet.sandbox.python.runtime.file_system import install_file_system
from swarmlet.sandbox.python.runtime.host_access import deny_host_access
from swarmlet.sandbox.python.runtime.imports import restrict_imports
from swarmlet.sandbox.python.runtime.key_material import install_hash_function_checks
from swarmlet.sandbox.python.runtime.randomness import install_randomness
from swarmlet.sandbox.python.runtime.script_module import install_sdk_module

ENTRY_MODULES = {
    "script": "swarmlet.sandbox.python.runtime.execution",
    "extension": "swarmlet.sandbox.python.extension.main",
}
"""Each has `serve(setup)`, which is called in the confined process with the server's first frame."""

# The operator's packages are not preloaded: they may start threads, or seed a generator that all runs would share.
_PRELOADED_MODULES = """
    base64 bisect calendar collections concurrent.futures.thread contextlib copy csv dataclasses decimal difflib
    fnmatch fractions functools glob hashlib heapq hmac html itertools logging math operator queue secrets shlex shutil
    statistics string tempfile textwrap tomllib unicodedata urllib.parse yaml zoneinfo _strptime
"""
_THREAD_STACK_BYTES = 2 << 20
"""A thread's whole stack counts toward the memory limit."""


def _preload_runtime(module_names: list[str], library_paths: list[str]) -> dict[str, Callable[[Any], NoReturn]]:
    """Patch and import everything that a run needs. Returns each entry's `serve` function."""
    importlib.import_module("queue")  # Its timeouts must keep the host's clock.
    install_file_system(library_paths)
    install_clock()
    install_randomness()
    install_hash_function_checks()
    install_sdk_module()
    hide_runtime_frames()
    for name in _PRELOADED_MODULES.split():
        importlib.import_module(name)
    entries = {entry: importlib.import_module(name).serve for entry, name in ENTRY_MODULES.items()}
    install_deterministic_order()
    deny_host_access()
    _warm_up_pydantic()
    importlib.import_module(ENTRY_MODULES["script"]).warm_up()
    restrict_imports(module_names, library_paths)
    threading.stack_size(_THREAD_STACK_BYTES)
    sys.dont_write_bytecode, sys.argv = True, [USER_FILE]
    return entries


def _warm_up_pydantic() -> None:
    """Pydantic imports most of its modules when the first model is defined."""
    import pydantic

    model = pydantic.create_model("Model", values=(list[int], pydantic.Field(default_factory=list)))
    pydantic.TypeAdapter(model).validate_json("{}")
    model.model_json_schema()


def _run_child(descriptor: int, confinement: Confinement, parent_pid: int, serve: Callable[[Any], NoReturn]) -> None:
    os.dup2(descriptor, pipe.DESCRIPTOR)
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for standard_descriptor in range(pipe.DESCRIPTOR):
        os.dup2(null_descriptor, standard_descriptor)
    os.closerange(pipe.DESCRIPTOR + 1, max(descriptor, null_descriptor) + 1)
    confinement.apply(parent_pid)
    serve(json.loads(pipe.receive()))


def _reap_child(pid: int) -> dict[str, int]:
    posix.kill(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"status": os.waitstatus_to_exitcode(status), "peakBytes": peak_bytes}


def _receive_request(control: socket.socket) -> tuple[Any, list[int]]:
    header, descriptors, _, _ = socket.recv_fds(control, FRAME_LENGTH.size, 1)
    if not header:
        sys.exit()
    return json.loads(control.recv(FRAME_LENGTH.unpack(header)[0], socket.MSG_WAITALL)), descriptors


def _send_reply(control: socket.socket, reply: object) -> None:
    frame = json.dumps(reply).encode()
    control.sendall(FRAME_LENGTH.pack(len(frame)) + frame)


def main() -> None:
    control, own_pid = socket.socket(fileno=0), os.getpid()
    packages, _ = _receive_request(control)
    confinement = compile_policy(Policy(read_paths=[*get_interpreter_paths(), *packages["paths"]]))
    entries = _preload_runtime(packages["moduleNames"], [*get_interpreter_paths()[:2], *packages["paths"]])
    gc.collect()
    gc.freeze()  # A collection in a forked process would otherwise copy every page.
    _send_reply(control, {})
    while True:
        request, descriptors = _receive_request(control)
        if "reap" in request:
            _send_reply(control, _reap_child(request["reap"]))
            continue
        try:
            if (pid := posix.fork()) == 0:
                try:
                    _run_child(descriptors[0], confinement, own_pid, entries[request["fork"]])
                finally:
                    os._exit(1)
            _send_reply(control, {"pid": pid})
        except OSError as error:
            _send_reply(control, {"error": str(error)})
        os.close(descriptors[0])


if __name__ == "__main__":
    main()
