"""Fire times, especially across daylight saving transitions."""

from datetime import datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import ArgumentsError
from swarmlet.durable.schedules.recurrence import Cron, Interval

HOUR = 3_600_000
DAYS_BEFORE_TRANSITIONS = [
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("America/New_York", "2027-03-13"),
    ("America/New_York", "2027-11-06"),
    ("Australia/Lord_Howe", "2027-04-03"),
    ("Australia/Lord_Howe", "2027-10-02"),
    ("America/Santiago", "2027-04-02"),
    ("America/Santiago", "2027-09-04"),
]


def list_fire_times(expression, zone, day, count):
    """Compute each fire time from the previous one, as the server does."""
    cron, time_ms = (
        Cron(expression, zone),
        int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp()) * 1000 - 1,
    )
    return [time_ms := next(cron.iter_fire_times(time_ms)) for _ in range(count)]


def to_local_time(time_ms, zone):
    return datetime.fromtimestamp(time_ms / 1000, ZoneInfo(zone))


@pytest.mark.parametrize(("zone", "start_day"), DAYS_BEFORE_TRANSITIONS)
@pytest.mark.parametrize("expression", ["30 2 * * *", "30 1 * * *", "0 0 * * *", "15 30 1 * * *"])
def test_daily_job_runs_once_a_day(zone, start_day, expression):
    days = [to_local_time(time_ms, zone).date() for time_ms in list_fire_times(expression, zone, start_day, 4)]
    assert [(day - datetime.fromisoformat(start_day).date()).days for day in days] == [0, 1, 2, 3]


@pytest.mark.parametrize(("zone", "start_day"), DAYS_BEFORE_TRANSITIONS)
@pytest.mark.parametrize("expression", ["*/30 * * * *", "0,30 * * * *", "0,30 0-23 * * *"])
def test_half_hourly_job_keeps_its_interval_across_a_transition(zone, start_day, expression):
    assert {later - earlier for earlier, later in pairwise(list_fire_times(expression, zone, start_day, 150))} == {
        HOUR // 2
    }


@pytest.mark.parametrize(
    ("expression", "day", "expected"),
    [
        ("30 2 * * *", "2027-03-14", ["03:00-04:00", "02:30-04:00"]),
        ("30 1 * * *", "2027-11-07", ["01:30-04:00", "01:30-05:00"]),
        ("0,30 2,3 * * *", "2027-03-14", ["03:00-04:00", "03:30-04:00"]),
        ("@hourly", "2027-11-07", ["00:00-04:00", "01:00-04:00", "01:00-05:00", "02:00-05:00"]),
    ],
)
def test_skipped_local_time_fires_at_the_transition_and_repeated_time_fires_once(expression, day, expected):
    fire_times = list_fire_times(expression, "America/New_York", day, len(expected))
    assert [
        to_local_time(time_ms, "America/New_York").isoformat(timespec="minutes")[11:] for time_ms in fire_times
    ] == expected


def test_job_does_not_fire_again_in_a_repeated_hour():
    [first] = list_fire_times("30 1 * * *", "America/New_York", "2027-11-07", 1)
    assert next(Cron("30 1 * * *", "America/New_York").iter_fire_times(first + HOUR * 3 // 4)) == first + 25 * HOUR


@given(
    st.lists(
        st.sampled_from(["*", "*/7", "1", "5-9", "0,30", "L", "5#2", "L/2", "MON", "99", "", "?", "1/0"]), max_size=7
    )
)
def test_expression_is_rejected_or_yields_increasing_times(fields):
    cron = Cron(" ".join(fields), "Europe/Berlin")
    try:
        cron.validate_expression()
    except ArgumentsError:
        return
    assert cron.format_description()
    assert all(earlier < later for earlier, later in pairwise(islice(cron.iter_fire_times(1_800_000_000_000), 3)))


@pytest.mark.parametrize(
    ("expression_variant", "standard_expression"),
    [("0 9 ? * MON", "0 9 * * 1"), ("@annually", "0 0 1 1 *"), (" @Midnight", "0 0 * * *")],
)
def test_alternative_syntax_fires_like_the_standard_expression(expression_variant, standard_expression):
    assert list_fire_times(expression_variant, "UTC", "2027-01-01", 3) == list_fire_times(
        standard_expression, "UTC", "2027-01-01", 3
    )


def test_late_firing_does_not_shift_an_interval():
    assert list(islice(Interval(1000, anchor=500).iter_fire_times(7777), 2)) == [8500, 9500]
