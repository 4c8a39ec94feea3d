"""When work is too large for the event loop. Child processes import this, so it must not import SQLAlchemy."""

from contextvars import ContextVar

LARGE_PAYLOAD_BYTES = 128 << 10
"""Above this size, parsing or copying JSON takes long enough to delay other requests."""

has_large_writes: ContextVar[bool] = ContextVar("has_large_writes", default=False)
"""Set by a task whose transactions may take milliseconds or more, so that they run off the event loop."""
