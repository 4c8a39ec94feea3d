"""Builds the `failureReason` of a task that its harness did not finish."""

from collections.abc import Callable

from swarmlet.worker.harnesses.base import TurnResult

_HEAD_LENGTH, _TAIL_LENGTH = 1000, 3000


def format_failure_reason(result: TurnResult, redact: Callable[[str], str]) -> str:
    """A long reason loses its middle, since the cause of a failure is usually at the end of stderr."""
    last_message = result.last_message and f"Its last message: {result.last_message}"
    sentences = ("The agent ended without finishing the task.", result.diagnostic, last_message)
    reason = result.error or " ".join(filter(None, sentences))
    if result.stderr:
        reason += f"\nThe end of its stderr:\n{result.stderr}"
    # Redact first: a secret would not be matched after it is cut.
    reason = redact(reason).replace("\0", "")
    if len(reason) > _HEAD_LENGTH + _TAIL_LENGTH:
        return f"{reason[: _HEAD_LENGTH - 1]}…{reason[-_TAIL_LENGTH:]}"
    return reason
