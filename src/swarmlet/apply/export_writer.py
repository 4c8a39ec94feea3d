"""Writes an export to a directory that may already have files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import orjson

from swarmlet.apply.layout import (
    SCRIPT_SUFFIXES,
    YAML_SUFFIXES,
    normalize_text,
    parse_mapping,
    read_directory,
    read_text,
    split_path,
    write_directory,
)
from swarmlet.core.errors import InvalidError

_FIELDS_SUFFIX, _MANIFEST_SUFFIX, _SPEC_SUFFIX = ".yaml", "/manifest.yaml", "/openapi.yaml"
_CANONICAL_SUFFIXES = (
    dict.fromkeys(YAML_SUFFIXES, _FIELDS_SUFFIX)
    | {f"/manifest{suffix}": _MANIFEST_SUFFIX for suffix in YAML_SUFFIXES}
    | {"/openapi.json": _SPEC_SUFFIX}
)
_OPTIONAL_SUFFIXES = {"scripts": tuple(SCRIPT_SUFFIXES.values()), "connections": (_SPEC_SUFFIX,)}
"""By kind, the files other than `NAME.yaml` that an apply reads if they exist."""


@dataclass(frozen=True)
class ExportPlan:
    written_files: dict[str, str]
    replaced_paths: list[str]
    """The existing files that are overwritten, or deleted because they would change an exported resource."""

    def write_files(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        write_directory(directory, self.written_files)
        for path in set(self.replaced_paths) - self.written_files.keys():
            (directory / path).unlink()


def plan_export(directory: Path, files: Mapping[str, str]) -> ExportPlan:
    """Compare the exported `files` with `directory`. A file with the same values keeps its comments and its format."""
    existing_files = read_directory(directory)
    existing_files |= {path: read_text(directory / path) for path in files if (directory / path).is_file()}
    exported_paths = {split_path(path): path for path in files}
    exported_resources = {(kind, name) for kind, name, _ in exported_paths}
    written_files, replaced_paths = dict(files), []
    for path, text in existing_files.items():
        kind, name, suffix = split_path(path)
        if path not in files:
            suffix = _CANONICAL_SUFFIXES.get(suffix, suffix)
        if exported_path := exported_paths.get((kind, name, suffix)):
            if _has_equal_content(suffix, text, files[exported_path]):
                written_files.pop(exported_path, None)
            else:
                replaced_paths.append(path)
        elif (kind, name) in exported_resources and (
            suffix in _OPTIONAL_SUFFIXES.get(kind, ())
            or (suffix == _FIELDS_SUFFIX and not _has_equal_content(suffix, text, ""))
        ):
            replaced_paths.append(path)
    return ExportPlan(written_files, replaced_paths)


def _has_equal_content(suffix: str, first_text: str, second_text: str) -> bool:
    first, second = normalize_text(first_text), normalize_text(second_text)
    if first == second or suffix not in (_FIELDS_SUFFIX, _MANIFEST_SUFFIX):
        return first == second
    try:
        return _encode_fields(first) == _encode_fields(second)
    except InvalidError:
        return False


def _encode_fields(text: str) -> bytes:
    """Unlike Python's `==`, JSON distinguishes `true` from `1`."""
    return orjson.dumps(parse_mapping(text), option=orjson.OPT_SORT_KEYS)
