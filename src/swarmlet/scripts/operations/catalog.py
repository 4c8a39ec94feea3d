"""The operations that save, delete, search and read saved scripts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import orjson
from pydantic import Field
from sqlalchemy import ColumnElement, bindparam, or_

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, InvalidError
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Offset, Result, SurfaceFlag
from swarmlet.core.operations import (
    ENVELOPE,
    Access,
    ArgumentPolicy,
    QuotaCharge,
    Shape,
    SideEffects,
    operation,
)
from swarmlet.sandbox.models import Language, ModuleGraph
from swarmlet.sandbox.python.packages import resolve_packages
from swarmlet.scripts import repository
from swarmlet.scripts.dependants import find_broken_dependants
from swarmlet.scripts.models import (
    BrokenScript,
    DescriptionText,
    FsMode,
    Scope,
    ScriptName,
    Source,
    SourceLanguage,
    Version,
)
from swarmlet.scripts.modules import PendingScript, load_modules, lock_imported_scripts, reject_import_cycle
from swarmlet.scripts.tables import GLOBAL_OWNER, scripts
from swarmlet.scripts.types.type_checker import Signature
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.storage.text_matching import contains_ignoring_case
from swarmlet.swarm.search.repository import SearchFilter

_INDEX_TOPIC = "index"
_ALL_SCRIPTS = repository.WITH_CURRENT_VERSION.order_by(scripts.c.name, scripts.c.owner.desc())
_BY_ID = repository.WITH_CURRENT_VERSION.where(scripts.c.id == bindparam("id"))
_FIRST_BY_NAME = _ALL_SCRIPTS.where(scripts.c.owner.in_((bindparam("one"), bindparam("other")))).limit(
    bindparam("limit")
)


class ChangeArguments(Arguments):
    name: ScriptName
    scope: Scope = "agent"
    """`agent` is private to you. `global` is shared by the swarm, and only a lead may change it."""


class UpsertArguments(ChangeArguments):
    source: Source
    """In TypeScript: `export default async function (args, ctx)` and a Zod `argsSchema`, or a module's exports."""
    language: SourceLanguage = "typescript"
    description: DescriptionText | None = None
    """What the script does. Unchanged if omitted."""
    intent: DescriptionText | None = None
    """When to use the script. Unchanged if omitted."""
    fs_mode: FsMode = "none"


class SavedScript(Result):
    name: str
    scope: Scope
    version: int
    content_deduped: bool
    """Whether this source was already the current version."""
    broken_scripts: list[BrokenScript] = []
    """The saved scripts that import this one, directly or indirectly, and now fail their type check."""
    unchecked_scripts: int = 0
    """The number of those importers that were not checked within the time limit."""


def _format_saved_message(result: SavedScript) -> str:
    state = "was already at" if result.content_deduped else "is saved as"
    message = f"The {result.scope} script `{result.name}` {state} version {result.version}."
    if names := ", ".join(f"`{script.name}`" for script in result.broken_scripts):
        message += f" These scripts import it and now fail their type check: {names}."
    if result.unchecked_scripts:
        message += f" Importing scripts that were not checked: {result.unchecked_scripts}."
    return message


@operation(
    "POST /api/scripts/upsert",
    name="upsert_script",
    topic="scripts",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    tool="script-upsert",
    sdk={"script_upsert": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=_format_saved_message,
)
async def upsert_script(call: CallContext, args: UpsertArguments) -> SavedScript:
    """Type-check a script and save it as a new version of `name`. Use it for logic that will run more than once."""
    owner, services = repository.authorize_change(call.caller, args.scope), call.services
    graph = await _load_pending_modules(call, owner, args.name, PendingScript(args.source, args.language))
    signature = await services.generated_types.check_script(call.caller, args.source, args.language, graph)
    content = {
        "source": args.source,
        "language": args.language,
        "signature": signature.to_body(),
        "args_json_schema": await _load_args_schema(call, args.source, args.language, graph),
    }
    metadata = args.model_dump(include={"description", "intent"}, exclude_none=True)
    return await _save_version(call, args, content, metadata, graph, None)


async def _load_pending_modules(call: CallContext, owner: str, name: str, script: PendingScript) -> ModuleGraph | None:
    """Return the modules that `script` has once it is saved. Raise if it would be in a cycle."""
    if graph := await load_modules(call.services.database, owner, *script, {(owner, name): script}):
        reject_import_cycle(graph)
    return graph


async def _load_args_schema(call: CallContext, source: str, language: Language, graph: ModuleGraph | None) -> Any:
    load_result = await call.services.script_runner.describe_script(call.caller, source, language, graph)
    if load_result.failure:
        raise InvalidError(f"The script failed to load. {load_result.failure.report}", code=load_result.failure.kind)
    return load_result.result


async def _save_version(
    call: CallContext,
    args: ChangeArguments,
    content: Row,
    metadata: dict[str, str],
    graph: ModuleGraph | None,
    reason: str | None,
) -> SavedScript:
    owner = repository.authorize_change(call.caller, args.scope)
    pending = {(owner, args.name): PendingScript(content["source"], content["language"])}
    # An apply defers the commit, and checks the dependants once for all its scripts.
    broken_scripts, unchecked_count = (
        ([], 0) if call.defers_commit else await find_broken_dependants(call.services, pending)
    )

    def save_version(tx: Transaction) -> SavedScript:
        if graph:
            lock_imported_scripts(tx, owner, args.name, graph)
        version, is_unchanged = repository.save_script(
            tx, call.caller, args.scope, args.name, content, metadata, reason
        )
        return SavedScript(
            name=args.name,
            scope=args.scope,
            version=version,
            content_deduped=is_unchanged,
            broken_scripts=broken_scripts,
            unchecked_scripts=unchecked_count,
        )

    return await call.commit(save_version)


class RollbackArguments(ChangeArguments):
    version: Version


@operation(
    "POST /api/scripts/{name}/rollback",
    name="roll_back_script",
    topic="scripts",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=RollbackArguments.model_fields,
    quota=QuotaCharge(extra_bytes=1 << 20),
    tool="script-rollback",
    sdk={"script_rollback": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=_format_saved_message,
)
async def roll_back_script(call: CallContext, args: RollbackArguments) -> SavedScript:
    """Save an earlier version of a script as its latest version. The versions in between are retained."""

    def get_target_version(tx: Transaction) -> Row:
        candidates = repository.find_scripts_by_name(tx, call.caller, args.name)
        script = repository.select_script(tx, call.caller, args.name, args.scope, candidates)
        return repository.get_version(tx, script, args.version)

    target_version = await call.services.database.lookup(get_target_version)
    owner = repository.authorize_change(call.caller, args.scope)
    script = PendingScript(target_version["source"], target_version["language"])
    # The modules may have changed since that version was checked.
    if graph := await _load_pending_modules(call, owner, args.name, script):
        await call.services.generated_types.check_script(call.caller, *script, graph)
        target_version["args_json_schema"] = await _load_args_schema(call, *script, graph)
    metadata = {"description": target_version["description"], "intent": target_version["intent"]}
    return await _save_version(call, args, target_version, metadata, graph, f"Rollback to version {args.version}")


class DeleteArguments(ChangeArguments):
    force: bool = False
    """Delete the script even if another script, an endpoint, a schedule or a workflow references it."""


class ScriptDeletion(Result):
    deleted: bool
    """False if the script did not exist."""


@operation(
    "DELETE /api/scripts/{name}",
    name="delete_script",
    topic="scripts",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="script-delete",
    sdk={"script_delete": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=lambda result: "Deleted." if result.deleted else "There was no such script in that scope.",
)
def delete_script(call: CallContext, args: DeleteArguments, tx: Transaction) -> ScriptDeletion:
    """Delete a saved script and all its versions. Its run history is retained."""
    repository.lock_script(tx, repository.authorize_change(call.caller, args.scope), args.name)
    if not args.force and (script := repository.find_scripts_by_name(tx, call.caller, args.name).get(args.scope)):
        repository.require_unreferenced(tx, call.services.registry, script)
    return ScriptDeletion(deleted=repository.delete_script(tx, call.caller, args.scope, args.name))


def _add_derived_fields(row: Row) -> Row:
    return {
        **row,
        "scope": repository.get_script_scope(row),
        "scope_id": row["owner"] or None,
        "signature": Signature.model_validate(row["signature"], by_alias=True),
        "signature_json": orjson.dumps(row["signature"]).decode(),
        "is_scratch": False,
        "type_checked": True,
        "fs_mode": "none",
    }


class SearchArguments(Arguments):
    query: str = Field("", max_length=2000)
    """A natural-language description of the task. If empty, the scripts are listed by name."""
    scope: Scope | None = None
    limit: int = Field(10, ge=1, le=100)


class ScriptMatch(Result):
    name: str
    scope: Scope
    version: int
    description: str
    intent: str
    language: Language
    signature: Signature
    args_json_schema: dict[str, Any] | None
    score: float
    """From 0 to 1."""


class ScriptMatches(Result):
    results: list[ScriptMatch]


@operation(
    "POST /api/scripts/search",
    name="search_scripts",
    topic="scripts",
    access=Access.READ,
    tool="script-search",
    sdk={"script_search": Shape.BODY_OR_THROW},
    mcp_result_key=ENVELOPE,
    format_message=lambda result: f"Scripts found: {len(result.results)}.",
)
async def search_scripts(call: CallContext, args: SearchArguments) -> ScriptMatches:
    """Search your private scripts and the global ones by what they do. Search before you write a new script."""
    scopes: list[Scope] = [args.scope] if args.scope else ["agent", "global"]
    database = call.services.database
    if args.query.strip():
        search_filter = SearchFilter(audiences=[repository.get_search_audience(scope, call.caller) for scope in scopes])
        scores = await call.services.searcher.search_corpus(repository.CORPUS, args.query, search_filter, args.limit)
        rows = await database.lookup(
            lambda tx: [row for script_id in scores if (row := tx.first(_BY_ID, id=script_id))]
        )
    else:
        owners = [GLOBAL_OWNER if scope == "global" else call.caller.id for scope in scopes]
        scores = {}
        rows = await database.read(lambda tx: tx.all(_FIRST_BY_NAME, one=owners[0], other=owners[-1], limit=args.limit))
    return ScriptMatches(
        results=[ScriptMatch(**_add_derived_fields(row), score=scores.get(row["id"], 0)) for row in rows]
    )


class Script(Result):
    id: str
    name: str
    scope: Scope
    scope_id: str | None
    """The id of the agent that owns this private script."""
    description: str
    intent: str
    version: int
    language: Language
    is_scratch: bool
    type_checked: bool
    fs_mode: Literal["none"]
    created_by_agent_id: str | None
    created_at: str
    updated_at: str


class ListArguments(Arguments):
    scope: Scope | None = None
    include_scratch: bool = False
    """Has no effect: inline runs are never saved as scripts."""
    search: str | None = Field(None, max_length=2000)
    """A substring of the name or the description, case-insensitive."""
    limit: int | None = Field(None, ge=1, le=10_000)
    """If omitted, all matching scripts are returned."""
    offset: Offset = 0


class ScriptList(Result):
    scripts: list[Script]
    total: int | None = None
    """The number of matching scripts on all pages. Set only with `limit`."""


@operation("GET /api/scripts", name="list_scripts", topic="scripts", access=Access.READ)
def list_scripts(call: CallContext, args: ListArguments, tx: Transaction) -> ScriptList:
    """List the global scripts and your own, by name. A lead and the operator see every agent's."""
    columns, conditions = scripts.c, list[ColumnElement[bool]]()
    if call.caller.role < Role.LEAD:
        conditions.append(columns.owner.in_((call.caller.id, GLOBAL_OWNER)))
    if args.scope:
        conditions.append(columns.owner == GLOBAL_OWNER if args.scope == "global" else columns.owner != GLOBAL_OWNER)
    if args.search:
        conditions.append(
            or_(*(contains_ignoring_case(text, args.search) for text in (columns.name, columns.description)))
        )
    rows = tx.all(_ALL_SCRIPTS.where(*conditions).limit(args.limit).offset(args.offset))
    total = tx.count_rows(scripts, *conditions) if args.limit else None
    return ScriptList(scripts=[Script(**_add_derived_fields(row)) for row in rows], total=total)


class ScriptArguments(Arguments):
    aliases: ClassVar = {"id": "name"}

    name: ScriptName
    """The script's name or id."""
    scope: Scope | None = None
    """If omitted, your private script takes precedence over a global one."""


class GetArguments(ScriptArguments):
    version: Version | None = None
    """Defaults to the latest version."""


class ScriptWithSource(Script):
    source: str
    content_hash: str
    signature: Signature
    signature_json: str
    args_json_schema: dict[str, Any] | None


class ScriptSource(Result):
    script: ScriptWithSource


@operation(
    "GET /api/scripts/{name}",
    name="get_script",
    topic="scripts",
    access=Access.LOOKUP,
    tool="script-get",
    sdk={"script_get": Shape.BODY},
    mcp_result_key=ENVELOPE,
    format_message=lambda result: f"Version {result.script.version} of `{result.script.name}`.",
)
def get_script(call: CallContext, args: GetArguments, tx: Transaction) -> ScriptSource:
    """Get a saved script's source, in its latest or an earlier version."""
    row = repository.get_readable_script(tx, call.caller, args.name, args.scope)
    if args.version:
        row = {**row, **repository.get_version(tx, row, args.version), "id": row["id"]}
    return ScriptSource(script=ScriptWithSource(**_add_derived_fields(row)))


class VersionsArguments(ScriptArguments):
    limit: int = Field(50, ge=1, le=100)
    offset: Offset = 0


class ScriptVersion(Result):
    id: str
    script_id: str
    version: int
    source: str
    language: Language
    description: str
    intent: str
    signature_json: str
    content_hash: str
    changed_by_agent_id: str | None
    changed_at: str
    change_reason: str | None


class ScriptVersions(Result):
    versions: list[ScriptVersion]
    total: int


@operation("GET /api/scripts/{name}/versions", name="list_script_versions", topic="scripts", access=Access.READ)
def list_script_versions(call: CallContext, args: VersionsArguments, tx: Transaction) -> ScriptVersions:
    """List a script's versions, newest first."""
    script = repository.get_readable_script(tx, call.caller, args.name, args.scope)
    rows = repository.list_versions(tx, script, args.limit, args.offset)
    versions = [ScriptVersion(**_add_derived_fields(script | row)) for row in rows]
    return ScriptVersions(versions=versions, total=script["version"])


class TypesArguments(Arguments):
    methods: list[Id] = Field([], max_length=200)
    """Return only these SDK methods, such as `task_send`."""
    topics: list[Id] = Field([], max_length=200)
    """Return only these topics, such as `tasks`, `kv`, `sql`, `files`, `shell` or `steps`. `index` lists them all."""
    name: ScriptName | None = None
    """A saved script whose signature and argument schema are also returned."""
    scope: Scope | None = None
    language: Language = "typescript"
    """For Python, the types are `swarm_sdk.pyi` and a list of the importable modules."""
    allows_excerpt: SurfaceFlag = False


class ScriptTypes(Result):
    sdk_types: str
    stdlib_types: str
    signature: Signature | None = None
    args_json_schema: dict[str, Any] | None = None

    def to_body(self) -> dict[str, Any]:
        """Keep `argsJsonSchema` as null for a script without a schema, as the other catalog responses do."""
        return super().to_body() | ({"argsJsonSchema": self.args_json_schema} if self.signature else {})


def _format_types_as_text(body: Mapping[str, Any]) -> str:
    script_fields = {name: body[name] for name in ("signature", "argsJsonSchema") if body.get(name)}
    parts = [orjson.dumps(script_fields).decode() if script_fields else "", body["sdkTypes"], body["stdlibTypes"]]
    return "\n".join(filter(None, parts))


@operation(
    "GET /api/scripts/type-defs",
    "GET /api/scripts/{name}/types",
    name="query_script_types",
    topic="scripts",
    access=Access.LOOKUP,
    tool="script-query-types",
    sdk={"script_queryTypes": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=lambda _: "The declarations of `swarm-sdk` and `stdlib`.",
    format_plain_text=_format_types_as_text,
    surface_defaults={"mcp": {"allows_excerpt": True}},
)
async def query_script_types(call: CallContext, args: TypesArguments) -> ScriptTypes:
    """Get the script SDK's types. Without `methods` or `topics` you get all of them, which is long."""
    types = await _build_sdk_types(call, args)
    if name := args.name:
        row = await call.services.database.lookup(
            lambda tx: repository.get_readable_script(tx, call.caller, name, args.scope)
        )
        script = _add_derived_fields(row)
        types.signature, types.args_json_schema = script["signature"], script["args_json_schema"]
    return types


async def _build_sdk_types(call: CallContext, args: TypesArguments) -> ScriptTypes:
    services, caller, is_python = call.services, call.caller, args.language == "python"
    generated, filters = services.generated_types, [*args.methods, *args.topics]
    if _INDEX_TOPIC in filters:
        if len(filters) > 1:
            raise ArgumentsError(f"The topic `{_INDEX_TOPIC}` cannot be combined with other `topics` or `methods`.")
        return ScriptTypes(sdk_types=await generated.build_index(caller), stdlib_types="")
    if is_python:
        stdlib_types = f"# {resolve_packages(services.settings.python_packages).summarize()}\n"
    else:
        stdlib_types = services.sdk_declarations.stdlib_types
    if filters and args.allows_excerpt:
        excerpt = await generated.build_excerpt(caller, filters, args.language)
        return ScriptTypes(sdk_types=excerpt, stdlib_types=stdlib_types if "stdlib" in filters else "")
    build_text = generated.build_python_stub if is_python else generated.build_typescript
    return ScriptTypes(sdk_types=await build_text(caller, filters), stdlib_types=stdlib_types)
