"""A trained start that a learner imitates while its new critic is still poor (kickstarting, Schmitt et al., 2018)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from erl.episode import Player
from erl.learners.experience import features_at
from erl.nets.rescaling import in_scales
from erl.nets.team import TeamActors, TeamNetwork
from erl.replay import Replay

_HALF_LIVES = 20
"""After so many, its weight no longer counts, and it isn't asked."""


class Teacher:
    def __init__(self, student: TeamNetwork, players: Sequence[Player]) -> None:
        self.players = list(players)
        self._student = student
        self._network = TeamNetwork(student.blueprint, seed=0, device=student.genome.device)
        for side, player in enumerate(players):
            self._network.load(side, player)

    @staticmethod
    def weight(steps: int, half_life: int) -> float:
        """Of its loss, so many steps after the student's actor began to learn."""
        return 0.5 ** (max(0, steps) / half_life) if steps < _HALF_LIVES * half_life else 0.0

    def loss(self, features: Tensor, replay: Replay, rows: Tensor) -> Tensor:
        """The squared distance of the student's raw outputs from the teacher's. `features` are the student's."""
        with torch.no_grad():
            taught = TeamActors(self._network)(features_at(self._network, replay, rows))
        gaps = (TeamActors(self._student)(features) - taught).square()
        acting = replay.columns["remaining"][rows] > 0
        of_agents = [gaps[:, columns].sum(dim=1) for columns in self._student.spec.action_columns]
        return (torch.stack(of_agents, dim=1) * acting).sum(dim=1).mean()

    def genome(self) -> np.ndarray:
        """Its actors for the student's present observation scales."""
        blueprint, scales = self._student.blueprint, self._student.normaliser
        players = (in_scales(player, blueprint, side, scales) for side, player in enumerate(self.players))
        return np.concatenate([player.genome for player in players])
