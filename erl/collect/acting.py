"""The interface of whatever chooses a runner's actions, and the actors that do so through the compiled kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from erl.envs.arrays import Array, Arrays
from erl.envs.interface import Row, Tick
from erl.kernels.acting import WORK_ROWS, act, act_in_slots
from erl.kernels.layout import mlp_tables, team_layout
from erl.kernels.mlp import INPUTS, OFFSET, new_tape
from erl.kernels.products import aligned_zeros
from erl.nets.blueprint import Blueprint
from erl.play import Player

Team = Sequence[Player | None]
"""A player for each side. None plays at random."""
Act = Callable[[int, Row, np.ndarray, np.ndarray], bool]
"""(step, row, noise, actions): write row `step % len(actions)` of the actions, or return False if the row is
not finite. It keeps the episode's memory."""

Arguments = tuple[Any, ...]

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
        self._blueprint = blueprint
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

    def deviations(self, teams: Sequence[Team]) -> tuple[np.ndarray, np.ndarray]:
        """The players' deviation networks end to end, and each agent's layers in them: [teams, agents, layers, 6]."""
        blueprint, weights = self._blueprint, [np.zeros(0, np.float32)]
        found = [(k, side, p.deviations) for k, team in enumerate(teams) for side, p in enumerate(team) if p]
        sampling = [(k, side, own) for k, side, own in found if own is not None]
        depth = 1 + max((len(own.hidden) for *_, own in sampling), default=0)
        layers = np.zeros((len(teams), len(blueprint.actors), depth, 6), np.int64)
        for k, side, own in sampling:
            actors = blueprint.side_actors[side]
            widths = [blueprint.deviation_widths(agent, own.hidden) for agent in blueprint.actors[actors]]
            layers[k, actors] = mlp_tables(widths, "relu", normed=False)
            layers[k, actors, :, OFFSET] += sum(map(len, weights))
            weights.append(own.weights)
        return np.concatenate(weights), np.ascontiguousarray(layers[:, blueprint.actor_of])

    def work(self, deviation_layers: np.ndarray) -> np.ndarray:
        """Room for one row's pass through any of the networks."""
        width = max(int(layers[..., :OFFSET].max()) for layers in (self.layers, deviation_layers))
        return np.zeros((WORK_ROWS, width), np.float32)

    def bind(self, players: Team) -> Callable[..., bool]:
        """The kernel for one episode, which still takes (step, vector, mask, noise, actions)."""
        return partial(act, *self.arguments(*self.weights(players), players))

    def arguments(self, params: np.ndarray, scales: np.ndarray, players: Team) -> Arguments:
        """The kernel's first ones, for one episode. Of the players, only their deviation networks are read."""
        agents, branch_stop, history, _ = self.layout
        window = np.zeros((history, self.spec.vector), np.float32)
        deviations, (deviation_layers,) = self.deviations([players])
        work = self.work(deviation_layers)
        return params, self.layers, deviations, deviation_layers, agents, branch_stop, scales, window, work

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
            aligned_zeros((int(single.layers[:, 0, INPUTS].max()), _TOGETHER)),
            aligned_zeros((2, spec.action, _TOGETHER)),
            np.ones((spec.action, _TOGETHER), bool),
            new_tape(single.layers, _TOGETHER),
        )

    def load(self, teams: Sequence[Team]) -> None:
        self._params, self._scales = map(np.stack, zip(*map(self._single.weights, teams), strict=True))
        self._deviations = _, layers = self._single.deviations(teams)
        self._scratch = self._single.work(layers), *self._room, new_tape(layers, _TOGETHER)

    def act(self, tick: Tick, team: np.ndarray, noise: np.ndarray) -> np.ndarray:
        order = team.argsort(kind="stable")
        actions = np.zeros_like(noise)
        layers, (agents, branch_stop, *_) = self._single.layers, self._single.layout
        networks = (
            self._params,
            layers,
            *self._deviations,
            agents,
            branch_stop,
            self._scales,
            self._windows,
            self._scratch,
        )
        masks = np.ascontiguousarray(tick.row.mask) if self._allowed is None else self._allowed
        vectors = np.ascontiguousarray(tick.row.vector)
        act_in_slots(*networks, order[tick.deciding[order]], team, tick.begins, vectors, masks, noise, actions)
        return actions
