"""Operations that publish, read, update and delete pages."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import Field

from swarmlet.core import json_codec
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError, NotFoundError, TooLargeError
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.models import Acknowledgement, Arguments, Id, Offset, Result, SurfaceFlag, Trimmed
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.pages import access, repository
from swarmlet.swarm.pages.models import (
    AuthMode,
    ContentType,
    Page,
    PageReference,
    PageSummary,
    PageVersion,
    PageVersionSummary,
)
from swarmlet.swarm.pages.tables import pages

MAX_BODY_BYTES = 5 << 20
_IGNORED_FIELDS = {"theme", "theme_tokens", "design_version", "needs_credentials"}
_COLUMN_FIELDS = {"title", "slug", "description", "content_type", "auth_mode", "key"}

Title = Annotated[str, Field(min_length=1, max_length=200), Trimmed]
Body = Annotated[str, Field(min_length=1)]


class OptionalFields(Arguments):
    slug: Annotated[Id, Trimmed] | None = None
    """Unique among your pages. Defaults to the title in kebab case."""
    description: str | None = Field(None, max_length=2000)
    password: str | None = Field(None, min_length=1, max_length=1024)
    key: str | None = Field(None, min_length=1, max_length=512)
    """A label to list pages by, such as `shared/reports/`."""
    theme: Any = None
    """Has no effect, nor do the next three."""
    theme_tokens: Any = None
    design_version: Any = None
    needs_credentials: Any = None


class CreateArguments(OptionalFields):
    title: Title
    body: Body
    """Up to 5 MiB."""
    content_type: ContentType
    auth_mode: AuthMode = "authed"
    """Who may view it: the swarm's members, anyone, or anyone with `password`."""
    replaces_page: SurfaceFlag = False


class SavedPage(PageReference):
    warning: str | None = None


@operation(
    "POST /api/pages",
    name="create_page",
    topic="pages",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["body", "password"],
    tool="create_page",
    sdk={"page_create": Shape.TOOL},
    status=201,
    format_message=lambda page: f"Version {page.version} is at {page.app_url}.",
    surface_defaults={"mcp": {"replaces_page": True}, "script": {"replaces_page": True}},
)
async def create_page(call: CallContext, args: CreateArguments) -> SavedPage:
    """Publish an HTML, SVG or JSON page for people to read.

    If you have a page with this `slug`, the tool and the SDK store a new version of it, and REST returns 409.
    """
    fields, body = await _prepare_fields(args), await _prepare_body(call, args.body)
    fields = {"description": None, "slug": _build_slug(args.title), **fields}
    await _check_json_body(args.content_type, body)

    def save_page(tx: Transaction) -> SavedPage:
        page = repository.lock_slug(tx, call.caller.id, fields["slug"])
        if page and not args.replaces_page:
            raise _build_slug_error(page)
        columns = _apply_password_rules(page or {}, fields)
        if page:
            return _build_saved_page(call, repository.update_page(tx, page, call.caller.id, columns, body), args)
        return _build_saved_page(call, repository.insert_page(tx, call.caller.id, columns, body), args)

    return await call.commit(save_page)


class UpdateArguments(OptionalFields):
    clearable: ClassVar = ("description",)

    id: Id
    title: Title | None = None
    body: Body | None = None
    content_type: ContentType | None = None
    auth_mode: AuthMode | None = None


@operation(
    "PUT /api/pages/{id}",
    name="update_page",
    topic="pages",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["body", "password"],
)
async def update_page(call: CallContext, args: UpdateArguments) -> SavedPage:
    """Change the given fields of a page that you own, as a new version."""
    fields, body = await _prepare_fields(args), args.body and await _prepare_body(call, args.body)
    stored = await call.services.database.read(lambda tx: get_page.handler(call, PageArguments(id=args.id), tx))
    await _check_json_body(args.content_type or stored.content_type, body or stored.body)

    def save_page(tx: Transaction) -> SavedPage:
        same_slug_page = repository.lock_slug(tx, stored.agent_id, args.slug) if args.slug else None
        page = _require_manager(call, repository.get_page(tx, args.id, for_update=True))
        if same_slug_page and same_slug_page["id"] != args.id:
            raise _build_slug_error(same_slug_page)
        columns = _apply_password_rules(page, fields)
        return _build_saved_page(call, repository.update_page(tx, page, call.caller.id, columns, body), args)

    return await call.commit(save_page)


async def _prepare_fields(args: OptionalFields) -> Row:
    """Return the columns that `args` sets."""
    fields = args.model_dump(include=_COLUMN_FIELDS, exclude_none=True)
    if "description" in args.model_fields_set:
        fields["description"] = args.description
    if args.password:
        fields["password_hash"] = await access.hash_password(args.password)
    return fields


async def _prepare_body(call: CallContext, body: str) -> str:
    if (byte_count := len(body.encode())) > MAX_BODY_BYTES:
        raise TooLargeError(f"`body` has {byte_count:,} bytes, and the limit is 5 MiB.")
    await call.services.redactor.refresh()
    return await run_request_work(lambda: call.services.redactor.redact_text(body))


async def _check_json_body(content_type: ContentType, body: str) -> None:
    if content_type == "application/json":
        await json_codec.parse_request_patch(body.encode())


def _apply_password_rules(page: Row, fields: Row) -> Row:
    """Return `fields`, adjusted so that the page has a password hash if and only if its mode is `password`."""
    updated = page | fields
    if updated["auth_mode"] == "password":
        if not updated.get("password_hash"):
            raise ArgumentsError('`authMode: "password"` requires `password`.')
        return fields
    if "password_hash" in fields:
        raise ArgumentsError(f'`password` requires `authMode: "password"`, not "{updated["auth_mode"]}".')
    return fields | {"password_hash": None}


def _build_slug(title: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", title.lower())) or title


def _build_slug_error(page: Row) -> ConflictError:
    message = f"Page {page['id']} already has the slug `{page['slug']}`. Update it, or use another `slug`."
    return ConflictError(message, code="name_taken", pageId=page["id"])


def _add_urls(call: CallContext, page: Row) -> Row:
    url = call.services.public_url
    return page | {"api_url": f"{url}/p/{page['id']}", "app_url": f"{url}/pages/{page['id']}"}


def _build_saved_page(call: CallContext, page: Row, args: OptionalFields) -> SavedPage:
    ignored_names = ", ".join(args.model_dump(include=_IGNORED_FIELDS, by_alias=True, exclude_none=True))
    warning = f"These arguments have no effect, since `body` is served unchanged: {ignored_names}."
    return SavedPage(**_add_urls(call, page), warning=warning if ignored_names else None)


def _require_manager(call: CallContext, page: Row) -> Row:
    if not call.caller.can_manage(page["agent_id"]):
        raise ForbiddenError(f"this call on page {page['id']} is for its owner, a lead or the operator.")
    return page


class PageArguments(Arguments):
    id: Id


@operation("GET /api/pages/{id}", name="get_page", topic="pages", access=Access.READ, sdk={"page_get": Shape.BODY})
def get_page(call: CallContext, args: PageArguments, tx: Transaction) -> Page:
    """Read a page. One with a password is for its owner, leads and the operator."""
    page = repository.get_page(tx, args.id)
    if page["auth_mode"] == "password":
        _require_manager(call, page)
    return Page(**_add_urls(call, page), body=repository.load_body(tx, page))


class ListArguments(Arguments):
    agent_id: Id | None = None
    q: Id | None = None
    """Text in the title, slug or description."""
    key: str | None = Field(None, max_length=512)
    key_prefix: str | None = Field(None, max_length=512)
    limit: int = Field(50, ge=1, le=500)
    offset: Offset = 0


class PageList(Result):
    pages: list[PageSummary]
    total: int
    limit: int
    offset: int


@operation("GET /api/pages", name="list_pages", topic="pages", access=Access.READ, sdk={"page_list": Shape.BODY})
def list_pages(call: CallContext, args: ListArguments, tx: Transaction) -> PageList:
    """List pages without their bodies, the most recently updated first."""
    condition = repository.build_filter(args.agent_id, args.q, args.key, args.key_prefix)
    rows = repository.list_pages(tx, condition, args.limit, args.offset)
    summaries = [PageSummary(**_add_urls(call, row)) for row in rows]
    return PageList(pages=summaries, total=tx.count_rows(pages, condition), limit=args.limit, offset=args.offset)


class PageVersionList(Result):
    versions: list[PageVersionSummary]


@operation("GET /api/pages/{id}/versions", name="list_page_versions", topic="pages", access=Access.READ)
def list_page_versions(call: CallContext, args: PageArguments, tx: Transaction) -> PageVersionList:
    """List the versions of a page that you own, without their bodies, newest first."""
    _require_manager(call, repository.get_page(tx, args.id))
    return PageVersionList(versions=[PageVersionSummary(**row) for row in repository.list_versions(tx, args.id)])


class VersionArguments(PageArguments):
    version: int = Field(ge=1, le=2**31 - 1)


@operation("GET /api/pages/{id}/versions/{version}", name="get_page_version", topic="pages", access=Access.READ)
def get_page_version(call: CallContext, args: VersionArguments, tx: Transaction) -> PageVersion:
    """Read one version of a page that you own."""
    _require_manager(call, repository.get_page(tx, args.id))
    return PageVersion(**repository.get_version(tx, args.id, args.version))


class DeleteArguments(Arguments):
    aliases: ClassVar = {"id": "pageId"}

    page_id: Id | None = None
    slug: Id | None = None
    """One of your own slugs, instead of `pageId`."""


@operation(
    "DELETE /api/pages/{pageId}",
    name="delete_page",
    topic="pages",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="delete-page",
    sdk={"page_delete": Shape.TOOL},
    status=204,
    format_message=lambda _: "Deleted.",
)
def delete_page(call: CallContext, args: DeleteArguments, tx: Transaction) -> Acknowledgement:
    """Delete a page that you own, with all its versions."""
    if (args.page_id is None) == (args.slug is None):
        raise ArgumentsError("Pass exactly one of `pageId` and `slug`.")
    if args.page_id:
        page = _require_manager(call, repository.get_page(tx, args.page_id, for_update=True))
    elif not (page := repository.lock_slug(tx, call.caller.id, args.slug or "") or {}):
        raise NotFoundError(f"You have no page with the slug `{args.slug}`.")
    repository.delete_page(tx, page)
    return Acknowledgement(success=True)
