"""Computes the difference between two commits, file by file."""

import asyncio
import re
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from swarmlet.swarm.repos.git import decode_text, run_git
from swarmlet.swarm.repos.mirror import Mirror

FileStatus = Literal["added", "modified", "deleted", "renamed"]
_STATUS_BY_LETTER: dict[bytes, FileStatus] = {b"A": "added", b"D": "deleted", b"R": "renamed"}
_RAW_RECORD = re.compile(rb":[^\0]* (?:R\d+\0(?P<old_path>[^\0]+)|(?P<letter>[A-Z]))\0(?P<path>[^\0]+)\0")
_SECTION_START = re.compile(rb"(?<=\n)(?=diff --git )")


@dataclass(frozen=True)
class FileDiff:
    path: str
    old_path: str | None
    status: FileStatus
    additions: int
    deletions: int
    is_binary: bool
    patch: bytes


async def compute_diff(mirror: Mirror, base: str, head: str, max_bytes: int) -> list[FileDiff]:
    """Raise OutputLimitError if the diff exceeds `max_bytes`."""
    options = ("-r", "-z", "--raw", "--patch", "--find-renames", "--ignore-submodules=none")
    _, output = await run_git(mirror.path, "diff-tree", *options, base, head, max_output_bytes=max_bytes)
    return await asyncio.to_thread(_parse_diff, output)


def _parse_diff(output: bytes) -> list[FileDiff]:
    """Parse the raw records, a NUL, and then the patch of each record."""
    records, position = [], 0
    while record := _RAW_RECORD.match(output, position):
        records.append(record)
        position = record.end()
    sections = _SECTION_START.split(output[position + 1 :]) if records else []
    # A file that becomes a symbolic link has two sections, a deletion and an addition, with the same first line.
    groups = (list(group) for _, group in groupby(sections, key=lambda section: section.partition(b"\n")[0]))
    return [_build_file_diff(record, group) for record, group in zip(records, groups, strict=True)]


def _build_file_diff(record: re.Match[bytes], sections: list[bytes]) -> FileDiff:
    hunks = [section.partition(b"\n@@")[2] for section in sections]
    return FileDiff(
        path=decode_text(record["path"]),
        old_path=decode_text(record["old_path"]) if record["old_path"] else None,
        status=_STATUS_BY_LETTER.get(record["letter"] or b"R", "modified"),
        additions=sum(text.count(b"\n+") for text in hunks),
        deletions=sum(text.count(b"\n-") for text in hunks),
        is_binary=any(b"\nBinary files " in section for section in sections),
        patch=b"".join(sections),
    )
