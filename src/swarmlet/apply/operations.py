"""The operations that apply and export a resource directory, and publish the schemas of its files."""

from dataclasses import replace
from typing import Literal

import orjson
from pydantic import Field

from swarmlet.apply.engine import Action, prepare_apply
from swarmlet.apply.export import export_files
from swarmlet.apply.formatting import format_diff
from swarmlet.apply.layout import KindName
from swarmlet.apply.models import ResourceKey
from swarmlet.apply.parser import DirectoryParser
from swarmlet.apply.plan import ApplyRequest, Plan
from swarmlet.apply.schemas import build_file_schema
from swarmlet.apply.server_state import ServerState
from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.large_requests import run_in_thread
from swarmlet.core.models import Arguments, Document, Result
from swarmlet.core.operations import Access, ArgumentPolicy, SideEffects, operation
from swarmlet.scripts.dependants import find_broken_dependants
from swarmlet.scripts.modules import PendingScript
from swarmlet.scripts.tables import GLOBAL_OWNER
from swarmlet.storage.large_payloads import has_large_writes

MAX_FILES = 20_000


class ApplyArguments(Arguments):
    files: dict[str, str] = Field(max_length=MAX_FILES)
    """The text of each file, by its path in the directory, such as `scripts/hello.ts`."""
    dry_run: bool = False
    prune: bool = False
    """Delete the resources that an earlier apply of this directory created, and that it no longer has."""
    force: bool = False
    """Overwrite or delete resources that were edited on the server, or that another directory manages."""


class ResourceChange(Result):
    kind: str
    name: str
    action: Action
    diff: str
    """A unified diff of its files."""


class ApplyResult(Result):
    changes: list[ResourceChange]
    unchanged_count: int
    warnings: list[str]


@operation(
    "POST /api/apply",
    name="apply_resources",
    topic="apply",
    access=Access.WRITE,
    role=Role.LEAD,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    writes_if=lambda args: not args.dry_run,
)
async def apply_resources(call: CallContext, args: ApplyArguments) -> ApplyResult:
    """Make the server match a directory of resources, in one transaction.

    Each change has the rights, hooks, audit entry and quota of its single operation. The errors `invalid_resources` and
    `apply_conflict` list `problems`, each with `file`, `line`, `code` and `message`.
    """
    has_large_writes.set(True)  # The transaction can write every resource.
    if args.dry_run:
        call = replace(call, caller=replace(call.caller, is_dry_run=True, rights_used=None))
    parser = DirectoryParser(args.files)
    await run_in_thread(parser.parse_files)
    prepared = await prepare_apply(call, ApplyRequest(parser.settings.name, parser.sources, args.prune, args.force))
    warnings = [*parser.warnings, *await _list_dependant_warnings(call, prepared.plan)]
    changes = await call.commit(prepared.write_changes)
    await call.services.extension_registry.reloader.refresh(force=True)
    await call.services.redactor.refresh()

    def build_result() -> ApplyResult:
        results = [
            ResourceChange(
                **change.key._asdict(),
                action=change.action,
                diff=format_diff(call.services.redactor, change.key, change.before, change.after),
            )
            for change in changes
        ]
        unchanged_count = len(parser.sources.keys() - {change.key for change in changes})
        return ApplyResult(changes=results, unchanged_count=unchanged_count, warnings=warnings)

    return await run_in_thread(build_result)


async def _list_dependant_warnings(call: CallContext, plan: Plan) -> list[str]:
    """Return a warning for each script outside the directory that fails its type check with the plan's modules."""
    pending = {
        (GLOBAL_OWNER, key.name): PendingScript(document["source"], document.get("language", "typescript"))
        for key, document in plan.documents.items()
        if key.kind == "scripts" and key in plan.saved
    }
    broken_scripts, unchecked_count = await find_broken_dependants(call.services, pending)
    warnings = [
        f"The {script.scope} script `{script.name}` fails its type check with these modules: {script.diagnostics[0]}"
        for script in broken_scripts
        if script.scope == "agent" or ResourceKey("scripts", script.name) not in plan.deleted
    ]
    if unchecked_count:
        warnings.append(f"{unchecked_count} scripts that import these modules were not checked within the time limit.")
    return warnings


class ExportResult(Result):
    files: dict[str, str]
    warnings: list[str]
    """What the files do not reproduce."""


@operation("GET /api/export", name="export_resources", topic="apply", access=Access.READ, role=Role.LEAD)
async def export_resources(call: CallContext, args: Arguments) -> ExportResult:
    """Return the swarm's resources as the files of a directory. They hold no secret."""
    await call.services.redactor.refresh()
    files, warnings = await call.services.database.read(lambda tx: export_files(ServerState(tx, call)))
    return ExportResult(files=files, warnings=warnings)


class SchemaArguments(Arguments):
    kind: KindName | Literal["swarm", "manifest"]
    """A directory's name, `swarm` for `swarm.yaml`, or `manifest` for an extension's manifest."""


@operation("GET /api/schemas/{kind}", name="get_resource_schema", topic="apply", access=Access.READ, role=Role.ANYONE)
async def get_resource_schema(call: CallContext, args: SchemaArguments) -> Document:
    """Return the JSON Schema of a kind's YAML files. It needs no token, so that an editor can load it."""
    content = orjson.dumps(build_file_schema(args.kind), option=orjson.OPT_INDENT_2).decode()
    return Document(content=content, media_type="application/json", status=200)
