"""Operations that serve a page's content to a browser."""

from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, UnauthorizedError
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Document, Id, Result
from swarmlet.core.operations import Access, operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.pages import access, repository
from swarmlet.swarm.pages.models import CONTENT_HEADERS, AuthMode, ContentType


class ViewArguments(Arguments):
    id: Id
    key: str | None = Field(None, max_length=1024)
    """The password, if the page has one."""


class PageContent(Result):
    id: str
    title: str
    description: str | None
    content_type: ContentType
    auth_mode: AuthMode
    body: str
    version: int


@operation("GET /p/{id}.json", name="view_page_json", topic="pages", access=Access.READ, role=Role.ANYONE)
async def view_page_json(call: CallContext, args: ViewArguments) -> PageContent:
    """Return a page's content as JSON, to a viewer that its `authMode` admits."""
    return PageContent(**await _load_page_for_viewer(call, args))


@operation("GET /p/{id}", name="view_page", topic="pages", access=Access.READ, role=Role.ANYONE)
async def view_page(call: CallContext, args: ViewArguments) -> Document:
    """Serve a page's body, to a viewer that its `authMode` admits. Without a session, go to the dashboard."""
    assert call.request
    try:
        page = await _load_page_for_viewer(call, args)
    except UnauthorizedError as error:
        if error.code == "password_required":
            status, headers = 401, {"www-authenticate": 'Basic realm="Page", charset="UTF-8"'}
        elif "text/html" in call.request.headers.get("accept", ""):
            status, headers = 303, {"location": f"/pages/{args.id}"}
        else:
            raise
        return Document(content=error.message, media_type="text/plain", status=status, headers=headers)
    return Document(content=page["body"], media_type=page["content_type"], status=200, headers=CONTENT_HEADERS)


async def _load_page_for_viewer(call: CallContext, args: ViewArguments) -> Row:
    database = call.services.database
    page = await database.lookup(lambda tx: repository.get_page(tx, args.id))
    await access.require_viewer(call, page, args.key)
    body = await database.read(lambda tx: repository.load_body(tx, page))
    await database.write(lambda tx: repository.increment_view_count(tx, args.id))
    return page | {"body": body}


class LaunchArguments(Arguments):
    id: Id


@operation(
    "POST /api/pages/{id}/launch",
    name="launch_page",
    topic="pages",
    access=Access.LOOKUP,
    status=204,
    returns_secrets=True,
)
def launch_page(call: CallContext, args: LaunchArguments, tx: Transaction) -> Document:
    """Set a cookie with which a browser may view this `authed` page for an hour."""
    if repository.get_page(tx, args.id)["auth_mode"] == "password":
        raise InvalidError(f"Page {args.id} is opened with its password, not with a session.")
    headers = {"set-cookie": access.build_session_cookie(call.services, args.id)}
    return Document(content="", media_type="text/plain", status=204, headers=headers)
