"""The compiled cameras and GRU of a team that acts. Their features are what its compiled actors then observe."""

from collections.abc import Sequence

import numpy as np

from erl.envs.interface import Row
from erl.kernels.encoder import new_pass, perceive
from erl.kernels.products import new_arithmetic
from erl.nets.blueprint import Blueprint
from erl.play import Player


class Perception:
    """It keeps each slot's memory."""

    def __init__(self, blueprint: Blueprint, slots: int) -> None:
        spec, shapes = blueprint.spec, blueprint.encoder_shapes
        self._work = new_pass(shapes, length=1, runs=1, rows=1, how=new_arithmetic())
        self._features = np.zeros((slots, blueprint.feature_columns[-1].stop), np.float32)
        self._actions = np.zeros((slots, spec.action), np.float32)
        self._agent_of_action = np.repeat(range(len(spec.agents)), [agent.action for agent in spec.agents])
        ends = [max(shapes[i].end for i in agents) for agents in blueprint.sides.values()]
        self._zeros = [np.zeros(size, np.float32) for size in np.diff([0, *ends])]

    def encoding(self, players: Sequence[Player | None]) -> np.ndarray:
        """The sides' weights end to end."""
        return np.concatenate([p.encoder if p else zeros for p, zeros in zip(players, self._zeros, strict=True)])

    def features(
        self,
        encodings: np.ndarray,
        scales: np.ndarray,
        slots: np.ndarray,
        team: np.ndarray,
        begins: np.ndarray,
        row: Row,
    ) -> np.ndarray:
        """[S, features], after a step in those `slots`. encodings: [teams, D]; scales: [teams, 2, vector]."""
        seen = np.ascontiguousarray(row.vector), np.ascontiguousarray(row.pixels)
        perceive(encodings, scales, self._work, slots, team, begins, *seen, self._actions, self._features)
        return self._features

    def note(self, slots: np.ndarray, actions: np.ndarray, acting: np.ndarray) -> None:
        """What those slots' agents then chose. actions: [S, action]; acting: [S, N]."""
        self._actions[slots] = (actions * acting[:, self._agent_of_action])[slots]
