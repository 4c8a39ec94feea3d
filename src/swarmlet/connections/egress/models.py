from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from swarmlet.core.errors import SwarmError, WriteOutcome

_UNSENT_REQUEST_CODES = ("invalid_url", "private_address", "unfilled_placeholder", "not_connected")


class EgressError(SwarmError):
    """A request was not sent, or its response is unusable. A retry would not help."""

    status = 502
    default_code = "request_failed"

    def get_write_outcome(self) -> WriteOutcome:
        return "failed" if self.code in _UNSENT_REQUEST_CODES else "unknown"


class NetworkError(EgressError):
    """No complete response arrived in time. A retry may succeed."""

    default_code = "network_error"


class SessionLostError(EgressError):
    """An MCP server does not recognize the session, for example after a restart. It did not process the request."""


Headers = Sequence[tuple[str, str]]
"""Name and value pairs. As in JavaScript, each character represents one byte."""


MAX_RESPONSE_BYTES = 32 << 20
DEFAULT_TIMEOUT_SECONDS = 30
CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")

RedirectMode = Literal["follow", "manual", "error"]


def is_read_method(method: str) -> bool:
    return method.upper() in ("GET", "HEAD")


@dataclass(frozen=True)
class EgressRequest:
    method: str
    url: str
    headers: Headers = ()
    body: bytes = b""
    redirect: RedirectMode = "follow"
    max_attempts: int | None = None
    """Defaults to 3 for an idempotent method, and otherwise to 1."""
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    """Applies to each attempt, including its redirects and the response body."""
    max_response_bytes: int = MAX_RESPONSE_BYTES
    """Measured after decompression."""


@dataclass(frozen=True)
class EgressResponse:
    """A complete response, decompressed and redacted."""

    status: int
    reason: str
    headers: Headers
    """Names are in lower case."""
    body: bytes
    url: str
    redirected: bool = False

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def get_header(self, name: str) -> str | None:
        return next((value for header_name, value in self.headers if header_name == name), None)
