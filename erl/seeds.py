"""Every generator derives from (seed, purpose, counters), so a run has no random state to save."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def derive(seed: int, purpose: str, *counters: int) -> int:
    """A 63-bit seed that is independent of the seed of any other purpose or count."""
    text = " ".join(map(str, (seed, purpose, *counters)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def episode_seed(seed: int, purpose: str, *counters: int) -> int:
    """Like `derive`, in 31 bits: many simulators take no more."""
    return derive(seed, purpose, *counters) >> 32


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, purpose, *counters))


def seed_globally(seed: int) -> None:
    """For users' code that draws from Python's or NumPy's global generator."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


@contextmanager
def keeping_global_state() -> Iterator[None]:
    """Put those generators back as the caller had them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
