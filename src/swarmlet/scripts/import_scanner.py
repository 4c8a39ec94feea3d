"""Finds the names of the saved scripts that a source imports, without parsing it.

The result may include a name from a string, or from the middle of a block comment. Such a module is sent to the
sandbox and never evaluated, so only the sandbox and the type checker report a missing module.
"""

import re

from swarmlet.sandbox.models import Language

_LOOKBEHIND_LENGTH = 200
_TYPESCRIPT_SPECIFIER = re.compile(r"""(["'`])script:(.{1,200}?)\1""")
_TYPESCRIPT_COMMENT_LINE = re.compile(r"^[ \t]*+(?://|/?\*(?!\s*as\b)(?!.*\*/[ \t]*\w)).*", re.MULTILINE)
_PYTHON_COMMENT_LINE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_PYTHON_IMPORT = re.compile(
    r"\bfrom\s++scripts\.(?P<module>\w+)"
    r"|\bfrom\s++scripts\s++import\b[ \t]*+(?P<members>\((?:#.*|[^)])*+|(?:\\\n|[^\n#;])*+)"
    r"|\bimport\s(?P<modules>(?:\\\n|[^\n#;])*+)"
)


def find_imported_names(source: str, language: Language) -> list[str]:
    """Return each name once, as it is written in the import."""
    if language == "python":
        return list(dict.fromkeys(_find_python_names(source))) if "scripts" in source else []
    return list(dict.fromkeys(_find_typescript_names(source))) if "script:" in source else []


def list_candidate_names(imported_name: str, language: Language) -> list[str]:
    """Return the script names that `imported_name` may refer to. A Python identifier has `_` for each `-`."""
    if language == "python" and "_" in imported_name:
        return [imported_name, imported_name.replace("_", "-")]
    return [imported_name]


def _find_typescript_names(source: str) -> list[str]:
    code = _TYPESCRIPT_COMMENT_LINE.sub("", source)
    return [
        match[2]
        for match in _TYPESCRIPT_SPECIFIER.finditer(code)
        if match[2].isprintable()
        and code[max(match.start() - _LOOKBEHIND_LENGTH, 0) : match.start()]
        .rstrip(" \t\n(")
        .endswith(("from", "import", "*/"))
    ]


def _find_python_names(source: str) -> list[str]:
    names: list[str] = []
    for match in _PYTHON_IMPORT.finditer(_PYTHON_COMMENT_LINE.sub("", source)):
        if match["module"]:
            names.append(match["module"])
        elif match["members"]:
            names += re.findall(r"(\w+)(?:\s++as\s++\w+)?", re.sub(r"#.*", "", match["members"]))
        elif match["modules"]:
            names += re.findall(r"(?<![\w.])scripts\.(\w+)", match["modules"])
    return [name for name in names if len(name) <= 200]
