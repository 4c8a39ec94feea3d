"""Renders the server's resources as the files of a directory."""

from swarmlet.apply import repository
from swarmlet.apply.formatting import render_resource, replace_secrets_with_keys
from swarmlet.apply.kinds.registry import KINDS
from swarmlet.apply.models import StoredResource
from swarmlet.apply.plan import read_snapshot
from swarmlet.apply.server_state import ServerState, list_secrets
from swarmlet.core.identity import EXTENSION_PREFIX, OPERATOR_ID, Role


def export_files(state: ServerState) -> tuple[dict[str, str], list[str]]:
    """Return the files by path, and warnings about what they do not reproduce."""
    files: dict[str, str] = {}
    warnings, kind_names = [], list(KINDS)
    if state.caller.role < Role.OPERATOR:
        kind_names.remove("notifications")
        warnings.append("Only the operator may read notification channels, so they are not exported.")
    records = repository.list_records(state.tx, state.services.cipher)
    for key, stored in sorted(read_snapshot(state, dict.fromkeys(kind_names)).items()):
        manager = records[key].manager if key in records else stored.owner or ""
        if (stored.is_builtin and key not in records) or manager.startswith(EXTENSION_PREFIX):
            continue
        document = replace_secrets_with_keys(key, stored.document)
        resource_files = render_resource(key, document)
        if not state.services.redactor.contains_secret([document, resource_files]):
            files |= resource_files
            notes = _list_warnings(state, stored)
        else:
            notes = ["It is not exported, because it contains a secret."]
        warnings += [f"{key.kind}/{key.name}: {note}" for note in notes]
    return files, warnings


def _list_warnings(state: ServerState, stored: StoredResource) -> list[str]:
    warnings = [
        f"It refers to the config secret `{secret.key}`, which you must set on another server."
        for secret in list_secrets(stored.document)
        if not secret.is_in_config
    ]
    if stored.owner not in (None, OPERATOR_ID):
        owner = state.agents.get_name(stored.owner)
        warnings.append(f"It runs as `{owner}`. On another server, it runs as whoever applies it.")
    return [*warnings, stored.export_warning] if stored.export_warning else warnings
