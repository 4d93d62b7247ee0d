"""What a callback can read of a run. Looking changes nothing in it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from erl import seeds
from erl.config.schema import Config
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import Critic
from erl.training.loop import Loop


class Parts:
    path: Path
    _loop: Loop

    @property
    def config(self) -> Config:
        raise NotImplementedError

    @property
    def learner(self) -> Any:
        """The learner: a built-in one, or the object of your own class. None in a run without one."""
        learning = self._live_loop.learning
        return learning and getattr(learning.learner, "own", learning.learner)

    @property
    def replay(self) -> Experience:
        """The replay memory, with `len` and `sample(size)`. Sampling from it changes nothing in the run."""
        self._experience.gamma = self.config.learner.gamma
        return self._experience

    @cached_property
    def _experience(self) -> Experience:
        loop = self._live_loop
        return Experience(loop.replay, loop.network, self.config.learner.gamma, seeds.derive(self.config.seed, "look"))

    @property
    def critic(self) -> Critic | None:
        """`critic(states, actions)`: the learner's values [B] for the first side, in the env's own units; or None.

        Where all episodes terminate at one length, the part of a value that no action changes is only its mean.
        """
        learning = self._live_loop.learning
        if learning is None or (scaled := learning.learner.critic(side=0)) is None:
            return None
        agents = self._live_loop.sides[0].agents
        return lambda states, actions: learning.learner.in_env_units(scaled(states, actions), agents)

    @property
    def genomes(self) -> Tensor:
        """[P, D]: a copy of the population's current generation, of the first side. With no population, P is 0."""
        loop = self._live_loop
        if not loop.populations:
            return torch.zeros(0, len(loop.network.player(0).genome))
        return torch.tensor(loop.populations[0].genomes)

    @property
    def _live_loop(self) -> Loop:
        if not hasattr(self, "_loop"):
            raise ErlError(f"the run in {self.path} is complete, so its parts were not loaded. Give it more steps.")
        return self._loop
