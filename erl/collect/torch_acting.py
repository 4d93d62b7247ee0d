"""Acting through PyTorch, for the networks that the kernels can't run and for envs on a device."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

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
from erl.play import Normaliser


class _Weights(NamedTuple):
    genome: Tensor
    encoding: Tensor
    shift: Tensor
    scale: Tensor
    playing: Tensor  # [action]: false for a random side's columns


def _load(network: TeamNetwork, players: Team) -> Tensor:
    """Returns the action columns that have a player."""
    playing = torch.ones(network.spec.action, dtype=torch.bool)
    for side, (player, agents) in enumerate(zip(players, network.blueprint.sides.values(), strict=True)):
        if player is not None:
            network.load(side, player)
        for agent in agents:
            playing[network.spec.action_columns[agent]] = player is not None
    return playing.to(network.genome.device)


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
    """One team acts through the network itself. Several act in one batched call, after a pass for each encoder."""

    def __init__(self, network: TeamNetwork, slots: int, arrays: Arrays) -> None:
        self._network, self._arrays = network, arrays
        self._actors = TeamActors(network)
        self._memory = network.genome.new_zeros(slots, network.memory_size)

    @cached_property
    def _architecture(self) -> Architecture:
        return Architecture(self._actors)

    def load(self, teams: Sequence[Team]) -> None:
        self._teams = teams
        self._loaded: tuple[int, ...] = ()

    def assign(self, team: Array) -> None:
        """A device can't say which teams are playing without being waited for, so there all are taken to be."""
        is_one = self._arrays.on_host and team.min() == team.max()
        wanted = (int(team[0]),) if is_one else tuple(range(len(self._teams)))
        self._team = torch.as_tensor(team, device=self._memory.device)
        if wanted != self._loaded:
            self._loaded = wanted
            self._load_one(self._teams[wanted[0]]) if len(wanted) == 1 else self._load_all()

    def _load_one(self, players: Team) -> None:
        self._playing = _load(self._network, players)
        self._deviations = [(0, own) for own in _deviations(self._network, players)]

    def _load_all(self) -> None:
        network, teams, each = self._network, self._teams, []
        for players in teams:
            playing = _load(network, players)
            own = network.genome, network.encoding, network.shift, network.scale, playing
            each.append([tensor.clone() for tensor in own])
        self._weights = _Weights(*map(torch.stack, zip(*each, strict=True)))
        self._deviations = [(k, own) for k, players in enumerate(teams) for own in _deviations(network, players)]
        network.normalise_with(Normaliser.identity(network.spec.vector))  # each slot is scaled by its own team's
        keys = [b"".join(player.encoder.tobytes() if player else b"" for player in players) for players in teams]
        leaders = [keys.index(key) for key in keys]
        self._leaders = sorted(set(leaders))
        self._leader_of = torch.tensor(leaders, device=network.genome.device)
        """For each team, the first with the same encoder."""

    @torch.no_grad()
    def act(self, tick: Tick, noise: Array) -> Array:
        device = self._memory.device
        vector, pixels, mask, noise = (torch.as_tensor(part, device=device) for part in (*tick.row, noise))
        if len(self._loaded) == 1 and not any(self._teams[self._loaded[0]]):  # random play needs no camera
            raw = torch.zeros_like(noise)
        else:
            features, raw = self._outputs(tick, vector.nan_to_num(0, 0, 0), pixels)
            noise = noise.clone() if self._deviations else noise
            for k, deviation in self._deviations:
                deviation.sample(features, raw, noise, applies=len(self._loaded) == 1 or (self._team == k)[:, None])
        actions = team_actions(self._network.spec, raw, mask, noise)
        return actions.cpu().numpy() if self._arrays.on_host else actions

    def _outputs(self, tick: Tick, vector: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The features [S, features], and the actors' raw outputs [S, action]."""
        memory, team, device = self._memory, self._team, self._memory.device
        if has_memory := bool(memory.shape[1]):
            memory = memory.masked_fill(torch.as_tensor(tick.begins, device=device)[:, None], 0)
        earlier = memory
        if len(self._loaded) == 1:
            features, memory = self._network.perceive(vector, pixels, memory)
            raw = self._actors(features).nan_to_num() * self._playing
        else:
            weights = self._weights
            vector = normalise(vector, weights.shift[team], weights.scale[team])
            features, memory = self._perceive(vector, pixels, memory, team)
            raw = self._architecture.forward(weights.genome[team], features[:, None])[:, 0]
            raw = raw.nan_to_num() * weights.playing[team]
        if has_memory:
            memory = self._network.remembered(memory, earlier, torch.as_tensor(tick.acting, device=device))
            self._memory = torch.where(torch.as_tensor(tick.deciding, device=device)[:, None], memory, self._memory)
        return features, raw

    def _perceive(self, vector: Tensor, pixels: Tensor, memory: Tensor, team: Tensor) -> tuple[Tensor, Tensor]:
        """On a GPU each encoder sees every slot, since picking out its own would make the host wait."""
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
