"""An ordinary run's clock: first the readings of the run that it resumes, then the host's, which are recorded."""

from collections import deque
from time import time_ns

from swarmlet.sandbox.protocol import FromGuest
from swarmlet.sandbox.python.runtime import pipe

_MAX_UNSENT_NUMBERS = 2 * 10_000


class Readings:
    def __init__(self, recorded: str) -> None:
        self._recorded = deque(map(int, recorded.split(",")[:-1]))
        """Each timestamp is followed by how many times it was read."""
        self._unsent: list[int] = []

    def read_ms(self) -> int:
        """Return the time in epoch milliseconds."""
        if self._recorded:
            timestamp, count = self._recorded.popleft(), self._recorded.popleft()
            if count > 1:
                self._recorded.extendleft((count - 1, timestamp))
            return timestamp
        timestamp = time_ns() // 1_000_000
        if self._unsent and self._unsent[-2] == timestamp:
            self._unsent[-1] += 1
        elif len(self._unsent) < _MAX_UNSENT_NUMBERS:
            self._unsent += timestamp, 1
        return timestamp

    def send_unsent(self) -> None:
        """Call this before each server call, so that the server has the readings even if the run is killed."""
        if self._unsent:
            pipe.send(FromGuest.READINGS, b"".join(b"%d," % number for number in self._unsent))
            self._unsent.clear()
