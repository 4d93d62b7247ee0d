"""A Gymnasium env, or an old `gym` one, as one slot."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import Wrapper, wrappers

from erl.envs.codec.spaces import Description, describe
from erl.envs.codec.team import Reading, TeamCodec
from erl.envs.goals import NEWS_KEYS
from erl.envs.interface import Step, as_reward
from erl.envs.layers import declared_limit, own_method, set_limit
from erl.envs.numbers import NUMBERS, Numbers, is_name
from erl.errors import ErlError
from erl.specs import EnvSpec

_REPLACED = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
"""The runner does their jobs, so steps skip them where they are outermost."""


def reset_any(env: Any, seed: int | None, pairs: bool = False) -> tuple[Any, Any]:
    """Reset through the Gymnasium API or the old one. `pairs` says that an observation looks like (x, dict)."""
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "seed" not in str(error):
            raise
        if callable(getattr(env, "seed", None)):
            env.seed(seed)
        result = env.reset()

    def is_pair(value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)

    has_info = isinstance(result, tuple) and is_pair(result) and (not pairs or is_pair(result[0]))
    return result if has_info else (result, {})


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


class Conforming(Wrapper[Any, Any, Any, Any]):
    """An env that `SingleEnv` would take, in the exact form that Gymnasium's vector envs need."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_any(self.env, seed, _comes_in_pairs(describe(self.observation_space)))
        return observation, _news_in(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        return observation, as_reward(reward), bool(terminated), bool(truncated), _news_in(info)


def _news_in(info: Any) -> dict[str, Any]:
    """What erl reads. A vector env would fail on other keys whose values change their type or shape."""
    info = info or {}
    numbers = {key: float(value) for key, value in info.items() if isinstance(value, NUMBERS) and is_name(key)}
    return numbers | {key: info[key] for key in ("action_mask", *NEWS_KEYS) if key in info}


def _comes_in_pairs(observed: Description) -> bool:
    return observed["type"] == "Tuple" and [part["type"] for part in observed["spaces"][1:]] == ["Dict"]


class OneSlot:
    """An env that plays one episode at a time. Its `reset` and `send` leave their step in `_news`."""

    slots = 1
    _news: list[Step]

    def __init__(self, env: Any, spec: EnvSpec, time_limit: int | None) -> None:
        self.env, self.spec, self.time_limit = env, spec, time_limit
        self.codec = TeamCodec(spec)
        self.numbers = Numbers()
        self.take_stats = self.numbers.take
        self._mask_method = own_method(env, "action_masks") if spec.mask else None

    def set_time_limit(self, steps: int) -> None:
        set_limit(self.env, steps)
        self.time_limit = steps

    def recv(self) -> list[Step]:
        return self._news

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


class SingleEnv(OneSlot):
    def __init__(self, env: Any, reading: Reading) -> None:
        agent = reading.agent("agent", env.observation_space, env.action_space)
        super().__init__(env, EnvSpec((agent,)), declared_limit(env))
        self.inner = env
        while type(self.inner) in _REPLACED:
            self.inner = self.inner.env
        self.plain = None if self.spec.mask else self.codec.observations[0].plain
        """The shape of the observation, if a cast is all that it needs."""
        self._pairs = _comes_in_pairs(agent.observation_space)

    def reset(self, seed: int) -> None:
        observation, info = reset_any(self.env, seed, self._pairs)
        self._news = [Step(0, self.codec.encode_one(observation, self._with_mask(info)), info, first=True)]

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        result = self.inner.step(self.codec.actions[0].decode(actions[0]))
        observation, reward, terminated, truncated, info = five_values(result)
        self.numbers.add(info)
        ended = bool(terminated)
        row = self.codec.encode_one(observation, info if ended else self._with_mask(info))
        self._news = [Step(0, row, info, reward=as_reward(reward), terminated=ended, done=ended or bool(truncated))]

    def _with_mask(self, info: Any) -> Any:
        if self._mask_method is None:
            return info
        return {"action_mask": self._mask_method(), **(info or {})}
