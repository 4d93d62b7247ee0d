"""Envs of several agents: PettingZoo's parallel and turn-based APIs, and the old list per agent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from erl.envs.adapters.copies import Adapter, Step
from erl.envs.adapters.single import five_values, resetter
from erl.envs.codec.reading import Reading
from erl.envs.news import NEWS_KEYS, as_reward
from erl.envs.numbers import Numbers
from erl.errors import ErlError
from erl.specs import EnvSpec


class Team(Adapter):
    keys: Sequence[Any]
    """What the env calls each agent, in the order of a row."""
    declared_keys: Sequence[Any]
    """The same, in the env's own order."""

    def with_masks(self, infos: list[Any]) -> list[Any]:
        """Each agent's info, with its part of the team's `action_masks()` unless it holds a mask of its own."""
        if self.mask_method is None:
            return infos
        try:
            masks = self.mask_method()
            if not isinstance(masks, Mapping):
                masks = dict(zip(self.declared_keys, masks, strict=True))
        except (TypeError, ValueError) as error:
            raise ErlError(
                f"the team's action_masks() can't be used ({error}). It should take no argument, and give a mask for "
                "each agent, in a dict or a list."
            ) from None
        given = [{key: value for key, value in (info or {}).items() if value is not None} for info in infos]
        return [{"action_mask": masks.get(key)} | info for key, info in zip(self.keys, given, strict=True)]


class PettingZooTeam(Team):
    """Its time limit is `max_cycles`. In a cycle, each agent acts once."""

    is_turn_based = False

    def __init__(self, env: Any, reading: Reading, numbers: Numbers) -> None:
        self.declared_keys = keys = list(env.possible_agents)
        agents = tuple(reading.agent(str(key), env.observation_space(key), env.action_space(key)) for key in keys)
        super().__init__(env, EnvSpec(agents, "dict", turn_based=self.is_turn_based), reading, numbers)
        by_name = {str(key): key for key in keys}
        self.keys = [by_name[agent.name] for agent in self.spec.agents]
        self._core = getattr(env, "unwrapped", env)
        self._cycle = len(keys) if self.is_turn_based else 1

    def time_limit(self) -> int | None:
        cycles = getattr(self._core, "max_cycles", None)
        return cycles and cycles * self._cycle

    def set_time_limit(self, steps: int) -> None:
        with suppress(AttributeError):  # a property with no setter
            self._core.max_cycles = -(-steps // self._cycle)


class ParallelTeam(PettingZooTeam):
    """Any of `possible_agents` may leave or join during an episode."""

    def __init__(self, env: Any, reading: Reading, numbers: Numbers) -> None:
        super().__init__(env, reading, numbers)
        self._reset = resetter(env)

    def reset(self, seed: int | None) -> Step:
        observations, infos = self._reset(seed)
        return self._report(observations, infos, going_on=[True] * len(self.keys))

    def step(self, action: np.ndarray) -> Step:
        keys = self.keys
        each = {key: self.codec.decode(action, i) for i, key in enumerate(keys) if self._acting[i]}
        observations, rewards, terminations, truncations, infos = five_values(self.env.step(each))
        for key, said in infos.items():
            if key not in keys or said:
                self.numbers.add(said if key in keys else {key: said})
        reward = [as_reward(rewards.get(key, 0.0)) for key in keys]
        # An agent that leaves without a last observation has nothing to bootstrap from.
        terminated = [bool(terminations.get(key)) or key not in observations for key in keys]
        going_on = [
            not (ended or (truncations and truncations.get(key))) for key, ended in zip(keys, terminated, strict=True)
        ]
        return self._report(observations, infos, going_on, reward, terminated)

    def _report(self, observations: Any, infos: Any, going_on: list[bool], *outcome: Any) -> Step:
        keys, live = self.keys, getattr(self.env, "agents", self.keys)
        self._acting = [goes and key in live and key in observations for key, goes in zip(keys, going_on, strict=True)]
        own = [infos.get(key) or {} for key in keys]
        masked = self.with_masks(own) if any(self._acting) else own
        seen = self.codec.encode([observations.get(key) for key in keys], masked)
        # The first word on each counts: the team's, or else an agent's.
        news = {key: said[key] for said in reversed([infos, *own]) if said for key in NEWS_KEYS if key in said}
        return Step(*seen, news, self._acting, *outcome)


class TurnTeam(PettingZooTeam):
    """A step is one move. Its row shows what the agent whose turn it is sees, and the others read as absent."""

    is_turn_based = True

    def reset(self, seed: int | None) -> Step:
        self.env.reset(seed=seed)
        return self._report({})

    def step(self, action: np.ndarray) -> Step:
        env, mover = self.env, self._mover
        env.step(self.codec.decode(action, self.keys.index(mover)))
        if info := env.infos.get(mover) or {}:
            self.numbers.add(info)
        rewards, terminations = env.rewards, env.terminations
        reward = [as_reward(rewards.get(key, 0.0)) for key in self.keys]
        terminated = [bool(terminations.get(key)) for key in self.keys]
        return self._report({key: info[key] for key in NEWS_KEYS if key in info}, reward, terminated)

    def _report(self, news: Mapping[str, Any], *outcome: Any) -> Step:
        env = self.env
        while (has_agents := bool(env.agents)) and self._has_left(env.agent_selection):
            env.step(None)  # the API's way for an agent to leave
        self._mover = env.agent_selection
        acting = [has_agents and key == self._mover for key in self.keys]
        seen = [env.observe(key) if moves else None for key, moves in zip(self.keys, acting, strict=True)]
        infos = env.infos
        return Step(*self.codec.encode(seen, [infos.get(key) for key in self.keys]), news, acting, *outcome)

    def _has_left(self, key: Any) -> bool:
        return bool(self.env.terminations[key] or self.env.truncations[key])


class ListTeam(Team):
    """Spaces, observations and actions are lists. Rewards and done flags are lists too, or one for all."""

    def __init__(self, env: Any, reading: Reading, numbers: Numbers) -> None:
        spaces = enumerate(zip(env.observation_space, env.action_space, strict=True))
        agents = tuple(reading.agent(f"agent_{i}", seen, acted) for i, (seen, acted) in spaces)
        super().__init__(env, EnvSpec(agents, "list"), reading, numbers)
        self.keys = self.declared_keys = range(len(agents))
        self._reset = resetter(env)

    def reset(self, seed: int | None) -> Step:
        self._acting = np.ones(len(self.keys), bool)
        return self._report(*self._reset(seed))

    def step(self, action: np.ndarray) -> Step:
        each = [self.codec.decode(action, i) for i in self.keys]
        observations, rewards, terminated, truncated, info = five_values(self.env.step(each))
        reward = [as_reward(value) for value in self._each(rewards, "rewards")]
        for said in info if isinstance(info, list | tuple) else [info]:
            self.numbers.add(said)
        terminated, truncated = (np.array(self._each(flags, "done flags"), bool) for flags in (terminated, truncated))
        self._acting = self._acting & ~terminated & ~truncated
        return self._report(observations, info, reward, terminated.tolist())

    def _each(self, value: Any, what: str) -> Sequence[Any]:
        count = len(self.keys)
        if not isinstance(value, list | tuple) and not np.ndim(value):
            return [value] * count
        if len(value) != count:
            raise ErlError(f"the env gave {len(value)} {what} for {count} agents. It should give one for each.")
        return list(value)

    def _report(self, observations: Any, info: Any, *outcome: Any) -> Step:
        shared = info if isinstance(info, Mapping) else {}
        own = [{"action_mask": mask} for mask in self._each(shared.get("action_mask"), "masks")]
        own = own if shared is info else list(self._each(info, "infos"))
        masked = self.with_masks(own) if self._acting.any() else own
        seen = self.codec.encode(self._each(observations, "observations"), masked)
        return Step(*seen, shared, self._acting.tolist(), *outcome)
