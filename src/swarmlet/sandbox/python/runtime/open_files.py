"""The file objects that `open` returns for the script's file system.

A file is read whole when it is opened, and written when it is flushed or closed. Opening it with "w" does not truncate
it on the server, so the server can still reject content that would replace a secret with its mask.
"""

import base64
import errno
import io
import itertools
import os
import sys
import traceback
import weakref
from collections.abc import Buffer, Iterable
from typing import Any

from swarmlet.sandbox.python.runtime import calls
from swarmlet.sandbox.python.runtime.errors import FileError, SwarmError
from swarmlet.sandbox.python.runtime.failures import is_runtime_frame

_FIRST_DESCRIPTOR = 1 << 20
"""Above every real descriptor."""

_descriptors = itertools.count(_FIRST_DESCRIPTOR)
open_files: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()


def create_os_error(code: int, path: object) -> OSError:
    return OSError(code, os.strerror(code), path)


def call_file_method(method: str, path: str, **arguments: Any) -> Any:
    """Call `ctx.<method>` and return its reply. Raises the OSError that matches a rejection."""
    try:
        return calls.call_blocking(f"ctx.{method}", {"path": path, **arguments})
    except SwarmError as error:
        if not isinstance(error, FileError):
            raise PermissionError(errno.EACCES, str(error), path) from None
        code, reason = getattr(errno, error.code), str(error).partition(": ")[2].rpartition(", '")[0]
        standard_reason = os.strerror(code)
        raise OSError(code, standard_reason if reason == standard_reason.lower() else reason, path) from None


def _read_content(path: str) -> bytes:
    reply = call_file_method("fs.readFile", path, exact=True)
    return base64.b64decode(reply["base64"]) if reply.get("base64") else str(reply["text"]).encode()


def _encode_content(content: bytes) -> dict[str, str]:
    try:
        return {"text": content.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


def _has_interrupted_runtime() -> bool:
    """Return whether the current finalizer was triggered within the runtime, which cannot then wait for the server."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return is_runtime_frame(next(frame for frame in frames if frame.f_code.co_filename != __file__))


class OpenFile(io.BytesIO):
    _saved_size: int | None = 0
    """How much of the buffer's start the server has. None if the server's file must be replaced."""
    _skipped_size = 0
    """The size of the content that precedes the buffer. A file that is opened only to append is not read."""
    _needs_creation = _is_finalizing = False
    is_unlinked = False
    """If True, no path refers to the file, and it is never saved."""

    def __init__(self, path: str, flags: int) -> None:
        """`flags` are those of `os.open`."""
        self.name: Any = path
        self.path, self._descriptor = path, next(_descriptors)
        access = flags & os.O_ACCMODE
        self._is_readable, self._is_writable = access != os.O_WRONLY, access != os.O_RDONLY
        self._is_appending = bool(flags & os.O_APPEND)
        vars(self)["mode"] = "rb+" if access == os.O_RDWR else "ab" if self._is_appending else "wb" if access else "rb"
        if path == os.devnull:
            self.is_unlinked = True
        elif flags & os.O_EXCL:
            call_file_method("sh.create", path, mode=0o644)
        elif flags & os.O_TRUNC:
            self._saved_size = None
        else:
            try:
                if self._is_appending and not self._is_readable:
                    self._skipped_size = call_file_method("fs.stat", path)["entry"]["size"]
                else:
                    self._load_content()
            except FileNotFoundError:
                if not flags & os.O_CREAT:
                    raise
                self._needs_creation = True
            self.seek(0, os.SEEK_END if self._is_appending else os.SEEK_SET)
        open_files[self._descriptor] = self

    @property
    def raw(self) -> OpenFile:
        return self

    @property
    def is_unsaved(self) -> bool:
        """Whether the server has yet to create or truncate the file."""
        return self._needs_creation or self._saved_size is None

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return self._is_readable

    def writable(self) -> bool:
        return self._is_writable

    def tell(self) -> int:
        return self._skipped_size + super().tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_SET and offset > 0:
            offset = max(offset - self._skipped_size, 0)
        return self._skipped_size + super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        if not self._is_readable:
            raise io.UnsupportedOperation("read")
        return super().read(size)

    def peek(self, size: int = 0, /) -> bytes:
        content = self.read(max(size, io.DEFAULT_BUFFER_SIZE))
        self.seek(-len(content), os.SEEK_CUR)
        return content

    def write(self, data: Buffer, /) -> int:
        if self._is_appending:
            self.seek(0, os.SEEK_END)
        self._prepare_change(self.tell())
        return super().write(data)

    def writelines(self, lines: Iterable[Buffer], /) -> None:
        for line in lines:
            self.write(line)

    def truncate(self, size: int | None = None, /) -> int:
        position = self.tell()
        size = position if size is None else size
        if self._skipped_size and not self.is_unlinked:
            self.flush()
            self._load_content()
        self._prepare_change(size)
        super().seek(0, os.SEEK_END)
        super().write(bytes(max(size - self._get_size(), 0)))  # `BytesIO.truncate` does not extend the buffer.
        self.seek(position)
        return super().truncate(size)

    def flush(self) -> None:
        super().flush()
        if self.is_unlinked or (not self.is_unsaved and self._saved_size == self._get_size()):
            return
        method = "fs.writeFile" if self._saved_size is None else "fs.appendFile"
        content = self.getvalue()[self._saved_size :]
        self._saved_size, self._needs_creation = self._get_size(), False
        if self._is_finalizing:
            # A finalizer cannot raise. If this call is rejected, the run fails.
            call = calls.start_call(f"ctx.{method}", {"path": self.path, **_encode_content(content)})
            if calls.transport and not _has_interrupted_runtime():
                calls.transport.wait_for_call(call)
        else:
            call_file_method(method, self.path, **_encode_content(content))

    def close(self) -> None:
        if not self.closed:
            try:
                self.flush()
            finally:
                open_files.pop(self._descriptor, None)
                super().close()

    def _dealloc_warn(self, _source: object = None) -> None:
        """`TextIOWrapper` calls this before it closes a file that the script dropped."""
        self._is_finalizing = True

    def __del__(self) -> None:
        self._is_finalizing = True
        self.close()

    def _load_content(self) -> None:
        super().__init__(content := _read_content(self.path))
        self._saved_size, self._skipped_size = len(content), 0

    def _get_size(self) -> int:
        with self.getbuffer() as view:
            return view.nbytes

    def _prepare_change(self, offset: int) -> None:
        if not self._is_writable:
            raise io.UnsupportedOperation("write")
        if offset < (self._saved_size or 0):
            self._saved_size = None


def wrap_as_text(file: OpenFile, mode: str, **options: Any) -> io.TextIOWrapper:
    # `file` is the only buffer, so that it always has everything that was written.
    wrapper = io.TextIOWrapper(file, write_through=True, **options)
    vars(wrapper)["mode"] = mode
    return wrapper


def save_open_files() -> None:
    """Submit the writes of the files that the script has not closed."""
    for file in list(open_files.values()):
        file._dealloc_warn()
        file.flush()
