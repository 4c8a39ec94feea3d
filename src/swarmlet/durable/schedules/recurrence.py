"""Computes a schedule's fire times, in epoch milliseconds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import RANGES, Field

from swarmlet.core import clock
from swarmlet.core.errors import ArgumentsError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_RANGE = re.compile(r"(\w+)-(\w+)(?:/([1-9][0-9]{0,8}))?")
_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000), ("millisecond", 1))


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str

    def validate_expression(self) -> None:
        try:
            first = next(self.iter_fire_times(clock.now_ms()), None)
        except (CronSimError, TypeError, AssertionError) as error:
            # cronsim raises `TypeError` or `AssertionError` for a step on a special day such as `L`.
            cause = error if isinstance(error, CronSimError) else "Bad step"
            raise ArgumentsError(
                f"`cronExpression` is not valid: {cause}. Its fields are minute, hour, day, month and weekday."
            ) from None
        if first is None:
            raise ArgumentsError("`cronExpression` never matches a date.")

    def iter_fire_times(self, after_ms: int) -> Iterator[int]:
        """Yield the fire times after `after_ms`.

        Across a daylight saving transition, an expression with fixed hours fires once per local time. Any other keeps
        its interval.
        """
        zone = ZoneInfo(self.timezone)
        start = datetime.fromtimestamp(after_ms // 1000, zone)
        local_times = self._create_iterator(start.replace(tzinfo=None))
        instants: Iterator[datetime]
        if len(local_times.hours) == 24 or local_times.parts[1].startswith("*"):
            # With six fields, cronsim does not adjust for daylight saving transitions.
            instants = CronSim(" ".join(local_times.parts), start)
        else:
            instants = (_resolve_local_time(time, zone) for time in local_times)
        for instant in instants:
            if (fire_at_ms := int(instant.timestamp()) * 1000) > after_ms:
                yield (after_ms := fire_at_ms)

    def format_description(self) -> str:
        return f"{self._create_iterator(datetime.now(UTC)).explain()} ({self.timezone})"

    def _create_iterator(self, start: datetime) -> CronSim:
        # Some dialects write `?` for an unrestricted day or weekday.
        fields = _MACROS.get(self.expression.strip().lower(), self.expression.replace("?", "*")).upper().split()
        if len(fields) in (5, 6):
            fields = [
                ",".join(_expand_wrapping_range(term, field) for term in text.split(","))
                for text, field in zip(fields, list(Field)[-len(fields) :], strict=True)
            ]
        return CronSim(" ".join(fields), start)


def _expand_wrapping_range(term: str, field: Field) -> str:
    """Rewrite a range that wraps around, such as `FRI-MON` or `22-2`, as a list. Return any other term unchanged."""
    if not (match := _RANGE.fullmatch(term)):
        return term
    first, last = field.int(match[1]), field.int(match[2])
    if first <= last:
        return term
    # Both 0 and 7 are Sunday.
    values = range(7) if field is Field.DOW else RANGES[field]
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, wrapped[:: int(match[3] or 1)]))


def _resolve_local_time(time: datetime, zone: ZoneInfo) -> datetime:
    """Return the first instant at which the local time in `zone` is `time`, or jumps past it."""
    while (instant := time.replace(tzinfo=zone, fold=0)).astimezone(UTC).astimezone(zone) != instant:
        time = time.replace(second=0) + timedelta(minutes=1)
    return instant


@dataclass(frozen=True)
class Interval:
    milliseconds: int
    anchor: int
    """One fire time. The others are computed from it, so a late firing does not shift them."""

    def iter_fire_times(self, after_ms: int) -> Iterator[int]:
        fire_at_ms = after_ms - (after_ms - self.anchor) % self.milliseconds
        while True:
            yield (fire_at_ms := fire_at_ms + self.milliseconds)

    def format_description(self) -> str:
        unit, unit_ms = next(entry for entry in _UNITS if self.milliseconds % entry[1] == 0)
        count = self.milliseconds // unit_ms
        return f"Every {unit}" if count == 1 else f"Every {count:,} {unit}s"


@dataclass(frozen=True)
class Once:
    at_ms: int

    def iter_fire_times(self, after_ms: int) -> Iterator[int]:
        if self.at_ms > after_ms:
            yield self.at_ms

    def format_description(self) -> str:
        return f"Once, at {clock.format_epoch_ms(self.at_ms)}"


type Recurrence = Cron | Interval | Once
