"""The resources that an import has read, and its report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from swarmlet.apply.layout import Document, KindName, get_path_stem, render_files

EDIT_DIRECTORY = "needs-edit"
"""`swarmlet apply` ignores this subdirectory, so the rest applies as it is."""
REPORT_FILE = "IMPORT.md"


@dataclass(eq=False)
class Resource:
    kind: KindName
    name: str
    document: Document
    problems: list[str] = field(default_factory=list)
    """Why it needs an edit."""
    owner: str | None = None
    """The id of the agent, for a private resource."""

    @property
    def stem(self) -> str:
        return self._prefix + get_path_stem(self.kind, self.name)

    @property
    def _prefix(self) -> str:
        if self.owner is not None:
            return get_path_stem(f"{EDIT_DIRECTORY}/private", self.owner) + "/"
        return f"{EDIT_DIRECTORY}/" if self.problems else ""

    def render_files(self) -> dict[str, str]:
        files = render_files({self.kind: {self.name: self.document}})
        return {self._prefix + path: text for path, text in files.items()}


@dataclass
class Inventory:
    resources: list[Resource] = field(default_factory=list)
    agents: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of `register_agent`."""
    secrets: dict[str, str] = field(default_factory=dict)
    """The values of the global secrets, by key. They are never written to a file."""
    skipped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The names of what was not imported, by reason."""
    copied_counts: dict[str, int] = field(default_factory=dict)

    def list_valid_resources(self) -> list[Resource]:
        return [resource for resource in self.resources if not resource.problems]

    def format_summary(self) -> str:
        valid_count = len(self.list_valid_resources())
        edit_count, skipped_count = len(self.resources) - valid_count, sum(map(len, self.skipped.values()))
        counts = f"Runs unchanged: {valid_count:,}. Needs an edit: {edit_count:,}. Skipped: {skipped_count:,}."
        return counts + "".join(f" Copied {name}: {count:,}." for name, count in self.copied_counts.items())

    def format_report(self) -> str:
        names_by_kind = defaultdict(list)
        for resource in self.list_valid_resources():
            names_by_kind[resource.kind].append(resource.name)
        sections = {
            "Runs unchanged": [
                "These pass the validation and type check of `swarmlet apply`. They were not run.\n",
                *(f"- {kind} ({len(names)}): {_format_names(names)}" for kind, names in names_by_kind.items()),
            ],
            "Needs an edit": [
                f"Edit each one, and then move it out of `{EDIT_DIRECTORY}`. What refers to one is also listed.\n",
                *(
                    "\n  - ".join([f"- `{resource.stem}`", *(" ".join(text.split()) for text in resource.problems)])
                    for resource in self.resources
                    if resource.problems
                ),
            ],
            "Skipped": [f"- {reason}: {_format_names(names)}" for reason, names in self.skipped.items()],
            "The server needs": [
                f"- Agents (`--agents` adds them): {_format_names(agent['name'] for agent in self.agents)}",
                f"- Secrets (`--secrets` copies them): {_format_names(self.secrets)}",
            ],
        }
        parts = ("\n".join([f"## {title}\n", *lines]) for title, lines in sections.items())
        return "\n\n".join(["# Import from agent-swarm", *parts, self.format_summary()]) + "\n"


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{' '.join(name.split())}`" for name in sorted(names)) or "none"
