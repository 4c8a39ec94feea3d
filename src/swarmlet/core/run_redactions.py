"""Tracks the masks that a script run has received, so that it cannot use one in place of the data behind it."""

from pathlib import PurePosixPath
from typing import Any

from swarmlet.core.operations import ArgumentPolicy, Operation
from swarmlet.core.redaction import Redactor

# In their results, a mask that dispatch did not insert is part of the stored text.
_QUOTING_TOPICS = ("apps", "kv", "memory", "tasks")
_QUOTING_OPERATIONS = ("agent_task", "read_file")
_COPYING_TOPICS = ("apps", "kv")
_FILE_WRITES = ("write_file", "append_to_file")


class RunRedactions:
    """Shared by a run and the scripts that it runs.

    After a redacted read of a file, a write may be a copy that no check recognizes, as base64 is. The file is then
    protected: this run cannot remove or replace it.
    """

    def __init__(self) -> None:
        self.has_redacted_read = False
        self._has_untraced_mask = False
        self._has_checked_inputs = False
        self._read_paths: set[str] = set()
        self._protected_paths: set[str] = set()

    @property
    def has_only_quoted_masks(self) -> bool:
        """Whether every mask that the run has received was stored text, such as a task's output."""
        return self._has_checked_inputs and not (self.has_redacted_read or self._has_untraced_mask)

    def record_inputs(self, redactor: Redactor, source: str, args: bytes | None) -> None:
        """The caller may have copied a mask in `source` or `args` from a redacted read."""
        self._has_checked_inputs = True
        self._record_untraced_content(redactor, source.encode(errors="replace"))
        self._record_untraced_content(redactor, args or b"")

    def record_result(self, redactor: Redactor, operation: Operation, content: bytes, *, is_redacted: bool) -> None:
        """`content` is the encoded result. Some operations, such as `db_query`, redact it before dispatch does."""
        if is_redacted:
            self.has_redacted_read = True
        elif operation.topic not in _QUOTING_TOPICS and operation.name not in _QUOTING_OPERATIONS:
            self._record_untraced_content(redactor, content)

    def _record_untraced_content(self, redactor: Redactor, content: bytes) -> None:
        if b"[REDACTED:" in content and redactor.matcher.find_mask_name(content):
            self._has_untraced_mask = True

    def record_file_read(self, path: str, *, is_persistent: bool) -> None:
        self.has_redacted_read = True
        if is_persistent:
            self._read_paths.add(path)

    def record_write(self, operation: Operation) -> None:
        """Protect the files read so far, if `operation` can store or send a copy of one."""
        if self._read_paths and (
            operation.argument_policy is ArgumentPolicy.SENT
            or operation.name in _FILE_WRITES
            or (operation.topic in _COPYING_TOPICS and operation.argument_policy is ArgumentPolicy.STORED)
        ):
            self._protected_paths |= self._read_paths
            self._read_paths.clear()

    def record_move(self, source: str, target: str) -> None:
        for paths in (self._read_paths, self._protected_paths):
            moved = {path for path in tuple(paths) if PurePosixPath(path).is_relative_to(source)}
            paths -= moved
            paths |= {target + path.removeprefix(source) for path in moved}

    def find_protected_path(self, root: str) -> str | None:
        """Return a protected file at or below `root`."""
        return next((path for path in tuple(self._protected_paths) if PurePosixPath(path).is_relative_to(root)), None)

    def create_snapshot(self) -> dict[str, Any] | None:
        """Return the state as JSON for a journal, or None if nothing has been recorded."""
        if not (self.has_redacted_read or self._has_untraced_mask):
            return None
        return {
            "has_redacted_read": self.has_redacted_read,
            "has_untraced_mask": self._has_untraced_mask,
            "read_paths": list(self._read_paths),
            "protected_paths": list(self._protected_paths),
        }

    def merge_snapshot(self, snapshot: dict[str, Any]) -> None:
        self.has_redacted_read |= snapshot["has_redacted_read"]
        self._has_untraced_mask |= snapshot["has_untraced_mask"]
        self._read_paths.update(snapshot["read_paths"])
        self._protected_paths.update(snapshot["protected_paths"])
