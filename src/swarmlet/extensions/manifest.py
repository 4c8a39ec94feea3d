"""An extension's manifest, and the files that it names."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_camel

from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Arguments, Pattern

MANIFEST_NAMES = ("manifest.json", "manifest.yaml", "manifest.yml")
_MAX_ASSETS_PER_KIND = 100
_SEMVER = r"^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$"


def _validate_relative_path(path: str) -> str:
    if "\\" in path or "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise ValueError("must be a plain relative path, such as hooks.ts or hooks.py")
    return path


Description = Annotated[str, Field(max_length=2000), Pattern(r"^[^\x00]*$", "text without NUL characters")]
_NAME_PATTERN = Pattern(r"^[a-z0-9]+(-[a-z0-9]+)*$", "lower-case ASCII letters and digits, with single hyphens between")
_URL_PATTERN = Pattern(r"^https?://\S+$", "an http or https URL without spaces")
_Path = Annotated[str, Field(max_length=256), AfterValidator(_validate_relative_path)]
_Unsupported = Annotated[Any, Field(description="Not supported. It is ignored, with a warning.")]


class ScriptAsset(Arguments):
    name: str
    file: _Path
    """A `.py` file is Python."""
    description: str = ""
    intent: str = ""


class ScheduleAsset(Arguments):
    """It has one of `script`, `workflow` and `task`."""

    name: str
    description: str | None = None
    script: str | None = None
    args: Any = None
    workflow: str | None = None
    task: _Path | None = None
    """A Markdown file with the task's text."""
    task_type: str | None = None
    tags: list[str] | None = None
    cron_expression: str | None = None
    interval_ms: int | None = None
    timezone: str | None = None
    model_tier: _Unsupported = None
    placeholders: _Unsupported = None
    requires: _Unsupported = None


class WorkflowAsset(Arguments):
    file: _Path
    """A workflow in YAML or JSON, with its `name`."""


class SkillAsset(Arguments):
    dir: _Path
    """A directory with a SKILL.md."""

    @property
    def document_path(self) -> str:
        return f"{self.dir}/SKILL.md"


class Assets(Arguments):
    hooks: _Path | None = None
    scripts: list[ScriptAsset] = Field([], max_length=_MAX_ASSETS_PER_KIND)
    schedules: list[ScheduleAsset] = Field([], max_length=_MAX_ASSETS_PER_KIND)
    workflows: list[WorkflowAsset] = Field([], max_length=_MAX_ASSETS_PER_KIND)
    skills: list[SkillAsset] = Field([], max_length=_MAX_ASSETS_PER_KIND)
    apps: _Unsupported = None
    pages: _Unsupported = None
    agent_profiles: _Unsupported = None


class Manifest(Arguments):
    editor_schema: str | None = Field(None, alias="$schema", exclude=True)
    name: Annotated[str, Field(max_length=64), _NAME_PATTERN]
    description: Description
    version: Annotated[str, Field(max_length=100), Pattern(_SEMVER, "a semantic version, such as `1.0.0`")]
    runtime: Literal["api"]
    assets: Assets
    homepage: Annotated[str, Field(max_length=2000), _URL_PATTERN] | None = None
    author: str | None = Field(None, max_length=200)
    setup: _Unsupported = None
    tool_sources: _Unsupported = None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)

    def list_paths(self) -> list[str]:
        assets = self.assets
        paths = [
            assets.hooks,
            *(script.file for script in assets.scripts),
            *(schedule.task for schedule in assets.schedules),
            *(workflow.file for workflow in assets.workflows),
            *(skill.document_path for skill in assets.skills),
        ]
        return [path for path in paths if path]

    def select_files(self, files: Mapping[str, str]) -> dict[str, str]:
        """Return the `files` that the manifest names. Raise InvalidError if one is missing."""
        if missing := [f"`{path}`" for path in self.list_paths() if path not in files]:
            raise InvalidError(f"The bundle lacks {', '.join(missing)}, which `assets` names.", code="missing_file")
        return {path: files[path] for path in self.list_paths()}

    def list_warnings(self, paths: Collection[str]) -> list[str]:
        """Describe the fields and the files among `paths` that have no effect."""
        unsupported_fields = [
            ("", self, ("setup", "tool_sources")),
            ("assets.", self.assets, ("apps", "pages", "agent_profiles")),
            *(
                (f"assets.schedules.{index}.", schedule, ("model_tier", "placeholders", "requires"))
                for index, schedule in enumerate(self.assets.schedules)
            ),
        ]
        skill_prefixes = tuple(f"{skill.dir}/files/" for skill in self.assets.skills)
        return [
            f"`{prefix}{to_camel(name)}` is not supported, and is ignored."
            for prefix, model, names in unsupported_fields
            for name in names
            if getattr(model, name)
        ] + [f"`{path}` is ignored: a skill is only its SKILL.md." for path in paths if path.startswith(skill_prefixes)]


parse_manifest = ArgumentParser(Manifest).parse
