"""Decides whether a request without a required token may view a page: passwords, tokens and page sessions."""

import base64
import binascii
import hashlib
import hmac
import os

from starlette.requests import cookie_parser

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import UnauthorizedError
from swarmlet.core.large_requests import run_in_thread
from swarmlet.core.services import Services
from swarmlet.storage.statements import Row

SESSION_SECONDS = 3600


async def hash_password(password: str, salt: str | None = None) -> str:
    """Return `salt:digest`, in hexadecimal."""
    salt = salt or os.urandom(16).hex()
    digest = await run_in_thread(lambda: hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**14, r=8, p=1))
    return f"{salt}:{digest.hex()}"


def build_session_cookie(services: Services, page_id: str) -> str:
    """Return a `Set-Cookie` value that lets a browser view this page, and no other, for `SESSION_SECONDS`."""
    token = _build_session_token(services, page_id, str(clock.now_ms() + SESSION_SECONDS * 1000))
    secure = "; Secure" if services.public_url.startswith("https:") else ""
    return f"page_{page_id}={token}; Max-Age={SESSION_SECONDS}; Path=/p/; HttpOnly; SameSite=Lax{secure}"


def _build_session_token(services: Services, page_id: str, expires_at: str) -> str:
    return f"{expires_at}.{services.sign_ins.sign_text('page', f'{page_id}:{expires_at}')}"


async def require_viewer(call: CallContext, page: Row, query_password: str | None) -> None:
    """Raise UnauthorizedError unless the request has the credential that the page's `authMode` requires."""
    assert call.request
    scheme, _, credentials = call.request.headers.get("authorization", "").partition(" ")
    if page["auth_mode"] == "password":
        password = query_password or (_parse_basic_password(credentials) if scheme.lower() == "basic" else "")
        stored_hash = page["password_hash"]
        if not (password and hmac.compare_digest(await hash_password(password, stored_hash[:32]), stored_hash)):
            raise UnauthorizedError(
                "This page requires its password, as `?key=` or by HTTP Basic.", code="password_required"
            )
    elif page["auth_mode"] == "authed" and not _has_session(
        call.services, page["id"], call.request.headers.get("cookie", "")
    ):
        token = credentials.strip() if scheme.lower() == "bearer" else None
        await call.services.authenticator.authenticate_token(token, None)


def _parse_basic_password(credentials: str) -> str:
    try:
        return base64.b64decode(credentials.encode()).decode(errors="replace").partition(":")[2]
    except binascii.Error:
        return ""


def _has_session(services: Services, page_id: str, cookie_header: str) -> bool:
    token = cookie_parser(cookie_header).get(f"page_{page_id}", "")
    expires_at = token.partition(".")[0]
    expected_token = _build_session_token(services, page_id, expires_at)
    return hmac.compare_digest(token.encode(), expected_token.encode()) and int(expires_at) > clock.now_ms()
