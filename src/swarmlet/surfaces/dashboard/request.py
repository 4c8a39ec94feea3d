"""A dashboard request: its parsed input, calls to operations, and builders for its response."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlencode

from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import InvalidError, NotFoundError, SwarmError
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import OPERATOR, OPERATOR_ID
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.surfaces.dashboard.formatters import compute_digest, format_error, format_value
from swarmlet.surfaces.dashboard.renderer import render_template
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.swarm.agents.operations import list_agent_tokens, list_agents

PAGE_SIZE = 50
_PAGE_NUMBER_LIMIT = 10**6


class OperationFailedError(SwarmError):
    """An operation's error response, already redacted by dispatch."""

    def __init__(self, response: OperationResponse) -> None:
        super().__init__(format_error(response.message, response.body.get("code"), response.body))
        self.response = response


class DashboardRequest:
    page_size: ClassVar = PAGE_SIZE

    def __init__(self, http: HttpContext) -> None:
        self.http, self.services = http, http.services
        self.url_path: str = http.scope["raw_path"].decode("latin-1")
        self.path_params: dict[str, str] = {}
        self.query: dict[str, str] = {}
        self.form: dict[str, str] = {}
        """Like `query`, this omits empty fields."""
        self.csrf_token = ""
        """Set after the session has been validated."""
        self._requested_text: str | None = None

    @property
    def is_post(self) -> bool:
        return bool(self.http.scope["method"] == "POST")

    @property
    def is_htmx(self) -> bool:
        """Whether an open page sent the request. An error must not replace that page, which may have unsaved input."""
        return bool(self.http.get_header(b"hx-request"))

    async def parse_fields(self) -> None:
        self.query = _parse_urlencoded(self.http.scope["query_string"])
        if self.is_post:
            self.form = _parse_urlencoded(await self.http.read_body())

    async def try_operation(
        self,
        operation: Operation,
        arguments: Mapping[str, Any],
        *,
        acting_as: str | None = None,
        is_dry_run: bool = False,
    ) -> OperationResponse:
        """Dispatch `operation` as the operator, or as the agent `acting_as`. An error is returned and not raised."""
        is_operator = not acting_as or acting_as == OPERATOR_ID
        caller = OPERATOR if is_operator else await self.services.authenticator.get_agent_caller(acting_as or "")
        key = self.http.get_header(b"idempotency-key")
        if key and issubclass(operation.arguments, IdempotentArguments):
            arguments = {**arguments, "idempotencyKey": key}
        call = CallContext(
            replace(caller, is_dry_run=is_dry_run), "rest", self.services, idempotency_key=key, is_from_dashboard=True
        )
        return await dispatch(operation, call, dict(arguments))

    async def call_operation(
        self, operation: Operation, /, *, acting_as: str | None = None, **arguments: Any
    ) -> dict[str, Any]:
        """Return the response body, or raise `OperationFailedError`."""
        response = await self.try_operation(operation, arguments, acting_as=acting_as)
        if response.error:
            raise OperationFailedError(response)
        return response.body

    async def fetch_all(self, operation: Operation, key: str) -> list[dict[str, Any]]:
        """Return the rows under `key` of every page of a list operation."""
        rows: list[dict[str, Any]] = []
        while page := (body := await self.call_operation(operation, offset=len(rows)))[key]:
            rows += page
            if len(rows) >= body["total"]:
                break
        return rows

    def get_query_fields(self, *names: str) -> dict[str, Any]:
        return {name: self.query[name] for name in names if name in self.query}

    def get_form_fields(self, *names: str) -> dict[str, Any]:
        return {name: self.form[name] for name in names if name in self.form}

    def get_query_integer(self, name: str, default: int) -> int:
        text = self.query.get(name, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text)):
            raise InvalidError(f"`{name}` in the URL must be a number from 1 to {_PAGE_NUMBER_LIMIT - 1:,}.")
        return int(text)

    @property
    def offset(self) -> int:
        return (self.get_query_integer("page", 1) - 1) * PAGE_SIZE

    @property
    def pagination(self) -> dict[str, Any]:
        return {"limit": PAGE_SIZE, "offset": self.offset}

    def paginate(self, rows: list[Any]) -> list[Any]:
        """Return the current page of `rows`, for an operation that has no pagination."""
        return rows[self.offset : self.offset + PAGE_SIZE]

    def build_page_url(self, **changes: object) -> str:
        """Return this page's URL with `changes` applied to its query. `page` is reset unless it is in `changes`."""
        query = {name: value for name, value in (self.query | {"page": None} | changes).items() if value}
        return f"{self.url_path}?{urlencode(query)}" if query else self.url_path

    def register_text(self, text: str, /, **query: object) -> str:
        """Return the URL at which this page serves `text`, which it shows truncated, as plain text."""
        digest = compute_digest(text)
        if digest == self.query.get("text"):
            self._requested_text = text
        return self.build_page_url(page=self.query.get("page"), text=digest, **query)

    async def list_agents(self) -> dict[str, dict[str, Any]]:
        """Return all agents by id, each with `isRevoked`."""
        issued_at = (await self.call_operation(list_agent_tokens))["issuedAt"]
        agents = await self.fetch_all(list_agents, "agents")
        return {agent["id"]: agent | {"isRevoked": agent["id"] not in issued_at} for agent in agents}

    async def render_page(self, template: str, /, **values: Any) -> DashboardResponse:
        # Render in a thread, so that a long page does not block the event loop.
        html = await asyncio.to_thread(
            render_template, template, request=self, agents=await self.list_agents(), **values
        )
        if "text" not in self.query:
            return DashboardResponse(html)
        if self._requested_text is None:
            raise NotFoundError("This text has changed, or is no longer on its page. Reload that page.")
        return DashboardResponse(self._requested_text, headers={"content-type": "text/plain; charset=utf-8"})

    def check_revision(self, current: object) -> DashboardResponse | None:
        """Return a 409 response unless the form's `base` is the digest of `current`, the stored values."""
        revision = compute_digest(current)
        if self.form.get("base") == revision:
            return None
        message = "Not saved: this was changed since you opened it. Save again to replace the current values."
        values = {"message": message, "version": revision, "current": format_value(current), "status": 409}
        return replace(self.render_fragment("saved.html", **values), status=409)

    def render_fragment(self, template: str, /, **values: Any) -> DashboardResponse:
        """Render a fragment for the `hx-target` of the submitted form."""
        return DashboardResponse(render_template(f"fragments/{template}", request=self, **values))

    def render_dialog(self, template: str, /, **values: Any) -> DashboardResponse:
        """Render a modal dialog, for a value that is shown only once."""
        return replace(
            self.render_fragment(template, **values), headers={"hx-retarget": "#result-dialog", "hx-trigger": "done"}
        )

    def render_toast(self, message: str, template: str = "notice.html", /, **values: Any) -> DashboardResponse:
        headers = {"hx-retarget": "#toast", "hx-trigger": "done"}
        return replace(self.render_fragment(template, message=message, **values), headers=headers)

    def redirect_to(self, url: str) -> DashboardResponse:
        if self.is_htmx:
            return DashboardResponse(headers={"hx-redirect": url})
        return DashboardResponse(status=303, headers={"location": url})

    def render_error(self, error: SwarmError) -> DashboardResponse:
        status = error.response.status if isinstance(error, OperationFailedError) else error.status
        template = "fragments/notice.html" if self.is_post or self.is_htmx else "failure.html"
        response = DashboardResponse(
            render_template(template, request=self, message=error.message, status=status), status
        )
        if self.is_htmx and not self.is_post:
            response.headers = {"hx-retarget": "#page-error", "hx-reselect": ".notice", "hx-reswap": "innerMorph"}
        return response


type View = Callable[[DashboardRequest], Awaitable[DashboardResponse]]


class Routes(dict[str, View]):
    def register_view(self, route: str) -> Callable[[View], View]:
        return lambda view: self.setdefault(route, view)

    def register_action(self, route: str, operation: Operation, message: str, **fixed_arguments: Any) -> None:
        """Register a view that calls `operation` with the form fields, the path parameters and `fixed_arguments`."""

        async def run_action(request: DashboardRequest) -> DashboardResponse:
            response = await request.try_operation(operation, request.form | request.path_params | fixed_arguments)
            if not response.success:
                raise OperationFailedError(response) if response.error else InvalidError(response.message)
            return request.render_toast(message)

        self[route] = run_action


def _parse_urlencoded(encoded: bytes) -> dict[str, str]:
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict", max_num_fields=1000)
    except ValueError:
        raise InvalidError("The form or the query string is not UTF-8, or has more than 1,000 fields.") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}
