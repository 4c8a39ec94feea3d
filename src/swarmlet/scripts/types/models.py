"""The targets and declaration files that a source is checked against."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from swarmlet.scripts.types.python_source import ImplicitTypes

_LIBRARIES = (
    *("yaml", "csv-parse/sync", "csv-stringify/sync", "date-fns"),
    *("node:buffer", "node:crypto", "node:path", "node:url"),
)


class TypeFile(NamedTuple):
    key: str
    """The key under which a checker process caches the parsed text."""
    module: str | None
    """The module that the file declares, or None if it augments `swarm-sdk`."""
    text: str

    @classmethod
    def from_text(cls, module: str | None, text: str) -> TypeFile:
        return cls(hashlib.sha256(f"{module}\n{text}".encode()).hexdigest()[:32], module, text)


@dataclass(frozen=True, kw_only=True)
class TypeScriptTarget:
    """A kind of TypeScript source. The defaults describe a script."""

    noun: str = "A script"
    """The subject of diagnostics, capitalized and with its article."""
    file: str = "user-script.ts"
    """The file name in diagnostics."""
    imports: Sequence[str] = ("zod", "zod/mini", *_LIBRARIES, "stdlib", "swarm-sdk")
    modules: Sequence[TypeFile] = ()
    """Modules in addition to `swarm-sdk` and `stdlib`. They may import those two regardless of `imports`."""
    exports: tuple[str, str] | None = None
    """A module name, and its type that has a field for each export. If None, a script's entry function is required."""


TYPESCRIPT_SCRIPT = TypeScriptTarget()


@dataclass(frozen=True, kw_only=True)
class PythonTarget:
    file: str
    """The file name in diagnostics."""
    implicit_types: ImplicitTypes
    modules: Mapping[str, str] = field(default_factory=dict)
    """The stubs that it may import beside `swarm_sdk`, by module name."""


PYTHON_SCRIPT = PythonTarget(
    file="user-script.py",
    implicit_types={
        "entry_name": "main",
        "entry_parameters": [None, "_swarm_sdk.DurableContext"],
        "handler_parameters": {},
        "imports": "import swarm_sdk as _swarm_sdk",
    },
)
