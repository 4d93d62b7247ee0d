"""A whole team's encoders and actors. Each side's actors are one genome."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.errors import ErlError
from erl.nets import flat
from erl.nets.actors import build_actor
from erl.nets.blueprint import Blueprint
from erl.nets.cameras import ShallowCamera
from erl.nets.encoder import Encoder
from erl.nets.heads import probabilities, to_action
from erl.numerics import OBSERVATION_CLIP
from erl.play import Normaliser, Player
from erl.specs import EnvSpec, spans


def normalise(vector: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return ((vector - shift) * scale).clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)


class Observations(NamedTuple):
    """Windows of rows as `Encoder.forward` takes them, for the whole team."""

    vector: Tensor
    pixels: Tensor
    place: Tensor
    age: Tensor
    action: Tensor


def _encode(encoders: Sequence[Any], spec: EnvSpec, scaled: Sequence[Tensor]) -> Tensor:
    """With each agent's encoder."""
    vector, pixels, place, age, action = scaled
    parts = zip(encoders, spec.vector_columns, spec.pixel_columns, spec.action_columns, strict=True)
    features = [encoder(vector[..., v], pixels[..., p], place, age, action[..., a]) for encoder, v, p, a in parts]
    if spec.critic_vector:
        window = torch.arange(len(place), device=vector.device) % len(vector)
        features.append(vector[window, place, spec.critic_columns])
    return torch.cat(features, dim=1)


class TeamNetwork(nn.Module):
    """The parameters are views of two flat tensors, `genome` and `encoding`, with the sides end to end."""

    shift: Tensor
    scale: Tensor

    def __init__(self, blueprint: Blueprint, seed: int, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.blueprint, self.spec, self._seed = blueprint, blueprint.spec, seed
        with flat.seeded(seed):
            output_scale = blueprint.config.output_scale
            self.actors = nn.ModuleList(build_actor(blueprint, agent, output_scale) for agent in blueprint.actors)
            encoders = [Encoder(blueprint, agent) for agent in blueprint.actors]
        self.encoders = nn.ModuleList(encoders)
        self._encoder_of = [encoders[k] for k in blueprint.actor_of]
        self.register_buffer("shift", torch.zeros(self.spec.vector))
        self.register_buffer("scale", torch.ones(self.spec.vector))
        self.load_state_dict({name: torch.tensor(array) for name, array in blueprint.frozen.items()}, strict=False)
        self.to(device)
        self.genome, self.encoding = flat.bind(self.actors, device), flat.bind(self.encoders, device)
        self.genome_columns = spans(flat.size(self.actors[side]) for side in blueprint.side_actors)
        self.encoding_columns = spans(flat.size(self.encoders[side]) for side in blueprint.side_actors)
        self.memory_columns = spans(encoder.memory_size for encoder in self._encoder_of)
        self.memory_size: int = self.memory_columns[-1].stop
        if not len(self.genome) or self.genome_columns[-1].stop != len(self.genome):
            raise ErlError("actor.factory should return a new module, with trainable parameters, at each call.")

    def copy(self, device: torch.device | str | None = None) -> "TeamNetwork":
        """With weights of its own, by default on the same device."""
        twin = TeamNetwork(self.blueprint, self._seed, device or self.genome.device)
        twin.load_state_dict(self.state_dict())
        return twin

    def actor(self, agent: int) -> nn.Module:
        return self.actors[self.blueprint.actor_of[agent]]

    def encoder(self, agent: int) -> Encoder:
        return self._encoder_of[agent]

    def frozen(self) -> dict[str, np.ndarray]:
        """What no genome holds: the frozen parameters and the buffers of a user's modules."""
        return {
            name: tensor.cpu().numpy()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if name.startswith(("actors.", "encoders.")) and not tensor.requires_grad
        }

    def player(self, side: int) -> Player:
        """A copy of the side's weights, and of the scales."""
        genome = self.genome[self.genome_columns[side]].cpu().numpy().copy()
        encoder = self.encoding[self.encoding_columns[side]].cpu().numpy().copy()
        return Player(genome, encoder, self.normaliser)

    def players(self) -> tuple[Player, ...]:
        return tuple(map(self.player, range(len(self.blueprint.sides))))

    def load(self, side: int, player: Player) -> None:
        self.genome[self.genome_columns[side]] = torch.from_numpy(player.genome)
        self.encoding[self.encoding_columns[side]] = torch.from_numpy(player.encoder)
        scales, theirs = np.array(self.normaliser), np.array(player.normaliser)
        own = np.flatnonzero(self.blueprint.side_of_column[: theirs.shape[1]] == side)  # a policy lacks the critics'
        scales[:, own] = theirs[:, own]
        self.normalise_with(Normaliser(*scales))

    @property
    def normaliser(self) -> Normaliser:
        return Normaliser(self.shift.cpu().numpy().copy(), self.scale.cpu().numpy().copy())

    def normalise_with(self, normaliser: Normaliser) -> None:
        self.shift.copy_(torch.from_numpy(normaliser.shift))
        self.scale.copy_(torch.from_numpy(normaliser.scale))

    def scale_pixels(self, scales: Sequence[np.ndarray]) -> None:
        """Each is [2, channels], for every shallow camera of the first actor, then of the next."""
        cameras = (module for module in self.encoders.modules() if isinstance(module, ShallowCamera))
        for camera, own in zip(cameras, scales, strict=True):
            camera.scales.data.copy_(torch.from_numpy(own))

    def scaled(self, seen: Observations) -> Observations:
        """From stored rows: normalised vectors, and pixels in [0, 1]."""
        return seen._replace(vector=normalise(seen.vector, self.shift, self.scale), pixels=seen.pixels / 255)

    def encode(self, scaled: Observations) -> Tensor:
        return _encode(self._encoder_of, self.spec, scaled)

    def features(self, seen: Observations) -> Tensor:
        """[B, features] of all agents, from stored rows."""
        return self.encode(self.scaled(seen))

    def step(self, agent: int, vector: Tensor, pixels: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One agent's features and next memory, from its own columns: raw `vector`, and `pixels` in [0, 1]."""
        columns = self.spec.vector_columns[agent]
        if columns.stop > columns.start:
            vector = normalise(vector, self.shift[columns], self.scale[columns])
        return self._encoder_of[agent].step(vector, pixels, memory)

    def remembered(self, memory: Tensor, earlier: Tensor, actions: Tensor, acting: Any) -> Tensor:
        """The memory after a step in which the team chose `actions` [B, action]. acting: [B, N].

        `memory` is what `perceive` made of the `earlier` one. In turns, an agent's moves on only at its own.
        """
        acting, parts = torch.as_tensor(acting, device=memory.device), []
        for i, (own, columns) in enumerate(zip(self.memory_columns, self.spec.action_columns, strict=True)):
            later = self.encoder(i).with_action(memory[:, own], actions[:, columns] * acting[:, i, None])
            parts.append(torch.where(acting[:, i, None], later, earlier[:, own]) if self.spec.turn_based else later)
        return torch.cat(parts, dim=1)

    def perceive(self, vector: Tensor, pixels: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The team's features and next memory, from rows [B, ...] with uint8 pixels."""
        spec, pixels = self.spec, pixels / 255
        columns = zip(spec.vector_columns, spec.pixel_columns, self.memory_columns, strict=True)
        steps = [self.step(i, vector[:, v], pixels[:, p], memory[:, m]) for i, (v, p, m) in enumerate(columns)]
        return torch.cat([features for features, _ in steps], dim=1), torch.cat([kept for _, kept in steps], dim=1)


class TeamActors(nn.Module):
    """A team's actors alone: its features [B, features] to its raw outputs [B, action]."""

    def __init__(self, team: TeamNetwork) -> None:
        super().__init__()
        self.actors = team.actors
        self._each = list(zip(team.blueprint.actor_of, team.blueprint.feature_columns, strict=True))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.actors[actor](features[:, own]) for actor, own in self._each], dim=1)


class LearnerActor(TeamActors):
    """The team as a learner trains it: features [B, n] to actions [B, m] in [-1, 1], then logits.

    Its parameters are the network's own. A deep copy, such as a target network, has its own.
    """

    network: TeamNetwork

    def __init__(self, team: TeamNetwork) -> None:
        super().__init__(team)
        vars(self)["network"] = team  # not as a submodule: the encoders are no part of the actor's parameters
        self.in_features = team.blueprint.state_width
        self.out_features = team.spec.action
        self.continuous: Tensor
        self.register_buffer("continuous", team.genome.new_ones(self.out_features, dtype=torch.bool), persistent=False)
        for branch in team.spec.branch_columns:
            self.continuous[branch] = False

    def forward(self, features: Tensor) -> Tensor:
        raw = super().forward(features.reshape(-1, self.in_features))
        actions = torch.where(self.continuous, raw.tanh(), raw)
        return actions.reshape(*features.shape[:-1], self.out_features)


class LearnerEncoder(nn.Module):
    """The team's cameras and memory as a learner trains them: a sample's `observations` to features [B, n]."""

    def __init__(self, team: TeamNetwork) -> None:
        super().__init__()
        self.encoders, self._blueprint = team.encoders, team.blueprint

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        return _encode([self.encoders[k] for k in self._blueprint.actor_of], self._blueprint.spec, observations)


class SideActor(nn.Module):
    """One side as the operators see it: states [B, features + mask] to its agents' actions.

    A discrete choice comes as probabilities, so that a small change to a genome is a small change in actions.
    `with_encoders` puts their weights after the actors', so that they evolve too. The states are encoded already.
    """

    def __init__(self, team: TeamNetwork, side: int, with_encoders: bool = False) -> None:
        super().__init__()
        self.blueprint, self.side = team.blueprint, side
        self.actors = copy.deepcopy(team.actors[team.blueprint.side_actors[side]])
        self.encoders = copy.deepcopy(team.encoders[team.blueprint.side_actors[side]]) if with_encoders else None
        self.in_features = team.blueprint.state_width + team.spec.mask
        self.out_features = sum(team.spec.agents[i].action for i in list(team.blueprint.sides.values())[side])

    @property
    def as_sequential(self) -> nn.Module:
        """The same function as a Sequential, where it is one."""
        spec = self.blueprint.spec
        is_plain = len(spec.agents) == 1 and not (spec.mask or spec.critic_vector) and self.encoders is None
        return nn.Sequential(self.actors[0], nn.Tanh()) if is_plain else self

    def fresh_genome(self, seed: int, output_scale: float = 1.0) -> Tensor:
        """That of newly initialised actors."""
        with flat.seeded(seed):
            agents = self.blueprint.actors[self.blueprint.side_actors[self.side]]
            actors = nn.ModuleList(build_actor(self.blueprint, agent, output_scale) for agent in agents)
            if self.encoders is not None:
                actors.extend(Encoder(self.blueprint, agent) for agent in agents)
        return flat.bind(actors, "cpu")

    def forward(self, states: Tensor) -> Tensor:
        blueprint, actions = self.blueprint, []
        for i in list(blueprint.sides.values())[self.side]:
            actor = self.actors[blueprint.actor_of[i] - blueprint.side_actors[self.side].start]
            actions.append(soft_action(blueprint, i, actor, states))
        return torch.cat(actions, dim=1)


def soft_action(blueprint: Blueprint, agent: int, actor: nn.Module, states: Tensor) -> Tensor:
    """states: [B, features + mask] of the whole team."""
    spec = blueprint.spec
    mask = states[:, -spec.mask :][:, spec.action_columns[agent]] > 0 if spec.mask else None
    return to_action(actor(states[:, blueprint.feature_columns[agent]]), spec.agents[agent], mask, pick=probabilities)
