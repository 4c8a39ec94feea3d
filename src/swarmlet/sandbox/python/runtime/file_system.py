"""Redirects `open` and the file functions of `os` to the script's file system, the one behind `ctx.fs`.

`pathlib`, `shutil`, `glob` and `tempfile` are built on these. Paths of importable code still go to the host, because
libraries read their own data files.
"""

import builtins
import errno
import importlib
import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import wraps
from typing import Any, Self

from swarmlet.sandbox.python.runtime import calls
from swarmlet.sandbox.python.runtime.open_files import (
    OpenFile,
    call_file_method,
    create_os_error,
    open_files,
    wrap_as_text,
)

DRIVE = "/afs"
_FLAGS_BY_MODE = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}

_working_directory = DRIVE
_owned_descriptors: dict[int, OpenFile] = {}
"""The files of `os.open`, which no file object keeps alive."""


def _resolve_path(path: Any) -> str:
    """Return `path` for the server. Files that were opened for writing at or below it are created first."""
    text = os.fsdecode(path)
    resolved = text and (text if _working_directory == DRIVE else posixpath.join(_working_directory, text))
    for file in list(open_files.values()):
        if file.is_unsaved and _make_absolute(resolved) in (own := _make_absolute(file.path), posixpath.dirname(own)):
            file.flush()
    return resolved


def _make_absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(DRIVE, path))


def _list_open_files(path: str) -> list[OpenFile]:
    """Return the open files at or below `path`."""
    prefix = f"{_make_absolute(path)}/"
    return [file for file in list(open_files.values()) if f"{_make_absolute(file.path)}/".startswith(prefix)]


def _get_open_file(descriptor: int) -> OpenFile:
    if descriptor not in open_files:
        raise create_os_error(errno.EBADF, None)
    return open_files[descriptor]


def _open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    kinds = [letter for letter in mode if letter in _FLAGS_BY_MODE]
    if len(kinds) != 1 or not set(mode) <= set("rwxabt+") or len(set(mode)) < len(mode) or {"b", "t"} <= set(mode):
        raise ValueError(f"invalid mode: {mode!r}")
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode doesn't take an encoding, errors or newline argument")
    flags = _FLAGS_BY_MODE[kinds[0]] | (os.O_RDWR if "+" in mode else os.O_RDONLY if "r" in mode else os.O_WRONLY)
    if opener or isinstance(file, int):
        binary_file = _get_open_file(descriptor := opener(file, flags) if opener else file)
        if closefd:
            _owned_descriptors.pop(descriptor, None)
    else:
        binary_file = OpenFile(_resolve_path(file), flags)
        binary_file.name = os.fspath(file)
    if "b" in mode:
        return binary_file
    return wrap_as_text(binary_file, mode, encoding=encoding, errors=errors, newline=newline)


def _open_descriptor(path: Any, flags: int, mode: int = 0o777) -> int:
    file = OpenFile(_resolve_path(path), flags)
    _owned_descriptors[file.fileno()] = file
    return file.fileno()


def _close_descriptor(descriptor: int) -> None:
    file = _get_open_file(descriptor)
    _owned_descriptors.pop(descriptor, None)
    file.close()


def _convert_entry(entry: dict[str, Any], path: str) -> os.stat_result:
    kind = stat.S_IFDIR if entry["isDirectory"] else stat.S_IFLNK if entry["isSymbolicLink"] else stat.S_IFREG
    seconds = datetime.fromisoformat(entry["mtime"]).timestamp()
    times = {f"st_{letter}time": seconds for letter in "amc"}
    times |= {f"{name}_ns": round(seconds * 1000) * 1_000_000 for name in times}
    inode = abs(hash(path))  # `os.path.samefile` compares it.
    fields = (kind | entry["mode"], inode, 0, 1, 0, 0, entry["size"], *[int(seconds)] * 3)
    return os.stat_result(fields, times)


def _stat_path(path: Any, *, dir_fd: None = None, follow_symlinks: bool = True) -> os.stat_result:
    if isinstance(path, int):
        (file := _get_open_file(path)).flush()
        path = file.path
    reply = call_file_method("fs.stat", _resolve_path(path), follow=follow_symlinks)
    return _convert_entry(reply["entry"], reply["path"])


class DirEntry:
    def __init__(self, directory: str, entry: dict[str, Any]) -> None:
        self.name: str = entry["name"]
        self.path, self._entry = posixpath.join(directory, self.name), entry

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_symlink(self) -> bool:
        return bool(self._entry["isSymbolicLink"])

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return posixpath.isdir(self) if follow_symlinks and self.is_symlink() else bool(self._entry["isDirectory"])

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return posixpath.isfile(self) if follow_symlinks and self.is_symlink() else bool(self._entry["isFile"])

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return _stat_path(self.path, follow_symlinks=follow_symlinks)


class DirectoryIterator(Iterator[DirEntry]):
    def __init__(self, path: Any = None) -> None:
        directory = os.fsdecode(path) if path is not None else "."
        entries = call_file_method("fs.readdir", _resolve_path(directory))["entries"]
        self._entries = (DirEntry(directory, entry) for entry in entries)

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()


def _remove_path(path: Any, *, is_directory: bool) -> None:
    if stat.S_ISDIR(_stat_path(path, follow_symlinks=False).st_mode) != is_directory:
        raise create_os_error(errno.ENOTDIR if is_directory else errno.EISDIR, os.fspath(path))
    call_file_method("fs.rm", resolved := _resolve_path(path))
    for file in _list_open_files(resolved):
        file.is_unlinked = True


def _change_directory(path: Any) -> None:
    global _working_directory
    if not stat.S_ISDIR(_stat_path(path).st_mode):
        raise create_os_error(errno.ENOTDIR, os.fspath(path))
    _working_directory = _make_absolute(_resolve_path(path))


def _write_path(method: str, path: Any, **arguments: Any) -> None:
    call_file_method(method, _get_open_file(path).path if isinstance(path, int) else _resolve_path(path), **arguments)


def _set_times(path: Any, times: tuple[float, float] | None = None, *, ns: Any = None, **_: Any) -> None:
    seconds = times[1] if times else ns[1] / 1e9 if ns else datetime.now().timestamp()
    _write_path("sh.touch", path, mtime=round(seconds * 1000))


def _move_path(src: Any, dst: Any) -> None:
    source, target = _make_absolute(_resolve_path(src)), _make_absolute(_resolve_path(dst))
    _write_path("fs.mv", dst, source=_resolve_path(src))
    if source != target:
        for file in _list_open_files(target):
            file.is_unlinked = True
        for file in _list_open_files(source):
            file.path = target + _make_absolute(file.path).removeprefix(source)


def _truncate_path(path: Any, length: int) -> None:
    if isinstance(path, int):
        _get_open_file(path).truncate(length)
        return
    with _open_file(path, "rb+") as file:
        file.truncate(length)


_OS_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "open": _open_descriptor,
    "close": _close_descriptor,
    "read": lambda descriptor, size: _get_open_file(descriptor).read(size),
    "write": lambda descriptor, data: _get_open_file(descriptor).write(data),
    "lseek": lambda descriptor, offset, whence: _get_open_file(descriptor).seek(offset, whence),
    "fsync": lambda descriptor: _get_open_file(descriptor).flush(),
    "stat": _stat_path,
    "fstat": _stat_path,
    "lstat": lambda path, dir_fd=None: _stat_path(path, follow_symlinks=False),
    "access": lambda path, mode, **_: posixpath.exists(path),
    "scandir": DirectoryIterator,
    "listdir": lambda path=None: [entry.name for entry in DirectoryIterator(path)],
    "mkdir": lambda path, mode=0o777: _write_path("fs.mkdir", path),
    "rmdir": lambda path, dir_fd=None: _remove_path(path, is_directory=True),
    "remove": lambda path, dir_fd=None: _remove_path(path, is_directory=False),
    "unlink": lambda path, dir_fd=None: _remove_path(path, is_directory=False),
    "rename": _move_path,
    "replace": _move_path,
    "truncate": _truncate_path,
    "ftruncate": _truncate_path,
    "chmod": lambda path, mode, **_: _write_path("sh.touch", path, mode=stat.S_IMODE(mode)),
    "utime": _set_times,
    "symlink": lambda src, dst, target_is_directory=False: _write_path("sh.symlink", dst, target=os.fsdecode(src)),
    "readlink": lambda path: call_file_method("sh.readlink", _resolve_path(path))["text"],
    "chdir": _change_directory,
    "getcwd": lambda: _working_directory,
}
_KERNEL_ONLY_FUNCTIONS = ("sendfile", "copy_file_range", "listxattr", "getxattr", "setxattr", "chflags", "lchmod")
"""Removed from `os`, so that `shutil` and `pathlib` use their portable code."""


def install_file_system(library_paths: Sequence[str]) -> None:
    """Replace the file functions.

    Paths at or below `library_paths`, real descriptors, and all calls without a transport go to the original functions.
    """
    prefixes = tuple(f"{path}/" for path in library_paths)

    def is_host_target(target: Any) -> bool:
        if isinstance(target, int):
            return target not in open_files
        return target is not None and f"{os.fsdecode(target)}/".startswith(prefixes)

    def redirect(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            target = args[0] if args else kwargs.get("path", kwargs.get("file"))
            return (original if calls.transport is None or is_host_target(target) else replacement)(*args, **kwargs)

        return staticmethod(dispatch)  # Like a built-in function, it does not bind as a method.

    vars(builtins)["open"] = vars(io)["open"] = redirect(io.open, _open_file)
    vars(os).update({name: redirect(getattr(os, name), function) for name, function in _OS_FUNCTIONS.items()})
    vars(os)["DirEntry"] = DirEntry
    for name in _KERNEL_ONLY_FUNCTIONS:
        vars(os).pop(name, None)
    for name in ("bz2", "shutil", "tempfile"):  # They inspect or bind the file functions when they are imported.
        importlib.reload(importlib.import_module(name))
    vars(sys.modules["tempfile"]).update(tempdir="/tmp", _O_TMPFILE_WORKS=False)
    # `Path.copy` would otherwise pass the script's descriptors to the kernel.
    vars(sys.modules["pathlib._os"]).update(_ficlone=None, _copy_file_range=None, _sendfile=None, _fcopyfile=None)
