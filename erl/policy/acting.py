"""How a policy turns rows into actions: a batch in PyTorch, or one episode's steps in the quickest way there is."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from erl.collect.acting import Arguments, CompiledNetworks, unit_scales
from erl.collect.perception import Perception
from erl.envs.interface import Row
from erl.kernels.acting import act
from erl.kernels.compiler import announcing
from erl.nets.heads import team_actions
from erl.nets.team import TeamActors, TeamNetwork


@torch.no_grad()
def act_on_batch(
    network: TeamNetwork, rows: Sequence[Row], memory: Tensor, noise: np.ndarray, present: Sequence[bool]
) -> tuple[np.ndarray, Tensor]:
    """The actions [B, action] and the next memory. noise: [B, action]. `present` says which agents were observed."""
    vector, pixels, mask = (torch.from_numpy(np.array(part)) for part in zip(*rows, strict=True))
    features, later = network.perceive(vector, pixels, memory)
    actions = team_actions(network.spec, TeamActors(network)(features), mask, torch.from_numpy(noise))
    return actions.numpy(), network.remembered(later, memory, actions, [present])


class Acting(Protocol):
    """It keeps an episode's memory, and follows any change that is made to the network's weights."""

    def reset(self) -> None: ...

    def act(self, row: Row, noise: np.ndarray, present: Sequence[bool]) -> np.ndarray:
        """[action], for a finite row. noise: [1, action]."""


def acting_for(network: TeamNetwork) -> Acting:
    if network.blueprint.beyond_kernels:
        return TorchActing(network)
    return EncodedActing(network) if network.blueprint.has_encoder else CompiledActing(network)


class TorchActing:
    def __init__(self, network: TeamNetwork) -> None:
        self._network = network
        self.reset()

    def reset(self) -> None:
        self._memory = torch.zeros(1, self._network.memory_size)

    def act(self, row: Row, noise: np.ndarray, present: Sequence[bool]) -> np.ndarray:
        actions, self._memory = act_on_batch(self._network, [row], self._memory, noise, present)
        return actions[0]


class CompiledActing:
    def __init__(self, network: TeamNetwork) -> None:
        actors, spec = CompiledNetworks(network.blueprint), network.spec
        self._shift, self._scale = network.shift.numpy(), network.scale.numpy()
        self._scales = unit_scales(actors.width)
        self._arguments = actors.arguments(network.genome.numpy(), self._scales, players=())
        self._allowed = None if spec.mask else np.ones(spec.action, bool)
        self._steps = 0

    def reset(self) -> None:
        self._steps = 0

    def act(self, row: Row, noise: np.ndarray, present: Sequence[bool]) -> np.ndarray:
        self._scales[0], self._scales[1] = self._shift, self._scale
        return self._act(row, row.vector, noise)

    def _act(self, row: Row, vector: np.ndarray, noise: np.ndarray) -> np.ndarray:
        mask, actions = row.mask if self._allowed is None else self._allowed, np.empty_like(noise)
        arguments: Arguments = *self._arguments, self._steps, vector, mask, noise, actions
        if self._steps:
            act(*arguments)
        else:
            with announcing("the actor"):
                act(*arguments)
        self._steps += 1
        return actions[0]


class EncodedActing(CompiledActing):
    """With cameras or a GRU before the actors."""

    def __init__(self, network: TeamNetwork) -> None:
        super().__init__(network)
        self._perception, self._encoding = Perception(network.blueprint, slots=1), network.encoding.numpy()[None]
        self._first = np.zeros(1, np.int64)

    def act(self, row: Row, noise: np.ndarray, present: Sequence[bool]) -> np.ndarray:
        scales, begins = np.array([(self._shift, self._scale)]), np.array([not self._steps])
        rows = Row(row.vector[None], row.pixels[None], row.mask)
        (features,) = self._perception.features(self._encoding, scales, self._first, self._first, begins, rows)
        action = self._act(row, features, noise)
        self._perception.note(self._first, action[None], np.array([present]))
        return action
