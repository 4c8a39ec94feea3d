"""Compiles and executes a script's source as a module."""

import ast
import io
import linecache
import re
import sys
from types import CodeType, ModuleType
from typing import Any

from swarmlet.sandbox.python.runtime.errors import ERROR_CLASSES
from swarmlet.sandbox.python.runtime.failures import USER_FILE

MODULE_NAME = "user_script"
"""Not `__main__`, so a block that runs the script from a command line is skipped."""


def decode_source(encoded: bytes) -> str:
    """Return the text without a byte order mark, and with universal newlines."""
    return io.TextIOWrapper(io.BytesIO(encoded), "utf-8-sig").read()


def parse_source(source: str) -> ast.Module:
    return ast.parse(source, USER_FILE)


def compile_source(source: str, tree: ast.Module | None = None, file: str = USER_FILE) -> CodeType:
    """Compile `source`, or `tree` if it was parsed and transformed."""
    linecache.cache[file] = len(source), None, re.findall(r".*\n", f"{source}\n"), file
    return compile(tree or source, file, "exec", dont_inherit=True)


def imports_asyncio(code: CodeType) -> bool:
    """Return whether `code`, or a function or class in it, refers to `asyncio`. Comments and strings do not count."""
    return any(name.partition(".")[0] == "asyncio" for name in code.co_names) or any(
        imports_asyncio(constant) for constant in code.co_consts if isinstance(constant, CodeType)
    )


def load_module(code: CodeType, name: str = MODULE_NAME, /, **global_values: Any) -> ModuleType:
    """Execute `code` with `global_values` as its initial globals."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(global_values, __file__=code.co_filename)
    exec(code, vars(module))
    return module


def install_sdk_module() -> None:
    """Add `swarm_sdk`. Apart from the exceptions it declares only types, and each of them is `dict` at run time."""

    def get_type(name: str) -> type:
        if not name[:1].isupper():
            raise AttributeError(f"module 'swarm_sdk' has no attribute '{name}'")
        return dict

    module = sys.modules["swarm_sdk"] = ModuleType("swarm_sdk")
    vars(module).update({error_class.__name__: error_class for error_class in ERROR_CLASSES}, __getattr__=get_type)
    for error_class in ERROR_CLASSES:
        error_class.__module__ = "swarm_sdk"
