import math
import random


def compute_backoff_delay(
    retry_index: int, base_delay: float, max_delay: float = math.inf, *, jitter: bool = False
) -> float:
    """Return `base_delay * 2**retry_index`, at most `max_delay`, in the unit of `base_delay`.

    With `jitter`, the result is multiplied by a random factor between 0.5 and 1.
    """
    # A larger exponent overflows a float.
    delay = min(base_delay * 2.0 ** min(retry_index, 1023), max_delay)
    return delay * random.uniform(0.5, 1) if jitter else delay
