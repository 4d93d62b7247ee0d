"""Turn a job's weights into a function that acts for one episode."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from erl.envs.base import Row
from erl.episode import Player
from erl.kernels.acting import act
from erl.kernels.layout import mlp_tables, team_layout
from erl.nets.blueprint import Blueprint
from erl.rollout.actors import Act, Actors


class CompiledActors:
    def __init__(self, blueprint: Blueprint) -> None:
        config, spec = blueprint.config, blueprint.spec
        tables = mlp_tables(
            [blueprint.widths(agent) for agent in blueprint.actors], config.activation, config.layer_norm
        )
        self._layers, self._layout = tables[blueprint.actor_of], team_layout(spec, config.history)
        sizes = [sum(map(blueprint.parameters, blueprint.actors[side])) for side in blueprint.side_actors]
        self._zeros = [np.zeros(size, np.float32) for size in sizes]
        self._work = np.zeros((2, int(tables[..., :2].max())), np.float32)
        self._side_of_column = blueprint.side_of_column
        self._allowed = None if spec.mask else np.ones(spec.action, bool)

    def bind(self, players: Sequence[Player | None]) -> Callable[..., bool]:
        """The kernel for one episode, which still takes (step, vector, mask, noise, actions)."""
        params = np.concatenate([p.genome if p else zeros for p, zeros in zip(players, self._zeros, strict=True)])
        agents, branch_stop, history = self._layout
        scales = np.zeros((2, len(self._side_of_column)), np.float32)
        for side, player in enumerate(players):
            if player is not None:
                np.copyto(scales, player.normaliser, where=self._side_of_column == side)
        window = np.zeros((history, len(self._side_of_column)), np.float32)
        return partial(act, params, self._layers, agents, branch_stop, scales, window, self._work)

    def start(self, players: Sequence[Player | None]) -> Act:
        bound, allowed, width = self.bind(players), self._allowed, len(self._side_of_column)

        def step(t: int, row: Row, noise: np.ndarray, actions: np.ndarray) -> bool:
            mask = row.mask if allowed is None else allowed
            return len(row.vector) == width and bound(t, row.vector, mask, noise, actions)

        return step

    def flush(self) -> None:
        pass


def actors_for(blueprint: Blueprint, seed: int, device: str) -> Actors:
    if blueprint.beyond_kernels is None:
        return CompiledActors(blueprint)
    from erl.nets.team import TeamNetwork  # only now: most workers never load PyTorch
    from erl.rollout.torch_acting import TorchActors

    return TorchActors(TeamNetwork(blueprint, seed, device))
