"""Replays recent events through a stored version, in a separate process and without side effects."""

from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import replace
from time import monotonic

from pydantic import Field
from sqlalchemy import bindparam, select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.events import EventPayload
from swarmlet.core.identity import EXTENSION_PREFIX, Role
from swarmlet.core.models import Result
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.core.services import Services
from swarmlet.extensions import bundles, config_secrets, repository
from swarmlet.extensions.context import DraftState
from swarmlet.extensions.handlers import (
    Handler,
    LoadedExtension,
    build_handlers,
    group_handlers_by_event,
    parse_origin_extension,
)
from swarmlet.extensions.models import ExtensionArguments, ExtensionDecision, HandlerOutcome, HookEvent, VersionNumber
from swarmlet.extensions.run_log import MAX_STORED_EVENTS, build_run_details
from swarmlet.extensions.runtime import ExtensionRuntime, LoadError
from swarmlet.extensions.tables import extension_events
from swarmlet.storage.database import Transaction
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TASK_CREATE, TASK_CREATED, TaskCreateEvent, build_task_event
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.tables import tasks

_TIMEOUT_SECONDS = 30
_MAX_SAMPLES_PER_ACTION = 10
_ONCE_PER_TASK_EVENTS = {event.name for event in (TASK_CREATED, *FINAL_TASK_EVENTS.values())}
_SELECT_RECORDED_EVENTS = (
    select(extension_events)
    .where(extension_events.c.name == bindparam("event"))
    .order_by(extension_events.c.seq.desc())
    .limit(bindparam("max_count"))
)
_SELECT_NEWEST_TASKS = select(tasks).order_by(tasks.c.seq.desc()).limit(bindparam("max_count"))


class BacktestArguments(ExtensionArguments):
    limit: int = Field(500, ge=1, le=MAX_STORED_EVENTS)
    """The number of recent events to replay."""
    version: VersionNumber | None = None
    """Defaults to the newest version."""


class ExtensionBacktest(Result):
    version: int
    events: int
    blocked: int
    modified: int
    errors: int
    samples: list[ExtensionDecision]
    """Up to 10 each of the blocks, changes and failures."""
    truncated: bool
    """Whether the backtest stopped at its 30 s timeout, before the last event."""


def _format_backtest_message(result: ExtensionBacktest) -> str:
    return (
        f"Version {result.version} would have blocked {result.blocked} of the last {result.events} events, "
        f"changed {result.modified} and failed on {result.errors}."
    )


@operation(
    "POST /api/extensions/{id}/backtest",
    name="backtest_extension",
    topic="extensions",
    access=Access.READ,
    role=Role.LEAD,
    tool="extension-backtest",
    sdk={"extension_backtest": Shape.TOOL},
    format_message=_format_backtest_message,
)
async def backtest_extension(call: CallContext, args: BacktestArguments) -> ExtensionBacktest:
    """Replay recent events through a stored version, enabled or not, and count what it would have done.

    Reads are executed and writes are not. For a lead, the secrets in its config are redacted.
    """
    if call.caller.id.startswith(EXTENSION_PREFIX):
        raise ForbiddenError("a hook may not start a backtest, which could call that hook recursively.")
    services = call.services
    row = await services.database.lookup(lambda tx: repository.get_extension(tx, args.id))
    version = await services.database.lookup(lambda tx: repository.get_version(tx, row, args.version or row["version"]))
    async with aclosing(ExtensionRuntime(services, version, config_secrets.get_trial_config(call, row))) as runtime:
        try:
            await runtime.load_module()
        except LoadError as error:
            raise bundles.build_validation_error(error.diagnostics) from None
        extension = LoadedExtension(row["id"], row["name"], version["version"], runtime)
        chains = group_handlers_by_event(build_handlers(extension, runtime.registrations, row["priority"]))
        await services.extension_run_log.flush()
        events = await services.database.read(lambda tx: _list_recent_events(tx, services, chains, args.limit))
        visible_events = [event for event in events if event.exempt != extension.name]
        return await _replay_events(services, extension, chains, visible_events[-args.limit :])


async def _replay_events(
    services: Services, extension: LoadedExtension, chains: dict[str, list[Handler]], events: list[HookEvent]
) -> ExtensionBacktest:
    redactor, draft, deadline = services.redactor, DraftState(), monotonic() + _TIMEOUT_SECONDS
    counts, sample_counts, samples = Counter[str](), Counter[str](), []
    for recorded in events:
        if monotonic() > deadline:
            break
        # The operator has not approved this version, so it must not see secrets.
        event = replace(recorded, payload=redactor.redact_value(recorded.payload))
        outcomes: list[HandlerOutcome] = []
        for handler in chains[event.name]:
            outcomes.append(outcome := await handler.handle_event(services, event, draft))
            if blocked := outcome.action == "block" or (outcome.failed and handler.fails_closed):
                break
            if outcome.changes:
                merge_changes = services.registry.pre_events[event.name].merge_changes
                event = replace(event, payload=merge_changes(event.payload, outcome.changes))
        modified = not blocked and any(result.changes for result in outcomes)
        counts.update(events=1, blocked=blocked, modified=modified, errors=any(result.failed for result in outcomes))
        for outcome in outcomes:
            sample_counts[outcome.action] += 1
            if outcome.action != "continue" and sample_counts[outcome.action] <= _MAX_SAMPLES_PER_ACTION:
                fields = {"event": event.name, "action": outcome.action, "duration_ms": outcome.duration_ms}
                details = {"message": None, **build_run_details(services, extension, recorded, outcome)}
                samples.append(ExtensionDecision.model_validate({**fields, **details, "created_at": event.at}))
    totals = {name: int(counts[name]) for name in ("events", "blocked", "modified", "errors")}
    truncated = counts["events"] < len(events)
    return ExtensionBacktest(version=extension.version, samples=samples, truncated=truncated, **totals)


def _list_recent_events(tx: Transaction, services: Services, names: Collection[str], limit: int) -> list[HookEvent]:
    """Return events oldest first. Only subscribed events are recorded, so the rest are rebuilt from stored tasks."""
    cipher, events = services.cipher, dict[tuple[str, str], HookEvent]()
    if any(".task." in name for name in names):
        for row in reversed(tx.all(_SELECT_NEWEST_TASKS, max_count=limit)):
            task = Task.model_validate(row)
            events |= {(event.name, task.id): event for event in _reconstruct_task_events(task, names)}
    for name in names:
        for row in reversed(tx.all(_SELECT_RECORDED_EVENTS, event=name, max_count=limit)):
            event = HookEvent(name, cipher.decrypt(row["payload"]), (), row["exempt"], row["id"], row["created_at"])
            events[name, event.subject if name in _ONCE_PER_TASK_EVENTS else event.id] = event
    return sorted(events.values(), key=lambda event: event.at)


def _reconstruct_task_events(task: Task, names: Collection[str]) -> list[HookEvent]:
    origin = task.origin or ("rest" if task.source == "api" else task.source)
    request = TaskCreateEvent.model_validate({"description": task.task, "options": dict(task), "origin": origin})
    occurrences: list[tuple[str, EventPayload, str]] = [
        (TASK_CREATE.name, request, task.created_at),
        (TASK_CREATED.name, build_task_event(TASK_CREATED, task), task.created_at),
    ]
    if final_event := FINAL_TASK_EVENTS.get(task.status):
        finished_at = task.finished_at or task.last_updated_at
        occurrences.append((final_event.name, build_task_event(final_event, task), finished_at))
    return [
        HookEvent(name, payload.to_body(), task.causes or (), parse_origin_extension(origin), task.id, at)
        for name, payload, at in occurrences
        if name in names
    ]
