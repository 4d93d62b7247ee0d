"""Goal tasks: what a step would have earned under another goal."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from erl.envs.adapters.single import BOOKKEEPING, resetter
from erl.envs.codec.observations import Leaf, ObservationCodec
from erl.envs.codec.offsets import GOAL_KEYS
from erl.envs.layers import first_copy, has_own_method, layers, layers_to_first_copy, own_method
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
        reward = own_method(first_copy(env), "compute_reward")
        if reward is None:
            raise ErlError(
                "--her needs the env's compute_reward(achieved_goal, desired_goal, info), and finds none. "
                f"A vector env must keep its copies in one process. {NO_HER}, or add that method."
            )
        self._reward = reward
        if _may_change_goals(env):
            with closing(make_copy()) as other:
                _check_goals_pass_unchanged(other)
        self._copy = self._terminated = None
        if own_method(first_copy(env), "compute_terminated"):
            self._copy = make_copy()
            first_copy(self._copy).reset(seed=0)
            self._terminated = own_method(first_copy(self._copy), "compute_terminated")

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


def _check_goals_pass_unchanged(env: Any) -> None:
    """`compute_reward` knows goals as its own layer gives them. This plays a step of `env`, to compare the two."""
    owner = next(layer for layer in layers(first_copy(env)) if has_own_method(layer, "compute_reward"))
    given, step = [], owner.step

    def recorded_step(action: Any) -> Any:
        given.append(copy.deepcopy((outcome := step(action))[0]))
        return outcome

    owner.step = recorded_step
    resetter(env)(0)
    env.action_space.seed(0)
    seen = env.step(env.action_space.sample())[0]
    for key in GOAL_KEYS if given and isinstance(given[-1], Mapping) else ():
        inner = np.ravel(given[-1].get(key, ()))
        if not np.allclose(inner, np.ravel(seen[key])[: len(inner)], rtol=1e-5, atol=1e-7):
            raise ErlError(
                f"--her finds that a wrapper changes {key}, so the env's compute_reward would misjudge it. "
                f"{NO_HER}, or that wrapper, or give the wrapper a compute_reward for its own goals."
            )


def _may_change_goals(env: Any) -> bool:
    outside = takewhile(lambda layer: not has_own_method(layer, "compute_reward"), layers_to_first_copy(env))
    return not hasattr(env, "env_method") and any(type(layer) not in BOOKKEEPING for layer in outside)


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
