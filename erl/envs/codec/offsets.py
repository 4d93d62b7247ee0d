"""Large observed values, such as time stamps, are centred before they are cast to float32."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from erl.envs.codec.observations import Leaf, ObservationCodec
from erl.specs import EnvSpec, spans

GOAL_KEYS = ("achieved_goal", "desired_goal")
_LARGE = 1e4
_NARROW = 0.5
"""Values that lie within this part of their size of each other are taken to have a centre."""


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
