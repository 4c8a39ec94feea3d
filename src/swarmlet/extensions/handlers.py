"""Calls one handler with one event, and validates its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from time import monotonic
from typing import Any

import orjson

from swarmlet.core import json_codec
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.events import Modify
from swarmlet.core.identity import EXTENSION_PREFIX, Caller, Role
from swarmlet.core.schemas import get_json_schema
from swarmlet.core.services import Services
from swarmlet.extensions.context import DraftState, HandlerHost
from swarmlet.extensions.events import ORIGIN_PREFIX
from swarmlet.extensions.models import HandlerOutcome, HookEvent
from swarmlet.extensions.runtime import ExtensionRuntime, LoadError, Registration
from swarmlet.extensions.tool_events import index_by_tool_name
from swarmlet.sandbox.extension_process import HandlerError
from swarmlet.storage.database import Transaction
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.swarm.agents.repository import require_assignable_agent
from swarmlet.swarm.tasks.service import resolve_dependency

_MAX_REASON_LENGTH = 4000

_get_parser = cache(ArgumentParser[Modify])


def parse_origin_extension(origin: str | None) -> str | None:
    return origin.removeprefix(ORIGIN_PREFIX) if origin and origin.startswith(ORIGIN_PREFIX) else None


@dataclass(eq=False)
class LoadedExtension:
    """An extension that is loaded on this server."""

    id: str
    name: str
    version: int
    runtime: ExtensionRuntime
    revision: str = ""
    shadow: DraftState | None = None
    is_fail_closed: bool = False
    """Whether it is auto-disabled, so that only its fail-closed handlers are called."""
    is_shadow_version: bool = False
    """Whether it runs beside the active version. Its failures then do not count against the extension."""
    failure_counts: dict[int, int] = field(default_factory=dict)
    """Consecutive failures by handler index, so that one handler's success does not reset another's count."""


@dataclass(frozen=True, eq=False)
class Handler:
    extension: LoadedExtension
    index: int
    registration: Registration
    priority: float

    @property
    def fails_closed(self) -> bool:
        return self.registration.on_error == "block"

    async def handle_event(
        self,
        services: Services,
        event: HookEvent,
        draft: DraftState | None,
        log_later: Callable[[dict[str, str]], None] = lambda line: None,
    ) -> HandlerOutcome:
        """Call the handler. `log_later` receives the lines that are logged after it has returned.

        Raises `ExtensionStoppedError`. A database outage is also raised, since it is not the handler's failure and the
        event must be redelivered.
        """
        extension, outcome, started_at = self.extension, HandlerOutcome(), monotonic()
        store_line: Callable[[dict[str, str]], None] = outcome.logs.append

        def log_line(level: str, text: str) -> None:
            store_line({"level": level, "message": extension.runtime.redact_text(text)})

        causes = (*event.causes, f"{extension.name} on {event.name}")
        caller = Caller(EXTENSION_PREFIX + extension.name, Role.LEAD, causes=causes, is_dry_run=draft is not None)
        host = HandlerHost(services, caller, log_line, draft, extension.runtime.language)
        metadata = {
            "id": event.id,
            "name": event.name,
            "at": event.at,
            "extension": {"id": extension.id, "version": extension.version},
            "causes": event.causes,
            "dryRun": draft is not None,
        }
        try:
            response = await extension.runtime.send_event(
                orjson.dumps([self.index, metadata, event.payload]), host, log_line
            )
            if response:
                await _read_decision(services, event, await json_codec.parse_request_patch(response), outcome)
                outcome.message = outcome.message and extension.runtime.redact_text(outcome.message)
        except HandlerError as error:
            outcome.action = "timeout" if error.timed_out else "error"
            outcome.message = extension.runtime.format_error(error)
        except LoadError as error:
            outcome.action, outcome.message = "load-error", str(error)
        except SwarmError as error:
            outcome.action, outcome.message = "error", f"The handler's result was ignored. {error.message}"
        store_line = log_later
        if host.outage:
            raise host.outage
        if outcome.failed and services.database.was_disconnected_since(since=started_at):
            raise DatabaseUnavailableError("The server was disconnected from its database during a hook.")
        outcome.duration_ms = round((monotonic() - started_at) * 1000, 2)
        return outcome


def build_handlers(extension: LoadedExtension, registrations: Sequence[Registration], priority: int) -> list[Handler]:
    return [
        Handler(extension, index, registration, priority if registration.priority is None else registration.priority)
        for index, registration in enumerate(registrations)
    ]


def group_handlers_by_event(handlers: Sequence[Handler]) -> dict[str, list[Handler]]:
    """Return each event's handlers in execution order."""
    chains: dict[str, list[Handler]] = {}
    for handler in sorted(handlers, key=_get_execution_order):
        chains.setdefault(handler.registration.event, []).append(handler)
    return chains


def _get_execution_order(handler: Handler) -> tuple[float, str, bool, int]:
    """A shadow version comes first, so that it also receives the events that the active version blocks."""
    return handler.priority, handler.extension.name, not handler.extension.is_shadow_version, handler.index


async def _read_decision(services: Services, event: HookEvent, decision: Any, outcome: HandlerOutcome) -> None:
    pre_event = services.registry.pre_events.get(event.name)
    model = pre_event and pre_event.modify
    match decision:
        case {"action": "continue"}:
            pass
        case {"action": "block", "reason": str(reason)} if pre_event:
            outcome.action, outcome.message = "block", reason[:_MAX_REASON_LENGTH]
        case {"action": "modify", "data": dict(data)} if model:
            allowed = get_json_schema(model)["properties"].keys()
            if event.payload.get("options", {}).get("parentTaskId"):
                allowed -= {"dir"}
            if dropped := ", ".join(key[:50] for key in data if key not in allowed):
                outcome.logs.append({"level": "warn", "message": f"These keys cannot be modified: {dropped[:1000]}."})
            changes = {key: value for key, value in data.items() if key in allowed}
            parsed = _get_parser(model).parse(changes)
            values = {name: getattr(parsed, name) for name in parsed.model_fields_set}
            await _check_references(services, event, values)
            outcome.action, outcome.values = "modify", values
            outcome.changes = parsed.model_dump(by_alias=True, exclude_unset=True)
        case {"action": "modify"} if not model:
            raise InvalidError(f"A handler of {event.name} returns block(reason) or nothing. It cannot modify.")
        case _:
            raise InvalidError("A pre handler returns block(reason), modify(changes) or nothing.")


async def _check_references(services: Services, event: HookEvent, values: Mapping[str, Any]) -> None:
    """Validate the references that the handler changed, so that an invalid one fails the handler, not the request."""
    requested = event.payload.get("options", {})
    requested_agent_ids = {requested.get("agentId"), requested.get("offeredTo")}
    agent_ids = {values.get("agent_id"), values.get("offered_to")} - requested_agent_ids
    task_ids = set(values.get("depends_on", ())).difference(requested.get("dependsOn", ()))

    def check_rows(tx: Transaction) -> None:
        for agent_id in filter(None, agent_ids):
            require_assignable_agent(tx, agent_id)
        for task_id in task_ids:
            resolve_dependency(tx, task_id)

    if any(agent_ids) or task_ids:
        await services.database.lookup(check_rows)
    if (schema := values.get("output_schema")) and schema != requested.get("outputSchema"):
        await services.schema_validator.validate_schema(schema)
    if "args" in values:
        index_by_tool_name(services.registry)[event.payload["tool"]].parser.parse(values["args"])
