"""What a population gets from the learner: nothing, as an island; or its critic, its actor and the champion."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl.algorithm.champion import Contender
from erl.algorithm.learning import Learning
from erl.algorithm.lineage import Lineage, Record
from erl.algorithm.side import Side
from erl.algorithm.source import Contestant
from erl.algorithm.states import States
from erl.episode import Normaliser, Player, Sampling
from erl.evolution.config import EvolutionConfig
from erl.evolution.evolver import Evolver
from erl.learners.learner import Critic
from erl.nets.linear import expressed
from erl.nets.rescaling import in_scales, keeps_its_meaning, rescaled

_MOST_SAVED = 10  # episodes
_ROUNDING = 1e-4


class Coupling(ABC):
    states: States
    """Its network has the encoder and the scales that the next generation plays with."""
    critic: Callable[[], Critic | None]
    episodes_to_save = 0
    """How many episodes' steps the population saves up before it breeds."""
    starts_at_once = False
    """Its first generation plays ahead of its share."""
    patience = 40_000  # a search may draw several poor generations before a good one
    promise = 0.5  # the learner is the better bet, until it has stalled
    builds_on: Contestant | None = None
    """These three are the population's, as a `Contestant`."""

    @abstractmethod
    def prepare(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, steps: int) -> None:
        """A generation is about to be bred from the `latest` [P, D]."""

    @abstractmethod
    def host(self) -> Player:
        """A player with the encoder and the scales that the evolver's genomes are for."""

    def origin(self) -> Player | None:
        """The one player that the search starts from, if there is one. Its first gain is measured from that."""
        return None

    def express(self, genomes: Tensor) -> Tensor:
        """From the evolver's genomes to those [P, D] of the run's actors."""
        return genomes

    def sampling(self, steps: int) -> Sampling | None:
        """How the members draw their actions. None is without noise."""
        return None

    def improver(self, steps: int) -> Callable[..., Tensor] | None:
        """What takes gradient steps on that generation's genomes [P, D]."""
        return None

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Isolation(Coupling):
    """No genome comes in from outside. The encoder stays as the run began, and the scales as at the first breeding.

    `critic` is for an evolver that can't do without one.
    """

    def __init__(self, shared: States, side: Side, critic: Callable[[], Critic | None] = lambda: None) -> None:
        self.states = shared.with_own_network()
        self.critic = critic
        self._shared = shared.network
        self._side = side.index

    def prepare(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, steps: int) -> None:
        if not evolver.generation:
            self.states.network.normalise_with(self._shared.normaliser)

    def host(self) -> Player:
        return self.states.network.player(self._side)

    def state_dict(self) -> dict[str, Any]:
        return {"host": self.host()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        host = Player.from_state(state["host"])
        self.states.network.load(self._side, host)
        self.states.network.normalise_with(host.normaliser)


class LinearIsolation(Isolation):
    """For an evolver that searches among linear actors."""

    starts_at_once = True  # it may find a rare reward, which the learner should have early

    def origin(self) -> Player:
        host = self.host()
        return host._replace(genome=0 * host.genome)

    def express(self, genomes: Tensor) -> Tensor:
        return expressed(genomes, self._shared.blueprint, self._side)


class LearnerCoupling(Coupling):
    """The population sees as the learner does. The champion competes as a parent, and the learner as a member."""

    patience = 5000
    promise = 0.4  # at first it has only the learner's poor actor to start from

    def __init__(
        self, states: States, learning: Learning, learner: Contestant, side: Side, config: EvolutionConfig
    ) -> None:
        self.states = states
        self.builds_on = learner
        self.critic = lambda: learning.learner.critic(side.index)
        if config.step_share == "auto":  # so that a generation plays at once, before its learner goes stale
            self.episodes_to_save = min(config.pop_size, _MOST_SAVED)
        self._learning = learning
        self._side = side
        self._config = config
        self._blueprint = states.network.blueprint
        self._bred_at = 0
        self._bred_in: Normaliser | None = None

    def prepare(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, steps: int) -> None:
        learner = self._learning.contender(self._side.index, steps)
        latest = self._follow_scales(evolver, latest, learner.player.normaliser)
        period = self._config.inject_period
        if not period:
            return
        if self._config.breed_champion:
            self._adopt_champion(evolver, lineage, latest, host=learner.player)
        if self._config.pop_size <= 2:  # with a single free place, nothing else would ever be bred
            period = max(period, 2)
        if (evolver.generation + 1) % period == 0:
            self._register(evolver.inject(torch.from_numpy(learner.player.genome)), learner, lineage)

    def host(self) -> Player:
        player = self.states.network.player(self._side.index)
        return player._replace(normaliser=self._bred_in or player.normaliser)

    def sampling(self, steps: int) -> Sampling | None:
        return self._learning.learner.member_sampling(steps)

    def improver(self, steps: int) -> Callable[..., Tensor]:
        since, self._bred_at = self._bred_at, steps
        return self._learning.improver(self._side.index, since, steps)

    def _follow_scales(self, evolver: Evolver, latest: np.ndarray, new: Normaliser) -> np.ndarray:
        """Rewrite the evolver's genomes for the learner's scales, and return the `latest` likewise."""
        old, self._bred_in = self._bred_in or new, new
        if np.array_equal(old, new):
            return latest

        def rewrite(genomes: Tensor) -> Tensor:
            return rescaled(genomes, self._blueprint, self._side.index, old, new)

        evolver.rewrite(rewrite)
        return rewrite(torch.from_numpy(latest)).numpy()

    def _adopt_champion(self, evolver: Evolver, lineage: Lineage, latest: np.ndarray, host: Player) -> None:
        champion = self._side.champion.holder
        genome = in_scales(champion.player, self._blueprint, self._side.index, host.normaliser).genome
        is_a_member = np.isclose(latest, genome, _ROUNDING, _ROUNDING).all(axis=1).any()
        if is_a_member or math.isnan(champion.mean):
            return
        fitness = champion.mean if keeps_its_meaning(champion.player, self._blueprint, host) else math.nan
        self._register(evolver.adopt(torch.from_numpy(genome), fitness), champion, lineage)

    def _register(self, number: int | None, outsider: Contender, lineage: Lineage) -> None:
        if number is not None:
            lineage.records[number] = Record(self._learning.memory, outsider.ancestry)

    def state_dict(self) -> dict[str, Any]:
        return {"bred_at": self._bred_at, "bred_in": self._bred_in}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._bred_at = state["bred_at"]
        self._bred_in = state["bred_in"] and Normaliser(*state["bred_in"])
