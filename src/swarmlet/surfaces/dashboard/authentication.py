"""Sign-in, the session cookie and CSRF protection."""

import hmac

from starlette.requests import cookie_parser

from swarmlet.core.errors import ForbiddenError, UnauthorizedError
from swarmlet.surfaces.dashboard.renderer import build_url, render_template
from swarmlet.surfaces.dashboard.request import DashboardRequest
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.agents.authentication import DASHBOARD_SESSION_SECONDS


async def authenticate_request(request: DashboardRequest) -> DashboardResponse | None:
    """Return a redirect to the sign-in page, or None if the session is valid. A POST also needs the CSRF token."""
    http, sign_ins, token = request.http, request.services.sign_ins, _get_session_token(request)
    if not (token and await sign_ins.is_valid_session(token)):
        if request.is_post or request.is_htmx:
            raise UnauthorizedError("You are signed out. Sign in from another tab, then continue here.")
        query = http.scope["query_string"].decode("latin-1")
        requested_url = f"{request.url_path}?{query}" if query else request.url_path
        return request.redirect_to("/sign-in" if requested_url == "/" else build_url("/sign-in", next=requested_url))
    request.csrf_token = sign_ins.compute_csrf_token(token)
    if request.is_post:
        _require_same_origin(request)
        if not hmac.compare_digest((http.get_header(b"x-csrf-token") or "").encode(), request.csrf_token.encode()):
            raise ForbiddenError("the page's CSRF token belongs to another session. Try again.")
    return None


async def show_sign_in_page(request: DashboardRequest) -> DashboardResponse:
    return DashboardResponse(render_template("sign_in.html", request=request))


async def sign_in(request: DashboardRequest) -> DashboardResponse:
    _require_same_origin(request)
    sign_ins, form = request.services.sign_ins, request.form
    try:
        token = await (
            sign_ins.sign_in_with_link(form["code"])
            if "code" in form
            else sign_ins.sign_in_with_key(form.get("key", ""))
        )
    except UnauthorizedError as error:
        return DashboardResponse(render_template("sign_in.html", request=request, problem=error.message), error.status)
    return _set_session_cookie(
        request,
        request.redirect_to(sanitize_redirect_path(request.query.get("next", "/"))),
        token,
        DASHBOARD_SESSION_SECONDS,
    )


async def sign_out(request: DashboardRequest) -> DashboardResponse:
    """Succeeds also for a session that has expired, whose page has no valid CSRF token."""
    _require_same_origin(request)
    sign_ins, token = request.services.sign_ins, _get_session_token(request)
    if token and await sign_ins.is_valid_session(token):
        await authenticate_request(request)
        await sign_ins.delete_session(token)
    return _set_session_cookie(request, request.redirect_to("/sign-in"), "", 0)


def sanitize_redirect_path(requested_url: str) -> str:
    """Return `requested_url` if it is a local path, or else `/`. Browsers read a backslash as `/`, and drop tabs."""
    is_safe = requested_url.isascii() and requested_url.isprintable() and "\\" not in requested_url
    return requested_url if is_safe and requested_url.startswith("/") and not requested_url.startswith("//") else "/"


def _require_same_origin(request: DashboardRequest) -> None:
    if request.http.get_header(b"sec-fetch-site") not in (None, "same-origin"):
        raise ForbiddenError("this request came from another site.")


def _get_session_token(request: DashboardRequest) -> str:
    return cookie_parser(request.http.get_header(b"cookie") or "").get(_get_cookie_name(request), "")


def _get_cookie_name(request: DashboardRequest) -> str:
    """Cookies ignore the port, so each swarm has a name of its own. Servers that share a database share it."""
    return f"swarmlet_{request.services.cipher.fingerprint[:8]}"


def _set_session_cookie(
    request: DashboardRequest, response: DashboardResponse, token: str, max_age_seconds: int
) -> DashboardResponse:
    secure = "; Secure" if (request.http.get_header(b"origin") or "").startswith("https:") else ""
    response.headers["set-cookie"] = (
        f"{_get_cookie_name(request)}={token}; Max-Age={max_age_seconds}; Path=/; HttpOnly; SameSite=Lax{secure}"
    )
    return response
