"""The integer tables through which kernels know a team's networks and columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from erl.kernels.activations import ACTIVATIONS, LINEAR
from erl.kernels.compiler import Index, kernel
from erl.specs import EnvSpec

VECTOR_START, VECTOR_STOP, ACTION_START, ACTION_STOP, FEATURE_START, FEATURE_STOP = range(6)


class TeamLayout(NamedTuple):
    agents: np.ndarray
    """[N, 6]: each agent's columns in a row, and in the team's features."""
    branch_stop: np.ndarray
    """[action]: where each column's discrete branch ends, or 0 for a continuous column."""
    history: int
    """An agent's features are so many of its vectors, oldest first. 0 where an encoder makes them."""
    critic_vector: int
    """How many numbers end a row's vector, and the features, for the critics alone."""


def team_layout(spec: EnvSpec, features: Sequence[slice], history: int) -> TeamLayout:
    columns = zip(spec.vector_columns, spec.action_columns, features, strict=True)
    branch_stop = np.zeros(spec.action, np.int64)
    for branch in spec.branch_columns:
        branch_stop[branch] = branch.stop
    agents = np.array([(v.start, v.stop, a.start, a.stop, f.start, f.stop) for v, a, f in columns], np.int64)
    return TeamLayout(agents, branch_stop, history, spec.critic_vector)


def mlp_tables(
    networks: Sequence[Sequence[int]], activation: str, normed: bool, linear_path: bool = False
) -> np.ndarray:
    """[networks, layers, 6] for MLPs of the given widths that lie end to end in one flat array."""
    rows, offset = [], 0
    for widths in networks:
        path = widths[0] * widths[-1] * linear_path
        offset += path
        for n_in, n_out in pairwise(widths[:-1]):
            rows.append((n_in, n_out, offset, normed, ACTIVATIONS.index(activation), 0))
            offset += n_out * (n_in + (3 if normed else 1))
        rows.append((widths[-2], widths[-1], offset, False, LINEAR, path))
        offset += widths[-1] * (widths[-2] + 1)
    return np.array(rows, np.int64).reshape(len(networks), -1, 6)


@kernel
def own_features(features: np.ndarray, layout: TeamLayout, agent: int) -> np.ndarray:
    """An agent's rows of the team's features [features, B]."""
    return features[layout.agents[agent, FEATURE_START] : layout.agents[agent, FEATURE_STOP]]


@kernel
def own_action(action: np.ndarray, layout: TeamLayout, agent: int) -> np.ndarray:
    """An agent's rows of anything shaped like the team's action [action, B]."""
    return action[layout.agents[agent, ACTION_START] : layout.agents[agent, ACTION_STOP]]


@kernel
def place(source: np.ndarray, to: np.ndarray, column: Index) -> None:
    """Copy `source` into the first rows of `to`, from `column` on."""
    for j in range(len(source)):
        row = to[j, column:]
        for b in range(source.shape[1]):
            row[b] = source[j, b]


@kernel
def critic_input(
    features: np.ndarray,
    action: np.ndarray,
    layout: TeamLayout,
    agent: int,
    central: bool,
    to: np.ndarray,
    column: Index,
) -> np.ndarray:
    """Stack what an agent's critics see of the team's features and action in `to`, from `column` on."""
    if not central:
        features = own_features(features, layout, agent)
        action = own_action(action, layout, agent)
    place(features, to, column)
    place(action, to[len(features) :], column)
    return to[: len(features) + len(action)]


@kernel
def action_input(layout: TeamLayout, agent: int, central: bool) -> int:
    """Where an agent's own action starts in its critics' input."""
    if central:
        state = layout.agents[-1, FEATURE_STOP] + layout.critic_vector
        return state + layout.agents[agent, ACTION_START]
    return layout.agents[agent, FEATURE_STOP] - layout.agents[agent, FEATURE_START]
