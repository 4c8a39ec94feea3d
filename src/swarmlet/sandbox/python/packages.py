"""The installed packages that Python scripts may import."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from swarmlet.core.errors import StartupError

BUNDLED_PACKAGES = ("pydantic", "pyyaml", "tzdata")
_REQUIREMENT_NAME = re.compile(r"[\w.-]+")


@dataclass(frozen=True, slots=True)
class Packages:
    module_names: list[str]
    """The top-level modules, those of dependencies included."""
    paths: list[str]
    """Their files and directories, which the sandbox may read."""

    def summarize(self) -> str:
        """Return one sentence that says what a script may import."""
        names = ", ".join(name for name in self.module_names if not name.startswith("_"))
        return f"A script may import the standard library, swarm_sdk, and: {names}."


@cache
def resolve_packages(additional_names: str = "") -> Packages:
    """Return the bundled distributions and the comma-separated `additional_names`, with their dependencies.

    Raises StartupError if one of `additional_names` is not installed.
    """
    distributions: dict[str, metadata.Distribution] = {}
    for name in (*BUNDLED_PACKAGES, *additional_names.replace(",", " ").split()):
        if not _add_distribution(name, distributions):
            raise StartupError(f"SWARMLET_PYTHON_PACKAGES lists {name!r}, which is not installed beside Swarmlet.")
    paths = {
        Path(str(distribution.locate_file(top_level)))
        for distribution in distributions.values()
        for top_level in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
    }
    names = {path.name.partition(".")[0] for path in paths if path.suffix in ("", ".py", ".so")}
    return Packages(sorted(filter(str.isidentifier, names)), sorted(map(str, paths)))


def _add_distribution(name: str, distributions: dict[str, metadata.Distribution]) -> bool:
    """Add `name` and its installed requirements, except those of extras. Returns False if it is not installed."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return False
    if distribution.name not in distributions:
        distributions[distribution.name] = distribution
        for requirement in distribution.requires or ():
            if "extra" not in requirement.partition(";")[2] and (match := _REQUIREMENT_NAME.match(requirement)):
                _add_distribution(match[0], distributions)
    return True
