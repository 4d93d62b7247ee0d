"""The cross-entropy method, as in CEM-RL (Pourchot and Sigaud, 2019)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from erl.evolution.distribution import Distribution, is_resolved
from erl.evolution.evolver import Context, Member, ranking
from erl.evolution.mutation import normal
from erl.state import Saved


class CEM(Distribution):
    """Mirrored samples from a diagonal Gaussian that starts at `actor`, refitted to the best of each generation.

    If the context can `improve` genomes, half of the samples take gradient steps before they are evaluated. A
    floor is added to the variance; it decays from `variance` to `final_floor`.
    """

    settings = ("elite_fraction",)

    variance: Saved[Tensor]

    def __init__(
        self,
        actor: nn.Module,
        pop_size: int = 10,
        seed: int = 0,
        *,
        elite_fraction: float = 0.5,
        variance: float = 1e-3,
        final_floor: float = 1e-5,
        floor_decay: float = 0.95,
        mean: Tensor | None = None,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        self.elites = max(1, math.floor(elite_fraction * pop_size + 1e-9))
        self._first_floor, self._final_floor, self._floor_decay = variance, final_floor, floor_decay
        self.mean = self._best.clone() if mean is None else self._accept(mean)
        self.variance = torch.full_like(self.mean, variance)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        noise = normal((count + 1) // 2, len(self.mean), like=self.mean, rng=self._generator())
        genomes = self.mean + self.variance.sqrt() * torch.cat([noise, -noise])[:count]
        improved = 0
        if context.improve is not None and self.generation and (improved := count // 2):
            genomes[:improved] = context.improve(genomes[:improved])
        labels = ["gradient"] * improved + ["sample"] * (count - improved)
        return genomes, self._children(labels)

    def _learn(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        """Unlike other distributions, it is fitted to injected genomes too, and never to one that failed."""
        failed = np.isnan(fitness)
        if failed.all():
            return {}
        chosen = self._refit(genomes, np.where(failed, np.nan, scores))
        return self._crown(genomes, int(ranking(fitness)[0]), chosen)

    def _growth(self) -> float:
        spread = float(self.variance.max().sqrt())
        return spread / math.sqrt(self._first_floor) if self._first_floor and is_resolved(spread, self.mean) else 0.0

    def _restart(self) -> None:
        self.variance = torch.full_like(self.mean, self._first_floor)

    def _refit(self, genomes: Tensor, scores: np.ndarray) -> list[int]:
        valid = max(1, int((~np.isnan(scores)).sum()))
        chosen: list[int] = ranking(scores)[: min(self.elites, valid)].tolist()
        weights = torch.tensor([math.log((len(chosen) + 1) / rank) for rank in range(1, len(chosen) + 1)]).to(genomes)
        weights /= weights.sum()
        floor = self._final_floor + (self._first_floor - self._final_floor) * self._floor_decay ** (self.generation + 1)
        self.variance = weights @ (genomes[chosen] - self.mean).square() + floor  # about the old mean
        self.mean = weights @ genomes[chosen]
        return chosen
