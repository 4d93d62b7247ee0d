"""Envs of several agents, as one slot: PettingZoo's parallel API, and the old style of a list per agent."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from erl.envs.base import Step, as_reward
from erl.envs.codec import Reading, TeamCodec
from erl.envs.goals import NEWS_KEYS
from erl.envs.layers import declared_limit, own_method, set_limit
from erl.envs.numbers import Numbers
from erl.envs.single import five_values, reset_any
from erl.errors import ErlError
from erl.specs import EnvSpec


def _with_masks(infos: list[Any], method: Callable[..., Any] | None, keys: Sequence[Any]) -> list[Any]:
    """Each agent's info, with its part of the team's `action_masks()` unless it holds a mask of its own."""
    if method is None:
        return infos
    try:
        masks = method()
        if not isinstance(masks, Mapping):
            masks = dict(zip(keys, masks, strict=True))
    except (TypeError, ValueError) as error:
        raise ErlError(
            f"the team's action_masks() can't be used ({error}). It should take no argument, and give a mask for each "
            "agent, in a dict or a list."
        ) from None
    given = [{key: value for key, value in (info or {}).items() if value is not None} for info in infos]
    return [{"action_mask": masks.get(key)} | info for key, info in zip(keys, given, strict=True)]


class ParallelTeam:
    """Any of `possible_agents` may leave or join during an episode."""

    slots = 1

    def __init__(self, env: Any, reading: Reading) -> None:
        self.env, self._keys = env, list(env.possible_agents)
        self.time_limit = getattr(getattr(env, "unwrapped", env), "max_cycles", None)
        agents = (reading.agent(str(key), env.observation_space(key), env.action_space(key)) for key in self._keys)
        self.spec = EnvSpec(tuple(agents), "dict")
        self._codec = TeamCodec(self.spec)
        self._mask_method = own_method(env, "action_masks") if self.spec.mask else None
        self._numbers = Numbers()
        self.take_stats = self._numbers.take

    def set_time_limit(self, steps: int) -> None:
        with suppress(AttributeError):  # a property with no setter
            getattr(self.env, "unwrapped", self.env).max_cycles = steps
        self.time_limit = steps

    def reset(self, seed: int) -> None:
        observations, infos = reset_any(self.env, seed)
        self._report(observations, infos, np.ones(len(self._keys), bool), first=True)

    def recv(self) -> list[Step]:
        return self._news

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        each = {key: self._codec.decode(actions[0], i) for i, key in enumerate(self._keys) if self._acting[i]}
        observations, rewards, terminations, truncations, infos = five_values(self.env.step(each))
        reward = np.array([as_reward(rewards.get(key, 0.0)) for key in self._keys])
        for key, said in infos.items():
            self._numbers.add(said if key in self._keys else {key: said})
        # An agent that leaves without a last observation has nothing to bootstrap from.
        terminated = np.array([bool(terminations.get(key)) or key not in observations for key in self._keys])
        truncated = np.array([bool(truncations and truncations.get(key)) for key in self._keys])
        self._report(observations, infos, ~terminated & ~truncated, reward=reward, terminated=terminated)

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _report(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], going_on: np.ndarray, **outcome: Any
    ) -> None:
        live = getattr(self.env, "agents", self._keys)
        self._acting = going_on & [key in live and key in observations for key in self._keys]
        own = [infos.get(key) or {} for key in self._keys]
        masked = _with_masks(own, self._mask_method if self._acting.any() else None, self._keys)
        row = self._codec.encode([observations.get(key) for key in self._keys], masked)
        # The first word on each counts: the team's, or else an agent's.
        info = {key: said[key] for said in reversed([infos, *own]) for key in NEWS_KEYS if key in said}
        self._news = [Step(0, row, info, self._acting, done=not self._acting.any(), **outcome)]


class ListTeam:
    """Spaces, observations and actions are lists. Rewards and done flags are lists too, or one for all."""

    slots = 1

    def __init__(self, env: Any, reading: Reading) -> None:
        self.env, self.time_limit = env, declared_limit(env)
        spaces = enumerate(zip(env.observation_space, env.action_space, strict=True))
        agents = tuple(reading.agent(f"agent_{i}", seen, done) for i, (seen, done) in spaces)
        self.spec = EnvSpec(agents, "list")
        self._codec, self._count = TeamCodec(self.spec), len(agents)
        self._mask_method = own_method(env, "action_masks") if self.spec.mask else None
        self._numbers = Numbers()
        self.take_stats = self._numbers.take

    def set_time_limit(self, steps: int) -> None:
        set_limit(self.env, steps)
        self.time_limit = steps

    def reset(self, seed: int) -> None:
        self._acting = np.ones(self._count, bool)
        self._report(*reset_any(self.env, seed), first=True)

    def recv(self) -> list[Step]:
        return self._news

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        each = [self._codec.decode(actions[0], i) for i in range(self._count)]
        observations, rewards, terminated, truncated, info = five_values(self.env.step(each))
        reward = np.array([as_reward(value) for value in self._each(rewards, "rewards")])
        for said in info if isinstance(info, list | tuple) else [info]:
            self._numbers.add(said)
        terminated, truncated = (np.array(self._each(flags, "done flags"), bool) for flags in (terminated, truncated))
        self._acting = self._acting & ~terminated & ~truncated
        self._report(observations, info, reward=reward, terminated=terminated)

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _each(self, value: Any, what: str) -> Sequence[Any]:
        if not isinstance(value, list | tuple) and not np.ndim(value):
            return [value] * self._count
        if len(value) != self._count:
            raise ErlError(f"the env gave {len(value)} {what} for {self._count} agents. It should give one for each.")
        return list(value)

    def _report(self, observations: Any, info: Any, **outcome: Any) -> None:
        shared = info if isinstance(info, Mapping) else {}
        own = [{"action_mask": mask} for mask in self._each(shared.get("action_mask"), "masks")]
        own = own if shared is info else list(self._each(info, "infos"))
        masked = _with_masks(own, self._mask_method if self._acting.any() else None, range(self._count))
        row = self._codec.encode(self._each(observations, "observations"), masked)
        self._news = [Step(0, row, shared, self._acting, done=not self._acting.any(), **outcome)]
