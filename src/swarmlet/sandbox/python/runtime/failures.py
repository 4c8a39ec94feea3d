"""Converts an exception to the server's `Thrown`, with only the script's own frames."""

import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

import orjson

from swarmlet.sandbox import protocol
from swarmlet.sandbox.models import MODULE_FILE_PREFIX
from swarmlet.sandbox.python.runtime.errors import ERROR_CLASSES

USER_FILE = "user-script.py"
_RUNTIME_DIRECTORY = str(Path(__file__).parents[1])
_MAX_MESSAGE_LENGTH = 8000
_MAX_FRAMES = 50
_MAX_CAUSES = 8

type Instruction = tuple[CodeType, int]
"""A code object and a bytecode offset in it."""


def is_user_file(file: str | None) -> bool:
    """Return whether `file` is the script or a module that it imports."""
    return file is not None and (file == USER_FILE or file.startswith(MODULE_FILE_PREFIX))


@dataclass(frozen=True, slots=True)
class Location:
    file: str
    line: int
    column: int
    function: str | None = None

    @classmethod
    def from_instruction(cls, code: CodeType, offset: int) -> Self:
        line, _, byte_offset, _ = next(islice(code.co_positions(), max(offset, 0) // 2, None))
        line = line or code.co_firstlineno
        prefix = linecache.getline(code.co_filename, line).encode()[: byte_offset or 0]
        return cls(code.co_filename, line, len(prefix.decode(errors="ignore")) + 1, code.co_name)

    def __str__(self) -> str:
        position = f"{self.file}:{self.line}:{self.column}"
        return f"    at {self.function} ({position})" if self.function else f"    at {position}"


class RunError(Exception):
    """A failure that the runtime detects, reported under `name`."""

    def __init__(self, name: str, message: str, site: Instruction | None = None, kind: str = "eval_error") -> None:
        super().__init__(message)
        self.name, self.site, self.kind = name, site, kind


def find_call_site() -> Instruction | None:
    """Return the innermost instruction of the script that is on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code, frame.f_lasti) if frame else None


def is_runtime_frame(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_RUNTIME_DIRECTORY)


def encode_failure(error: BaseException) -> bytes:
    """Return the body of the FAILURE frame for `error`."""
    name, message = _get_name(error), _get_message(error)
    causes = [
        _format_stack(_get_name(cause), _get_message(cause), _find_locations(cause)[:1])
        for cause in islice(_iterate_causes(error), _MAX_CAUSES)
    ]
    stack = _format_stack(name, message, _find_locations(error))
    return orjson.dumps({"kind": _get_kind(error), "name": name, "message": message, "stack": stack, "causes": causes})


def hide_runtime_frames() -> None:
    """Leave the runtime's frames out of the tracebacks that a script formats or logs itself."""
    walk = vars(traceback)["_walk_tb_with_full_positions"]

    def walk_script_frames(first: Any) -> Iterator[Any]:
        return (entry for entry in walk(first) if not is_runtime_frame(entry[0]))

    vars(traceback)["_walk_tb_with_full_positions"] = walk_script_frames


def _get_kind(error: BaseException) -> str:
    match error:
        case RunError():
            return error.kind
        case MemoryError():
            return "oom"
        case ImportError():
            return "import_violation"
    return "eval_error"


def _get_name(error: BaseException) -> str:
    if isinstance(error, RunError):
        return error.name
    # The message of a rejected call has its code, which is more specific than its class.
    return "RuntimeError" if type(error) in ERROR_CLASSES else type(error).__name__


def _get_message(error: BaseException) -> str:
    try:
        text = error.msg if isinstance(error, SyntaxError) and error.filename == USER_FILE else str(error)
        text = "\n".join([text, *getattr(error, "__notes__", ())])
    except Exception:
        text = "<exception str() failed>"
    half = _MAX_MESSAGE_LENGTH // 2
    return protocol.encode_text(f"{text[:half]} … {text[-half:]}" if len(text) > _MAX_MESSAGE_LENGTH else text).decode()


def _find_locations(error: BaseException) -> list[Location]:
    """Return the script's frames, the innermost first."""
    if isinstance(error, SyntaxError) and error.filename == USER_FILE:
        return [Location(USER_FILE, error.lineno or 1, max(error.offset or 1, 1))]
    instructions = [error.site] if isinstance(error, RunError) and error.site else []
    entry = error.__traceback__
    while entry:
        if is_user_file(entry.tb_frame.f_code.co_filename):
            instructions.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return [Location.from_instruction(*instruction) for instruction in instructions[::-1][:_MAX_FRAMES]]


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the members of an exception group, or else the chain of causes. A cyclic chain is endless."""
    chained = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [chained]):
        yield cause
        yield from _iterate_causes(cause)


def _format_stack(name: str, message: str, locations: Sequence[Location]) -> str:
    return "\n".join([f"{name}: {message}", *map(str, locations)])
