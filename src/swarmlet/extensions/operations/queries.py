from typing import Any

import orjson
from pydantic import Field
from sqlalchemy import Text, bindparam, select, type_coerce

from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Document, Result
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.extensions import bundles, repository
from swarmlet.extensions.declarations import build_python_stub, build_type_definitions
from swarmlet.extensions.models import Extension, ExtensionArguments, ExtensionDecision, ExtensionResult
from swarmlet.extensions.run_log import MAX_STORED_RUNS
from swarmlet.extensions.runtime import ExtensionRuntime, LoadError
from swarmlet.extensions.service import build_extension_record
from swarmlet.extensions.tables import extension_runs
from swarmlet.sandbox.models import Language
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.models import TaskArguments
from swarmlet.swarm.tasks.repository import get_task

_SELECT_RUNS = (
    select(extension_runs)
    .where(extension_runs.c.extension_id == bindparam("extension"))
    .order_by(extension_runs.c.seq.desc())
    .limit(bindparam("max_count"))
)
_SELECT_TASK_RUNS = (
    select(extension_runs)
    .where(extension_runs.c.event == "pre.task.create")
    .where(type_coerce(extension_runs.c.details, Text).contains(bindparam("task")))
    .order_by(extension_runs.c.seq)
)
_LEAD_ONLY_FIELDS = ("subject", "changes", "logs")
"""These fields may contain another agent's tool arguments."""


class ExtensionFilter(Arguments):
    enabled_only: bool = False


class ExtensionList(Result):
    extensions: list[Extension]


@operation(
    "GET /api/extensions",
    name="list_extensions",
    topic="extensions",
    access=Access.READ,
    tool="extension-list",
    sdk={"extension_list": Shape.TOOL},
    format_message=lambda result: f"Extensions: {len(result.extensions)}.",
)
def list_extensions(call: CallContext, args: ExtensionFilter, tx: Transaction) -> ExtensionList:
    """List the installed extensions, by priority and then name."""
    rows = [row for row in repository.list_extensions(tx) if row["status"] == "enabled" or not args.enabled_only]
    return ExtensionList(extensions=[build_extension_record(tx, call.services, row) for row in rows])


class ExtensionTypesArguments(Arguments):
    language: Language = "typescript"
    """With `python`, the text of `swarm_extension.pyi`."""


@operation("GET /api/extensions/type-defs", name="get_extension_types", topic="extensions", access=Access.READ)
async def get_extension_types(call: CallContext, args: ExtensionTypesArguments) -> Document:
    """Return the declarations of the `swarm-extension` module: every event, and what a handler may modify."""
    registry = call.services.registry
    content = build_python_stub(registry) if args.language == "python" else build_type_definitions(registry)
    return Document(content=content, media_type="text/plain", status=200)


class ExtensionBundle(ExtensionResult):
    manifest: dict[str, Any]
    files: dict[str, str]


@operation("GET /api/extensions/{id}", name="get_extension", topic="extensions", access=Access.LOOKUP)
def get_extension(call: CallContext, args: ExtensionArguments, tx: Transaction) -> ExtensionBundle:
    """Read an extension, with the files of its newest version."""
    row = repository.get_extension(tx, args.id)
    return ExtensionBundle(
        extension=build_extension_record(tx, call.services, row), **repository.get_version(tx, row, row["version"])
    )


class ExtensionVersion(Result):
    id: str
    extension_id: str
    version: int
    manifest_json: str
    files_json: str
    content_hash: str
    changed_by_agent_id: str | None
    changed_at: str
    change_reason: str


class ExtensionVersions(Result):
    versions: list[ExtensionVersion]


@operation("GET /api/extensions/{id}/versions", name="list_extension_versions", topic="extensions", access=Access.READ)
def list_extension_versions(call: CallContext, args: ExtensionArguments, tx: Transaction) -> ExtensionVersions:
    """List an extension's versions, newest first."""
    versions = [
        ExtensionVersion(
            **row,
            id=f"{row['extension_id']}:{row['version']}",
            manifest_json=orjson.dumps(row["manifest"]).decode(),
            files_json=orjson.dumps(row["files"]).decode(),
            change_reason=f"Installed as {row['manifest']['version']}",
        )
        for row in repository.list_versions(tx, repository.get_extension(tx, args.id))
    ]
    return ExtensionVersions(versions=versions)


class ExtensionRun(ExtensionDecision):
    id: str
    extension_id: str
    version: int
    shadow: bool = False
    """Whether the extension was in shadow mode, so that the decision was not applied."""


class RunLogArguments(ExtensionArguments):
    limit: int = Field(100, ge=1, le=MAX_STORED_RUNS)


class ExtensionRuns(Result):
    runs: list[ExtensionRun]


@operation("GET /api/extensions/{id}/runs", name="list_extension_runs", topic="extensions", access=Access.READ)
async def list_extension_runs(call: CallContext, args: RunLogArguments) -> ExtensionRuns:
    """List the calls of the extension's handlers, newest first. A worker gets no subjects, changes or log lines."""
    await call.services.extension_run_log.flush()
    rows = await call.services.database.read(
        lambda tx: tx.all(_SELECT_RUNS, extension=repository.get_extension(tx, args.id)["id"], max_count=args.limit)
    )
    hidden = dict.fromkeys(_LEAD_ONLY_FIELDS) if call.caller.role < Role.LEAD else {}
    return ExtensionRuns(runs=[_build_run_result(row, hidden) for row in rows])


@operation(
    "GET /api/tasks/{taskId}/hooks", name="list_task_hooks", topic="extensions", access=Access.READ, role=Role.LEAD
)
def list_task_hooks(call: CallContext, args: TaskArguments, tx: Transaction) -> ExtensionRuns:
    """List the `pre.task.create` handler calls for a task that are still in the run logs, in execution order."""
    runs = [_build_run_result(row, {}) for row in tx.all(_SELECT_TASK_RUNS, task=get_task(tx, args.task_id).id)]
    return ExtensionRuns(runs=[run for run in runs if run.event_id == args.task_id])


def _build_run_result(row: Row, hidden: Row) -> ExtensionRun:
    return ExtensionRun.model_validate({**row, "id": str(row["seq"]), "message": None, **row["details"], **hidden})


class ConfigSchema(Result):
    config_json_schema: dict[str, Any] | None


@operation(
    "GET /api/extensions/{id}/config-schema",
    name="get_extension_config_schema",
    topic="extensions",
    access=Access.READ,
    role=Role.LEAD,
)
async def get_extension_config_schema(call: CallContext, args: ExtensionArguments) -> ConfigSchema:
    """Return the JSON Schema of the `config` that the active version exports, or null if it exports none."""

    def get_active_version(tx: Transaction) -> Row:
        row = repository.get_extension(tx, args.id)
        return repository.get_version(tx, row, row["active_version"])

    runtime = ExtensionRuntime(call.services, await call.services.database.lookup(get_active_version), None)
    try:
        return ConfigSchema(config_json_schema=await runtime.read_config_schema())
    except LoadError as error:
        raise bundles.build_validation_error(error.diagnostics) from None
