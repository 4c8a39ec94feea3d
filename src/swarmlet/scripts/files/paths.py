"""Path validation and file errors. Within this package, paths are absolute and normalized."""

import errno
import os
import posixpath

from swarmlet.core.errors import InvalidError, WriteOutcome


class FileError(InvalidError):
    """As in Node, the message starts with the errno name."""

    def __init__(self, name: str, path: str, reason: str | None = None) -> None:
        self.reason = reason or os.strerror(getattr(errno, name)).lower()
        super().__init__(f"{name}: {self.reason}, '{path[:300]}'", code=name)

    def get_write_outcome(self) -> WriteOutcome:
        return "unknown" if self.code == "EIO" else "failed"


class PathNotFoundError(FileError):
    status = 404

    def __init__(self, path: str, reason: str | None = None) -> None:
        super().__init__("ENOENT", path, reason)


DRIVE_ROOT = "/afs"
PRIVATE_ROOT = "/afs/private"
MAX_NAME_LENGTH = 255
MAX_PATH_LENGTH = 4096
MAX_DRIVE_PATH_BYTES = 1024
"""The key limit of an object store. PostgreSQL could not index a much longer path."""


def make_absolute(path: str, cwd: str) -> str:
    if not path:
        raise PathNotFoundError(path)
    if "\0" in path:
        raise FileError("EINVAL", path.replace("\0", r"\0"), "a path cannot contain NUL")
    return validate_length("/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/"))


def validate_length(path: str) -> str:
    if len(path) > MAX_PATH_LENGTH or max(map(len, path.split("/"))) > MAX_NAME_LENGTH:
        raise FileError(
            "ENAMETOOLONG", path, f"a name has at most {MAX_NAME_LENGTH} characters, and a path {MAX_PATH_LENGTH}"
        )
    if is_within(path, DRIVE_ROOT) and len(path.encode()) > MAX_DRIVE_PATH_BYTES:
        raise FileError("ENAMETOOLONG", path, f"a path on the drive has at most {MAX_DRIVE_PATH_BYTES} bytes")
    return path


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def normalize_path(path: str) -> str:
    """Return the absolute form of a script's `path`, which may be relative to the drive."""
    return "/" + posixpath.normpath(posixpath.join(DRIVE_ROOT, path)).lstrip("/")


def is_on_drive(path: str) -> bool:
    """Whether a script's `path`, which may be relative, is on the drive."""
    return is_within(normalize_path(path), DRIVE_ROOT)
