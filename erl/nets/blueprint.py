"""Which networks a team has, and how wide each is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from erl.encoding import EncoderShape, Tiling
from erl.errors import ErlError, did_you_mean
from erl.settings import Function, Positive, Settings, Size, Widths
from erl.specs import AgentSpec, EnvSpec, spans

Activation = Literal["relu", "tanh", "elu"]
Sides = dict[str, tuple[str, ...]]
_WORK_PER_PIXEL = 500
"""Multiplications of the `deep` camera. A user's own is taken to be like it."""


class ActorConfig(Settings):
    hidden: Widths = (128, 128)
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """The activation function of the hidden layers."""
    layer_norm: bool = True
    """LayerNorm before each activation."""
    linear_path: bool = True
    """Add `W x` to the outputs of the hidden layers. Only evolution changes `W`: it finds gaits far sooner there."""
    zero_biases: bool = True
    """Start biases at zero. With tanh the actor is then symmetric, which evolves far better."""
    output_scale: Size = 0.1
    """Multiplies the initial weights of the learner's last layer."""
    history: Positive = 1
    """How many recent observations the networks see."""
    memory: Literal["lstm", "gru"] | None = None
    """A recurrent core, for a task that hides part of its state: `gru` or `lstm`."""
    memory_size: Positive = 64
    """The width of the recurrent core."""
    sequence_length: Positive = 32
    """Steps in each sequence that trains the recurrent core."""
    sees_action: bool = True
    """The recurrent core also gets the agent's last action."""
    camera: Literal["shallow", "deep"] = "shallow"
    """`shallow` is one convolution over tiles of the image. `deep` has several over every pixel, and is for a GPU."""
    image_tiles: Positive = Field(default=8, le=100)
    """The most tiles across an image, for `shallow`. It resolves three times as many details."""
    image_features: Positive = 32
    """Numbers that each camera is encoded to."""
    sub_policies: Positive = 1
    """Above 1, a master picks among this many actors."""
    sub_policy_steps: Positive = 4
    """For how many steps the master's choice holds."""
    share: bool = True
    """Agents of one side with the same spaces share one actor."""
    factory: Function | None = None
    """Builds your own actor from the spaces."""
    encoder_factory: Function | None = None
    """Builds your own encoder for each camera."""

    @property
    def has_shallow_camera(self) -> bool:
        return self.camera == "shallow" and not self.encoder_factory


def assign_sides(spec: EnvSpec, sides: Sides) -> dict[str, tuple[int, ...]]:
    """Each side's agents, from names or glob patterns. Without any, the env's own sides, or one for all."""
    names = [agent.name for agent in spec.agents]
    if not sides:
        own = dict.fromkeys(agent.side for agent in spec.agents)
        return {side or "all": tuple(i for i, a in enumerate(spec.agents) if a.side == side) for side in own}

    def matches(pattern: str) -> list[int]:
        found = [i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            raise ErlError(
                f"sides: no agent matches {pattern}.{did_you_mean(pattern, names)} Agents: {', '.join(names)}."
            )
        return found

    assigned = {side: tuple(sorted({i for p in patterns for i in matches(p)})) for side, patterns in sides.items()}
    for i, name in enumerate(names):
        if (count := sum(i in members for members in assigned.values())) != 1:
            raise ErlError(f"sides: {name} is on {count} sides. Put every agent on exactly one.")
    return assigned


@dataclass(frozen=True)
class Blueprint:
    spec: EnvSpec
    config: ActorConfig
    sides: dict[str, tuple[int, ...]]
    frozen: dict[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)
    """A trained policy's frozen parameters and buffers, by name. They replace those that a factory draws."""
    seats: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The sides as a game has them. Those that share a policy are one of `sides`. By default each has its own."""
    fixed: tuple[str, ...] = ()
    """The seats that are never trained. They come last."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "seats", self.seats or self.sides)

    @classmethod
    def of(cls, spec: EnvSpec, config: ActorConfig, sides: Sides, fixed: Collection[str] = ()) -> "Blueprint":
        """With a policy for each seat. Where `fixed` names an agent and there are no sides, each agent is one."""
        seats = assign_sides(spec, sides)
        if fixed and not sides and len(seats) == 1:
            seats = {agent.name: (i,) for i, agent in enumerate(spec.agents)}
        for name in fixed:
            if name not in seats:
                hint = did_you_mean(name, seats)
                raise ErlError(f"opponents: {name} is not a side.{hint} The sides are {', '.join(seats)}.")
        if len(fixed) == len(seats):
            raise ErlError("opponents names every side, so nobody is left to train. Take one out.")
        seats = dict(sorted(seats.items(), key=lambda seat: seat[0] in fixed))
        return cls(spec, config, seats, fixed=tuple(name for name in seats if name in fixed))

    def shared(self) -> "Blueprint":
        """With one policy for the trained seats whose actors are alike. A user's own modules stay apart."""
        if not self.config.share or self.config.factory or self.config.encoder_factory:
            return self
        kinds = [[(own.observation_space, own.action_space) for own in self.actors[side]] for side in self.side_actors]
        names, sides = list(self.sides), dict[str, tuple[int, ...]]()
        for name, kind in zip(names, kinds, strict=True):
            first = name if name in self.fixed else names[kinds.index(kind)]
            sides[first] = tuple(sorted(sides.get(first, ()) + self.sides[name]))
        return replace(self, sides=sides)

    @property
    def seated(self) -> "Blueprint":
        """With a policy for each seat, as a job has them."""
        return replace(self, sides=self.seats)

    @cached_property
    def side_of_seat(self) -> list[int]:
        sides = list(self.sides.values())
        return [next(k for k, side in enumerate(sides) if agents[0] in side) for agents in self.seats.values()]

    @property
    def trained_agents(self) -> list[int]:
        return sorted(i for name, agents in self.seats.items() if name not in self.fixed for i in agents)

    @cached_property
    def groups(self) -> list[list[list[int]]]:
        """For each side, the agents of each of its actors."""
        agents = self.spec.agents
        groups: list[list[list[int]]] = []
        for members in self.sides.values():
            by_first: dict[int, list[int]] = {}
            for i in members:
                first = next(j for j in members if agents[j].is_like(agents[i])) if self.config.share else i
                by_first.setdefault(first, []).append(i)
            groups.append(list(by_first.values()))
        return groups

    @cached_property
    def actors(self) -> list[AgentSpec]:
        """An agent of each actor, side by side."""
        return [self.spec.agents[group[0]] for side in self.groups for group in side]

    @cached_property
    def actor_of(self) -> list[int]:
        """For each agent, its actor's place in `actors`."""
        groups = [group for side in self.groups for group in side]
        return [next(k for k, group in enumerate(groups) if i in group) for i in range(len(self.spec.agents))]

    @cached_property
    def side_actors(self) -> list[slice]:
        return spans(map(len, self.groups))

    @cached_property
    def side_of_column(self) -> np.ndarray:
        """[vector]: whose each number of the team's vector is. The critics' own go with the first side."""
        side_of = {agent: side for side, agents in enumerate(self.sides.values()) for agent in agents}
        widths = [*(agent.vector for agent in self.spec.agents), self.spec.critic_vector]
        return np.repeat([*(side_of[i] for i in range(len(side_of))), 0], widths)

    def frame(self, agent: AgentSpec) -> int:
        """Width of one encoded observation."""
        return agent.vector + self.config.image_features * len(agent.images)

    def percept(self, agent: AgentSpec) -> int:
        """Width of the recent frames and the recurrent core's output together."""
        return self.frame(agent) * self.config.history + (self.config.memory_size if self.config.memory else 0)

    def features(self, agent: AgentSpec) -> int:
        """Width of what an actor sees: the percept, and with sub-policies the one that the master last saw."""
        return self.percept(agent) * (2 if self.config.sub_policies > 1 else 1)

    @cached_property
    def feature_columns(self) -> list[slice]:
        return spans(map(self.features, self.spec.agents))

    @property
    def state_width(self) -> int:
        """Of what a critic sees: all agents' features, and then the numbers that are for critics only."""
        return self.feature_columns[-1].stop + self.spec.critic_vector

    def widths(self, agent: AgentSpec) -> list[int]:
        return [self.percept(agent), *self.config.hidden, agent.action]

    def deviation_widths(self, agent: AgentSpec, hidden: Sequence[int]) -> list[int]:
        """Of the network beside an actor that gives its standard deviations. It is no part of the genome."""
        return [self.features(agent), *hidden, agent.action]

    def parameters(self, agent: AgentSpec) -> int:
        """The size of one built-in MLP actor."""
        weights = sum(n_out * (n_in + 1) for n_in, n_out in pairwise(self.widths(agent)))
        return self.linear_weights(agent) + weights + 2 * sum(self.config.hidden) * self.config.layer_norm

    @property
    def has_linear_path(self) -> bool:
        """Only a single built-in MLP with hidden layers has one."""
        config = self.config
        return config.linear_path and bool(config.hidden) and config.sub_policies == 1 and not config.factory

    def linear_weights(self, agent: AgentSpec) -> int:
        """The size of an actor's linear path, which comes first in its genome."""
        return agent.action * self.percept(agent) if self.has_linear_path else 0

    @property
    def window(self) -> int:
        """How many stored rows it takes to rebuild a step's features."""
        config = self.config
        held = config.sub_policy_steps - 1 if config.sub_policies > 1 else 0
        return max(config.history, config.sequence_length if config.memory else 1) + held

    @property
    def has_encoder(self) -> bool:
        """Whether there are weights between the observations and the actors."""
        return bool(self.spec.pixels or self.config.memory)

    def core_inputs(self, agent: AgentSpec) -> int:
        return self.frame(agent) + agent.action * self.config.sees_action

    @cached_property
    def encoder_shapes(self) -> list[EncoderShape]:
        """Each agent's, where nothing is `beyond_kernels`."""
        config, spec, offsets, end, shapes = self.config, self.spec, dict[int, int](), 0, []
        for i in sorted(range(len(spec.agents)), key=self.actor_of.__getitem__):
            shape = EncoderShape(
                vector=spec.vector_columns[i],
                pixels=spec.pixel_columns[i],
                action=spec.action_columns[i] if config.memory and config.sees_action else slice(0, 0),
                features=self.feature_columns[i],
                offset=offsets.setdefault(self.actor_of[i], end),
                cameras=tuple(Tiling(image, config.image_tiles) for image in spec.agents[i].images),
                image_features=config.image_features,
                history=config.history,
                state=config.memory_size if config.memory else 0,
            )
            shapes.append((i, shape))
            end = shape.end
        return [shape for _, shape in sorted(shapes)]

    @property
    def actor_work(self) -> int:
        """About how many multiplications the team's actors take for one row."""
        return sum(map(self.parameters, self.spec.agents))

    @property
    def encoder_work(self) -> int:
        """The same for its encoders, and one observation."""
        config, work = self.config, 0
        for agent in self.spec.agents:
            if config.has_shallow_camera:
                tilings = (Tiling(image, config.image_tiles) for image in agent.images)
                work += sum(tiling.multiplications(config.image_features) for tiling in tilings)
            else:
                work += _WORK_PER_PIXEL * agent.pixels
            gates = {"lstm": 4, "gru": 3, None: 0}[config.memory]
            work += gates * config.memory_size * (self.core_inputs(agent) + config.memory_size)
        return work

    @property
    def can_be_rescaled(self) -> bool:
        """Whether a genome can be rewritten for other observation scales: only a built-in MLP reads them directly."""
        config = self.config
        return not (self.has_encoder or config.sub_policies > 1 or config.factory)

    @property
    def beyond_kernels(self) -> str | None:
        """What, if anything, the Numba kernels can't run."""
        config = self.config
        uses = {
            "actor.camera deep": self.spec.pixels and config.camera == "deep",
            "actor.encoder_factory": self.spec.pixels and config.encoder_factory,
            "actor.memory lstm": config.memory == "lstm",
            "actor.memory in turns": config.memory and self.spec.turn_based,
            "actor.history in turns": config.history > 1 and self.spec.turn_based,
            "actor.sub_policies": config.sub_policies > 1,
            "actor.factory": config.factory,
        }
        return next((name for name, used in uses.items() if used), None)
