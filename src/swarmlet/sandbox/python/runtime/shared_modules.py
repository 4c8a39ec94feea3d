"""Implements the package `scripts`, whose modules are the saved scripts that a run imports."""

import builtins
from collections.abc import Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

from swarmlet.sandbox.models import MODULE_FILE_PREFIX, ModuleGraph
from swarmlet.sandbox.python.runtime.failures import USER_FILE, RunError
from swarmlet.sandbox.python.runtime.script_module import load_module

_PACKAGE_NAME = "scripts"


def has_exports(module: ModuleType) -> bool:
    return any(not name.startswith("_") and not isinstance(value, ModuleType) for name, value in vars(module).items())


def install_importer(graph: ModuleGraph, codes: Mapping[str, CodeType], global_values: dict[str, Any]) -> None:
    """`codes` has each module's code, by its file. `global_values` are its initial globals."""
    vars(builtins)["__import__"] = _Importer(graph, codes, global_values).import_module


class _Importer:
    """A name's meaning depends on the scope of the file that imports it, which a `sys.meta_path` finder cannot see."""

    def __init__(self, graph: ModuleGraph, codes: Mapping[str, CodeType], global_values: dict[str, Any]) -> None:
        self._codes, self._global_values, self._import_builtin = codes, global_values, builtins.__import__
        self._imports = {USER_FILE: graph["imports"]} | {each["file"]: each["imports"] for each in graph["modules"]}
        self._packages = {file: ModuleType(_PACKAGE_NAME) for file in self._imports}
        self._loaded_modules: dict[str, ModuleType] = {}
        self._import_chain: list[str] = []
        """The files that are being executed. Each imports the next."""

    def import_module(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        package_name, _, module_name = name.partition(".")
        importer = globals.get("__file__") if globals and package_name == _PACKAGE_NAME and not level else None
        if importer not in self._imports:
            return self._import_builtin(name, globals, locals, fromlist, level)
        package = self._packages[importer]
        for each_name in [module_name] if module_name else fromlist or ():
            setattr(package, each_name, self._load_module(importer, each_name))
        return vars(package)[module_name] if module_name and fromlist else package

    def _load_module(self, importer: str, name: str) -> ModuleType:
        if (file := self._imports[importer].get(name)) is None:
            raise ImportError(
                f"Cannot find module '{_PACKAGE_NAME}.{name}'. There is no saved Python script of that name. "
                "A global script may import only global scripts."
            )
        chain = self._import_chain
        if file in chain:
            cycle = " -> ".join([*chain[chain.index(file) :], file])
            message = f"The imports form a cycle: {cycle}. Move the shared code to another module."
            raise RunError("ImportCycle", message, kind="import_violation")
        if file not in self._loaded_modules:
            qualified_name = f"{_PACKAGE_NAME}.{file.removeprefix(MODULE_FILE_PREFIX)}"
            chain.append(file)
            try:
                self._loaded_modules[file] = load_module(self._codes[file], qualified_name, **self._global_values)
            finally:
                chain.pop()
        return self._loaded_modules[file]
