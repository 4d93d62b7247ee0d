"""Sets of ids in the replay memory, as int64 arrays [n, 2]: each range's first id and the one after its last."""

from collections.abc import Sequence

import numpy as np

Ranges = np.ndarray
NONE: Ranges = np.zeros((0, 2), np.int64)


def of(pairs: Sequence[Sequence[int]]) -> Ranges:
    return np.array(pairs, np.int64).reshape(-1, 2)


def latest(ranges: Ranges, count: int) -> Ranges:
    """The last `count` ids."""
    starts, stops = ranges.T
    sizes = stops - starts
    later = sizes.sum() - sizes.cumsum()
    starts = np.maximum(starts, stops - (count - later))
    return np.stack([starts, stops], axis=1)[starts < stops]


def extended(ranges: Ranges, more: Sequence[tuple[int, int]], count: int) -> Ranges:
    """The last `count` ids of `ranges` followed by `more`."""
    return latest(np.concatenate([ranges, of(more)]), count)


def ids(ranges: Ranges) -> np.ndarray:
    """Every id, in order."""
    starts, stops = ranges.T
    sizes = stops - starts
    earlier = sizes.cumsum() - sizes
    return np.repeat(starts - earlier, sizes) + np.arange(sizes.sum())
