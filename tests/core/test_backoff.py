from swarmlet.core.backoff import compute_backoff_delay


def test_delay_doubles_up_to_max_delay():
    assert [compute_backoff_delay(index, 250, 1500) for index in (0, 1, 2, 3, 10**6)] == [250, 500, 1000, 1500, 1500]


def test_jitter_returns_between_half_and_all_of_the_delay():
    delays = {compute_backoff_delay(2, 1, jitter=True) for _ in range(100)}
    assert 2 <= min(delays) < max(delays) <= 4
