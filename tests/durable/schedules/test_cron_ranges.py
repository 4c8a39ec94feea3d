"""Cron ranges that wrap around."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import ArgumentsError
from swarmlet.durable.schedules.recurrence import Cron
from tests.harness import create_unique_name

DAY_NAMES = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]


def list_firings(expression):
    return list(islice(Cron(expression, "Europe/Lisbon").iter_fire_times(1_800_000_000_000), 20))


@pytest.mark.parametrize(
    ("expression", "equivalent"),
    [
        ("0 9 * * sat-sun", "0 9 * * 6,7"),
        ("0 9 * * MON-SUN", "0 9 * * 1-7"),
        ("0 9 * * WED,FRI-MON/2", "0 9 * * 3,5,0"),
        ("0 9 * * 7-1", "0 9 * * 0,1"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 9 30-1 NOV-FEB *", "0 9 30,31,1 11,12,1,2 *"),
        ("50-10/10 0 9 * * *", "50,0,10 0 9 * * *"),
    ],
)
def test_wrapping_range_fires_like_its_list(expression, equivalent):
    assert list_firings(expression) == list_firings(equivalent)


@given(st.integers(0, 6), st.integers(0, 6))
def test_any_weekday_range_covers_the_days_from_first_to_last(first, extra_day_count):
    days = [(first + offset) % 7 for offset in range(extra_day_count + 1)]
    expected = list_firings(f"0 9 * * {','.join(map(str, days))}")
    assert list_firings(f"0 9 * * {DAY_NAMES[first]}-{DAY_NAMES[days[-1]]}") == expected


@pytest.mark.parametrize("expression", ["0 25-2 * * *", "0 9 * * SAT-SUN/0", "0 9 * * SAT-XYZ"])
def test_invalid_range_is_rejected(expression):
    with pytest.raises(ArgumentsError, match="`cronExpression`"):
        Cron(expression, "UTC").validate_expression()


def test_weekend_schedule_is_saved_and_described(worker):
    arguments = {"name": create_unique_name("weekend"), "cronExpression": "0 9 * * SAT-SUN", "taskTemplate": "Rest."}
    saved = str(worker.call_tool("create-schedule", **arguments, enabled=False))
    assert "Saturday" in saved
    assert "Sunday" in saved
