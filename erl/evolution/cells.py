"""How a space of behaviours is divided into cells."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree

from erl import seeds
from erl.errors import ErlError
from erl.settings import Real, checked

MOST_GRID_DIMENSIONS = 3
_SAMPLES_FOR_EACH, _MOST_SAMPLES, _ITERATIONS = 20, 50_000, 5


class Cells:
    """A grid over `bounds` [2, n], or beyond three dimensions the regions nearest to well-spread centroids.

    A grid has as many cells as fit in `count`, with the same number along each axis.
    """

    def __init__(self, bounds: np.ndarray, count: int, seed: int) -> None:
        self.bounds = bounds
        dimensions = bounds.shape[1]
        self.per_axis = int(count ** (1 / dimensions) + 1e-9) if dimensions <= MOST_GRID_DIMENSIONS else 0
        self.count = self.per_axis**dimensions or count
        self._centroids = None if self.per_axis else KDTree(_centroids(count, dimensions, seed))

    def index(self, behaviors: np.ndarray) -> np.ndarray:
        """From [K, n] to [K]. What lies outside the bounds falls in the nearest cell."""
        low, high = self.bounds
        unit = ((behaviors - low) / (high - low)).clip(0, 1)
        if self._centroids is not None:
            return np.asarray(self._centroids.query(unit)[1])
        places = (unit * self.per_axis).astype(int).clip(max=self.per_axis - 1)
        return np.ravel_multi_index(tuple(places.T), (self.per_axis,) * len(low))


def _centroids(count: int, dimensions: int, seed: int) -> np.ndarray:
    """[count, dimensions] in the unit cube, by k-means on uniform samples (Vassiliades et al., 2018)."""
    size = max(count, min(_SAMPLES_FOR_EACH * count, _MOST_SAMPLES))
    samples = seeds.generator(seed, "centroids").random((size, dimensions))
    return kmeans2(samples, samples[:count], _ITERATIONS, minit="matrix")[0]


def widened(bounds: np.ndarray | None, behaviors: np.ndarray) -> np.ndarray:
    """Bounds [2, n] that hold the behaviours [K, n]. A side that has to move goes a tenth of the width further."""
    seen = np.stack([behaviors.min(axis=0), behaviors.max(axis=0)])
    low, high = seen if bounds is None else (np.minimum(bounds[0], seen[0]), np.maximum(bounds[1], seen[1]))
    margin = np.maximum(0.1 * (high - low), 1e-9 * np.abs(high).clip(min=1))
    needed = np.stack([low, high])
    return np.where(needed == bounds, needed, needed + np.stack([-margin, margin]))


def nearest_row(behaviors: np.ndarray, bounds: np.ndarray, wanted: ArrayLike) -> int:
    """Of behaviours [K, n], with each number measured by the width of its bounds [2, n]."""
    given = np.atleast_1d(np.array(wanted, object)).tolist()
    point = np.array(checked(given, list[Real], "the behavior"))
    if len(point) != behaviors.shape[1]:
        ranges = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in bounds.T[:8])
        raise ErlError(f"the behavior has {len(point)} numbers. This archive's have {behaviors.shape[1]}: {ranges}.")
    return int(np.square((behaviors - point) / (bounds[1] - bounds[0])).sum(axis=1).argmin())
