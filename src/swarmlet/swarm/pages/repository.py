"""Queries on pages and their versions."""

from uuid import uuid4

from sqlalchemy import ColumnElement, and_, bindparam, delete, func, insert, or_, select, true, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.pages.tables import page_versions, pages

MAX_VERSIONS = 100
_VERSIONED_COLUMNS = ("version", "title", "description", "content_type", "auth_mode")

_page, _version = pages.c, page_versions.c
_IS_PAGE = _page.id == bindparam("page_id")
_IS_VERSION_OF_PAGE = _version.page_id == bindparam("page_id")
_SELECT_BY_ID = select(pages).where(_IS_PAGE)
_LOCK_BY_ID = _SELECT_BY_ID.with_for_update()
_LOCK_BY_SLUG = (
    select(pages).where(_page.agent_id == bindparam("owner"), _page.slug == bindparam("slug")).with_for_update()
)
_INSERT = insert(pages).returning(pages)
_UPDATE = update(pages).where(_IS_PAGE).returning(pages)
_INCREMENT_VIEW_COUNT = update(pages).where(_IS_PAGE).values(view_count=_page.view_count + 1)
_DELETE = delete(pages).where(_IS_PAGE)
_INSERT_VERSION = insert(page_versions)
_SELECT_VERSION = select(page_versions).where(_IS_VERSION_OF_PAGE, _version.version == bindparam("version"))
_SELECT_VERSIONS = (
    select(*(column for column in _version if column is not _version.body))
    .where(_IS_VERSION_OF_PAGE)
    .order_by(_version.version.desc())
)
_DELETE_VERSIONS = delete(page_versions).where(_IS_VERSION_OF_PAGE, _version.version <= bindparam("last_version"))


def get_page(tx: Transaction, page_id: str, *, for_update: bool = False) -> Row:
    if page := tx.first(_LOCK_BY_ID if for_update else _SELECT_BY_ID, page_id=page_id):
        return page
    raise NotFoundError(f"No page has the id `{page_id}`.")


def lock_slug(tx: Transaction, owner_id: str, slug: str) -> Row | None:
    """Return the owner's page with this `slug`, if any. No other transaction can create or change it."""
    tx.acquire_lock(f"page:{owner_id}:{slug}")
    return tx.first(_LOCK_BY_SLUG, owner=owner_id, slug=slug)


def get_version(tx: Transaction, page_id: str, version: int) -> Row:
    if row := tx.first(_SELECT_VERSION, page_id=page_id, version=version):
        return row
    raise NotFoundError(f"Page {page_id} has no version {version}. The newest {MAX_VERSIONS} versions are retained.")


def load_body(tx: Transaction, page: Row) -> str:
    body: str = get_version(tx, page["id"], page["version"])["body"]
    return body


def list_versions(tx: Transaction, page_id: str) -> list[Row]:
    return tx.all(_SELECT_VERSIONS, page_id=page_id)


def build_filter(
    agent_id: str | None, text: str | None, key: str | None, key_prefix: str | None
) -> ColumnElement[bool]:
    conditions: list[ColumnElement[bool]] = [true()]
    if agent_id:
        conditions.append(_page.agent_id == agent_id)
    if text:
        columns = (_page.title, _page.slug, _page.description)
        conditions.append(or_(*(column.icontains(text, autoescape=True) for column in columns)))
    if key:
        conditions.append(_page["key"] == key)
    if key_prefix:
        conditions.append(func.substr(_page["key"], 1, len(key_prefix)) == key_prefix)
    return and_(*conditions)


def list_pages(tx: Transaction, condition: ColumnElement[bool], limit: int, offset: int) -> list[Row]:
    return tx.all(
        select(pages).where(condition).order_by(_page.updated_at.desc(), _page.id).limit(limit).offset(offset)
    )


def insert_page(tx: Transaction, owner_id: str, fields: Row, body: str) -> Row:
    page_id, now = uuid4().hex, clock.now()
    row = {"key": f"shared/page:{page_id}/", **fields, "id": page_id, "agent_id": owner_id}
    page = tx.one(_INSERT, **row, version=1, view_count=0, created_at=now, updated_at=now)
    return _insert_version(tx, page, body, owner_id)


def update_page(tx: Transaction, page: Row, author_id: str, fields: Row, body: str | None) -> Row:
    """Store a new version of `page`, which must be locked, unless nothing changes."""
    current_body = load_body(tx, page)
    if page | fields == page and body in (None, current_body):
        return page
    page = tx.one(_UPDATE, page_id=page["id"], **fields, version=page["version"] + 1, updated_at=clock.now())
    tx.run(_DELETE_VERSIONS, page_id=page["id"], last_version=page["version"] - MAX_VERSIONS)
    return _insert_version(tx, page, body or current_body, author_id)


def _insert_version(tx: Transaction, page: Row, body: str, author_id: str) -> Row:
    fields = {name: page[name] for name in _VERSIONED_COLUMNS}
    tx.run(
        _INSERT_VERSION,
        **fields,
        page_id=page["id"],
        body=body,
        changed_by_agent_id=author_id,
        created_at=page["updated_at"],
    )
    return page


def increment_view_count(tx: Transaction, page_id: str) -> None:
    tx.run(_INCREMENT_VIEW_COUNT, page_id=page_id)


def delete_page(tx: Transaction, page: Row) -> None:
    tx.run(_DELETE_VERSIONS, page_id=page["id"], last_version=page["version"])
    tx.run(_DELETE, page_id=page["id"])
