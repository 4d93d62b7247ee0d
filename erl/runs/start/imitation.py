"""Behaviour cloning: fit a network to the actions of recorded episodes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from erl import seeds
from erl.nets import flat
from erl.nets.blueprint import Blueprint
from erl.nets.team import LearnerActor, Observations, TeamNetwork
from erl.play import Segment
from erl.replay import Replay, ReplayConfig
from erl.training.scales import Scales

_BATCH, _RATE, _CLONING_UPDATES = 128, 3e-3, 1000
_INSIDE = 0.995  # a tanh reaches the bounds only with weights that leave no gradient for later training


def cloned(blueprint: Blueprint, episodes: Sequence[Segment], seed: int) -> TeamNetwork:
    """A new network that acts as the episodes do."""
    network = TeamNetwork(blueprint, seed)
    imitation = Imitation(network, seed)
    imitation.add(episodes)
    imitation.standardise()
    imitation.fit(_CLONING_UPDATES)
    return network


class Imitation:
    def __init__(self, network: TeamNetwork, seed: int) -> None:
        self._network = network
        self._actor = LearnerActor(network)
        self._memory = Replay(network.spec, ReplayConfig())
        self._scales = Scales(network.blueprint)
        self._rng = seeds.generator(seed, "imitation")

    def add(self, episodes: Sequence[Segment]) -> None:
        self._memory.add(episodes, [False] * len(episodes))
        self._scales.add(episodes)

    def standardise(self) -> None:
        """Give the network the statistics of the observations so far."""
        self._network.normalise_with(self._scales.normaliser())
        self._network.scale_pixels(self._scales.pixel_scales())

    def fit(self, updates: int) -> None:
        """With a rate that falls to zero."""
        optimiser = torch.optim.Adam(flat.trainable(self._network), _RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, updates)
        for _ in range(updates):
            outputs, wanted = self._sample(_BATCH)
            errors = (outputs - wanted.clamp(-_INSIDE, _INSIDE))[:, self._actor.continuous]
            loss = errors.square().sum(dim=1).mean()
            for branch in self._network.spec.branch_columns:
                loss = loss + functional.cross_entropy(outputs[:, branch], wanted[:, branch], label_smoothing=0.02)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    @torch.no_grad()
    def error(self) -> float:
        """The mean gap between its actions and the episodes', as a part of their range. A wrong choice counts 1."""
        outputs, wanted = self._sample(1000)
        gaps = [(outputs - wanted)[:, self._actor.continuous].abs() / 2]
        for branch in self._network.spec.branch_columns:
            gaps.append((outputs[:, branch].argmax(dim=1) != wanted[:, branch].argmax(dim=1))[:, None].float())
        return float(torch.cat(gaps, dim=1).mean())

    def _sample(self, size: int) -> tuple[Tensor, Tensor]:
        """The network's outputs and the stored actions, both [size, action]."""
        rows = self._memory.draw_uniformly(torch.from_numpy(self._rng.random(size)))
        seen = Observations(*self._memory.window(rows, self._network.blueprint.window))
        return self._actor(self._network.features(seen)), self._memory.columns["action"][rows]
