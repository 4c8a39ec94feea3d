"""Extensions. A document describes the active version."""

from collections.abc import Iterator
from typing import Any

from swarmlet.apply import documents
from swarmlet.apply.kinds.base import NamesByKind, ResourceKind, list_mentioned
from swarmlet.apply.layout import Document, normalize_text
from swarmlet.apply.models import OperationCall, ResourceKey, StoredResource
from swarmlet.apply.server_state import ServerState
from swarmlet.extensions import config_secrets, repository
from swarmlet.extensions.operations import lifecycle


class ExtensionKind(ResourceKind):
    name, model = "extensions", documents.ExtensionDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for row in repository.list_extensions(state.tx):
            version, config = repository.get_version(state.tx, row, row["active_version"]), row["config"]
            document = {
                "manifest": version["manifest"],
                "files": {path: normalize_text(text) for path, text in version["files"].items()},
                "enabled": row["status"] == "enabled",
                "mode": "shadow" if row["shadow"] else "enforce",
                "priority": row["priority"],
                "config": _mark_secrets(state, state.services.cipher.decrypt(config), "", ["extension", row["name"]]),
            }
            yield row["name"], StoredResource(row["id"], document)

    def resolve_secrets(self, state: ServerState, document: Document, stored: Document) -> Document:
        return document | {"config": state.resolve_secrets(document.get("config", {}), stored.get("config"))}

    def list_references(self, document: Document, names: NamesByKind) -> list[ResourceKey]:
        assets, files = document["manifest"]["assets"], document["files"]
        text = "\n".join([repr(assets), *(text for path, text in files.items() if path != assets.get("hooks"))])
        text += text.replace("_", "-")  # A Python import has `_` for each `-` of a script's name.
        return list_mentioned(text, names, "apps", "connections", "scripts", "workflows")

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        previous = self.defaults | (stored.document if stored else {})
        if stored and not document["enabled"] and repository.is_active(repository.get_extension(state.tx, name)):
            yield OperationCall(lifecycle.disable_extension, {"id": name})
        bundle = {field: document[field] for field in ("manifest", "files")}
        settings = {field: document[field] for field in ("config", "priority")}
        if any(previous.get(field) != value for field, value in bundle.items()):
            yield OperationCall(lifecycle.install_extension, bundle | settings | {"activate": stored is not None})
        else:
            yield OperationCall(lifecycle.update_extension, settings | {"id": name})
        if document["enabled"] and (previous["enabled"], previous["mode"]) != (True, document["mode"]):
            yield OperationCall(lifecycle.enable_extension, {"id": name, "mode": document["mode"]})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        if repository.is_active(repository.get_extension(state.tx, name)):
            yield OperationCall(lifecycle.disable_extension, {"id": name})
        yield OperationCall(lifecycle.delete_extension, {"id": name})


def _mark_secrets(state: ServerState, value: Any, key: str, path: list[str]) -> Any:
    """Replace each string that is a config secret, or has a credential's `key`, with a `Secret`."""
    if isinstance(value, dict):
        return {name: _mark_secrets(state, member, name, [*path, name]) for name, member in value.items()}
    if isinstance(value, list):
        item_key = key.removesuffix("s")
        return [_mark_secrets(state, item, item_key, [*path, str(index)]) for index, item in enumerate(value)]
    if value and isinstance(value, str):
        secret = state.build_secret(value, *path)
        if config_secrets.is_secret(key, value) or secret.is_in_config:
            return secret
    return value
