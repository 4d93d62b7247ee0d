"""Evolvers that keep no parents, only a distribution that each generation is drawn from."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from erl.evolution.evolver import Evolver, Member, ranking
from erl.settings import Size, checked
from erl.state import Saved

_WIDEST = 1e4
"""Times its first spread."""


class Distribution(Evolver):
    """An injected genome is no sample, so it is left out of the fit. If it is the fittest, the mean moves to it."""

    mean: Saved[Tensor]
    _origin: Saved[Tensor]
    _leader: Saved[tuple[int, ...]] = ()

    def __init__(self, actor: nn.Module, pop_size: int, seed: int) -> None:
        super().__init__(actor, pop_size, seed)
        self._origin = self._best.clone()

    @property
    def living(self) -> set[int]:
        return super().living | set(self._leader)

    @abstractmethod
    def _refit(self, genomes: Tensor, scores: np.ndarray) -> list[int]:
        """Move the distribution towards the higher scores [P]. Returns the rows that drew it."""

    @abstractmethod
    def _growth(self) -> float:
        """Its widest spread over its first. 0 if it has collapsed, and NaN if it can no longer be drawn from."""

    @abstractmethod
    def _restart(self) -> None:
        """Go on from `mean` with the first spread."""

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        """A search that has collapsed starts again where it is, and one that has blown up starts again from scratch."""
        fates = self._learn(genomes, fitness, scores)
        growth = self._growth()
        if not (growth < _WIDEST and self.mean.isfinite().all()):
            self.mean = self._origin.clone()
            self._restart()
        elif growth == 0:
            self._restart()
        return fates

    @property
    def _samples(self) -> int:
        """How many of the generation's rows were drawn. Injected ones come after them."""
        return sum(member.kind != "injected" for member in self.members)

    def _children(self, labels: Sequence[str]) -> list[Member]:
        return [Member(self._new_id(), "child", (label,), self._leader) for label in labels]

    def _bars(self, fitness: np.ndarray) -> list[float]:
        """A sample has no parent that plays, so it must beat its generation's median."""
        known = fitness[~np.isnan(fitness)]
        return [float(np.median(known)) if len(known) else math.nan] * len(fitness)

    def _learn(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        if np.isnan(fitness).all():
            return {}
        chosen = self._refit(genomes, _finite(np.where(np.isnan(fitness), np.nan, scores)))
        leader = int(ranking(fitness)[0])
        if leader >= self._samples:
            self.mean = genomes[leader].clone()
        return self._crown(genomes, leader, chosen)

    def _crown(self, genomes: Tensor, leader: int, chosen: Sequence[int]) -> dict[int, str]:
        self._best = genomes[leader].clone()
        self._leader = (self.members[leader].id,)
        return {self.members[row].id: "selected" for row in chosen} | {self.members[leader].id: "elite"}

    @staticmethod
    def _deviation(sigma: Any) -> float:
        return float(checked(sigma, Annotated[Size, Field(gt=0)], "the option sigma"))


def _finite(scores: np.ndarray) -> np.ndarray:
    """Within [-1, 1], so that no sum overflows. NaN counts as the worst."""
    known = scores[np.isfinite(scores)]
    scaled = scores / (np.abs(known).max(initial=0) or 1.0)
    return np.nan_to_num(scaled, nan=-1.0, neginf=-1.0, posinf=1.0)


def is_resolved(spread: float, mean: Tensor) -> bool:
    """Whether a step of that size changes the mean at all, in its precision. NaN is left for the caller to notice."""
    return not spread <= torch.finfo(mean.dtype).eps * float(mean.abs().mean()) + torch.finfo(torch.float32).tiny
