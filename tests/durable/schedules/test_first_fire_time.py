from swarmlet.core import clock
from swarmlet.durable.schedules.operations.definitions import _get_first_fire_time


def test_new_interval_schedule_first_fires_after_a_full_interval_if_the_clock_advances(monkeypatch):
    now_ms = clock.now_ms()
    monkeypatch.setattr(clock, "now_ms", lambda: now_ms)
    monkeypatch.setattr(clock, "now", lambda: clock.format_epoch_ms(now_ms + 1))
    schedule = {"schedule_type": "recurring", "cron_expression": None, "interval_ms": 3_600_000, "run_at": None}

    assert _get_first_fire_time(schedule, has_new_run_at=False) == now_ms + 3_600_000
