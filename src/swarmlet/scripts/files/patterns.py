"""Regular expressions and globs that never backtrack."""

import re
from collections.abc import Callable

from pydantic_core import SchemaValidator, core_schema

WILDCARD = re.compile(r"[*?[{\\]")
_GLOB_PART = re.compile(
    r"(?<![^/{,])(?:(?P<directories>\*\*/)|(?P<rest>\*\*(?![^},])))"
    r"|(?P<name>\*+)|(?P<one>\?)|\[(?P<negated>[!^]?)(?P<members>[^/][^]/]*)\]|\\?(?P<plain>.)",
    re.DOTALL,
)
_WILDCARDS = {"directories": "(?:[^/]+/)*", "rest": ".*", "name": "[^/]*", "one": "[^/]"}
_BRACES = {"{": ("(?:", 1), ",": ("|", 0), "}": (")", -1)}


def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """Return a predicate for `pattern`, or raise SchemaError. Pydantic uses Rust's `regex`, as ripgrep does."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


def format_pattern_error(error: Exception) -> str:
    return str(error).rpartition("error: ")[2]


def translate_glob(glob: str) -> str:
    """Return the regular expression for `glob`: `*`, `?`, `[a-z]`, `{a,b}`, `**` and backslash escapes."""
    expression, depth = "", 0
    for part in _GLOB_PART.finditer(glob):
        if part[0] == "{" or (depth and part[0] in _BRACES):
            fragment, depth_change = _BRACES[part[0]]
            depth += depth_change
        elif part["members"]:
            members = "".join(
                character if character == "-" else _escape_character(character) for character in part["members"]
            )
            fragment = f"[[{'^' * len(part['negated'])}{members}]&&[^/]]"
        else:
            fragment = _escape_character(part["plain"]) if part["plain"] else _WILDCARDS[part.lastgroup or ""]
        expression += fragment
    return f"(?s)^{expression}$"


def _escape_character(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"
