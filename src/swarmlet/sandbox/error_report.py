"""Parses a guest's failure, and formats the report that an agent reads."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, takewhile

from pydantic import TypeAdapter, ValidationError

from swarmlet.core import json_codec
from swarmlet.core.absent_features import find_feature_of_method
from swarmlet.core.errors import InvalidError, format_suggestion
from swarmlet.sandbox.models import SandboxJob, ScriptFailure, UserFrame
from swarmlet.sandbox.protocol import ProtocolError

MAX_FAILURE_BYTES = 1 << 20
MAX_LINE_WIDTH = 160
CONTEXT_LINE_COUNT = 2
LOG_LINE_COUNT = 5
MAX_FRAMES = 5

_GUEST_FAILURE_KINDS = ("eval_error", "import_violation", "timeout", "oom")
_FAILURE_ADAPTER = TypeAdapter(ScriptFailure)
_FRAME_PATTERN = re.compile(r" {4}at (?:.* \()?(user-script\.(?:ts|py)|script:.{1,220}):(\d{1,9}):(\d{1,9})\)?")
_DURABLE_ONLY_HINT = "Only a durable run has ctx.step and ctx.run. Start this script with launch-script-run."
_ENTRY_PATTERNS = {
    "typescript": re.compile(r"^export default ", re.M),
    "python": re.compile(r"^(async )?def main\(", re.M),
}
_CTX_MEMBERS = {"swarm", "stdlib", "logger"}


def parse_failure(body: bytes) -> ScriptFailure:
    """Parse a FAILURE frame. The guest may not report an infrastructure failure, which would retry the run."""
    with suppress(InvalidError, ValidationError):
        failure = _FAILURE_ADAPTER.validate_python(json_codec.parse_json(body[:MAX_FAILURE_BYTES]))
        if failure.kind in _GUEST_FAILURE_KINDS and not (failure.frames or failure.report):
            return failure
    raise ProtocolError("a malformed failure")


def add_report(
    failure: ScriptFailure, job: SandboxJob, methods: Collection[str], stdout: str, stderr: str
) -> ScriptFailure:
    frames = _parse_frames(failure.stack)
    source = _get_file_source(job, frames[0].file) if frames else ""
    lines = re.split(r"\r\n|\r|\n", source.removeprefix("\ufeff"))
    has_location = frames and 1 <= frames[0].line <= len(lines)
    get_hint = _get_python_hint if job.language == "python" else _get_typescript_hint
    line = lines[frames[0].line - 1] if has_location else ""
    hint = _get_language_hint(failure, job) or _get_namespace_hint(line) or get_hint(failure, job, methods, line)
    sections = [
        "\n".join([f"{failure.name}: {failure.message}", *_format_frames(frames)]),
        _format_code_frame(lines, frames[0]) if has_location else "",
        "\n".join(f"Caused by: {_format_cause(cause)}" for cause in failure.causes),
        _format_log_tail("stdout", stdout),
        _format_log_tail("stderr", stderr),
        f"Hint: {hint}" if hint else "",
    ]
    report = "\n\n".join(filter(None, sections))
    return replace(failure, frames=frames, report=report)


def _get_file_source(job: SandboxJob, file: str) -> str:
    modules = job.modules["modules"] if job.modules else []
    return next((module["source"] for module in modules if module["file"] == file), job.source)


def _parse_frames(stack: str) -> list[UserFrame]:
    """Parse from the last line up, because the message above the frames may quote another stack."""
    matches = takewhile(bool, map(_FRAME_PATTERN.fullmatch, reversed(stack.split("\n"))))
    return [UserFrame(match[1], int(match[2]), int(match[3]), match[0].strip()) for match in matches if match][::-1]


def _format_frames(frames: list[UserFrame]) -> list[str]:
    return [f"    {frame.raw}" for frame, _ in groupby(frames)][:MAX_FRAMES]


def _format_cause(stack: str) -> str:
    """Return the message and the first frame of `stack`."""
    lines = stack.split("\n")
    extra_frame_count = max(len(_parse_frames(stack)) - 1, 0)
    return "\n".join(lines[: len(lines) - extra_frame_count])


def _format_code_frame(lines: list[str], frame: UserFrame) -> str:
    first, last = max(frame.line - CONTEXT_LINE_COUNT, 1), min(frame.line + CONTEXT_LINE_COUNT, len(lines))
    left = frame.column - MAX_LINE_WIDTH // 2 if frame.column > MAX_LINE_WIDTH else 0
    width, output_lines = len(str(last)), []
    for number in range(first, last + 1):
        text = lines[number - 1][left : left + MAX_LINE_WIDTH].replace("\t", " ")
        output_lines.append(f"{'>' if number == frame.line else ' '} {number:{width}} | {text}".rstrip())
        if number == frame.line:
            output_lines.append(f"  {'':{width}} | {'^':>{max(frame.column - left, 1)}}")
    return "\n".join(output_lines)


def _format_log_tail(stream: str, log: str) -> str:
    if not log:
        return ""
    last = log.rstrip("\n").rsplit("\n", LOG_LINE_COUNT)[-LOG_LINE_COUNT:]
    output_lines = (line if len(line) <= MAX_LINE_WIDTH else f"{line[:MAX_LINE_WIDTH]}…" for line in last)
    return "\n  ".join([f"Last lines of {stream}:", *output_lines])


def _get_language_hint(failure: ScriptFailure, job: SandboxJob) -> str | None:
    if failure.name == "SyntaxError":
        for language, entry in _ENTRY_PATTERNS.items():
            if language != job.language and entry.search(job.source):
                return f'This looks like {language}, and was run as {job.language}. Pass language: "{language}".'
    return None


def _get_namespace_hint(line: str) -> str | None:
    """Return the absent feature of a call such as `ctx.sheets.get`, agent-swarm's alias of `ctx.swarm.sheets_get`."""
    call = re.search(r"\bctx\.(\w+)\.(\w+)\(", line)
    feature = call and find_feature_of_method(f"{call[1]}_{call[2]}")
    return feature.message if feature else None


def _format_unknown_method_hint(name: str, methods: Collection[str]) -> str:
    return f"ctx.swarm has no such method.{format_suggestion(name, methods)} script-query-types lists them."


def _get_python_hint(failure: ScriptFailure, job: SandboxJob, methods: Collection[str], line: str) -> str | None:
    text = f"{failure.name}: {failure.message}"
    if missing := re.match(r"AttributeError: '(\w+)' object has no attribute '(\w+)'", text):
        if missing[1] == "Swarm":
            return _format_unknown_method_hint(missing[2], methods)
        if missing[1] in ("Connections", "Client"):
            return "You have no such connection or operation. script-connections lists them."
        if missing[1] == "Context" and missing[2] in ("step", "run"):
            return _DURABLE_ONLY_HINT
        if missing[1] == "dict" and missing[2] in _CTX_MEMBERS:
            return "The entry takes args first and ctx second: async def main(args, ctx)."
        if missing[1] == "dict":
            return f'Results are dicts, and so is `args` unless it is a dataclass. Write ["{missing[2]}"].'
    if text.startswith("KeyError") and failure.message.strip("'") in ("data", "success") and "[" in line:
        return "In Python a call returns the data itself, and raises RuntimeError if it fails."
    if failure.name == "TypeError" and re.search(r"'(coroutine|Call)'", failure.message):
        return "An `await` is missing. To index a result, write (await ctx.swarm.kv_get(key=key))[...]."
    if failure.name == "ModuleNotFoundError":
        return (
            "A script may import the standard library, pydantic, yaml, and the packages in SWARMLET_PYTHON_PACKAGES. "
            "For HTTP, use ctx.stdlib.fetch."
        )
    if re.match(r"PermissionError: \[Errno \d+\] (Operation not permitted|Permission denied)", text):
        return "A script runs in a sandbox, and reaches the outside only through `ctx` and `open`."
    if failure.name == "UnawaitedFailure":
        return "This call failed, and the script never awaited it. Await it within `try` to handle the error."
    return None


def _get_typescript_hint(failure: ScriptFailure, job: SandboxJob, methods: Collection[str], line: str) -> str | None:
    text = f"{failure.name}: {failure.message}"
    if job.source.lstrip("\ufeff \r\n").startswith("```"):
        return "The source starts with a Markdown code fence. Send only the code within it."
    if re.match(r"ReferenceError: (require|module|exports) is not", text):
        return 'A script is an ES module. Write `import * as z from "zod"` and `export default`.'
    if missing := re.match(r"TypeError: (?:\w+\.)?swarm\??\.(\w+) is not a function", text):
        return _format_unknown_method_hint(missing[1], methods)
    if unset := re.match(r"TypeError: Cannot (?:read .* undefined \(reading|destructure property) '(\w+)'", text):
        if failure.arity == 1 and (unset[1] in methods or unset[1] in _CTX_MEMBERS or "ctx." in line):
            return "The entry takes args first and ctx second: export default async function (args, ctx)."
        if not job.durable and re.search(rf"\b(step|run)!?\.{unset[1]}\b", line):
            return _DURABLE_ONLY_HINT
        if job.args is None and re.search(rf"\bargs\.{unset[1]}\b|'args'", f"{line} {text}"):
            return "This run has no args, so `args` is undefined. Pass `args`, or write `args?.name`."
    if text.startswith("RangeError: Maximum call stack"):
        return "The script exceeded the maximum call depth. Check for infinite recursion."
    if re.match(r"ReferenceError: (Deno|Bun|WebSocket|Worker|window|localStorage) is not", text):
        return "A script runs in a sandbox, and reaches the outside only through `ctx` and `fetch`."
    if re.match(r"TypeError: Cannot (assign to read only|add|redefine|define) property", text):
        return "Built-ins and imported modules are frozen. Wrap them instead of patching them."
    if failure.name == "UnreadFailure":
        return "This call failed, and the script never checked its result. Check `success` to handle the error."
    return None
