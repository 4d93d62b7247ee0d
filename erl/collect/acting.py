"""The interface of whatever chooses the slots' actions, and the actors that do so through the compiled kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from erl.collect.perception import Perception
from erl.envs.arrays import Array
from erl.envs.interface import Tick
from erl.kernels.acting import WORK_ROWS, act, act_in_slots
from erl.kernels.layout import ACTION_START, FEATURE_START, mlp_tables, team_layout
from erl.kernels.mlp import INPUTS, OFFSET, new_tape
from erl.kernels.products import aligned_zeros
from erl.nets.blueprint import Blueprint
from erl.play import Player

Team = Sequence[Player | None]
"""A player for each side. None plays at random."""
Arguments = tuple[Any, ...]

_TOGETHER = 32  # slots in one pass


class Actors(Protocol):
    """They act in all slots at once, and keep each slot's memory."""

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        """No team but the last will have more than `most` slots."""

    def assign(self, team: Array) -> None:
        """`team` [S] is each slot's place among those loaded."""

    def act(self, tick: Tick, noise: Array) -> Array:
        """[S, action]. Only the deciding slots' rows count."""


class CompiledNetworks:
    """A team's actors in the form that the kernels take. Where it has an encoder, they observe its features."""

    def __init__(self, blueprint: Blueprint) -> None:
        config, spec = blueprint.config, blueprint.spec
        widths = [blueprint.widths(agent) for agent in blueprint.actors]
        tables = mlp_tables(widths, config.activation, config.layer_norm, blueprint.has_linear_path)
        self.spec = spec
        self.layers = tables[blueprint.actor_of]
        self.layout = team_layout(spec, blueprint.feature_columns, config.history)
        self.width = spec.vector
        """Of what they observe."""
        if blueprint.has_encoder:
            self.layout.agents[:, :ACTION_START] = self.layout.agents[:, FEATURE_START:]
            self.layout, self.width = self.layout._replace(history=1), blueprint.feature_columns[-1].stop
        sizes = [sum(map(blueprint.parameters, blueprint.actors[side])) for side in blueprint.side_actors]
        self._zeros = [np.zeros(size, np.float32) for size in sizes]
        self._blueprint = blueprint
        self._side_of_column = blueprint.side_of_column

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
        window = np.zeros((history, self.width), np.float32)
        deviations, (deviation_layers,) = self.deviations([players])
        work = self.work(deviation_layers)
        return params, self.layers, deviations, deviation_layers, agents, branch_stop, scales, window, work


class CompiledActors:
    def __init__(self, blueprint: Blueprint, slots: int) -> None:
        spec, single = blueprint.spec, CompiledNetworks(blueprint)
        self._single = single
        self._windows = np.zeros((slots, single.layout.history, single.width), np.float32)
        self._allowed = None if spec.mask else np.ones((slots, spec.action), bool)
        self._room = (
            aligned_zeros((int(single.layers[:, 0, INPUTS].max()), _TOGETHER)),
            aligned_zeros((2, spec.action, _TOGETHER)),
            np.ones((spec.action, _TOGETHER), bool),
            new_tape(single.layers, _TOGETHER),
        )

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        single, (agents, branch_stop, *_) = self._single, self._single.layout
        params, scales = map(np.stack, zip(*map(single.weights, teams), strict=True))
        scales = self._actors_scales(scales)
        deviations, layers = single.deviations(teams)
        room = single.work(layers), *self._room, new_tape(layers, _TOGETHER)
        self._networks = params, single.layers, deviations, layers, agents, branch_stop, scales, self._windows, room

    def _actors_scales(self, scales: np.ndarray) -> np.ndarray:
        """From the players' own, [teams, 2, vector]."""
        return scales

    def assign(self, team: np.ndarray) -> None:
        self._team, self._order = team, team.argsort(kind="stable")

    def act(self, tick: Tick, noise: np.ndarray) -> np.ndarray:
        slots = self._order[tick.deciding[self._order]]
        return self._act(tick, noise, slots, np.ascontiguousarray(tick.row.vector))

    def _act(self, tick: Tick, noise: np.ndarray, slots: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        actions = np.zeros(noise.shape, np.float32)
        masks = np.ascontiguousarray(tick.row.mask) if self._allowed is None else self._allowed
        act_in_slots(*self._networks, slots, self._team, tick.begins, vectors, masks, noise, actions)
        return actions


class EncodedActors(CompiledActors):
    """With cameras or a GRU before them."""

    def __init__(self, blueprint: Blueprint, slots: int) -> None:
        super().__init__(blueprint, slots)
        self._perception, self._has_memory = Perception(blueprint, slots), bool(blueprint.config.memory)

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        super().load(teams, most)
        self._encodings = np.stack([self._perception.encoding(players) for players in teams])

    def _actors_scales(self, scales: np.ndarray) -> np.ndarray:
        self._scales = scales
        return np.stack([unit_scales(self._single.width)] * len(scales))

    def act(self, tick: Tick, noise: np.ndarray) -> np.ndarray:
        slots = self._order[tick.deciding[self._order]]
        features = self._perception.features(self._encodings, self._scales, slots, self._team, tick.begins, tick.row)
        actions = self._act(tick, noise, slots, features)
        if self._has_memory:
            self._perception.note(slots, actions, tick.acting)
        return actions


def unit_scales(width: int) -> np.ndarray:
    """[2, width]: those that leave features as they are."""
    return np.array([[0], [1]], np.float32).repeat(width, axis=1)
