"""The files of a resource directory. A resource is `<kind>/<name>.yaml`, and some kinds add source files."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal, get_args
from urllib.parse import quote, unquote

import yaml

from swarmlet.core.errors import InvalidError
from swarmlet.core.yaml_parser import parse_yaml

KindName = Literal[
    "config",
    "repositories",
    "budgets",
    "notifications",
    "bindings",
    "connections",
    "apps",
    "scripts",
    "skills",
    "workflows",
    "schedules",
    "extensions",
]
KIND_NAMES: tuple[KindName, ...] = get_args(KindName)
type Document = dict[str, Any]
"""A resource's fields by their JSON names, including those that are stored as source files."""

YAML_SUFFIXES = (".yaml", ".yml", ".json")
SETTINGS_FILES = tuple(f"swarm{suffix}" for suffix in YAML_SUFFIXES)
MANIFEST_FILE = "manifest.yaml"
SCRIPT_SUFFIXES = {"typescript": ".ts", "python": ".py"}
ATTACHED_FILES = {"skills": ("content", "SKILL.md"), "connections": ("openapiSpecJson", "openapi.yaml")}
"""By kind, the field that is stored as a file in the resource's subdirectory, and that file's name."""
_IGNORED_NAMES = (".*", "__pycache__", "node_modules")
_IGNORED_BESIDE_RESOURCES = ("*.md", "*.d.ts", "*.pyi", "*.test.ts", "tsconfig.json")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML 1.2 reads `1e3` and `08` as numbers, but PyYAML follows 1.1 and would not quote them.
        is_numeric = set(data) <= set("0123456789+-.eE")
        has_unicode_line_break = not {"\x85", "\u2028", "\u2029"}.isdisjoint(data)
        style = '"' if is_numeric or has_unicode_line_break else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def format_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


def parse_mapping(text: str) -> dict[str, Any]:
    if not isinstance(value := parse_yaml(text.encode()) or {}, dict):
        raise InvalidError("The file must hold a mapping of fields.", code="invalid_yaml")
    return {name: member for name, member in value.items() if name != "$schema"}


def normalize_text(text: str) -> str:
    """Remove a byte order mark, and convert CRLF to LF."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def get_path_stem(kind: str, name: str) -> str:
    """Return the path of a resource without a suffix. `name` is percent-encoded, so an apply reads it as one file."""
    encoded = "".join(character if character.isalnum() else quote(character, safe=" @+") for character in name)
    if encoded.startswith(".") or not _is_resource(f"{encoded}.ts"):
        encoded = encoded.replace(".", "%2E")
    return f"{kind}/{encoded}"


def split_path(path: str) -> tuple[str, str, str]:
    """Return the kind and the name of the resource at `path`, and the rest of it, such as `.ts` or `/SKILL.md`."""
    kind, _, file_name = path.partition("/")
    stem = file_name.partition("/")[0] if "/" in file_name else splitext(file_name)[0]
    return kind, unquote(stem), file_name.removeprefix(stem)


def render_files(documents: Mapping[str, Mapping[str, Document]]) -> dict[str, str]:
    """Return the text of each file by relative path. `documents` is keyed by kind and then by name."""
    return {
        path: text
        for kind, documents_by_name in documents.items()
        for name, document in documents_by_name.items()
        for path, text in _render_resource(kind, get_path_stem(kind, name), dict(document))
    }


def _render_resource(kind: str, stem: str, fields: Document) -> Iterator[tuple[str, str]]:
    if kind == "scripts":
        yield stem + SCRIPT_SUFFIXES[fields.pop("language", "typescript")], fields.pop("source")
    elif kind == "extensions":
        yield f"{stem}/{MANIFEST_FILE}", format_yaml(fields.pop("manifest"))
        yield from ((f"{stem}/{path}", text) for path, text in fields.pop("files", {}).items())
    elif kind in ATTACHED_FILES and (text := fields.pop(ATTACHED_FILES[kind][0], None)):
        yield f"{stem}/{ATTACHED_FILES[kind][1]}", text
    if fields:
        yield f"{stem}.yaml", format_yaml(fields)


def write_directory(directory: Path, files: Mapping[str, str]) -> None:
    """Write `files` under `directory`. Other files are left unchanged."""
    for relative_path in files:
        if not (directory / relative_path).resolve().is_relative_to(directory.resolve()):
            raise InvalidError(f"The path `{relative_path}` is outside {directory}.", code="invalid_path")
    for relative_path, text in files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def read_directory(directory: Path) -> dict[str, str]:
    """Return the text of the resource files under `directory`, by relative path."""
    paths = [f"{kind}/{path}" for kind in KIND_NAMES for path in list_files(directory / kind) if _is_resource(path)]
    paths += [path for path in SETTINGS_FILES if (directory / path).is_file()]
    return {path: read_text(directory / path) for path in paths}


def _is_resource(path: str) -> bool:
    return "/" in path or not any(fnmatch(path, pattern) for pattern in _IGNORED_BESIDE_RESOURCES)


def list_files(directory: Path) -> Iterator[str]:
    """Yield the relative path of each file under `directory`, except hidden files and package caches."""
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        if not any(fnmatch(path.name, pattern) for pattern in _IGNORED_NAMES):
            yield from (f"{path.name}/{child}" for child in list_files(path)) if path.is_dir() else [path.name]


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text.", code="invalid_encoding") from None
