"""The errors that operations return. Each has a stable code, an HTTP status and an actionable message."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, ClassVar, Literal

from swarmlet.storage.errors import DatabaseUnavailableError, DiskFullError, UnconfirmedWriteError

logger = logging.getLogger(__name__)

WriteOutcome = Literal["done", "failed", "unknown"]


class SwarmError(Exception):
    """An expected failure of an operation. Each surface converts it to its own response format."""

    status: ClassVar[int] = 500
    default_code: ClassVar[str] = "internal_error"

    def __init__(self, message: str, *, code: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.details = details

    def to_body(self) -> dict[str, Any]:
        body = {"error": self.message, "code": self.code, **self.details}
        # Some responses use `error` for a code. The text is then in `message`.
        return body | {"message": self.message} if "error" in self.details else body

    @property
    def is_server_fault(self) -> bool:
        """Whether the server caused the error. A durable run then retries the call instead of recording the error."""
        return self.status == SwarmError.status

    def get_write_outcome(self) -> WriteOutcome:
        """Return `unknown` if an external write may have succeeded despite this error."""
        return "unknown" if self.status in (408, 500, 502, 504) else "failed"


class InvalidError(SwarmError):
    status = 400
    default_code = "invalid_request"


class ArgumentsError(InvalidError):
    default_code = "invalid_arguments"


class UnauthorizedError(SwarmError):
    status = 401
    default_code = "unauthorized"


class ForbiddenError(SwarmError):
    status = 403
    default_code = "forbidden"

    def __init__(self, reason: str) -> None:
        super().__init__(f"Forbidden: {reason}")


class NotFoundError(SwarmError):
    status = 404
    default_code = "not_found"


class AbsentError(NotFoundError):
    """The requested value does not exist. An MCP tool reports this as a success, and a script run continues."""


class TimedOutError(SwarmError):
    status = 408
    default_code = "timeout"


class ConflictError(SwarmError):
    status = 409
    default_code = "conflict"


class TooLargeError(SwarmError):
    status = 413
    default_code = "too_large"


class UnsupportedError(SwarmError):
    status = 501
    default_code = "unsupported"


class UnavailableError(SwarmError):
    """A component is temporarily unavailable, and the call can be retried."""

    status = 503
    default_code = "unavailable"

    @property
    def is_server_fault(self) -> bool:
        return True


class StartupError(Exception):
    """The server cannot start, for a reason that the operator can fix."""

    def __init__(self, message: str, *, code: str = "startup_failed") -> None:
        super().__init__(message)
        self.code = code


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the closest of `candidates`, or an empty string."""
    candidates_by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name[:200].casefold(), candidates_by_folded_name, n=1)
    return f" Did you mean `{candidates_by_folded_name[matches[0]]}`?" if matches else ""


class DatabaseCallError(UnavailableError):
    default_code = "database_unavailable"
    advice = "Try again shortly."

    def __init__(self, error: DatabaseUnavailableError) -> None:
        super().__init__(f"{error} {self.advice}")
        self.database_error = error

    def get_write_outcome(self) -> WriteOutcome:
        """The failed transaction may have been recording a completed external write."""
        return "unknown"


class _StorageFullError(DatabaseCallError):
    status = 507
    default_code = "storage_full"
    advice = "Retry after the operator has freed disk space."


class _WriteUnconfirmedError(DatabaseCallError):
    default_code = "write_unconfirmed"
    advice = "The write may have been committed. Read the data to check before you retry."


_CALL_ERROR_CLASSES: dict[type, type[DatabaseCallError]] = {
    DiskFullError: _StorageFullError,
    UnconfirmedWriteError: _WriteUnconfirmedError,
}


def convert_database_error(error: DatabaseUnavailableError) -> DatabaseCallError:
    """Log `error` and return the error for the caller, which omits the host names and paths in the driver's message."""
    logger.error("A call failed with a database error", exc_info=error)
    return _CALL_ERROR_CLASSES.get(type(error), DatabaseCallError)(error)
