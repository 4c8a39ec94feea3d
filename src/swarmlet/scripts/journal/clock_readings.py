"""Tracks the clock readings of a run's scripts. Each write's entry carries the readings not yet persisted."""

from collections.abc import Iterable, Mapping

from swarmlet.sandbox.models import NondeterministicInputs

ReadingChunks = dict[str, tuple[int, str]]
"""By scope: an offset into its readings, and the readings from that offset on."""


class ClockTracker:
    def __init__(self) -> None:
        self._saved_lengths: dict[str, int] = {}
        self._ended_scopes: set[str] = set()
        self._inputs_by_scope: dict[str, NondeterministicInputs] = {}
        """The scripts that are running, or that have ended with unsaved readings."""

    def begin_scope(self, scope: str, inputs: NondeterministicInputs) -> None:
        self._inputs_by_scope[scope], self._saved_lengths[scope] = inputs, len(inputs.readings)

    def end_scope(self, scope: str) -> None:
        self._ended_scopes.add(scope)
        self._remove_if_finished(scope)

    def get_unsaved_chunks(self) -> ReadingChunks:
        chunks = {}
        for scope, inputs in self._inputs_by_scope.items():
            if len(inputs.readings) > (saved_length := self._saved_lengths[scope]):
                chunks[scope] = saved_length, inputs.readings[saved_length:]
        return chunks

    def mark_saved(self, chunks: ReadingChunks) -> None:
        for scope, (offset, text) in chunks.items():
            self._saved_lengths[scope] = max(self._saved_lengths[scope], offset + len(text))
            self._remove_if_finished(scope)

    def _remove_if_finished(self, scope: str) -> None:
        if (
            scope in self._ended_scopes
            and scope in self._inputs_by_scope
            and len(self._inputs_by_scope[scope].readings) == self._saved_lengths[scope]
        ):
            del self._inputs_by_scope[scope]


def merge_readings(readings: Mapping[str, str], entry_chunks: Iterable[ReadingChunks]) -> dict[str, str]:
    """Append `entry_chunks` to `readings`. The chunks of concurrent writes may overlap."""
    merged = dict(readings)
    for scope, (offset, text) in sorted(chunk for chunks in entry_chunks for chunk in chunks.items()):
        prefix = merged.get(scope, "")
        merged[scope] = prefix + text[len(prefix) - offset :]
    return merged
