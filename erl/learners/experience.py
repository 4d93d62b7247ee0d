"""The replay memory as a learner sees it."""

from typing import NamedTuple

import torch
from torch import Tensor

from erl import seeds
from erl.errors import ErlError
from erl.nets.team import Percepts, TeamNetwork
from erl.replay import Replay


class Sample(NamedTuple):
    """B steps. A team is one agent here: its features and actions lie side by side, and its rewards are summed."""

    states: Tensor  # [B, n]: normalised and encoded, as the actor takes them
    actions: Tensor  # [B, m]: in [-1, 1], then one-hot choices
    rewards: Tensor  # [B]: in the env's own units
    discounts: Tensor  # [B]: 0 after a termination, else gamma
    next_states: Tensor  # [B, n]


class Experience:
    def __init__(self, memory: Replay, network: TeamNetwork, gamma: float, seed: int) -> None:
        self.memory = memory
        """The rows themselves."""
        self.steps = 0
        """How many steps the run has played, for schedules."""
        self.draws = 0
        """How many samples have been drawn. With the seed, it fixes the next."""
        self._network = network
        self._gamma = gamma
        self._seed = seed

    def __len__(self) -> int:
        """How many steps are stored."""
        return len(self.memory)

    @torch.no_grad()
    def sample(self, size: int) -> Sample:
        """`size` steps, drawn uniformly and with replacement."""
        if not len(self):
            raise ErlError("the replay memory is still empty. Play a round before you sample from it.")
        self.draws += 1
        uniform = seeds.generator(self._seed, "sample", self.draws).random(size)
        rows = self.memory.draw_uniformly(torch.from_numpy(uniform).to(self.memory.device))
        steps = self.memory.transitions(rows, n_step=1, gamma=self._gamma)
        return Sample(
            states=self._features(rows),
            actions=steps.action,
            rewards=steps.reward.sum(dim=1),
            discounts=steps.discount.amax(dim=1),
            next_states=self._features(steps.next_rows),
        )

    def _features(self, rows: Tensor) -> Tensor:
        window = self.memory.window(rows, self._network.blueprint.window)
        return self._network.features(Percepts(*window))
