"""Acting through PyTorch, for the networks that the kernels can't run."""

from collections.abc import Sequence

import numpy as np
import torch

from erl.envs.base import Row
from erl.episode import Normaliser, Player
from erl.nets.heads import to_action
from erl.nets.team import TeamNetwork
from erl.rollout.acting import Act


class TorchActors:
    def __init__(self, network: TeamNetwork) -> None:
        self.network = network
        self._seated: Sequence[Player | None] = ()

    def start(self, players: Sequence[Player | None], normaliser: Normaliser) -> Act:
        network, spec, players = self.network, self.network.spec, list(players)
        sides = zip(network.blueprint.sides.values(), players, strict=True)
        random = {i for members, player in sides if player is None for i in members}
        memory = torch.zeros(1, network.memory_size)

        @torch.no_grad()
        def step(t: int, row: Row, noise: np.ndarray, actions: np.ndarray) -> bool:
            nonlocal memory
            if not np.isfinite(row.vector).all():
                return False
            if self._seated is not players:  # slots take turns on the one network
                self._seat(players, normaliser)
            vector, pixels, mask, own_noise = (torch.from_numpy(x)[None] for x in (*row, noise[t % len(noise)]))
            raws = [torch.zeros(1, agent.action) for agent in spec.agents]
            if len(random) < len(raws):
                raws, memory = network(vector, pixels, memory)
            for i, (raw, own) in enumerate(zip(raws, spec.action_columns, strict=True)):
                raw = torch.zeros_like(raw) if i in random else raw.nan_to_num()
                actions[t % len(noise), own] = to_action(raw, spec.agents[i], mask[:, own], own_noise[:, own])[
                    0
                ].numpy()
            return True

        return step

    def _seat(self, players: Sequence[Player | None], normaliser: Normaliser) -> None:
        self._seated = players
        self.network.normalise_with(normaliser)
        for side, player in enumerate(players):
            if player is not None:
                self.network.seat(side, player)
