"""A Gymnasium env, or an old `gym` one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import wrappers

from erl.envs.adapters.copies import Adapter, Step
from erl.envs.codec.reading import Reading
from erl.envs.layers import layers
from erl.envs.news import as_reward
from erl.envs.numbers import Numbers
from erl.errors import ErlError
from erl.specs import EnvSpec

BOOKKEEPING = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
"""erl does their jobs, so steps skip them where they are outermost."""


def resetter(env: Any, pairs: bool = False) -> Callable[[int | None], tuple[Any, Any]]:
    """From a seed to the first observation and its info, in either API. `pairs`: an observation is (x, dict)."""
    takes_seed = _takes_seed(env)

    def reset(seed: int | None) -> tuple[Any, Any]:
        if not takes_seed and seed is not None and callable(getattr(env, "seed", None)):
            env.seed(seed)
        result = env.reset(seed=seed) if takes_seed else env.reset()
        has_info = isinstance(result, tuple) and _is_pair(result) and (not pairs or _is_pair(result[0]))
        return result if has_info else (result, {})

    return reset


def _takes_seed(env: Any) -> bool:
    """A wrapper that passes its keywords on leaves the answer to what it holds."""
    for layer in layers(env):
        parameters = inspect.signature(layer.reset).parameters if hasattr(layer, "reset") else {}
        if "seed" in parameters or not any(own.kind is own.VAR_KEYWORD for own in parameters.values()):
            return "seed" in parameters
    return True


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)


def five_values(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    """A step's result in either API, as observation, reward, terminated, truncated, info."""
    if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
        raise ErlError(
            f"the env's step returned {result!r:.60}. It should return (observation, reward, terminated, "
            "truncated, info)."
        )
    if len(result) == 5:
        return result  # type: ignore[return-value]
    observation, reward, done, info = result
    truncated = isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
    return observation, reward, False if truncated else done, truncated, info


class Single(Adapter):
    def __init__(self, env: Any, reading: Reading, numbers: Numbers) -> None:
        agent = reading.agent("agent", env.observation_space, env.action_space)
        super().__init__(env, EnvSpec((agent,)), reading, numbers)
        self.inner = env
        while type(self.inner) in BOOKKEEPING:
            self.inner = self.inner.env
        observed = agent.observation_space
        pairs = observed["type"] == "Tuple" and [part["type"] for part in observed["spaces"][1:]] == ["Dict"]
        self.reset_env = resetter(env, pairs)

    def reset(self, seed: int | None) -> Step:
        observation, info = self.reset_env(seed)
        return Step(*self.encode(observation, info, has_terminated=False), info, (True,))

    def step(self, action: np.ndarray) -> Step:
        result = self.inner.step(self.codec.actions[0].decode(action))
        observation, reward, terminated, truncated, info = five_values(result)
        if info:
            self.numbers.add(info)
        row, has_flawed_image = self.encode(observation, info, bool(terminated))
        goes_on = not (terminated or truncated)
        return Step(row, has_flawed_image, info, (goes_on,), (as_reward(reward),), (bool(terminated),))

    def encode(self, observation: Any, info: Any, has_terminated: bool) -> tuple[Any, Any]:
        """As `Codec.encode`, with the mask of the env's `action_masks()` unless it has given another."""
        if observation is None:
            raise ErlError("the observation is None, not numbers. Make it agree with observation_space.")
        if self.mask_method is not None and not has_terminated:
            info = {"action_mask": self.mask_method(), **(info or {})}
        return self.codec.encode((observation,), (info,))
