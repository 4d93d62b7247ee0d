"""MuJoCo tasks whose rewards give a gradient learner little to follow, or lead it astray."""

from typing import Any

import gymnasium
import numpy as np

from erl.envs.tasks import Outcome

Env = gymnasium.Env[Any, Any]


class FinishLine(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Each step that ends past the line pays 1. Resting the motors pays up to `lure` a step, wherever the body is."""

    def __init__(self, env: Env, metres: float, lure: float = 0.0) -> None:
        super().__init__(env)
        self._metres, self._lure = metres, lure

    def step(self, action: Any) -> Outcome:
        observation, _, terminated, truncated, info = self.env.step(action)
        is_past = info["x_position"] > self._metres
        effort = float(np.square(action).mean())
        return observation, float(is_past) + self._lure * (1 - effort), terminated, truncated, info


class HighJump(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The last step pays the greatest height that the torso has had, in centimetres. No other step pays."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._centimetres = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Outcome:
        observation, _, terminated, truncated, info = self.env.step(action)
        self._centimetres = max(self._centimetres, 100 * float(observation[0]))
        return observation, self._centimetres if terminated or truncated else 0.0, terminated, truncated, info


def sparse_half_cheetah(**options: Any) -> Env:
    return FinishLine(gymnasium.make("HalfCheetah-v5", **options), metres=15)


def sparse_swimmer(**options: Any) -> Env:
    return FinishLine(gymnasium.make("Swimmer-v5", **options), metres=3)


def lured_half_cheetah(**options: Any) -> Env:
    return FinishLine(gymnasium.make("HalfCheetah-v5", **options), metres=15, lure=0.2)


def leaping_half_cheetah(**options: Any) -> Env:
    return HighJump(gymnasium.make("HalfCheetah-v5", max_episode_steps=60, **options))
