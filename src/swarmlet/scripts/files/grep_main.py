"""The entry point of the subprocess that matches lines for `grep`."""

import itertools
from collections.abc import Iterator
from typing import Any

import orjson
from pydantic_core import SchemaError

from swarmlet.core.subprocess_main import serve_requests
from swarmlet.scripts.files.patterns import compile_pattern, format_pattern_error


def _find_matches(pattern: str, files: dict[str, str]) -> Iterator[dict[str, Any]]:
    matches = compile_pattern(pattern)
    for path, text in files.items():
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            if matches(line := line.removesuffix("\r")):
                yield {"path": path, "line": number, "text": line}


def _handle_request(request: bytes) -> bytes:
    pattern, files, limit = orjson.loads(request)
    try:
        return orjson.dumps({"matches": list(itertools.islice(_find_matches(pattern, files), limit))})
    except SchemaError as error:
        return orjson.dumps({"error": format_pattern_error(error)})


if __name__ == "__main__":
    serve_requests(_handle_request)
