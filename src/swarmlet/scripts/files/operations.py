"""The operations behind `ctx.fs`, `stdlib.grep` and `stdlib.glob`. Only the shell uses those named `ctx.sh.*`."""

import asyncio
import base64
import codecs
import posixpath
from collections.abc import Callable
from typing import Any

import orjson
from pydantic import Base64Bytes, Field
from pydantic_core import SchemaError

from swarmlet.core import clock
from swarmlet.core.chunked_copy import iter_slices, join_bytes, join_text
from swarmlet.core.context import CallContext
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Operation, QuotaCharge, SideEffects, operation
from swarmlet.core.subprocess_pool import (
    FrameTooLargeError,
    SubprocessExitedError,
    SubprocessPool,
    build_module_command,
)
from swarmlet.scripts.files import paths, patterns
from swarmlet.scripts.files import tree as files_tree
from swarmlet.scripts.files.paths import DRIVE_ROOT, FileError, PathNotFoundError
from swarmlet.scripts.files.service import bind_result, open_file_system
from swarmlet.scripts.files.tree import Tree
from swarmlet.scripts.files.volumes import MAX_CONTENT_BYTES, Node, create_directory_node
from swarmlet.scripts.journal.pending_write import RedoHandler


class PathArguments(Arguments):
    path: str
    """Absolute, or relative to `/afs`."""


class ReadArguments(PathArguments):
    exact: bool = False
    """Return a file that is not valid UTF-8 as `base64`. Otherwise invalid bytes are replaced with U+FFFD."""


class FileContent(Result):
    text: str | None = None
    base64: str | None = None


# `Tree.read_file` has already redacted the content, except what the run itself wrote to scratch.
@operation(
    "GET /api/files/content",
    name="read_file",
    topic="files",
    access=Access.READ,
    runtime="ctx.fs.readFile",
    returns_secrets=True,
)
async def read_file(call: CallContext, args: ReadArguments) -> FileContent:
    """Read a file on the drive, with its secrets redacted."""
    async with open_file_system(call) as files:
        path = files.resolve_path(args.path)
        content = await files.run_read(path, lambda tree: tree.read_file(path))
    mark_request_size(len(content))
    return await run_request_work(lambda: _build_file_content(content, is_exact=args.exact))


def _build_file_content(content: bytes, *, is_exact: bool) -> FileContent:
    try:
        chunks = codecs.iterdecode(iter_slices(content), "utf-8", "strict" if is_exact else "replace")
        return FileContent(text=join_text(chunks))
    except UnicodeDecodeError:
        return FileContent(base64=base64.b64encode(content).decode())


class FileEntry(Result):
    name: str
    is_file: bool
    is_directory: bool
    is_symbolic_link: bool
    size: int
    mode: int
    mtime: str

    @classmethod
    def from_node(cls, name: str, node: Node) -> FileEntry:
        return cls(
            name=name,
            is_file=node.kind == "file",
            is_directory=node.kind == "directory",
            is_symbolic_link=node.kind == "link",
            size=node.size,
            mode=node.mode,
            mtime=clock.format_epoch_ms(node.mtime),
        )


class ListArguments(PathArguments):
    path: str = DRIVE_ROOT


class Listing(Result):
    entries: list[FileEntry]
    """Sorted by name."""


@operation("GET /api/files", name="list_files", topic="files", access=Access.READ, runtime="ctx.fs.readdir")
async def list_files(call: CallContext, args: ListArguments) -> Listing:
    """List a directory on the drive. `/afs/private` is the caller's; the operator selects one with `X-Agent-ID`."""
    async with open_file_system(call) as files:
        children = await files.list_children(files.resolve_path(args.path))
    return Listing(entries=[FileEntry.from_node(name, node) for name, node in children.items()])


class StatArguments(PathArguments):
    follow: bool = True
    """Whether to follow a symbolic link in the last path component."""


class Stat(Result):
    entry: FileEntry
    path: str
    """The absolute path, with symbolic links resolved."""


@operation(name="stat_file", topic="files", access=Access.READ, runtime="ctx.fs.stat")
async def stat_file(call: CallContext, args: StatArguments) -> Stat:
    async with open_file_system(call) as files:
        path = files.resolve_path(args.path)
        entry = await files.run_read(path, lambda tree: tree.get_entry(path, follow=args.follow))
    return Stat(entry=FileEntry.from_node(posixpath.basename(path), entry.node), path=entry.path)


class ExistsResult(Result):
    exists: bool


@operation(name="file_exists", topic="files", access=Access.READ, runtime="ctx.fs.exists")
async def file_exists(call: CallContext, args: PathArguments) -> ExistsResult:
    """Return whether `path` exists. `EIO` and `EACCES` from the drive are raised."""
    async with open_file_system(call) as files:
        try:
            path = files.resolve_path(args.path)
            await files.run_read(path, lambda tree: tree.get_entry(path))
        except FileError as error:
            if error.code in ("EIO", "EACCES"):
                raise
            return ExistsResult(exists=False)
    return ExistsResult(exists=True)


@operation(name="read_link", topic="files", access=Access.READ, runtime="ctx.sh.readlink")
async def read_link(call: CallContext, args: PathArguments) -> FileContent:
    async with open_file_system(call) as files:
        path = files.resolve_path(args.path)
        return FileContent(text=await files.run_read(path, lambda tree: tree.read_link(path)))


MAX_MATCHES = 100_000
_GREP_TIMEOUT_SECONDS = 20


class GrepPool(SubprocessPool):
    def __init__(self) -> None:
        super().__init__(build_module_command("swarmlet.scripts.files.grep_main"), size=2)


class SearchArguments(Arguments):
    pattern: str = Field(max_length=paths.MAX_PATH_LENGTH)
    cwd: str = "."


class GrepMatch(Result):
    path: str
    line: int
    text: str


class Matches(Result):
    matches: list[GrepMatch]


def _is_visible(path: str) -> bool:
    return not posixpath.basename(path).startswith(".")


@operation(name="grep", topic="files", access=Access.READ, runtime="ctx.stdlib.grep")
async def grep_files(call: CallContext, args: SearchArguments) -> Matches:
    async with open_file_system(call) as files:
        cwd = files.resolve_path(args.cwd)
        root = await files.run_read(cwd, lambda tree: tree.get_entry(cwd))
        entries = await files.collect_entries(root.path, _is_visible)
    base = root.path if root.node.kind == "directory" else posixpath.dirname(root.path)

    def encode_request() -> bytes:
        texts = {
            posixpath.relpath(entry.path, base): files_tree.redact_content(
                call.services.redactor, entry.node, entry.content
            ).decode("utf-8-sig", "replace")
            for entry in entries
            if entry.node.kind == "file" and entry.content and b"\0" not in entry.content
        }
        return orjson.dumps([args.pattern, dict(sorted(texts.items())), MAX_MATCHES + 1])

    too_many_matches = FileError("E2BIG", args.cwd, f"over {MAX_MATCHES:,} lines or 64 MiB match, so narrow the search")
    try:
        response = orjson.loads(
            await call.services.grep_pool.send_request(
                await asyncio.to_thread(encode_request), timeout_seconds=_GREP_TIMEOUT_SECONDS
            )
        )
    except TimeoutError:
        raise FileError("ETIMEDOUT", args.cwd, f"the search timed out after {_GREP_TIMEOUT_SECONDS} s") from None
    except SubprocessExitedError as error:
        raise FileError("EIO", args.cwd, f"the search process {error}") from None
    except FrameTooLargeError:
        raise too_many_matches from None
    if "error" in response:
        raise FileError("EINVAL", args.pattern, f"not a regular expression: {response['error']}")
    if len(response["matches"]) > MAX_MATCHES:
        raise too_many_matches
    return Matches.model_validate(response)


class Paths(Result):
    paths: list[str]


@operation(name="glob", topic="files", access=Access.READ, runtime="ctx.stdlib.glob")
async def glob_files(call: CallContext, args: SearchArguments) -> Paths:
    # The search starts at the pattern's literal directory prefix.
    prefix = args.pattern[: patterns.WILDCARD.split(args.pattern)[0].rfind("/") + 1]
    suffix = args.pattern.removeprefix(prefix)
    try:
        matches = patterns.compile_pattern(patterns.translate_glob(suffix))
    except SchemaError as error:
        raise FileError("EINVAL", args.pattern, f"not a glob: {patterns.format_pattern_error(error)}") from None
    includes_hidden = any(f"{separator}." in f"/{suffix}" for separator in "/{,")
    async with open_file_system(call) as files:
        start = files.resolve_path(posixpath.join(args.cwd, prefix))
        root = await files.run_read(start, lambda tree: tree.resolve_links(start))
        prefix_length = len(root.rstrip("/")) + 1

        def is_included(path: str) -> bool:
            return (includes_hidden or _is_visible(path)) and (
                "**" in suffix or path.count("/", prefix_length) <= suffix.count("/")
            )

        entries = await files.collect_entries(root, is_included, include_content=False)
    # Redact before matching, or repeated patterns could extract a secret from a file name.
    names = call.services.redactor.redact_value(
        [entry.path[prefix_length:] for entry in entries[1:] if entry.node.kind == "file"]
    )
    return Paths(paths=await asyncio.to_thread(lambda: sorted(prefix + name for name in names if matches(name))))


_YEAR_10000_MS = 253_402_300_800_000


def _declare_write_operation(
    *, name: str, runtime: str, **options: Any
) -> Callable[[Callable[..., object]], Operation]:
    """Declare a file operation that counts as a write only if its `path` is on the drive."""
    return operation(
        name=name,
        topic="files",
        access=Access.WRITE,
        side_effects=SideEffects.DATABASE,
        runtime=runtime,
        writes_if=lambda args: paths.is_on_drive(args.path),
        **options,
    )


async def _write_at_path(call: CallContext, script_path: str, function: Callable[[Tree, str], None]) -> Result:
    async with open_file_system(call) as files:
        path = files.resolve_path(script_path)
        return await files.run_write(path, bind_result(Result(), lambda tree: function(tree, path)))


class WriteArguments(PathArguments):
    text: str = ""
    base64: Base64Bytes = b""
    """Replaces `text` for bytes that are not UTF-8."""

    def get_content(self) -> bytes:
        return self.base64 or join_bytes(chunk.encode() for chunk in iter_slices(self.text))


@_declare_write_operation(name="write_file", runtime="ctx.fs.writeFile", unchecked_arguments=["text", "base64"])
async def write_file(call: CallContext, args: WriteArguments) -> Result:
    return await _write_at_path(call, args.path, lambda tree, path: tree.write_file(path, args.get_content()))


@_declare_write_operation(name="append_to_file", runtime="ctx.fs.appendFile", unchecked_arguments=["text", "base64"])
async def append_to_file(call: CallContext, args: WriteArguments) -> Result:
    return await _write_at_path(call, args.path, lambda tree, path: tree.append_to_file(path, args.get_content()))


class TruncateResult(Result):
    postponed: bool


@_declare_write_operation(name="truncate_file", runtime="ctx.sh.truncate", quota=None)
async def truncate_file(call: CallContext, args: PathArguments) -> TruncateResult:
    """Truncate a file for `>`. Postponed if it has a secret, since the write that follows may be rejected."""

    def truncate_or_postpone(tree: Tree) -> TruncateResult:
        if not (postponed := tree.contains_secret(path)):
            tree.write_file(path, b"")
        return TruncateResult(postponed=postponed)

    async with open_file_system(call) as files:
        path = files.resolve_path(args.path)
        return await files.run_write(path, truncate_or_postpone)


class RecursiveArguments(PathArguments):
    recursive: bool = False


@_declare_write_operation(name="make_directory", runtime="ctx.fs.mkdir")
async def make_directory(call: CallContext, args: RecursiveArguments) -> Result:
    if args.recursive:
        return await _write_at_path(call, args.path, Tree.make_directories)
    return await _write_at_path(call, args.path, lambda tree, path: tree.create_entry(path, create_directory_node()))


class RemoveArguments(RecursiveArguments):
    force: bool = False


@_declare_write_operation(name="remove_file", runtime="ctx.fs.rm", argument_policy=ArgumentPolicy.UNCHECKED)
async def remove_file(call: CallContext, args: RemoveArguments) -> Result:
    try:
        return await _write_at_path(
            call, args.path, lambda tree, path: tree.remove_entry(path, recursive=args.recursive)
        )
    except PathNotFoundError:
        if args.force:
            return Result()
        raise


class MoveArguments(Arguments):
    source: str
    path: str

    def is_write(self) -> bool:
        return paths.is_on_drive(self.source) or paths.is_on_drive(self.path)


class CopyArguments(MoveArguments):
    recursive: bool = False


@_declare_write_operation(
    name="copy_file",
    runtime="ctx.fs.cp",
    unchecked_arguments=["source"],
    quota=QuotaCharge(extra_bytes=MAX_CONTENT_BYTES),
)
async def copy_file(call: CallContext, args: CopyArguments) -> Result:
    async with open_file_system(call) as files:
        source, target = files.resolve_path(args.source), files.resolve_path(args.path)
        return await files.copy_path(source, target, recursive=args.recursive, result=Result())


@operation(
    name="move_file",
    topic="files",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["source"],
    quota=None,
    runtime="ctx.fs.mv",
    writes_if=MoveArguments.is_write,
)
async def move_file(call: CallContext, args: MoveArguments) -> Result:
    async with open_file_system(call) as files:
        return await files.move_path(files.resolve_path(args.source), files.resolve_path(args.path), result=Result())


async def _redo_scratch_move(call: CallContext, state: dict[str, Any]) -> None:
    async with open_file_system(call) as files:
        await files.redo_scratch_move(**state)


move_redo_handler = RedoHandler(move_file, _redo_scratch_move)


class CreateArguments(PathArguments):
    mode: int = Field(ge=0, le=0o7777)
    directory: bool = False


@_declare_write_operation(name="create_file", runtime="ctx.sh.create")
async def create_file(call: CallContext, args: CreateArguments) -> Result:
    node = create_directory_node(args.mode) if args.directory else Node("file", mode=args.mode, redacts_secrets=False)
    return await _write_at_path(call, args.path, lambda tree, path: tree.create_entry(path, node))


class LinkArguments(PathArguments):
    target: str = Field(min_length=1, max_length=paths.MAX_PATH_LENGTH)


@_declare_write_operation(name="make_link", runtime="ctx.sh.symlink")
async def make_link(call: CallContext, args: LinkArguments) -> Result:
    target = args.target.encode()
    node = Node("link", len(target), 0o777, redacts_secrets=False)
    return await _write_at_path(call, args.path, lambda tree, path: tree.create_entry(path, node, target, parents=True))


class TouchArguments(PathArguments):
    mode: int | None = Field(None, ge=0, le=0o7777)
    mtime: int | None = Field(None, ge=0, lt=_YEAR_10000_MS)


@_declare_write_operation(name="touch_file", runtime="ctx.sh.touch", quota=None)
async def touch_file(call: CallContext, args: TouchArguments) -> Result:
    return await _write_at_path(call, args.path, lambda tree, path: tree.update_metadata(path, args.mode, args.mtime))
