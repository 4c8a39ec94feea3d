"""The skill model and the SKILL.md parser."""

import re
from typing import Literal, NamedTuple

from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Result

_MAX_FIELD_LENGTH = 4000
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# A worker uses the name as a directory name.
_NAME = re.compile(r"\w[\w .:-]{0,63}")


Scope = Literal["agent", "swarm", "global"]


class Skill(Result):
    id: str
    name: str
    description: str
    content: str
    """The full SKILL.md. Empty in a list unless `includeContent` is true."""
    type: Literal["personal", "remote"]
    scope: Scope
    owner_agent_id: str | None
    version: int
    is_enabled: bool
    system_default: bool
    """Whether every agent has it without installing it."""
    created_at: str
    last_updated_at: str


class SkillDocument(NamedTuple):
    name: str
    description: str
    content: str


def parse_skill_document(text: str) -> SkillDocument:
    # Coding agents require the front matter to start on line 1.
    content = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).lstrip()
    match = _FRONT_MATTER.match(content)
    if not match:
        raise _build_invalid_skill_error(
            "`content` must start with front matter: `name:` and `description:` between two `---` lines."
        )
    name = _read_field(match[1], "name")
    if not _NAME.fullmatch(name):
        raise _build_invalid_skill_error(
            f"The name `{name[:100]}` must be up to 64 letters, digits, spaces, `_`, `-`, `.` and `:`."
        )
    return SkillDocument(name, _read_field(match[1], "description"), content)


def _read_field(front_matter: str, key: str) -> str:
    """Return the value of `key`, with whitespace collapsed. Other keys are not parsed."""
    entries = re.findall(rf"""^["']?{key}["']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)""", front_matter, re.MULTILINE)
    if len(entries) > 1:
        raise _build_invalid_skill_error(f"The front matter has a duplicate key `{key}`.")
    value = entries[0] if entries else ""
    if len(value) > _MAX_FIELD_LENGTH:
        raise _build_invalid_skill_error(f"`{key}` is longer than {_MAX_FIELD_LENGTH:,} characters.")
    # An unquoted value is used verbatim: it often contains `: ` or ` #`, which YAML would reject or treat as a comment.
    if value.lstrip().startswith(('"', "'", "|", ">")):
        value = _parse_yaml_string(key, value)
    if not value.strip():
        raise _build_invalid_skill_error(f"The front matter requires a non-empty `{key}:`.")
    return " ".join(value.split())


def _parse_yaml_string(key: str, value: str) -> str:
    import yaml

    try:
        text = yaml.safe_load(f"{key}: {value}")[key]
    except yaml.YAMLError, ValueError, RecursionError:
        text = None
    if not isinstance(text, str):
        raise _build_invalid_skill_error(f"`{key}` is not a valid YAML string. Check its quotes and indentation.")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _build_invalid_skill_error(message: str) -> InvalidError:
    return InvalidError(message, code="invalid_skill")
