"""Limits `import` to the standard library and the allowed packages."""

import importlib.util
import re
import sys
import sysconfig
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path


class _PackageFinder:
    """Finds the allowed packages without listing `site-packages`, which a confined process cannot read."""

    def __init__(self, module_names: Collection[str], paths: Collection[str]) -> None:
        self._specs = {name: importlib.util.find_spec(name) for name in module_names}
        distributions = (Distribution.at(path) for path in paths if path.endswith(".dist-info"))
        self._distributions = {_normalize_name(each.name): each for each in distributions}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return self._specs.get(name)

    def find_distributions(self, context: DistributionFinder.Context) -> list[Distribution]:
        """For `importlib.metadata`, from which many packages read their own version."""
        expected_name = context.name and _normalize_name(context.name)
        return [each for name, each in self._distributions.items() if expected_name in (None, name)]


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def restrict_imports(module_names: Collection[str], paths: Collection[str]) -> None:
    """Make the top-level `module_names`, at `paths`, the only importable modules outside the standard library."""
    sys.meta_path.append(_PackageFinder(module_names, paths))
    stdlib_paths = [Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_config_var("DESTSHARED"))]
    sys.path[:] = [path for path in sys.path if Path(path) in stdlib_paths or Path(path).name == "lib-dynload"]
    allowed = {*sys.stdlib_module_names, *module_names, "__main__", "swarmlet", "swarm_sdk"}
    for name in list(sys.modules):
        if name.partition(".")[0] not in allowed:
            del sys.modules[name]
