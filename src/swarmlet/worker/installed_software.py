"""Finds the files that installed programs need, which every confined program may read."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

_SYSTEM_DIRECTORIES = (
    *("/bin", "/etc", "/lib", "/lib32", "/lib64", "/opt", "/proc", "/sbin", "/sys", "/usr"),
    *("/gnu/store", "/nix/store", "/snap"),
    *("/Applications", "/Library", "/System/Cryptexes", "/System/Library", "/System/Volumes/Preboot", "/var/select"),
)
_LINKED_SYSTEM_FILES = ("/etc/resolv.conf", "/etc/localtime")
"""These often link to a file in /run or /var."""
_PREFIX_ENTRIES = ("bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share")


@cache
def find_software_paths(search_path: str, programs: Sequence[str], excluded_paths: Sequence[Path]) -> list[Path]:
    """Return the system directories, and the installations of `programs` and of the programs on `search_path`.

    Nothing in `excluded_paths` is returned, and no symbolic link in them is followed.
    """
    system_paths = {Path(path).resolve() for path in (*_SYSTEM_DIRECTORIES, *_LINKED_SYSTEM_FILES)}
    excluded_prefixes = tuple(f"{path}/" for path in excluded_paths)
    skipped_prefixes = (*excluded_prefixes, *(f"{path}/" for path in system_paths))
    directories = {Path(entry).resolve() for entry in search_path.split(os.pathsep) if entry.startswith("/")}
    files = {Path(program).parent.resolve() / Path(program).name for program in programs}
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            files.update(Path(entry) for entry in entries if entry.is_symlink())
    files = {file for file in files if not str(file).startswith(excluded_prefixes)}
    # The installation of a link counts too, as for a virtual environment's `python`.
    files |= {target for file in files if (target := file.resolve()).is_file()}
    paths = directories | {file for file in files if not file.is_symlink()}
    for directory in directories | {file.parent for file in files}:
        if not f"{directory}/".startswith(skipped_prefixes):
            paths.update(path.resolve() for path in _list_installation_paths(directory))
    return sorted(
        path
        for path in system_paths | {path for path in paths if not f"{path}/".startswith(skipped_prefixes)}
        if path.exists()
    )


def _list_installation_paths(directory: Path) -> Iterator[Path]:
    """Yield what a program in `directory` loads. The parent of `bin` can be a home or a project, so it is omitted."""
    if "node_modules" in directory.parts:
        yield Path(*directory.parts[: directory.parts.index("node_modules") + 1])
    elif directory.name == "shims":  # A version manager, such as pyenv or asdf.
        yield directory.parent
    elif directory.name == "bin":
        for name in _PREFIX_ENTRIES:
            if (directory.parent.name, name) != (".local", "share"):  # It holds the user's data.
                yield directory.parent / name
