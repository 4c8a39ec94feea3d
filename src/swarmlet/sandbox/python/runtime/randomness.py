"""Derives `random`, `os.urandom`, `secrets` and `uuid` from the run's seed, so that a replay repeats their values."""

import hashlib
import itertools
import operator
import os
import posix
import random
import uuid
from collections.abc import Callable
from typing import Any

_STATE_BYTES = 2496
"""The size of a Mersenne Twister's state."""

seed_generator = random.Random.seed


class Entropy:
    def __init__(self) -> None:
        self.use_host_entropy()

    def use_host_entropy(self) -> None:
        self.read_secure_bytes: Callable[[int], bytes] = posix.urandom
        self.read_seed_bytes: Callable[[int], bytes] = posix.urandom
        """Seeds the generators of `random`. It is a separate stream, because their output reveals their state."""

    def read_generator_seed(self) -> int:
        return int.from_bytes(self.read_seed_bytes(_STATE_BYTES), "little")


entropy = Entropy()


def install_randomness() -> None:
    """Redirect the standard library's sources of randomness to `entropy`."""

    def urandom(size: int, /, *_flags: int) -> bytes:
        if operator.index(size) < 0:
            raise ValueError("negative argument not allowed")
        return entropy.read_secure_bytes(size)

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed_generator(self, entropy.read_generator_seed() if a is None else a, version)

    vars(os).update(urandom=urandom, getrandom=urandom)
    random.Random.seed = seed  # type: ignore[method-assign]
    vars(random).update(_urandom=urandom, seed=vars(random)["_inst"].seed)
    # Version 1 and 6 UUIDs then use the script's clock and a random node, not libuuid and the host's MAC address.
    vars(uuid).update(_generate_time_safe=None, _GETTERS=[])


def seed_randomness(seed: str) -> None:
    """Derive all later random values from `seed`."""
    counter = itertools.count()
    entropy.read_secure_bytes = lambda size: hashlib.shake_256(f"{seed} {next(counter)}".encode()).digest(size)
    entropy.read_seed_bytes = random.Random(seed).randbytes
    random.seed()
