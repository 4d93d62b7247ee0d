"""Acting through PyTorch, for the networks that the kernels can't run and for envs on a device."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from erl.collect.acting import Team
from erl.envs.arrays import Array, Arrays
from erl.envs.interface import Tick
from erl.nets.architecture import Architecture
from erl.nets.distributions import log_std_of
from erl.nets.heads import team_actions
from erl.nets.team import TeamActors, TeamNetwork, normalise
from erl.specs import spans


class _Weights(NamedTuple):
    """Of T teams. Each is [T, ...]."""

    genome: Tensor
    encoding: Tensor
    shift: Tensor
    scale: Tensor
    playing: Tensor  # [T, action]: 0 in a random side's columns


def _weights_of(network: TeamNetwork, teams: Sequence[Team]) -> _Weights:
    """They are laid out on the host, and go to the network's device together."""
    blueprint, spec = network.blueprint, network.spec
    widths = [len(network.genome), len(network.encoding), spec.vector, spec.vector, spec.action]
    table = np.zeros((len(teams), sum(widths)), np.float32)
    genome, encoding, shift, scale, playing = (table[:, columns] for columns in spans(widths))
    for side, agents in enumerate(blueprint.sides.values()):
        for k, player in enumerate(players[side] for players in teams):
            if player is None:
                continue
            genome[k, network.genome_columns[side]] = player.genome
            encoding[k, network.encoding_columns[side]] = player.encoder
            own = np.flatnonzero(blueprint.side_of_column[: len(player.normaliser.shift)] == side)
            shift[k, own], scale[k, own] = player.normaliser.shift[own], player.normaliser.scale[own]
            for agent in agents:
                playing[k, spec.action_columns[agent]] = 1
    return _Weights(*torch.from_numpy(table).to(network.genome.device).split(widths, dim=1))


class _Deviation:
    """The network of one agent whose player samples its policy."""

    def __init__(self, network: TeamNetwork, agent: int, weights: Tensor, widths: list[int]) -> None:
        self._features = network.blueprint.feature_columns[agent]
        first, count = network.spec.action_columns[agent].start, network.spec.agents[agent].continuous
        self._values = slice(first, first + count)
        shapes = [shape for inputs, outputs in pairwise(widths) for shape in ((outputs, inputs), (outputs,))]
        parts = [part.view(shape) for part, shape in zip(weights.split([*map(math.prod, shapes)]), shapes, strict=True)]
        self._layers = list(zip(parts[::2], parts[1::2], strict=True))

    def sample(self, features: Tensor, raw: Tensor, noise: Tensor, applies: Tensor | bool = True) -> None:
        """In place, and in the rows [B, 1] where it `applies`: move the standard normal `noise` into `raw`."""
        spread = linear(features[:, self._features], *self._layers[0])
        for layer in self._layers[1:]:
            spread = linear(spread.relu(), *layer)
        moved = noise[:, self._values] * applies
        raw[:, self._values] += log_std_of(spread[:, : moved.shape[1]].nan_to_num()).exp() * moved
        noise[:, self._values] -= moved


def _deviations(network: TeamNetwork, players: Team) -> list[_Deviation]:
    blueprint, found = network.blueprint, []
    for groups, player in zip(blueprint.groups, players, strict=True):
        if player is None or player.deviations is None:
            continue
        weights = torch.tensor(player.deviations.weights, device=network.genome.device)
        for agents in groups:
            widths = blueprint.deviation_widths(blueprint.spec.agents[agents[0]], player.deviations.hidden)
            size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
            found += [_Deviation(network, agent, weights[:size], widths) for agent in agents]
            weights = weights[size:]
    return found


class TorchActors:
    """The last team acts through the network itself, in every slot.

    The others have few slots each. Those slots' features are gathered by team, so no weights are copied in a step.
    """

    def __init__(self, network: TeamNetwork, slots: int, arrays: Arrays) -> None:
        self._network, self._arrays, self._slots = network, arrays, slots
        self._actors = TeamActors(network)
        self._memory = network.genome.new_zeros(slots, network.memory_size)

    @cached_property
    def _architecture(self) -> Architecture:
        return Architecture(self._actors)

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        self._teams, self._most = teams, min(most or self._slots, self._slots)
        self._loaded: tuple[int, ...] = ()

    def assign(self, team: Array) -> None:
        """A device can't say which teams are playing without being waited for, so there all are taken to be."""
        is_one = self._arrays.on_host and team.min() == team.max()
        wanted = (int(team[0]),) if is_one else tuple(range(len(self._teams)))
        self._team = torch.as_tensor(team, device=self._memory.device)
        if wanted != self._loaded:
            self._loaded = wanted
            self._load([self._teams[k] for k in wanted])
        if len(wanted) > 1:
            self._find_slots()

    def _load(self, teams: Sequence[Team]) -> None:
        network, weights = self._network, _weights_of(self._network, teams)
        self._weights = weights
        network.genome.copy_(weights.genome[-1])
        network.encoding.copy_(weights.encoding[-1])
        network.shift.copy_(weights.shift[-1])
        network.scale.copy_(weights.scale[-1])
        self._deviations = [(k, own) for k, players in enumerate(teams) for own in _deviations(network, players)]
        if len(teams) == 1:
            return
        network.shift.zero_()  # each slot is scaled by its own team's
        network.scale.fill_(1)
        keys = [b"".join(player.encoder.tobytes() if player else b"" for player in players) for players in teams]
        first_with = {key: k for k, key in reversed(list(enumerate(keys)))}
        self._leaders = sorted(first_with.values())
        self._leader_of = torch.tensor([first_with[key] for key in keys], device=network.genome.device)
        """For each team, the first with the same encoder."""

    def _find_slots(self) -> None:
        """Those of each team but the last, [T - 1, most]; and where each slot is in that table, [S]."""
        team, device, others = self._team, self._team.device, len(self._loaded) - 1
        by_team, order = team.sort(stable=True)
        starts = torch.searchsorted(by_team, torch.arange(others + 1, device=device))
        places = starts[:-1, None] + torch.arange(self._most, device=device)
        self._slots_of = order[places.clamp(max=len(team) - 1)]
        self._place = (team * self._most + order.argsort() - starts[team]).clamp(max=others * self._most - 1)
        self._is_last = (team == others)[:, None]

    @torch.no_grad()
    def act(self, tick: Tick, noise: Array) -> Array:
        device = self._memory.device
        vector, pixels, mask, noise = (torch.as_tensor(part, device=device) for part in (*tick.row, noise))
        if self._memory.shape[1]:
            self._memory = self._memory.masked_fill(torch.as_tensor(tick.begins, device=device)[:, None], 0)
        if len(self._loaded) == 1 and not any(self._teams[self._loaded[0]]):  # random play needs no camera
            raw, later = torch.zeros_like(noise), self._memory
        else:
            features, raw, later = self._outputs(vector.nan_to_num(0, 0, 0), pixels)
            noise = noise.clone() if self._deviations else noise
            for k, deviation in self._deviations:
                deviation.sample(features, raw, noise, applies=len(self._loaded) == 1 or (self._team == k)[:, None])
        actions = team_actions(self._network.spec, raw, mask, noise)
        if self._memory.shape[1]:
            later = self._network.remembered(later, self._memory, actions, tick.acting)
            self._memory = torch.where(torch.as_tensor(tick.deciding, device=device)[:, None], later, self._memory)
        return actions.cpu().numpy() if self._arrays.on_host else actions

    def _outputs(self, vector: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features [S, features], the actors' raw outputs [S, action], and the next memory."""
        memory, team = self._memory, self._team
        if len(self._loaded) == 1:
            features, memory = self._network.perceive(vector, pixels, memory)
            raw = self._actors(features).nan_to_num() * self._weights.playing
        else:
            weights = self._weights
            vector = normalise(vector, weights.shift[team], weights.scale[team])
            features, memory = self._perceive(vector, pixels, memory, team)
            of_others = self._architecture.forward(weights.genome[:-1], features[self._slots_of]).flatten(0, 1)
            raw = torch.where(self._is_last, self._actors(features), of_others[self._place])
            raw = raw.nan_to_num() * weights.playing[team]
        return features, raw, memory

    def _perceive(self, vector: Tensor, pixels: Tensor, memory: Tensor, team: Tensor) -> tuple[Tensor, Tensor]:
        """On a GPU each encoder sees every slot, since picking out its own would make the host wait."""
        if len(self._leaders) == 1:
            return self._network.perceive(vector, pixels, memory)
        network, memory = self._network, memory.clone()
        features = vector.new_zeros(len(team), network.blueprint.feature_columns[-1].stop)
        for leader in self._leaders:
            is_own = self._leader_of[team] == leader
            slots = is_own if self._arrays.on_host else slice(None)
            if self._arrays.on_host and not is_own.any():
                continue
            network.encoding.copy_(self._weights.encoding[leader])
            seen, kept = network.perceive(vector[slots], pixels[slots], memory[slots])
            features[slots] = torch.where(is_own[slots, None], seen, features[slots])
            memory[slots] = torch.where(is_own[slots, None], kept, memory[slots])
        return features, memory
