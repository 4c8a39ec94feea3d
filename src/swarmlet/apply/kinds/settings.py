"""Config values, repositories, budgets and notification channels."""

from collections.abc import Iterator

from swarmlet.apply import documents
from swarmlet.apply.kinds.base import ResourceKind
from swarmlet.apply.layout import Document
from swarmlet.apply.models import OperationCall, StoredResource
from swarmlet.apply.server_state import ServerState
from swarmlet.core.errors import ConflictError
from swarmlet.notifications import operations as channel_operations
from swarmlet.notifications.repository import list_channels
from swarmlet.swarm.budgets.operations import GLOBAL_SCOPE_ID, delete_budget, set_budget
from swarmlet.swarm.budgets.repository import list_budgets
from swarmlet.swarm.changes.operations.repos import delete_repo
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config.operations import delete_config, set_config
from swarmlet.swarm.config.repository import resolve_config
from swarmlet.swarm.repos.models import NewGuidelines
from swarmlet.swarm.repos.operations import create_repo, update_repo
from swarmlet.swarm.repos.repository import list_all_repos


class ConfigKind(ResourceKind):
    name, model = "config", documents.ConfigDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for key, row in resolve_config(state.tx, None).items():
            if not row["is_secret"]:
                document = {
                    "value": state.services.cipher.decrypt(row["value"]),
                    "description": row["description"],
                    "exportToEnv": row["export_to_env"] or not key_names.is_variable_name(key),
                }
                yield key, StoredResource(row["id"], document)

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        if name in state.secret_values or key_names.is_server_only(name):
            raise ConflictError(f"`{name}` is a secret, so a file cannot set it.", code="secret_value")
        is_exported = document["exportToEnv"] and key_names.is_variable_name(name)
        yield OperationCall(set_config, document | {"key": name, "isSecret": False, "exportToEnv": is_exported})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_config, {"id": stored.id})


class RepositoryKind(ResourceKind):
    name, model = "repositories", documents.RepositoryDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for repo in list_all_repos(state.tx):
            document = repo.model_dump(by_alias=True, include=set(self.model.model_fields))
            guidelines = {name: value for name, value in (document["guidelines"] or {}).items() if value}
            optional_fields = {
                "guidelines": guidelines or None,
                "hooks": document["hooks"] if repo.hooks.enabled else None,
            }
            yield repo.name, StoredResource(repo.id, document | optional_fields)

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        # An update keeps the guidelines that it omits.
        guidelines = document["guidelines"] and NewGuidelines(**document["guidelines"]).model_dump(by_alias=True)
        arguments = document | {"name": name, "guidelines": guidelines or None}
        yield (
            OperationCall(update_repo, arguments | {"id": stored.id})
            if stored
            else OperationCall(create_repo, arguments)
        )

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_repo, {"id": stored.id})


class BudgetKind(ResourceKind):
    name, model = "budgets", documents.BudgetDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for budget in list_budgets(state.tx):
            name = state.agents.get_name(budget.scope_id) or GLOBAL_SCOPE_ID
            yield name, StoredResource(budget.scope_id, {"dailyBudgetUsd": budget.daily_budget_usd})

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        yield OperationCall(set_budget, document | _resolve_budget_scope(state, name))

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_budget, _resolve_budget_scope(state, name))


def _resolve_budget_scope(state: ServerState, name: str) -> Document:
    if name == GLOBAL_SCOPE_ID:
        return {"scope": "global", "scopeId": name}
    return {"scope": "agent", "scopeId": state.agents.get_id(name)}


class ChannelKind(ResourceKind):
    name, model = "notifications", documents.ChannelDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        decrypt, events = state.services.cipher.decrypt, state.services.registry.post_events
        for row in list_channels(state.tx):
            name, warning = row["name"], None
            document = {
                "type": row["type"],
                "url": row["url"] and state.build_secret(decrypt(row["url"]), "notification", name, "url"),
                "channelId": row["slack_channel_id"],
                "events": row["events"] and [events[event].short_name for event in row["events"]],
            }
            if row["secret"] and (secret := state.build_secret(decrypt(row["secret"]))).is_in_config:
                document["signingSecret"] = secret
            elif row["secret"]:
                warning = "No config secret holds its signing key, so another server generates a different one."
            yield name, StoredResource(row["id"], document, export_warning=warning)

    def resolve_secrets(self, state: ServerState, document: Document, stored: Document) -> Document:
        return dict(state.resolve_secrets(document, stored))

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        create, replace = (
            channel_operations.create_notification_channel,
            channel_operations.replace_notification_channel,
        )
        yield OperationCall(replace if stored else create, document | {"name": name})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(channel_operations.delete_notification_channel, {"id": stored.id})
