"""A dashboard response and its security headers."""

from dataclasses import dataclass, field

from swarmlet.surfaces.http.context import HttpContext

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_DEFAULT_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "cache-control": "no-store",
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass
class DashboardResponse:
    content: str | bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    async def send(self, http: HttpContext) -> None:
        content = self.content.encode(errors="replace") if isinstance(self.content, str) else self.content
        await self.send_headers(http, {"content-length": str(len(content))})
        await http.send({"type": "http.response.body", "body": content})

    async def send_headers(self, http: HttpContext, extra_headers: dict[str, str]) -> None:
        headers = [
            (name.encode(), value.encode()) for name, value in (_DEFAULT_HEADERS | self.headers | extra_headers).items()
        ]
        await http.send({"type": "http.response.start", "status": self.status, "headers": headers})
