"""Passes each event through its handlers, sequentially and in priority order."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from swarmlet.core.context import CallContext
from swarmlet.core.errors import SwarmError
from swarmlet.core.events import EmittedEvent, EventBody, EventMetadata, build_request_info, event_subscriber
from swarmlet.core.hooks import BlockedError, GuardFailedError, OperationExecutor
from swarmlet.core.identity import Caller
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Operation
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.responses import OperationResponse
from swarmlet.core.services import Services
from swarmlet.extensions import jobs, repository, service
from swarmlet.extensions.context import DraftState
from swarmlet.extensions.events import TOOL_CALL, TOOL_CALL_ENDED, ToolCallCompletedEvent, ToolCallEvent
from swarmlet.extensions.handlers import Handler, parse_origin_extension
from swarmlet.extensions.models import HandlerOutcome, HookEvent
from swarmlet.extensions.runtime import ExtensionStoppedError
from swarmlet.extensions.tool_events import fires_tool_events, get_tool_name, serialize_arguments
from swarmlet.storage.database import Transaction


class EventDispatcher:
    """`services.hooks`, through which features that cannot import this package run hooks."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._registry, self._run_log = services.extension_registry, services.extension_run_log

    @property
    def subscribed_events(self) -> Collection[str]:
        return self._registry.snapshot.chains

    @property
    def has_tool_hooks(self) -> bool:
        """Whether a tool event has a handler, or may have one that this server has not loaded yet."""
        events = self.subscribed_events
        return TOOL_CALL.name in events or TOOL_CALL_ENDED.name in events or not self._registry.reloader.is_current

    async def refresh_extensions(self) -> None:
        """Reload the extensions if they changed, so that the next transaction enqueues the right events."""
        await self._registry.reloader.refresh()

    async def has_handlers(self, event: str) -> bool:
        """Return whether `event` has a handler, including one that another server has just enabled."""
        await self.refresh_extensions()
        return event in self.subscribed_events

    async def run_pre_hooks(
        self, name: str, body: EventBody, metadata: EventMetadata, *, event_id: str, is_dry_run: bool
    ) -> dict[str, Any]:
        """Implements `PreEvent.run_hooks`."""
        event = HookEvent(name, body, metadata.causes, parse_origin_extension(metadata.origin), event_id)
        return await self.run_chain(event, DraftState() if is_dry_run else None)

    async def require_enabled_extension(self, extension: Caller) -> None:
        if not extension.is_dry_run:  # A backtest may run a disabled version.
            await service.require_extension_enabled(self._services, extension.id)

    async def execute_with_tool_hooks(
        self, operation: Operation, call: CallContext, args: Arguments, execute: OperationExecutor
    ) -> OperationResponse:
        if not fires_tool_events(operation, call.caller, args):
            return await execute(operation, call, args)
        fields = {
            "tool": get_tool_name(operation),
            "args": serialize_arguments(operation, args),
            "request_info": build_request_info(call),
        }
        if changes := await TOOL_CALL.run_hooks(
            self._services, lambda: ToolCallEvent.model_validate(fields), call=call
        ):
            args = operation.parser.parse(changes["args"])
            fields["args"] = serialize_arguments(operation, args)
        if TOOL_CALL_ENDED.name not in self.subscribed_events or call.caller.is_dry_run:
            return await execute(operation, call, args)
        return await self._execute_with_post_event(operation, call, args, execute, fields)

    async def run_chain(self, event: HookEvent, dry_run: DraftState | None = None) -> dict[str, Any]:
        """Run the handlers of `event`, and return their changes. A dry run is not logged, and counts no failures."""
        snapshot, values = self._registry.snapshot, dict[str, Any]()
        pre_event = self._services.registry.pre_events.get(event.name)
        if not dry_run:
            self._run_log.record_event(event)
        snapshot.active_event_count += 1
        try:
            for handler in snapshot.chains.get(event.name, ()):
                extension = handler.extension
                if extension.name == event.exempt or (extension.is_fail_closed and not handler.fails_closed):
                    continue
                if extension.shadow and pre_event:
                    if not dry_run:
                        self._registry.start_background_task(self._run_handler(handler, event, None))
                    continue
                outcome = await self._run_handler(handler, event, dry_run)
                self._raise_if_rejected(handler, outcome)
                if pre_event and outcome.changes and outcome.values:
                    values |= outcome.values
                    event = replace(event, payload=pre_event.merge_changes(event.payload, outcome.changes))
        finally:
            snapshot.active_event_count -= 1
        return values

    def _raise_if_rejected(self, handler: Handler, outcome: HandlerOutcome) -> None:
        name = handler.extension.name
        extension = {"id": handler.extension.id, "name": name}
        if outcome.failed and handler.fails_closed:
            raise GuardFailedError(
                f"The {handler.registration.event} handler of the extension {name} failed ({outcome.action}), "
                "so this request was rejected. The extension's run log has the cause.",
                extension=extension,
            )
        if outcome.action == "block":
            reason = self._services.redactor.redact_text(outcome.message or f"Blocked by {name}.")
            raise BlockedError(reason, extension=extension)

    async def _run_handler(self, handler: Handler, event: HookEvent, dry_run: DraftState | None) -> HandlerOutcome:
        extension = handler.extension

        def log_later(line: dict[str, str]) -> None:
            if not dry_run:
                self._run_log.record_run(extension, event, HandlerOutcome("log", logs=[line]))

        try:
            outcome = await handler.handle_event(self._services, event, dry_run or extension.shadow, log_later)
        except ExtensionStoppedError:
            # If the process stops while its extension is loaded, as at shutdown, a guard must fail closed.
            is_loaded = self._registry.is_loaded(extension.id)
            return HandlerOutcome("error", "The extension's process was stopped.") if is_loaded else HandlerOutcome()
        if not dry_run:
            self._run_log.record_run(extension, event, outcome)
            changes_count = (outcome.failed or extension.failure_counts) and not extension.is_shadow_version
            if changes_count and await jobs.update_failure_count(self._services, handler, event, outcome):
                await self._registry.reloader.refresh(force=True)
        return outcome

    async def _execute_with_post_event(
        self,
        operation: Operation,
        call: CallContext,
        args: Arguments,
        execute: OperationExecutor,
        fields: dict[str, Any],
    ) -> OperationResponse:
        """Execute the call and fire `post.tool.call`. A write's event commits with it, and a read's is not stored."""
        started_at, is_enqueued, event = perf_counter(), False, HookEvent(TOOL_CALL_ENDED.name, {}, call.caller.causes)
        is_write, returns_secrets = operation.is_write(args), operation.returns_secrets is not False

        def build_event(response: OperationResponse) -> HookEvent:
            redacted = response.redact_secrets(self._services.redactor)
            result = {"ok": redacted.success or redacted.is_absent, "message": redacted.message}
            timing = {"duration_ms": round((perf_counter() - started_at) * 1000, 2)}
            outcome = {"result": result if returns_secrets else result | {"data": redacted.body}}
            return replace(event, payload=ToolCallCompletedEvent.model_validate(fields | timing | outcome).to_body())

        def enqueue_event(tx: Transaction, response: OperationResponse) -> None:
            deliver_event.enqueue(tx, self._services.cipher.encrypt(build_event(response)))

        def enqueue_in_commit(tx: Transaction, result: Result) -> None:
            nonlocal is_enqueued
            if isinstance(result, operation.result):
                enqueue_event(tx, OperationResponse.from_result(operation, result))
                is_enqueued = True

        async def publish_event(response: OperationResponse) -> None:
            if is_write:
                await self._services.database.write(partial(enqueue_event, response=response))
            else:
                self._registry.start_background_task(self.run_chain(build_event(response)))

        if is_write:
            call.commit_callbacks += (enqueue_in_commit,)
        try:
            response = await execute(operation, call, args)
        except SwarmError as error:
            await publish_event(OperationResponse.from_error(operation, error))
            raise
        if not is_enqueued:
            await publish_event(response)
        return response


def _list_handled_events(services: Services, tx: Transaction) -> list[str]:
    enabled_extensions = [row for row in repository.list_extensions(tx) if row["status"] == "enabled"]
    return [
        handler["event"]
        for row in enabled_extensions
        for handler in row["handlers"] + (row["shadow_handlers"] if row["shadow_version"] else [])
    ]


@event_subscriber(channel=repository.EXTENSIONS_CHANGED, list_event_names=_list_handled_events)
def enqueue_post_event(services: Services, tx: Transaction, event: EmittedEvent) -> None:
    exempt_name = parse_origin_extension(event.origin)
    hook_event = HookEvent(event.definition.name, event.body, event.causes, exempt_name, event.id, event.at)
    deliver_event.enqueue(tx, hook_event, ordering_key=event.ordering_key and f"extensions:{event.ordering_key}")


@outbox_handler("extension.event")
async def deliver_event(services: Services, stored: dict[str, Any] | str) -> None:
    """Run the handlers of a post event. A tool event is encrypted, since its arguments may contain a new secret."""
    fields = services.cipher.decrypt(stored) if isinstance(stored, str) else stored
    if await services.hooks.has_handlers(fields["name"]):
        await services.hooks.run_chain(HookEvent(**fields))
