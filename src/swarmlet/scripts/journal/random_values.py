"""Journals the output of the `crypto.subtle` algorithms whose randomness the sandbox cannot seed."""

from typing import Any

from swarmlet.core.context import CallContext
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Access, operation


class RandomValueArguments(Arguments):
    index: int
    """Counts these calls within the run. A replay matches the call by this alone."""
    value: Any


class RandomValue(Result):
    value: Any


@operation(
    name="record_random_value", topic="steps", access=Access.LOOKUP, runtime="crypto.subtle", returns_secrets=True
)
async def record_random_value(call: CallContext, args: RandomValueArguments) -> RandomValue:
    """Return `value`. The journal stores it encrypted, so a replay gets the first attempt's value."""
    return RandomValue(value=args.value)
