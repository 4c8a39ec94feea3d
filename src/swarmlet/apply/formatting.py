"""Formats documents as files and as diffs, and encodes them for comparison."""

import difflib
import hashlib
from typing import Any

import orjson

from swarmlet.apply.documents import SECRET_FIELD
from swarmlet.apply.layout import Document, render_files
from swarmlet.apply.models import ResourceKey, Secret
from swarmlet.core.redaction import Redactor


def encode_with_secrets(document: Document) -> bytes:
    """Return canonical JSON in which each `Secret` is its value."""
    options = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
    return orjson.dumps(document, default=lambda secret: secret.value, option=options)


def compute_digest(document: Document) -> str:
    return hashlib.sha256(encode_with_secrets(document)).hexdigest()


def reveal_secrets(document: Document) -> Document:
    options = orjson.OPT_PASSTHROUGH_DATACLASS
    revealed: Document = orjson.loads(orjson.dumps(document, default=lambda secret: secret.value, option=options))
    return revealed


def replace_secrets_with_keys(key: ResourceKey, document: Document) -> Document:
    """Return `document`, with a reference to its key in place of each `Secret`."""

    def replace_secrets(value: Any) -> Any:
        if isinstance(value, Secret):
            return f"secret.{value.key}" if key.kind == "workflows" else {SECRET_FIELD: value.key}
        if isinstance(value, dict):
            return {name: replace_secrets(member) for name, member in value.items()}
        return list(map(replace_secrets, value)) if isinstance(value, list) else value

    return dict(replace_secrets(document))


def render_resource(key: ResourceKey, document: Document) -> dict[str, str]:
    """`document` has no `Secret`. Redact it first: a secret that YAML has quoted or indented is no longer found."""
    return render_files({key.kind: {key.name: document}})


def format_diff(redactor: Redactor, key: ResourceKey, before: Document | None, after: Document | None) -> str:
    """Return a redacted unified diff of the resource's files."""
    old_files, new_files = (
        render_resource(key, redactor.redact_value(replace_secrets_with_keys(key, document))) if document else {}
        for document in (before, after)
    )
    lines = [
        line
        for path in sorted(old_files.keys() | new_files.keys())
        for line in difflib.unified_diff(
            old_files.get(path, "").splitlines(),
            new_files.get(path, "").splitlines(),
            f"a/{path}" if path in old_files else "/dev/null",
            f"b/{path}" if path in new_files else "/dev/null",
            lineterm="",
        )
    ]
    return "\n".join(lines) or "Only the value of a secret, or a line ending, differs."
