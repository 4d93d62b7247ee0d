"""Every generator derives from (seed, purpose, counters), so a run has no random state to save."""

import hashlib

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
