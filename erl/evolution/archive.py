"""A space of behaviours divided into cells, and the fittest genome of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from erl import seeds
from erl.errors import ErlError
from erl.settings import Real, checked

MOST_GRID_DIMENSIONS = 3
_SAMPLES_FOR_EACH, _MOST_SAMPLES, _ITERATIONS = 20, 50_000, 5
_DISTANCES_AT_ONCE = 2**24
_FIRST_WIDTHS = 20


class Cells:
    """A grid over `bounds` [2, n], or beyond three dimensions the regions nearest to well-spread centroids.

    A grid has as many cells as fit in `count`, with the same number along each axis.
    """

    def __init__(self, bounds: np.ndarray, count: int, seed: int) -> None:
        self.bounds = bounds
        dimensions = bounds.shape[1]
        self.per_axis = int(count ** (1 / dimensions) + 1e-9) if dimensions <= MOST_GRID_DIMENSIONS else 0
        self.count = self.per_axis**dimensions or count
        from scipy.spatial import KDTree  # only now: most runs have no archive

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
    from scipy.cluster.vq import vq

    size = max(count, min(_SAMPLES_FOR_EACH * count, _MOST_SAMPLES))
    samples = seeds.generator(seed, "centroids").random((size, dimensions))
    centroids = samples[:count].copy()
    for _ in range(_ITERATIONS if size > count else 0):
        parts = np.array_split(samples, size * count // _DISTANCES_AT_ONCE + 1)
        nearest = np.concatenate([vq(part, centroids, check_finite=False)[0] for part in parts])
        members, sums = np.bincount(nearest, minlength=count)[:, None], np.zeros_like(centroids)
        np.add.at(sums, nearest, samples)
        centroids = np.where(members > 0, sums / members.clip(min=1), centroids)
    return centroids


def are_wild(bounds: np.ndarray | None, behaviors: np.ndarray) -> np.ndarray:
    """[K]: who lies further outside all other behaviours [K, n], and the bounds [2, n], than those are wide.

    Stretching the cells for one such episode would merge them, and cost most of the elites.
    """
    if len(behaviors) < 2 + 2 * (bounds is None):
        return np.zeros(len(behaviors), bool) if bounds is None else _is_beyond(behaviors, bounds[0], bounds[1], 1)
    ordered = np.sort(behaviors, axis=0)
    low, high = ordered[1], ordered[-2]
    if bounds is None:  # a first generation shows little of the range
        return _is_beyond(behaviors, low, high, widths=_FIRST_WIDTHS)
    return _is_beyond(behaviors, np.minimum(low, bounds[0]), np.maximum(high, bounds[1]), widths=1)


def _is_beyond(behaviors: np.ndarray, low: np.ndarray, high: np.ndarray, widths: float) -> np.ndarray:
    """A number that has never varied has no width to go by."""
    has_varied = high - low > 10 * _least_margin(high)
    reach = np.where(has_varied, widths * (high - low), np.inf)
    return np.asarray(((behaviors < low - reach) | (behaviors > high + reach)).any(axis=1))


def _least_margin(high: np.ndarray) -> np.ndarray:
    return 1e-9 * np.abs(high).clip(min=1)


def widened(bounds: np.ndarray | None, behaviors: np.ndarray) -> np.ndarray:
    """Bounds [2, n] that hold the behaviours [K, n]. A side that has to move goes a tenth of the width further."""
    seen = np.stack([behaviors.min(axis=0), behaviors.max(axis=0)])
    low, high = seen if bounds is None else (np.minimum(bounds[0], seen[0]), np.maximum(bounds[1], seen[1]))
    margin = np.maximum(0.1 * (high - low), _least_margin(high))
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


@dataclass
class Elite:
    genome: np.ndarray  # [D]
    fitness: float
    behavior: np.ndarray  # [n]
    evaluations: int = 1
    """How many the fitness and the behaviour are means of."""

    def averaged_with(self, fitness: float, behavior: np.ndarray) -> "Elite":
        part = 1 / (self.evaluations + 1)
        fitness = self.fitness + part * (fitness - self.fitness)
        return Elite(self.genome, fitness, self.behavior + part * (behavior - self.behavior), self.evaluations + 1)


def archive_metrics(cells: Cells, fitness: np.ndarray, behaviors: np.ndarray, floor: float) -> dict[str, float]:
    """Coverage, and the QD score: the sum over cells of the best fitness [K] there, less `floor`, or 0 if lower."""
    best = np.full(cells.count, -np.inf)
    np.maximum.at(best, cells.index(behaviors), fitness)
    return {"coverage": float(np.isfinite(best).mean()), "qd_score": float((best - floor).clip(min=0).sum())}


class Archive:
    """No operation but `rebin` and saving takes longer as it fills."""

    def __init__(self, cells: Cells, floor: float) -> None:
        self.cells = cells
        self.floor = floor
        self.elites: list[Elite] = []
        """In no order."""
        self.qd_score = 0.0
        self._cell_at: list[int] = []
        self._place_of: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.elites)

    def would_take(self, elite: Elite) -> bool:
        place = self._place_of.get(self._cell_of(elite))
        return place is None or elite.fitness > self.elites[place].fitness

    def add(self, elite: Elite) -> bool:
        """It takes its cell if that is empty, or if it is fitter than the one there."""
        if not self.would_take(elite):
            return False
        cell = self._cell_of(elite)
        if cell in self._place_of:
            self.remove(self._place_of[cell])
        self._place_of[cell] = len(self.elites)
        self._cell_at.append(cell)
        self.elites.append(elite)
        self.qd_score += max(0.0, elite.fitness - self.floor)
        return True

    def remove(self, place: int) -> Elite:
        """The last elite moves into its place."""
        elite, cell = self.elites[place], self._cell_at[place]
        self.elites[place], self._cell_at[place] = self.elites[-1], self._cell_at[-1]
        self._place_of[self._cell_at[place]] = place
        del self.elites[-1], self._cell_at[-1], self._place_of[cell]
        self.qd_score -= max(0.0, elite.fitness - self.floor)
        return elite

    def rebin(self, bounds: np.ndarray) -> None:
        """Stretch the cells over new bounds. Of elites that then share a cell, the fittest stays."""
        self.cells.bounds = bounds
        elites, self.elites, self._cell_at, self._place_of, self.qd_score = self.elites, [], [], {}, 0.0
        for elite in elites:
            self.add(elite)

    def _cell_of(self, elite: Elite) -> int:
        return int(self.cells.index(elite.behavior[None])[0])

    def state_dict(self) -> dict[str, Any]:
        totals = {"bounds": self.cells.bounds, "floor": self.floor, "qd_score": self.qd_score}
        return totals | {"cells": np.array(self._cell_at, np.int64), "elites": to_columns(self.elites)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.qd_score = state["qd_score"]
        self.elites = from_columns(state["elites"])
        self._cell_at = state["cells"].tolist()
        self._place_of = {cell: place for place, cell in enumerate(self._cell_at)}


def to_columns(elites: list[Elite]) -> dict[str, np.ndarray]:
    names = "genome", "fitness", "behavior", "evaluations"
    return {name: np.array([getattr(elite, name) for elite in elites]) for name in names}


def from_columns(columns: dict[str, np.ndarray]) -> list[Elite]:
    rows = zip(columns["genome"], columns["fitness"], columns["behavior"], columns["evaluations"], strict=True)
    return [Elite(genome.copy(), float(fitness), behavior, int(count)) for genome, fitness, behavior, count in rows]
