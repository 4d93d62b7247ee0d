"""Novelty search, mixed with reward as in NSRA-ES (Conti et al., 2018)."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from erl.errors import ErlError
from erl.state import Saved, Stateful


class NoveltyArchive(Stateful):
    """The latest `capacity` behaviour descriptors, and how far new ones lie from them."""

    _stored: Saved[Tensor]

    def __init__(self, capacity: int = 2000, neighbours: int = 10) -> None:
        if capacity < 1 or neighbours < 1:
            raise ErlError("a novelty archive's capacity and neighbours should both be 1 or more.")
        self.capacity, self.neighbours = capacity, neighbours
        self._stored = torch.empty(0, 0, dtype=torch.float64)

    def __len__(self) -> int:
        return len(self._stored)

    def add(self, behaviors: ArrayLike | Tensor) -> None:
        """behaviors: [P, ...]. One that is not finite is left out."""
        points = self._points(behaviors)
        self._stored = self._with_stored(points[points.isfinite().all(dim=1)], first=False)[-self.capacity :]

    def novelty(self, behaviors: ArrayLike | Tensor) -> np.ndarray:
        """[P]: each one's mean distance to its nearest neighbours, among the archive and the others given.

        Every dimension is standardised first. A behaviour that is not finite gets NaN.
        """
        points = self._points(behaviors)
        finite = points.isfinite().all(dim=1)
        everyone, count = self._with_stored(points[finite], first=True), int(finite.sum())
        result = torch.where(finite, 0.0, math.nan).double()
        if count and len(everyone) > 1:
            spread = everyone.std(dim=0, correction=0)
            everyone = (everyone - everyone.mean(dim=0)) / torch.where(spread > 0, spread, 1)
            distances = torch.cdist(everyone[:count], everyone)
            distances.diagonal().fill_(math.inf)
            result[finite] = distances.topk(min(self.neighbours, len(everyone) - 1), largest=False).values.mean(dim=1)
        return result.numpy()

    def _points(self, behaviors: Any) -> Tensor:
        points = behaviors.detach().cpu() if isinstance(behaviors, Tensor) else torch.tensor(np.asarray(behaviors))
        points = points.double().reshape(len(points), -1)
        if len(self) and points.shape[1] != self._stored.shape[1]:
            raise ErlError(
                f"a behaviour has {points.shape[1]} numbers, and earlier ones had {self._stored.shape[1]}. "
                "Keep one size."
            )
        return points

    def _with_stored(self, points: Tensor, first: bool) -> Tensor:
        return torch.cat([points, self._stored] if first else [self._stored, points]) if len(self) else points


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 for the lowest. Ties share their mean rank, and NaN is lowest."""
    values = np.where(np.isnan(values), -np.inf, values)
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1) / 2


class NoveltyMix(Stateful):
    """Scores r * rank(fitness) + (1 - r) * rank(novelty).

    r starts at 1. It falls by `step` after `patience` generations with no new best return, and rises with each.
    Even at 1, the more novel of two equal returns scores higher.
    """

    archive: Saved[NoveltyArchive]
    reward_weight: Saved[float]
    _record: Saved[float]
    _stalled: Saved[int]

    def __init__(self, archive: NoveltyArchive, patience: int, step: float) -> None:
        self.archive, self.patience, self.step = archive, patience, step
        self.reward_weight, self._record, self._stalled = 1.0, -math.inf, 0

    def scores(self, fitness: np.ndarray, behaviors: np.ndarray) -> np.ndarray:
        """Score a generation, and remember it."""
        finite = fitness[np.isfinite(fitness)]
        best = float(finite.max(initial=-np.inf))
        if len(finite) and best > self._record + 0.01 * np.ptp(finite):  # polishing a dead end is no progress
            self.reward_weight, self._record, self._stalled = min(1.0, self.reward_weight + self.step), best, 0
        elif (self._stalled + 1) < self.patience:
            self._stalled += 1
        else:
            self.reward_weight, self._stalled = max(0.0, self.reward_weight - self.step), 0
        novelty = self.archive.novelty(behaviors)
        self.archive.add(behaviors)
        novelty_weight = max(1 - self.reward_weight, 0.5 / len(fitness))  # the least only decides between equals
        return self.reward_weight * ranks(fitness) + novelty_weight * ranks(novelty)

    def forget_record(self) -> None:
        self._record = -math.inf
