"""Operations that need no token, and responses that are not JSON."""

import httpx2
import pytest

from swarmlet.core.errors import UnauthorizedError
from swarmlet.core.features import Feature, Registry
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Document
from swarmlet.core.operations import Access, operation
from swarmlet.core.settings import Settings
from swarmlet.server import FEATURES, start_services
from swarmlet.surfaces.app import create_app

pytestmark = pytest.mark.slow


class HookArguments(Arguments):
    name: str
    page_size: int


@operation("POST /hooks/{name}", name="receive_hook", topic="tests", access=Access.READ, role=Role.ANYONE)
async def receive_hook(call, args: HookArguments) -> Document:
    if call.request.headers.get("x-signature") != "good":
        raise UnauthorizedError("Wrong signature.")
    content = f"{call.caller.role.name} {args.name} {args.page_size} {call.request.body!r}"
    return Document(content=content, media_type="text/plain", status=202)


@pytest.mark.anyio
async def test_anonymous_route_receives_the_raw_request_and_returns_text(tmp_path):
    async with start_services(Settings(data=tmp_path, embedding_model="none"), "http://127.0.0.1") as services:
        services.registry = Registry([*FEATURES, Feature(operations=[receive_hook])])
        async with create_app(services) as app, httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
            url = "http://127.0.0.1/hooks/push?pageSize=3&name=other&added=by-the-sender"
            response = await client.post(url, content=b"\xff{ ", headers={"X-Signature": "good"})
            error_response = await client.post(url)
    assert (response.status_code, response.text) == (202, r"ANYONE push 3 b'\xff{ '")
    assert response.headers["content-type"] == "text/plain; charset=utf-8"
    assert (error_response.status_code, error_response.json()["error"]) == (401, "Wrong signature.")
