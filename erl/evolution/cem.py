"""The cross-entropy method, as in CEM-RL (Pourchot and Sigaud, 2019)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.evolution.draws import normal
from erl.evolution.evolver import Context, Evolver, Member, ranking


class CEM(Evolver):
    """Mirrored samples from a diagonal Gaussian that starts at `actor`, refitted to the best of each generation.

    If the context can `improve` genomes, half of the samples take gradient steps before they are evaluated. A
    floor is added to the variance; it decays from `variance` to `final_floor`.
    """

    settings = ("elite_fraction",)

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
        self._leader: tuple[int, ...] = ()

    @property
    def living(self) -> set[int]:
        return super().living | set(self._leader)

    def rewrite(self, function: Callable[[Tensor], Tensor]) -> None:
        super().rewrite(function)
        self.mean = function(self.mean[None])[0]

    def _bars(self, fitness: np.ndarray) -> list[float]:
        """A sample has no parent that plays, so it must beat its generation's median."""
        known = fitness[~np.isnan(fitness)]
        return [float(np.median(known)) if len(known) else math.nan] * len(fitness)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        noise = normal((count + 1) // 2, len(self.mean), like=self.mean, rng=self._generator())
        genomes = self.mean + self.variance.sqrt() * torch.cat([noise, -noise])[:count]
        improved = 0
        if context.improve is not None and self.generation and (improved := count // 2):
            genomes[:improved] = context.improve(genomes[:improved])
        labels = ["gradient"] * improved + ["sample"] * (count - improved)
        return genomes, [Member(self._new_id(), "child", (label,), self._leader) for label in labels]

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        valid = ~np.isnan(fitness)
        chosen = ranking(np.where(valid, scores, np.nan))[: min(self.elites, int(valid.sum()))].tolist()
        if not chosen:
            return {}
        weights = torch.tensor([math.log((len(chosen) + 1) / rank) for rank in range(1, len(chosen) + 1)]).to(genomes)
        weights /= weights.sum()
        floor = self._final_floor + (self._first_floor - self._final_floor) * self._floor_decay ** (self.generation + 1)
        self.variance = weights @ (genomes[chosen] - self.mean).square() + floor  # about the old mean
        self.mean = weights @ genomes[chosen]
        leader = int(ranking(fitness)[0])
        self._best, self._leader = genomes[leader].clone(), (self.members[leader].id,)
        return {self.members[i].id: "selected" for i in chosen} | {self.members[leader].id: "elite"}

    def state_dict(self) -> dict[str, Any]:
        gaussian = {"mean": self._export(self.mean), "variance": self._export(self.variance)}
        return super().state_dict() | gaussian | {"leader": list(self._leader)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.mean, self.variance = self._import(state["mean"]), self._import(state["variance"])
        self._leader = tuple(state["leader"])
