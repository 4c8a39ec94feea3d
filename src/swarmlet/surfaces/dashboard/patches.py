"""Parses a git patch into the numbered lines that the review page shows."""

import re

from swarmlet.surfaces.dashboard.widgets import DiffLine

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_REDUNDANT_HEADERS = ("index ", "--- ", "+++ ", "similarity ", "rename ", "new file mode 100644", "deleted file mode")
_BIDI_CONTROL = re.compile("[\u202a-\u202e\u2066-\u2069]")
"""These can make a browser show code in another order than a compiler reads it."""


def parse_patch(patch: str) -> list[list[DiffLine]]:
    """Return the lines of each file. A hunk header or a note such as a mode change has the kind `gap`."""
    files: list[list[DiffLine]] = []
    file_header, is_in_hunk, old_number, new_number = "", False, 0, 0
    for line in _BIDI_CONTROL.sub(lambda match: f"<U+{ord(match[0]):04X}>", patch).split("\n"):
        if line.startswith("diff --git "):
            if line != file_header:  # A file whose type changes has two sections.
                files.append([])
            file_header, is_in_hunk = line, False
        elif hunk := _HUNK_HEADER.match(line):
            is_in_hunk, old_number, new_number = True, int(hunk[1]), int(hunk[2])
            files[-1].append(DiffLine("gap", None, None, line))
        elif is_in_hunk and line.startswith(("+", "-", " ")):
            has_old, has_new = line[0] != "+", line[0] != "-"
            kind = "unchanged" if has_old and has_new else "removed" if has_old else "added"
            files[-1].append(DiffLine(kind, old_number if has_old else None, new_number if has_new else None, line[1:]))
            old_number, new_number = old_number + has_old, new_number + has_new
        elif line and not line.startswith(_REDUNDANT_HEADERS):
            files[-1].append(DiffLine("gap", None, None, line))
    return files
