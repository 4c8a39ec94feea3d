"""Parses the files of a resource directory into documents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from swarmlet.apply.diagnostics import build_problem
from swarmlet.apply.documents import DirectorySettings
from swarmlet.apply.kinds.registry import KINDS
from swarmlet.apply.layout import (
    ATTACHED_FILES,
    SCRIPT_SUFFIXES,
    SETTINGS_FILES,
    YAML_SUFFIXES,
    Document,
    normalize_text,
    parse_mapping,
    split_path,
)
from swarmlet.apply.models import InvalidResourcesError, Problem, ResourceKey, ResourceSource, raise_problems
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.extensions.manifest import MANIFEST_NAMES, parse_manifest
from swarmlet.swarm.skills.models import parse_skill_document


def parse_fields(kind_name: str, fields: Any) -> Document:
    """Validate the fields of a YAML file, and return those that differ from their defaults."""
    kind = KINDS[kind_name]
    return kind.omit_defaults(kind.parser.parse(fields).model_dump(mode="json", by_alias=True, exclude_unset=True))


class DirectoryParser:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = {path: normalize_text(text) for path, text in files.items()}
        self._problems: list[Problem] = []
        self.settings = DirectorySettings()
        self.sources: dict[ResourceKey, ResourceSource] = {}
        self.warnings: list[str] = []

    def parse_files(self) -> None:
        """Set `settings`, `sources` and `warnings`. Raises InvalidResourcesError."""
        paths_by_key = defaultdict[ResourceKey, dict[str, str]](dict)
        for path in sorted(self._files):
            with self._report_errors(path):
                kind, name, suffix = split_path(path)
                if path in SETTINGS_FILES:
                    _reject_duplicates([other for other in SETTINGS_FILES if other in self._files])
                    self.settings = ArgumentParser(DirectorySettings).parse(parse_mapping(self._files[path]))
                elif kind not in KINDS or not name:
                    raise InvalidError(f"The file is in none of: {', '.join(KINDS)}.", code="unexpected_file")
                else:
                    paths_by_key[ResourceKey(kind, name)][suffix] = path
        for key, paths in paths_by_key.items():
            with self._report_errors(next(iter(paths.values()))):
                self._parse_resource(key, paths)
        raise_problems(InvalidResourcesError, self._problems)

    @contextmanager
    def _report_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except SwarmError as error:
            self._problems.append(build_problem(error.code, error.message, path, self._files[path]))

    def _parse_resource(self, key: ResourceKey, paths: dict[str, str]) -> None:
        """`paths` has the resource's files, keyed by what follows its name, such as `.ts` or `/SKILL.md`."""
        yaml_path, path, source_path = _pop_path(paths, YAML_SUFFIXES), None, None
        document: Document = {}
        if key.kind == "scripts":
            path = source_path = _pop_path(paths, tuple(SCRIPT_SUFFIXES.values()), is_required=not paths)
            for language, suffix in SCRIPT_SUFFIXES.items():
                if path and path.endswith(suffix):
                    document = {"source": self._files[path], "language": language}
        elif key.kind == "extensions":
            path = _pop_path(paths, tuple(f"/{name}" for name in MANIFEST_NAMES), is_required=True)
            assert path
            source_path = path.rpartition("/")[0] + "/"
            with self._report_errors(path):
                document = self._parse_bundle(key.name, path, source_path, paths)
            paths = {}  # A bundle may have other files, such as a README.
        elif key.kind in ATTACHED_FILES:
            field, file_name = ATTACHED_FILES[key.kind]
            if path := _pop_path(paths, (f"/{file_name}", "/openapi.json"), is_required=key.kind == "skills"):
                document = {field: self._files[path]}
                if key.kind == "skills":
                    with self._report_errors(path):
                        _validate_skill(key.name, self._files[path])
        for unexpected_path in paths.values():
            with self._report_errors(unexpected_path):
                raise InvalidError(f"The directory `{key.kind}` has no files of this form.", code="unexpected_file")
        if path := yaml_path or path:
            with self._report_errors(path):
                document |= parse_fields(key.kind, parse_mapping(self._files[yaml_path]) if yaml_path else {})
                self.sources[key] = ResourceSource(document, path, self._files[path], source_path)

    def _parse_bundle(self, name: str, manifest_path: str, directory: str, paths: Mapping[str, str]) -> Document:
        manifest = parse_manifest(parse_mapping(self._files[manifest_path]))
        if manifest.name != name:
            raise InvalidError(f"`name` is `{manifest.name}`, but the directory is `{name}`.", code="invalid_name")
        files = {path.removeprefix(directory): self._files[path] for path in paths.values()}
        self.warnings += [f"{manifest_path}: {warning}" for warning in manifest.list_warnings(files)]
        return {"manifest": manifest.to_dict(), "files": manifest.select_files(files)}


def _validate_skill(name: str, text: str) -> None:
    if (declared_name := parse_skill_document(text).name) != name:
        message = f"The skill's `name` is `{declared_name}`, but its directory is `{name}`."
        raise InvalidError(message, code="invalid_name")


def _reject_duplicates(paths: list[str]) -> None:
    if len(paths) > 1:
        raise InvalidError(f"Keep only one of {' and '.join(paths)}.", code="duplicate_file")


def _pop_path(paths: dict[str, str], suffixes: tuple[str, ...], *, is_required: bool = False) -> str | None:
    found = [paths.pop(suffix) for suffix in suffixes if suffix in paths]
    _reject_duplicates(found)
    if is_required and not found:
        raise InvalidError(f"The resource has no file that ends with `{suffixes[0]}`.", code="missing_file")
    return found[0] if found else None
