"""The types that dispatch shares with extensions and monitoring, which `core` cannot import."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from swarmlet.core.context import CallContext
from swarmlet.core.errors import SwarmError
from swarmlet.core.models import Arguments
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse

OperationExecutor = Callable[[Operation, CallContext, Arguments], Awaitable[OperationResponse]]


class BlockedError(SwarmError):
    """An extension's pre hook blocked the event. The message is the hook's reason."""

    status = 422
    default_code = "blocked"


class GuardFailedError(SwarmError):
    """A handler with `onError: "block"` failed, so the event was rejected without a decision and may be retried."""

    status = 422
    default_code = "guard_failed"

    @property
    def is_server_fault(self) -> bool:
        return True


class Observer(Protocol):
    async def observe_call(
        self,
        operation: Operation,
        call: CallContext,
        raw_arguments: Any,
        pending_response: Awaitable[OperationResponse],
    ) -> OperationResponse:
        """Await `pending_response`, and record metrics, logs and traces for the call."""
