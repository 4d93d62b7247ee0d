"""What a population gets from the learner: nothing, as an island; or its critic, its actor and the champion."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl.algorithm.champion import Contender
from erl.algorithm.learning import Learning
from erl.algorithm.lineage import Lineage, Record
from erl.algorithm.side import Side
from erl.algorithm.states import States
from erl.evolution.config import EvolutionConfig
from erl.evolution.evolver import Evolver
from erl.learners.learner import Critic

_MOST_SAVED = 10  # episodes


class Coupling:
    """No genome comes in from outside. `critic` is for an evolver that can't do without one."""

    episodes_to_save = 0
    """How many episodes' steps the population saves up before it breeds."""

    def __init__(self, states: States, critic: Callable[[], Critic | None] = lambda: None) -> None:
        self.states = states
        self.critic = critic

    def inject(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, steps: int) -> None:
        """Bring outsiders into the generation that is about to be bred from the `latest` [P, D]."""

    def improver(self, steps: int) -> Callable[[Tensor], Tensor] | None:
        """What takes gradient steps on that generation's genomes [P, D]."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class LearnerCoupling(Coupling):
    """The champion competes as a parent, and the learner's actor as a member."""

    def __init__(self, states: States, learning: Learning, side: Side, config: EvolutionConfig) -> None:
        super().__init__(states, lambda: learning.learner.critic(side.index))
        if config.step_share == "auto":  # so that a generation plays at once, before its learner goes stale
            self.episodes_to_save = min(config.pop_size, _MOST_SAVED)
        self._learning = learning
        self._side = side
        self._config = config
        self._bred_at = 0

    def inject(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, steps: int) -> None:
        period = self._config.inject_period
        if not period:
            return
        champion = self._side.champion.holder
        if self._config.breed_champion and self._is_new(champion, latest):
            number = evolver.adopt(torch.from_numpy(champion.player.genome), champion.mean)
            self._register(number, champion, lineage)
        if self._config.pop_size <= 2:  # with a single free place, nothing else would ever be bred
            period = max(period, 2)
        if (evolver.generation + 1) % period == 0:
            actor = self._learning.contender(self._side.index, steps)
            self._register(evolver.inject(torch.from_numpy(actor.player.genome)), actor, lineage)

    def improver(self, steps: int) -> Callable[[Tensor], Tensor]:
        since, self._bred_at = self._bred_at, steps
        return lambda genomes: self._learning.improve(self._side.index, genomes, since, steps)

    def _is_new(self, champion: Contender, latest: np.ndarray) -> bool:
        return not math.isnan(champion.mean) and not (latest == champion.player.genome).all(axis=1).any()

    def _register(self, number: int | None, outsider: Contender, lineage: Lineage) -> None:
        if number is not None:
            lineage.records[number] = Record(self._learning.memory, outsider.ancestry)

    def state_dict(self) -> dict[str, Any]:
        return {"bred_at": self._bred_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._bred_at = state["bred_at"]
