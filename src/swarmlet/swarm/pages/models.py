"""The page models, and the headers that isolate a page's content in a browser."""

from typing import Literal

from pydantic import Field

from swarmlet.core.models import Result

ContentType = Literal["text/html", "image/svg+xml", "application/json"]
AuthMode = Literal["authed", "public", "password"]

_LIBRARY_HOSTS = "https://cdn.jsdelivr.net https://unpkg.com https://cdn.tailwindcss.com"
CONTENT_HEADERS = {
    # Without `allow-same-origin`, the content has an opaque origin and cannot use the dashboard's cookie.
    "content-security-policy": (
        "sandbox allow-scripts allow-popups; default-src 'none'; "
        f"script-src 'unsafe-inline' 'unsafe-eval' {_LIBRARY_HOSTS}; "
        f"style-src 'unsafe-inline' {_LIBRARY_HOSTS} https://fonts.googleapis.com; "
        "font-src data: https://fonts.gstatic.com; img-src data: blob: https:; media-src data: blob: https:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "referrer-policy": "no-referrer",  # The URL may contain the password.
}


class PageReference(Result):
    id: str
    key: str
    version: int
    api_url: str = Field(alias="api_url")
    """Serves the content."""
    app_url: str = Field(alias="app_url")
    """Shows the page in the dashboard."""


class PageSummary(PageReference):
    agent_id: str
    slug: str
    title: str
    description: str | None = None
    content_type: ContentType
    auth_mode: AuthMode
    view_count: int
    created_at: str
    updated_at: str


class Page(PageSummary):
    body: str


class PageVersionSummary(Result):
    page_id: str
    version: int
    title: str
    description: str | None = None
    content_type: ContentType
    auth_mode: AuthMode
    changed_by_agent_id: str
    created_at: str


class PageVersion(PageVersionSummary):
    body: str
