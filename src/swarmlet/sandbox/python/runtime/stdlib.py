from typing import Any

from swarmlet.sandbox.python.runtime.calls import start_call
from swarmlet.sandbox.python.runtime.json_codec import Redacted
from swarmlet.sandbox.python.runtime.retry import retry
from swarmlet.sandbox.python.runtime.web import fetch, fetch_json


def _get_contents(wrapped: object) -> tuple[Any, dict[str, Any]]:
    if isinstance(wrapped, Redacted):
        return wrapped.contents
    raise TypeError("Expected a Redacted value. A config key that is not set gives None.")


class Redaction:
    def make(self, value: Any, meta: dict[str, Any] | None = None) -> Redacted:
        return Redacted(value, meta or {"type": "user", "isSecret": False})

    def value(self, wrapped: Redacted) -> Any:
        return _get_contents(wrapped)[0]

    def meta(self, wrapped: Redacted) -> dict[str, Any]:
        return _get_contents(wrapped)[1]

    def isSecret(self, wrapped: Redacted) -> Any:  # noqa: N802 - as in TypeScript
        return _get_contents(wrapped)[1]["isSecret"]


class Stdlib:
    def __init__(self) -> None:
        self.Redacted, self.fetch, self.fetchJson, self.retry = Redaction(), fetch, fetch_json, retry

    def grep(self, pattern: str, cwd: str | None = None) -> Any:
        return start_call("ctx.stdlib.grep", {"pattern": pattern, "cwd": cwd}, lambda found: found["matches"])

    def glob(self, pattern: str, cwd: str | None = None) -> Any:
        return start_call("ctx.stdlib.glob", {"pattern": pattern, "cwd": cwd}, lambda found: found["paths"])

    def table(self, rows: list[dict[str, Any]]) -> str:
        columns = []
        for name in {name: None for row in rows for name in row}:
            cells = ["" if row.get(name) is None else str(row[name]) for row in rows]
            width = max(len(cell) for cell in [str(name), *cells])
            columns.append([cell.ljust(width) for cell in [str(name), "-" * width, *cells]])
        return "\n".join("  ".join(line) for line in zip(*columns, strict=True))
