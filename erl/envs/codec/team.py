"""Between a team's observations and actions, in the env's own spaces, and rows."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from erl.envs.codec.actions import ActionCodec, with_bounds
from erl.envs.codec.observations import Leaf, ObservationCodec, mark_stacks
from erl.envs.codec.spaces import Description, describe, leaves
from erl.envs.goals import GOAL_KEYS
from erl.envs.interface import NO_MASK, Row
from erl.errors import ErlError
from erl.specs import AgentSpec, EnvSpec, spans

Bounds = tuple[float, float] | None

_LARGE = 1e4
_NARROW = 0.5
"""Values that lie within this part of their size of each other are taken to have a centre."""


def agent_spec(
    name: str, observed: Description, acted: Description, bounds: Bounds = None, side: str = ""
) -> AgentSpec:
    acted = with_bounds(acted, bounds)
    seen, actions = ObservationCodec(observed), ActionCodec(acted)
    if not actions.width or not (seen.vector or seen.images):
        raise ErlError(
            f"{name} has an empty {'observation' if actions.width else 'action'} space. "
            "It needs something to see and to do."
        )
    return AgentSpec(name, observed, acted, seen.vector, seen.images, actions.continuous, actions.branches, side)


@dataclass(frozen=True)
class Reading:
    """How an env's spaces are read."""

    action_bounds: Bounds = None
    flat_stacks: bool = False
    """Read stacked colour frames as numbers, for networks that were trained on them so."""
    trained: EnvSpec | None = None
    """The agents take their sides from it, and their observations their offsets."""

    def agent(self, name: str, observation_space: Any, action_space: Any) -> AgentSpec:
        observed = describe(observation_space)
        if not self.flat_stacks:
            observed = mark_stacks(observed)
        side = ""
        for model in self.trained.agents if self.trained else ():
            if model.name == name or len(self.trained.agents) == 1:  # type: ignore[union-attr]
                _copy_offsets(model.observation_space, observed)
                side = model.side
        return agent_spec(name, observed, describe(action_space), self.action_bounds, side)


def _copy_offsets(model: Description, space: Description) -> None:
    models = dict(leaves(model))
    for path, leaf in leaves(space):
        if "offset" in (own := models.get(path, {})) and own["shape"] == leaf["shape"]:
            leaf["offset"] = own["offset"]


def _given_mask(observation: Any, info: Any) -> Any:
    for source in observation, info:
        if isinstance(source, Mapping) and "action_mask" in source:
            return source["action_mask"]
    return None


class TeamCodec:
    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        self.observations = [ObservationCodec(agent.observation_space) for agent in spec.agents]
        self.actions = [ActionCodec(agent.action_space) for agent in spec.agents]
        self._masked = bool(spec.mask)

    def encode_one(self, observation: Any, info: Any, agent: int = 0) -> Row:
        """One agent's part of a row; all of it in a team of one."""
        mask = self.actions[agent].mask(_given_mask(observation, info)) if self._masked else NO_MASK
        try:
            return Row(*self.observations[agent].encode(observation), mask)
        except FloatingPointError:
            spec = self.spec.agents[agent]
            return Row(np.full(spec.vector + 1, np.nan, np.float32), np.zeros(spec.pixels, np.uint8), mask)

    def encode(self, observations: Sequence[Any], infos: Sequence[Any]) -> Row:
        """An agent whose observation is None is absent, and reads as zeros."""
        parts = [
            self._absent(i) if observation is None else self.encode_one(observation, info, i)
            for i, (observation, info) in enumerate(zip(observations, infos, strict=True))
        ]
        return parts[0] if len(parts) == 1 else Row(*map(np.concatenate, zip(*parts, strict=True)))

    def decode(self, action: np.ndarray, agent: int) -> Any:
        return self.actions[agent].decode(action[self.spec.action_columns[agent]])

    def settle(self, actions: np.ndarray, acting: np.ndarray) -> None:
        """Make action rows [T, action] say what was executed. acting: [T, N]."""
        for i, (codec, columns) in enumerate(zip(self.actions, self.spec.action_columns, strict=True)):
            codec.settle(actions[:, columns])
            actions[~acting[:, i], columns] = 0

    def flaw(self, vector: np.ndarray) -> str:
        """Name the first entry of a row's vector that is not finite."""
        if len(vector) != self.spec.vector:  # the mark that `encode_one` leaves for a bad image
            return "an image in the observation holds NaN or infinity"
        column = int(np.flatnonzero(~np.isfinite(vector))[0])
        if column >= self.spec.critic_columns.start:
            return "a critic_only key of the observation holds NaN or infinity"
        i = next(i for i, own in enumerate(self.spec.vector_columns) if column < own.stop)
        whose = f"{self.spec.agents[i].name}'s " if len(self.spec.agents) > 1 else ""
        value = "NaN" if np.isnan(vector[column]) else "infinite"
        return f"{whose}{self.observations[i].name(column - self.spec.vector_columns[i].start)} is {value}"

    def _absent(self, agent: int) -> Row:
        spec = self.spec.agents[agent]
        return Row(
            np.zeros(spec.vector, np.float32),
            np.zeros(spec.pixels, np.uint8),
            np.ones(spec.action * self._masked, bool),
        )


def may_need_offsets(spec: EnvSpec) -> bool:
    return any(
        _may_need_offset(leaf) for agent in spec.agents for leaf in ObservationCodec(agent.observation_space).leaves
    )


def with_offsets(spec: EnvSpec, vectors: Sequence[np.ndarray]) -> EnvSpec:
    """Observations are stored as float32, in which a time stamp can't change by 1. So large float64s are centred first.

    The centre is part of the space's description, as `offset`, and so goes wherever a policy does. `vectors` are the
    team's, as a few episodes start.
    """
    low, high = np.min(vectors, axis=0).astype(float), np.max(vectors, axis=0).astype(float)
    has_centre = (np.abs(low) > _LARGE) & np.isfinite(high - low) & (high - low < _NARROW * np.abs(low))
    centre = np.where(has_centre, low, 0.0)
    agents = []
    for agent, columns in zip(spec.agents, spec.vector_columns, strict=True):
        space = copy.deepcopy(agent.observation_space)
        leaves = ObservationCodec(space).leaves
        for leaf, own in zip(leaves, spans((leaf.width for leaf in leaves), columns.start), strict=True):
            if _may_need_offset(leaf) and centre[own].any():
                leaf.space["offset"] = centre[own].tolist()
        agents.append(replace(agent, observation_space=space))
    return replace(spec, agents=tuple(agents))


def _may_need_offset(leaf: Leaf) -> bool:
    """Goals go back to the env as they came."""
    is_wide = leaf.space["type"] == "Box" and leaf.space["dtype"] in ("float64", "int64", "uint64", "int32", "uint32")
    return is_wide and not leaf.image and not (leaf.path and leaf.path[0] in GOAL_KEYS)
