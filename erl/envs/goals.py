"""Goal tasks: what a step would have earned under another goal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from erl.envs.codec.observations import Leaf, ObservationCodec
from erl.envs.codec.offsets import GOAL_KEYS
from erl.envs.layers import own_method
from erl.envs.news import as_reward
from erl.errors import ErlError
from erl.specs import EnvSpec, spans

NO_HER = "Drop --her"


class GoalColumns(NamedTuple):
    """Where the two goals lie in a row's vector."""

    achieved: slice
    desired: slice


def goal_columns(spec: EnvSpec) -> GoalColumns:
    found = _goal_leaves(spec)
    return GoalColumns(*(found[key][1] for key in GOAL_KEYS))


def _goal_leaves(spec: EnvSpec) -> dict[str, tuple[Leaf, slice]]:
    leaves = ObservationCodec(spec.agents[0].observation_space).leaves
    columns = spans(leaf.width for leaf in leaves)
    by_path = {leaf.path: (leaf, own) for leaf, own in zip(leaves, columns, strict=True)}
    if len(spec.agents) > 1 or any((key,) not in by_path for key in GOAL_KEYS):
        raise ErlError(
            "--her needs a goal env: one agent, whose observation is a Dict with achieved_goal and desired_goal. "
            f"This env has no goals. {NO_HER}, or use such an env."
        )
    found = {key: by_path[key,] for key in GOAL_KEYS}
    achieved, desired = (leaf for leaf, _ in found.values())
    if achieved.space["shape"] != desired.space["shape"] or any(g.image or g.one_hot for g in (achieved, desired)):
        raise ErlError(
            "--her needs achieved_goal and desired_goal to be numbers of one shape, in a Box or a MultiBinary. "
            f"{NO_HER}, or change the env's observation_space."
        )
    return found


class Verdicts(NamedTuple):
    rewards: np.ndarray  # [B]
    terminations: np.ndarray | None
    """[B], or None from an env that has no `compute_terminated`."""


class Judge:
    """Asks an env's `compute_reward`, and its `compute_terminated` if it has one."""

    def __init__(self, env: Any, spec: EnvSpec, make_copy: Callable[[], Any]) -> None:
        """`compute_terminated` may move the goal, as AntMaze's does, so it is asked of a copy that plays nothing."""
        self._space = _goal_leaves(spec)["desired_goal"][0].space
        reward = own_method(_first_of(env), "compute_reward")
        if reward is None:
            raise ErlError(
                "--her needs the env's compute_reward(achieved_goal, desired_goal, info), and finds none. "
                f"A vector env must keep its copies in one process. {NO_HER}, or add that method."
            )
        self._reward = reward
        self._copy = self._terminated = None
        if own_method(_first_of(env), "compute_terminated"):
            self._copy = make_copy()
            _first_of(self._copy).reset(seed=0)
            self._terminated = own_method(_first_of(self._copy), "compute_terminated")

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """From the goals' columns [B, goal]."""
        shape, dtype = (len(achieved), *self._space["shape"]), self._space["dtype"]
        goals = achieved.astype(dtype).reshape(shape), desired.astype(dtype).reshape(shape)
        rewards = np.array([as_reward(reward) for reward in _ask(self._reward, *goals)])
        if self._terminated is None:
            return Verdicts(rewards, None)
        return Verdicts(rewards, np.array([bool(ends) for ends in _ask(self._terminated, *goals)], bool))

    def close(self) -> None:
        getattr(self._copy, "close", lambda: None)()


def _first_of(env: Any) -> Any:
    """The env itself, or the first copy of a vector env in this process."""
    return getattr(getattr(env, "unwrapped", env), "envs", [env])[0]


def _ask(method: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> list[Any]:
    """A pair of goals at a time, as Gymnasium-Robotics takes them; or as a batch, as Stable-Baselines3 asks."""
    try:
        return [method(reached, wanted, {}) for reached, wanted in zip(achieved, desired, strict=True)]
    except Exception as error:
        with suppress(Exception):
            return list(np.reshape(method(achieved, desired, np.array([{} for _ in achieved])), len(achieved)))
        raise ErlError(
            f"--her calls the env's compute_reward and compute_terminated with two goals and an empty info, "
            f"which raised {error!r}, and a batch of them failed too. {NO_HER}, or make them depend on the goals alone."
        ) from error
