"""File and directory semantics on one volume, including the redaction of secrets.

A file's content is redacted as a whole, before a script can split, search or encode it.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from swarmlet.core import clock
from swarmlet.core.chunked_copy import replace_spans
from swarmlet.core.errors import ConflictError
from swarmlet.core.redaction import Redactor
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.scripts.files import paths
from swarmlet.scripts.files.paths import DRIVE_ROOT, PRIVATE_ROOT, FileError, PathNotFoundError, is_within
from swarmlet.scripts.files.volumes import MAX_CONTENT_BYTES, Node, Volume, create_directory_node

_TAIL_BYTES = 1024
"""Longer than any fixed-length token format and any mask."""


def reject_secret_loss(redactions: RunRedactions, root: str) -> None:
    """Raise `masked_value` if a protected file is at or below `root`."""
    if path := redactions.find_protected_path(root):
        raise FileError(
            "EPERM",
            path,
            "masked_value. This run read the file with a secret masked and then wrote data, so removing or "
            "replacing it could destroy the only copy of that secret. Do that in another run",
        )


def redact_content(redactor: Redactor, node: Node, content: bytes) -> bytes:
    if node.redacts_secrets and (spans := redactor.matcher.find_spans(content)):
        return replace_spans(content, ((start, end, f"[REDACTED:{name}]".encode()) for start, end, name in spans))
    return content


def require_storable(redactor: Redactor, path: str, content: bytes, *, allows_masks: bool = False) -> None:
    """Raise for a mask in any file, and for a known secret on the drive. Scratch ends with its run."""
    try:
        if is_within(path, DRIVE_ROOT):
            redactor.reject_secrets(content, "The content")
        if not allows_masks:
            redactor.reject_masks(content, "The content")
    except ConflictError as error:
        raise FileError("EPERM", path, f"{error.code}. {error.message.rstrip('.')}") from None


def require_appendable(redactor: Redactor, path: str, read_tail: Callable[[int], bytes], content: bytes) -> None:
    """Raise if `added` would complete a known secret, or extend a token so that its format no longer matches."""
    tail = read_tail(_TAIL_BYTES)
    joined = tail + content[:_TAIL_BYTES]
    for start, end, _ in redactor.matcher.find_spans(tail)[-1:]:
        if not any(
            other_start <= start and end <= other_end
            for other_start, other_end, _ in redactor.matcher.find_spans(joined)
        ):
            raise FileError(
                "EPERM", path, "the file ends in a secret, so appended content must start a new word or line"
            )
    for start, end, _ in redactor.matcher.find_known_spans(joined):
        if start < len(tail) < end:
            require_storable(redactor, path, joined[start:end])


_MAX_LINK_HOPS = 40


@dataclass(slots=True)
class TreeEntry:
    path: str
    node: Node
    content: bytes = b""
    """Not redacted."""


@dataclass(frozen=True, slots=True)
class Tree:
    volume: Volume
    redactor: Redactor
    redactions: RunRedactions

    def resolve_links(self, path: str, *, follow: bool = True) -> str:
        """Return `path` with symbolic links resolved. Without `follow`, a link in its last component is kept."""
        if is_within(path, DRIVE_ROOT):
            return path
        real_path, names, hops = "/", path.split("/")[::-1], 0
        while names:
            current = posixpath.normpath(posixpath.join(real_path, names.pop()))
            if current == DRIVE_ROOT:
                raise FileError("EXDEV", path, "a scratch link cannot point into /afs; use the /afs path directly")
            node = self.volume.find_node(current)
            if node is None or node.kind != "link" or not (names or follow):
                real_path = current
            elif (hops := hops + 1) > _MAX_LINK_HOPS:
                raise FileError("ELOOP", path)
            else:
                target = self.volume.read_file(current).decode()
                real_path = "/" if target.startswith("/") else real_path
                names += target.split("/")[::-1]
        return paths.validate_length(real_path)

    def get_entry(self, path: str, *, follow: bool = True) -> TreeEntry:
        real_path = self.resolve_links(path, follow=follow)
        if node := self.volume.find_node(real_path):
            return TreeEntry(real_path, node)
        self._list_missing_parents(real_path)
        raise PathNotFoundError(path)

    def list_children(self, path: str) -> dict[str, Node]:
        entry = self.get_entry(path)
        if entry.node.kind != "directory":
            raise FileError("ENOTDIR", path)
        return self.volume.list_children(entry.path)

    def read_file(self, path: str) -> bytes:
        entry = self.get_entry(path)
        if entry.node.kind == "directory":
            raise FileError("EISDIR", path)
        _require_size(path, entry.node.size)
        content = self.volume.read_file(entry.path)
        if (redacted := redact_content(self.redactor, entry.node, content)) is not content:
            self.redactions.record_file_read(entry.path, is_persistent=is_within(entry.path, DRIVE_ROOT))
        return redacted

    def read_link(self, path: str) -> str:
        entry = self.get_entry(path, follow=False)
        if entry.node.kind != "link":
            raise FileError("EINVAL", path, "not a symbolic link")
        return self.volume.read_file(entry.path).decode()

    def collect_entries(self, root_path: str, include: Callable[[str], bool], max_bytes: int | None) -> list[TreeEntry]:
        """Return the entries at and below `root_path`. With `max_bytes`, also read up to that much content."""
        entries = [TreeEntry(*entry) for entry in self.volume.walk_tree(root_path, include)]
        if max_bytes is not None:
            if sum(entry.node.size for entry in entries) > max_bytes:
                raise FileError(
                    "EFBIG", root_path, f"one call copies or searches at most {MAX_CONTENT_BYTES >> 20} MiB"
                )
            for entry in entries:
                entry.content = self.volume.read_content(entry.path, entry.node)
        return entries

    def contains_secret(self, path: str) -> bool:
        node = self.volume.find_node(real_path := self.resolve_links(path))
        return (
            node is not None
            and node.redacts_secrets
            and self.redactor.contains_secret(self.volume.read_content(real_path, node))
        )

    def write_file(self, path: str, content: bytes, source_node: Node | None = None) -> None:
        """Create or replace a file. For a copy, `source_node` is the node of the original."""
        real_path = self.resolve_links(path)
        _require_size(real_path, len(content))
        if source_node is None or not source_node.redacts_secrets:
            self._require_storable(real_path, content)
        real_path, old_node = self._prepare_file_write(real_path)
        if old_node:
            self._require_replaceable(real_path, old_node, content)
        redacts_secrets = is_within(real_path, DRIVE_ROOT) or (source_node is not None and source_node.redacts_secrets)
        mode = (old_node or source_node or Node("file")).mode
        self.volume.put(real_path, Node("file", len(content), mode, redacts_secrets=redacts_secrets), content)

    def append_to_file(self, path: str, content: bytes) -> None:
        self._require_storable(self.resolve_links(path), content)
        real_path, old_node = self._prepare_file_write(path)
        old_node = old_node or Node("file", redacts_secrets=is_within(real_path, DRIVE_ROOT))
        _require_size(real_path, size := old_node.size + len(content))
        if old_node.size and old_node.redacts_secrets:
            require_appendable(self.redactor, real_path, partial(self.volume.read_tail, real_path), content)
        self.volume.append(real_path, replace(old_node, size=size, mtime=clock.now_ms()), content)

    def create_entry(self, path: str, node: Node, content: bytes = b"", *, parents: bool = False) -> None:
        """Create an entry, or raise `EEXIST`."""
        real_path = self.resolve_links(path, follow=False)
        if self.volume.find_node(real_path):
            raise FileError("EEXIST", path)
        if node.kind == "link" and is_within(real_path, DRIVE_ROOT):
            raise FileError("EPERM", path, "the drive does not support symbolic links")
        if not parents and self._list_missing_parents(real_path):
            raise PathNotFoundError(path)
        self._make_parents(real_path)
        self.volume.put(real_path, node, content)

    def make_directories(self, path: str) -> None:
        node = self.volume.find_node(self.resolve_links(path))
        if node is None or node.kind != "directory":
            self.create_entry(path, create_directory_node(), parents=True)

    def update_metadata(self, path: str, mode: int | None, mtime: int | None) -> None:
        entry = self.get_entry(path)
        mode, mtime = entry.node.mode if mode is None else mode, entry.node.mtime if mtime is None else mtime
        self.volume.update(entry.path, replace(entry.node, mode=mode, mtime=mtime))

    def remove_entry(self, path: str, *, recursive: bool) -> None:
        entry = self.get_removable_entry(path)
        if entry.node.kind == "directory" and not recursive and self.volume.list_children(entry.path):
            raise FileError("ENOTEMPTY", path)
        reject_secret_loss(self.redactions, entry.path)
        self.volume.remove(entry.path)

    def get_removable_entry(self, path: str) -> TreeEntry:
        if path in ("/", DRIVE_ROOT, PRIVATE_ROOT):
            raise FileError("EBUSY", path, "a file system is mounted there")
        return self.get_entry(path, follow=False)

    def move_entry(self, source: str, target: str) -> None:
        entry, real_path = self.get_removable_entry(source), self.resolve_links(target, follow=False)
        if real_path == entry.path:
            return
        if is_within(real_path, entry.path):
            raise FileError("EINVAL", target, "a directory cannot be moved into itself")
        for path, _ in self.volume.walk_tree(entry.path):
            paths.validate_length(real_path + path.removeprefix(entry.path))
        if old_node := self.volume.find_node(real_path):
            if (old_node.kind == "directory") != (entry.node.kind == "directory"):
                raise FileError("EISDIR" if old_node.kind == "directory" else "ENOTDIR", target)
            if old_node.kind == "file":
                self._require_replaceable(real_path, old_node, self.volume.read_content(entry.path, entry.node))
            self.remove_entry(real_path, recursive=False)
        self._make_parents(real_path)
        self.volume.move(entry.path, real_path)
        self.redactions.record_move(entry.path, real_path)

    def write_entries(self, entries: list[TreeEntry]) -> None:
        """Write `entries`, merging directories and replacing files."""
        for entry in entries:
            if entry.node.kind == "directory":
                self.make_directories(entry.path)
            elif entry.node.kind == "file":
                self.write_file(entry.path, entry.content, entry.node)
            else:
                self.create_entry(entry.path, entry.node, entry.content, parents=True)

    def _require_storable(self, path: str, content: bytes) -> None:
        require_storable(self.redactor, path, content, allows_masks=self.redactions.has_only_quoted_masks)

    def _require_replaceable(self, path: str, old_node: Node, content: bytes) -> None:
        """Content that may be a redacted copy must have as many secrets as the file, as when a token is rotated."""
        matcher = self.redactor.matcher
        if not (
            old_node.redacts_secrets and (self.redactions.find_protected_path(path) or matcher.find_mask_name(content))
        ):
            return
        if len(matcher.find_spans(content)) < len(matcher.find_spans(self.volume.read_content(path, old_node))):
            require_storable(self.redactor, path, content)
            reject_secret_loss(self.redactions, path)

    def _prepare_file_write(self, path: str) -> tuple[str, Node | None]:
        node = self.volume.find_node(real_path := self.resolve_links(path))
        if node is None:
            self._make_parents(real_path)
        elif node.kind == "directory":
            raise FileError("EISDIR", path)
        return real_path, node

    def _make_parents(self, path: str) -> None:
        for parent in reversed(self._list_missing_parents(path)):
            self.volume.create_parent(parent)

    def _list_missing_parents(self, path: str) -> list[str]:
        missing, parent = [], posixpath.dirname(path)
        while (node := self.volume.find_node(parent)) is None:
            missing.append(parent)
            parent = posixpath.dirname(parent)
        if node.kind != "directory":
            raise FileError("ENOTDIR", path)
        return missing


def _require_size(path: str, size: int) -> None:
    if size > MAX_CONTENT_BYTES and is_within(path, DRIVE_ROOT):
        raise FileError("EFBIG", path, f"a file on the drive has at most {MAX_CONTENT_BYTES >> 20} MiB")
