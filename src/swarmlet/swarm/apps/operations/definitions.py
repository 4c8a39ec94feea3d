import re
from typing import Annotated, Any
from uuid import uuid4

import orjson
from pydantic import Field
from sqlalchemy import bindparam, delete, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError, TooLargeError
from swarmlet.core.models import Arguments, Id, Pattern, Result, SurfaceFlag, Trimmed
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.large_payloads import has_large_writes
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.apps import models, repository, service
from swarmlet.swarm.apps.tables import apps

MAX_APPS = 1000
MAX_DEFINITION_BYTES = 1024 * 1024

GENERATED_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UPSERT = Upsert(apps, update_columns=("name", "description", "revision", "updated_at", "layout", "definition"))
_SELECT_SUMMARIES = select(*(column for column in apps.c if column.name not in ("layout", "definition"))).order_by(
    apps.c.name, apps.c.id
)
_DELETE = delete(apps).where(apps.c.id == bindparam("id"))

_APP_ID_PATTERN = Pattern(
    r"^[a-zA-Z0-9][a-zA-Z0-9_-]{0,63}$", "up to 64 ASCII letters, digits, `_` and `-`, starting with a letter or digit"
)


class AppSummary(Result):
    id: str
    name: str
    description: str
    created_by_agent_id: str | None
    created_at: str
    updated_at: str


class App(AppSummary):
    definition: dict[str, Any]


class UpsertArguments(Arguments):
    app_id: Annotated[str, _APP_ID_PATTERN] | None = None
    """The app to update, or the id for a new app, such as `bugs`. A new app's id defaults to a UUID."""
    name: Annotated[Id, Trimmed] | None = None
    """Required for a new app. In an update, omitted fields are unchanged."""
    description: Annotated[str, Field(max_length=4000)] | None = None
    definition: dict[str, Any] | None = None
    """`{models: {NAME: {columns: {NAME: {kind, required?, enum?, default?, index?}}}}, queries?: {NAME: {model,
    filter?, sort?: {column, dir}, limit?}}}`. A kind is string, number, boolean, date or enum. A filter maps a column
    to a value or to `{"$param": NAME}`. Required for a new app."""
    returns_app: SurfaceFlag = False


class SavedApp(Result):
    app_id: str
    url: str
    created: bool
    set_aside: list[str] = []
    """Models and columns removed from the definition. Their values are retained, and reappear if they are re-added."""
    warning: str | None = None
    """Names the parts of the definition that have no effect."""
    app: App | None = None
    """Over REST only."""

    def get_http_status(self) -> int | None:
        return 201 if self.created else None


def _format_saved_app(result: SavedApp) -> str:
    note = f" Hidden, with values retained: {', '.join(result.set_aside)}." if result.set_aside else ""
    return f"Saved the app `{result.app_id}`.{note} {result.warning or ''}".rstrip()


@operation(
    "POST /api/apps",
    "PUT /api/apps/{appId}",
    name="upsert_app",
    topic="apps",
    access=Access.WRITE,
    tool="app-upsert",
    sdk={"app_upsert": Shape.TOOL},
    format_message=_format_saved_app,
    surface_defaults={"rest": {"returns_app": True}},
    side_effects=SideEffects.DATABASE,
    quota=None,
)
async def upsert_app(call: CallContext, args: UpsertArguments) -> SavedApp:
    """Create or update an app: typed tables shared by the swarm, with named queries. An update deletes no values."""
    has_large_writes.set(True)  # The transaction can write every row.
    return await call.commit(lambda tx: _upsert_app(call, args, tx))


def _upsert_app(call: CallContext, args: UpsertArguments, tx: Transaction) -> SavedApp:
    app_id = args.app_id or str(uuid4())
    repository.lock_app(tx, app_id)
    old_app = repository.find_app(tx, app_id)
    app = (old_app or _build_new_app(tx, call, args, app_id)) | args.model_dump(exclude={"app_id"}, exclude_none=True)
    set_aside = []
    if args.definition is not None:
        if len(orjson.dumps(args.definition)) > MAX_DEFINITION_BYTES:
            raise TooLargeError("`definition` exceeds the limit of 1 MiB as JSON.")
        layout = models.parse_definition(args.definition)
        set_aside = service.migrate_rows(tx, app_id, repository.parse_layout(app["layout"]), layout)
        app["layout"] = layout.model_dump_json(exclude_defaults=True)
    if app != old_app:
        app = tx.one(_UPSERT, **app | {"revision": uuid4().hex, "updated_at": clock.now()})
        tx.notify(repository.APPS_CHANNEL)
    url = f"{call.services.public_url}/api/apps/{app_id}"
    returned_app = App(**app) if args.returns_app else None
    ignored = ", ".join(f"`{key}`" for key in models.list_ignored_parts(args.definition or {}))
    warning = f"Stored with no effect, since an app has no user interface: {ignored}." if ignored else None
    return SavedApp(
        warning=warning, app_id=app_id, url=url, created=old_app is None, set_aside=set_aside, app=returned_app
    )


def _build_new_app(tx: Transaction, call: CallContext, args: UpsertArguments, app_id: str) -> Row:
    if args.app_id and GENERATED_ID.fullmatch(app_id):
        raise repository.build_unknown_app_error(tx, app_id)
    if args.name is None or args.definition is None:
        raise ArgumentsError("The app does not exist, and a new app requires `name` and `definition`.")
    if tx.count_rows(apps) >= MAX_APPS:
        raise ConflictError(f"The limit is {MAX_APPS:,} apps. Delete one first.")
    creation_fields = {"created_by_agent_id": call.caller.agent_id, "created_at": clock.now()}
    return {"id": app_id, "description": "", "layout": '{"models":{}}', **creation_fields}


class AppArguments(Arguments):
    app_id: Id


class AppDetails(Result):
    app: App
    row_counts: dict[str, int]
    """By model name, including models that were removed from the definition."""


@operation(
    "GET /api/apps/{appId}",
    name="get_app",
    topic="apps",
    access=Access.LOOKUP,
    tool="app-get",
    sdk={"app_get": Shape.TOOL},
    format_message=lambda result: f"The app `{result.app.id}`.",
)
def get_app(call: CallContext, args: AppArguments, tx: Transaction) -> AppDetails:
    """Read an app's definition."""
    counts = {name: row["row_count"] for name, row in repository.list_stored_models(tx, args.app_id).items()}
    return AppDetails(app=App(**repository.get_app(tx, args.app_id)), row_counts=counts)


class AppList(Result):
    apps: list[AppSummary]


@operation(
    "GET /api/apps",
    name="list_apps",
    topic="apps",
    access=Access.READ,
    tool="app-list",
    sdk={"app_list": Shape.TOOL},
    format_message=lambda result: f"Apps: {len(result.apps)}.",
)
def list_apps(call: CallContext, args: Arguments, tx: Transaction) -> AppList:
    """List the swarm's apps by name, without their definitions."""
    return AppList(apps=[AppSummary(**row) for row in tx.all(_SELECT_SUMMARIES)])


class AppDeletion(Result):
    deleted: bool


@operation(
    "DELETE /api/apps/{appId}",
    name="delete_app",
    topic="apps",
    access=Access.WRITE,
    tool="app-delete",
    sdk={"app_delete": Shape.TOOL},
    format_message=lambda _: "Deleted.",
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def delete_app(call: CallContext, args: AppArguments) -> AppDeletion:
    """Delete an app that you created, with all its rows."""
    has_large_writes.set(True)  # The transaction can write every row.
    return await call.commit(lambda tx: _delete_app(call, args, tx))


def _delete_app(call: CallContext, args: AppArguments, tx: Transaction) -> AppDeletion:
    repository.lock_app(tx, args.app_id)
    if not call.caller.can_manage(repository.get_app(tx, args.app_id)["created_by_agent_id"]):
        raise ForbiddenError("only its creator or a lead may delete an app.")
    service.delete_models(tx, args.app_id)
    tx.run(_DELETE, id=args.app_id)
    tx.notify(repository.APPS_CHANNEL)
    return AppDeletion(deleted=True)
