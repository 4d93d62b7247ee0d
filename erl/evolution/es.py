"""An evolution strategy with mirrored samples, after OpenAI-ES (Salimans et al., 2017) and ARS (Mania et al., 2018)."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.errors import ErlError
from erl.evolution.distribution import Distribution
from erl.evolution.draws import normal
from erl.evolution.evolver import Context, Member, ranking
from erl.settings import Count, Fraction, Size, checked

_FIRST_SPREAD, _SPREAD = (0.5, 6.0), (0.5, 2.0)
"""The least and the greatest of a generation's deviations, over `sigma`."""
_ADAPTATION = 0.3
_PROGRESS = 0.05
"""The part of a search's gain so far that counts as a new one."""


@dataclass
class _Search:
    """What a restart forgets."""

    sigma: float
    age: int = 0
    start: float = math.nan
    record: float = -math.inf
    record_age: int = 0


class ES(Distribution):
    """Plays `mean ± sigma * direction` for several directions, and steps along those whose better side did best.

    The directions have several deviations, and `sigma` follows those that win. The first generation's are spread
    widely, and the mean moves to its fittest genome. With an odd `pop_size` the mean itself plays too.

    Args:
        sigma, least_sigma: the first deviation of a weight, and a floor for it.
        step: a step's length, in deviations.
        elite_fraction: the part of the directions that are used.
        patience: generations with no progress after which it starts again from `actor`. 0 is never.
    """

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
        patience: int = 0,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        if pop_size < 2:
            raise ErlError(f"pop_size is {pop_size}, and ES plays genomes in pairs. It should be 2 or more.")
        self._first_sigma = self._deviation(sigma)
        self._least_sigma: float = checked(least_sigma, Size, "the option least_sigma")
        self._step: float = checked(step, Size, "the option step")
        self._elite_fraction: float = checked(elite_fraction, Fraction, "the option elite_fraction")
        self._patience: int = checked(patience, Count, "the option patience")
        self._origin = self._best.clone()
        self.mean = self._best.clone()
        self._search = _Search(self._first_sigma)

    @property
    def sigma(self) -> float:
        return self._search.sigma

    def rewrite(self, function: Callable[[Tensor], Tensor]) -> None:
        super().rewrite(function)
        self._origin = function(self._origin[None])[0]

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

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        fates = super()._select(genomes, fitness, scores)
        if self._patience and fates and self._has_stalled(fitness[~np.isnan(fitness)]):
            self.mean = self._origin.clone()
            self._search = _Search(self._first_sigma)
        return fates

    def _has_stalled(self, fitness: np.ndarray) -> bool:
        """A search that has gained for long is given as long again."""
        search, best = self._search, float(fitness.max())
        if math.isnan(search.start):
            search.start, search.record = float(np.median(fitness)), best
        if best > search.record + _PROGRESS * (search.record - search.start):
            search.record, search.record_age = best, search.age
        return search.age - search.record_age >= max(self._patience, search.record_age)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"origin": self._export(self._origin), "search": asdict(self._search)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._origin = self._import(state["origin"])
        self._search = _Search(**state["search"])
