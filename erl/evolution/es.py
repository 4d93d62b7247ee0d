"""An evolution strategy with mirrored samples, after OpenAI-ES (Salimans et al., 2017) and ARS (Mania et al., 2018)."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from erl.errors import ErlError
from erl.evolution.distribution import Distribution, is_resolved
from erl.evolution.evolver import Context, Member, ranking
from erl.evolution.mutation import normal
from erl.settings import Count, Fraction, Size, checked
from erl.state import Saved

_FIRST_SPREAD, _SPREAD = (0.5, 6.0), (0.5, 2.0)
"""The least and the greatest of a generation's deviations, over `sigma`."""
_ADAPTATION = 0.3
_PROGRESS = 0.05
"""The part of a search's gain so far that counts as a new one."""


@dataclass
class _Search:
    """What a fresh start has of its own, beside its mean."""

    sigma: float
    age: int = 0
    start: float = math.nan
    record: float = -math.inf
    record_age: int = 0
    """Its age when it last made progress. A search that has gained for long is given as long again."""
    stalls: int = 0

    def note(self, fitness: np.ndarray) -> None:
        best = float(fitness.max())
        if math.isnan(self.start):
            self.start, self.record = float(np.median(fitness)), best
        elif best > self.record + _PROGRESS * (self.record - self.start):
            self.record_age, self.stalls = self.age, 0
        elif self.age:
            self.stalls += 1
        self.record = max(self.record, best)


class ES(Distribution):
    """Plays `mean ± sigma * direction` for several directions, and steps along those whose better side did best.

    The directions have several deviations, and `sigma` follows those that win. The first generation's are spread
    widely, and the mean moves to its fittest genome. With an odd `pop_size` the mean itself plays too.

    Args:
        sigma, least_sigma: the first deviation of a weight, and a floor for it.
        step: a step's length, in deviations.
        elite_fraction: the part of the directions that are used.
        greedy: the mean moves to any genome that sets a record. That suits few weights, and rare rewards.
        patience: generations with no progress after which it tries a fresh start from `actor`, for one generation.
            It goes on from there if that sets a record, and else from where it was. 0 is never.
    """

    _search: Saved[_Search]
    _paused: Saved[tuple[Tensor, _Search] | None]

    def __init__(
        self,
        actor: nn.Module,
        pop_size: int = 10,
        seed: int = 0,
        *,
        sigma: float = 0.1,
        least_sigma: float = 1e-3,
        step: float = 0.4,
        elite_fraction: float = 0.5,
        greedy: bool = False,
        patience: int = 0,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        if pop_size < 2:
            raise ErlError(f"pop_size is {pop_size}, and ES plays genomes in pairs. It should be 2 or more.")
        self._first_sigma = self._deviation(sigma)
        self._least_sigma: float = checked(least_sigma, Size, "the option least_sigma")
        self._step: float = checked(step, Size, "the option step")
        self._elite_fraction: float = checked(elite_fraction, Fraction, "the option elite_fraction")
        self._greedy: bool = checked(greedy, bool, "the option greedy")
        self._patience: int = checked(patience, Count, "the option patience")
        self.mean = self._best.clone()
        self._search = _Search(self._first_sigma)
        self._paused = None  # the mean and the search that a fresh start must beat

    @property
    def sigma(self) -> float:
        return self._search.sigma

    def _growth(self) -> float:
        return self.sigma / self._first_sigma if is_resolved(self.sigma, self.mean) else 0.0

    def _restart(self) -> None:
        self._search, self._paused = _Search(self._first_sigma), None

    def _deviations(self, pairs: int) -> np.ndarray:
        """[pairs]. A single pair alternates between the extremes."""
        least, greatest = _SPREAD if self._search.age else _FIRST_SPREAD
        if self._search.age % 2:
            least, greatest = greatest, least
        return self.sigma * np.geomspace(least, greatest, pairs)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        pairs = count // 2
        noise = normal(pairs, len(self.mean), like=self.mean, rng=self._generator())
        offsets = noise * torch.from_numpy(self._deviations(pairs)).to(noise)[:, None]
        genomes = torch.cat([self.mean + offsets, self.mean - offsets, self.mean[None]])[:count]
        return genomes, self._children(["sample"] * count)

    def _refit(self, genomes: Tensor, scores: np.ndarray) -> list[int]:
        pairs = self._samples // 2
        plus, minus = scores[:pairs], scores[pairs : 2 * pairs]
        if not pairs or scores.min() == scores.max():  # nothing tells the directions apart
            return []
        top = ranking(np.maximum(plus, minus))[: max(1, int(self._elite_fraction * pairs))]
        deviations = self._deviations(pairs)[top]
        chosen = np.where(plus[top] >= minus[top], top, pairs + top).tolist()
        if self._search.age:
            spread = np.concatenate([plus[top], minus[top]]).std() or 1.0
            weights = torch.from_numpy((plus[top] - minus[top]) / spread / len(top)).to(genomes)
            self.mean = self.mean + self._step * weights @ (genomes[top.tolist()] - self.mean)
            sigma = self.sigma * math.exp(_ADAPTATION * np.log(deviations / self.sigma).mean())
        else:
            self.mean = genomes[chosen[0]].clone()
            sigma = float(deviations[0]) / 2
        self._search.sigma = max(sigma, self._least_sigma)
        self._search.age += 1
        return chosen

    def _learn(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        fates = super()._learn(genomes, fitness, scores)
        if not fates:
            return fates
        paused, self._paused = self._paused, None
        if paused is not None and np.nanmax(fitness) <= paused[1].record:
            self.mean, self._search = paused
            return fates
        if self._greedy and np.nanmax(fitness) > self._search.record and self._search.age:
            self.mean = self._best.clone()
        self._search.note(fitness[~np.isnan(fitness)])
        if self._patience and self._search.stalls >= max(self._patience, self._search.record_age):
            self._paused = self.mean, replace(self._search, stalls=0)
            self.mean, self._search = self._origin.clone(), _Search(self._first_sigma)
        return fates
