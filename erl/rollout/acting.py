"""The interface of whatever chooses a runner's actions, and the actors that do so through the compiled kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from erl.envs.arrays import Array, Arrays
from erl.envs.base import Row, Tick
from erl.episode import Player
from erl.kernels.acting import act, act_in_slots
from erl.kernels.layout import mlp_tables, team_layout
from erl.kernels.mlp import new_tape
from erl.kernels.products import aligned_zeros
from erl.nets.blueprint import Blueprint

Team = Sequence[Player | None]
"""A player for each side. None plays at random."""
Act = Callable[[int, Row, np.ndarray, np.ndarray], bool]
"""(step, row, noise, actions): write row `step % len(actions)` of the actions, or return False if the row is
not finite. It keeps the episode's memory."""

_TOGETHER = 32  # slots in one pass


class SlotActors(Protocol):
    """They act in many slots at once, and keep each slot's memory."""

    def load(self, teams: Sequence[Team]) -> None: ...

    def act(self, tick: Tick, team: Array, noise: Array) -> Array:
        """[S, action]. `team` [S] is each slot's place among those loaded. Only the deciding slots' rows count."""


class Actors(Protocol):
    def start(self, players: Team) -> Act: ...

    def in_slots(self, slots: int, arrays: Arrays) -> SlotActors: ...


class CompiledActors:
    def __init__(self, blueprint: Blueprint) -> None:
        config, spec = blueprint.config, blueprint.spec
        widths = [blueprint.widths(agent) for agent in blueprint.actors]
        tables = mlp_tables(widths, config.activation, config.layer_norm, blueprint.has_linear_path)
        self.spec = spec
        self.layers, self.layout = tables[blueprint.actor_of], team_layout(spec, config.history)
        sizes = [sum(map(blueprint.parameters, blueprint.actors[side])) for side in blueprint.side_actors]
        self._zeros = [np.zeros(size, np.float32) for size in sizes]
        self.work = np.zeros((3, int(tables[..., :2].max())), np.float32)
        self._side_of_column = blueprint.side_of_column
        self._allowed = None if spec.mask else np.ones(spec.action, bool)

    def weights(self, players: Team) -> tuple[np.ndarray, np.ndarray]:
        """The sides' genomes end to end, and their shifts and scales [2, vector]."""
        params = np.concatenate([p.genome if p else zeros for p, zeros in zip(players, self._zeros, strict=True)])
        scales = np.zeros((2, self.spec.vector), np.float32)
        for side, player in enumerate(players):
            if player is not None:
                np.copyto(scales, player.normaliser, where=self._side_of_column == side)
        return params, scales

    def bind(self, players: Team) -> Callable[..., bool]:
        """The kernel for one episode, which still takes (step, vector, mask, noise, actions)."""
        params, scales = self.weights(players)
        agents, branch_stop, history, _ = self.layout
        window = np.zeros((history, self.spec.vector), np.float32)
        return partial(act, params, self.layers, agents, branch_stop, scales, window, self.work)

    def start(self, players: Team) -> Act:
        bound, allowed, width = self.bind(players), self._allowed, self.spec.vector

        def step(t: int, row: Row, noise: np.ndarray, actions: np.ndarray) -> bool:
            mask = row.mask if allowed is None else allowed
            return len(row.vector) == width and bound(t, row.vector, mask, noise, actions)

        return step

    def in_slots(self, slots: int, arrays: Arrays) -> SlotActors:
        return CompiledSlotActors(self, slots)


class CompiledSlotActors:
    def __init__(self, single: CompiledActors, slots: int) -> None:
        spec = single.spec
        self._single = single
        self._windows = np.zeros((slots, single.layout.history, spec.vector), np.float32)
        self._allowed = None if spec.mask else np.ones((slots, spec.action), bool)
        self._room = (
            single.work,
            aligned_zeros((single.work.shape[1], _TOGETHER)),
            aligned_zeros((2, spec.action, _TOGETHER)),
            np.ones((spec.action, _TOGETHER), bool),
            new_tape(single.layers, _TOGETHER),
        )

    def load(self, teams: Sequence[Team]) -> None:
        self._params, self._scales = map(np.stack, zip(*map(self._single.weights, teams), strict=True))

    def act(self, tick: Tick, team: np.ndarray, noise: np.ndarray) -> np.ndarray:
        order = team.argsort(kind="stable")
        actions = np.zeros_like(noise)
        layers, (agents, branch_stop, *_) = self._single.layers, self._single.layout
        networks = self._params, layers, agents, branch_stop, self._scales, self._windows, self._room
        masks = np.ascontiguousarray(tick.row.mask) if self._allowed is None else self._allowed
        vectors = np.ascontiguousarray(tick.row.vector)
        act_in_slots(*networks, order[tick.deciding[order]], team, tick.begins, vectors, masks, noise, actions)
        return actions
