"""CMA-ES (Hansen, 2016), from the `cmaes` package."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.distribution import Distribution, is_resolved
from erl.evolution.evolver import Context, Member, ranking

_MOST_FOR_FULL = 200  # weights
_WORST_CONDITION, _LEAST_VARIANCE = 1e14, 1e-30
_CHANGING = ("_mean", "_sigma", "_C", "_B", "_D", "_p_sigma", "_pc", "_g")
"""The private attributes that hold all of the package's state. pyproject.toml bounds its version for them."""


class CMA(Distribution):
    """Draws from a Gaussian around `actor`, and adapts its mean, its size `sigma` and its covariance.

    That covariance is full up to 200 weights. Beyond them it is diagonal (Ros and Hansen, 2008), at a linear cost.
    """

    def __init__(self, actor: nn.Module, pop_size: int = 10, seed: int = 0, *, sigma: float = 0.1) -> None:
        super().__init__(actor, pop_size, seed)
        if pop_size < 4:
            raise ErlError(f"pop_size is {pop_size}, too few to fit a covariance. CMA needs 4 or more.")
        self.mean = self._best.clone()
        self._first_sigma = self._deviation(sigma)
        self._restart()

    def _restart(self) -> None:
        import cmaes  # only now: it loads most of SciPy

        kind = cmaes.CMA if self.arch.size <= _MOST_FOR_FULL else cmaes.SepCMA
        self._strategy: Any = kind(_doubles(self.mean), self._first_sigma, population_size=self.pop_size)

    def _growth(self) -> float:
        covariance = self._strategy._C
        if not np.isfinite(covariance).all():
            return math.nan
        variances = np.linalg.eigvalsh(covariance) if covariance.ndim == 2 else covariance
        spread = float(self._strategy._sigma * np.sqrt(np.abs(variances).max()))
        is_sound = variances.min() > max(variances.max() / _WORST_CONDITION, _LEAST_VARIANCE)
        return spread / self._first_sigma if is_sound and is_resolved(spread, self.mean) else 0.0

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        self._strategy._mean = _doubles(self.mean)
        self._strategy.reseed_rng(seeds.derive(self.seed, "vary", self.generation) % 2**32)
        samples = np.array([self._strategy.ask() for _ in range(count)]).reshape(count, self.arch.size)
        return torch.from_numpy(samples).to(self.mean), self._children(["sample"] * count)

    def _refit(self, genomes: Tensor, scores: np.ndarray) -> list[int]:
        """The package minimises, and wants a whole generation. The mean stands in, last, for each injected genome."""
        if scores.min() == scores.max():  # nothing tells the samples apart
            return []
        drawn = self._samples
        solutions = list(zip(_doubles(genomes[:drawn]), -scores[:drawn], strict=True))
        solutions += [(_doubles(self.mean), np.inf)] * (self.pop_size - drawn)
        self._strategy.tell(solutions)
        self.mean = torch.tensor(self._strategy.mean).to(self.mean)
        return list(ranking(scores[:drawn])[: self.pop_size // 2])

    def state_dict(self) -> dict[str, Any]:
        strategy = {name: copy.copy(value) for name, value in vars(self._strategy).items() if name in _CHANGING}
        return super().state_dict() | {"strategy": strategy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self._strategy).update(copy.deepcopy(state["strategy"]))


def _doubles(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float64, copy=True).numpy()
