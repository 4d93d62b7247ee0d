"""Envs of several agents: PettingZoo's parallel and turn-based APIs, and the old list per agent."""

import math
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


def _unusable_masks(error: Exception) -> ErlError:
    return ErlError(
        f"the team's action_masks() can't be used ({error}). It should take no argument, and give a mask for "
        "each agent, in a dict or a list."
    )


class Team(Adapter):
    keys: Sequence[Any]
    """What the env calls each agent, in the order of a row."""
    declared_keys: Sequence[Any]
    """The same, in the env's own order."""

    def masks(self) -> Any:
        """Those of the env's `action_masks()`."""
        assert self.mask_method is not None
        try:
            return self.mask_method()
        except TypeError as error:
            raise _unusable_masks(error) from None

    def with_masks(self, infos: list[Any]) -> list[Any]:
        """Each agent's info, with its part of the team's `action_masks()` unless it holds a mask of its own."""
        if self.mask_method is None:
            return infos
        masks = self.masks()
        try:
            masks = masks if isinstance(masks, Mapping) else dict(zip(self.declared_keys, masks, strict=True))
        except (TypeError, ValueError) as error:
            raise _unusable_masks(error) from None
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
        own = self.infos = [infos.get(key) or {} for key in keys]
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
        self._unpaid, self._since_move, self._in_all = ([0.0] * len(self.keys) for _ in range(3))
        return self._report({}, *self._next_turn())

    def step(self, action: np.ndarray) -> Step:
        env, mover = self.env, self._mover
        env.step(self.codec.decode(action, mover))
        if info := env.infos.get(self.keys[mover]) or {}:
            self.numbers.add(info)
        rewards, terminations = env.rewards, env.terminations
        for i, key in enumerate(self.keys):
            if paid := as_reward(rewards.get(key, 0.0)):
                for sums in self._unpaid, self._since_move, self._in_all:
                    sums[i] += paid
        terminated = [bool(terminations.get(key)) for key in self.keys]
        news, turn = {key: info[key] for key in NEWS_KEYS if key in info}, self._next_turn()
        reward, self._unpaid = self._unpaid, [0.0] * len(self.keys)
        return self._report(news, *turn, reward, terminated)

    def _next_turn(self) -> tuple[Any, Any]:
        """What the next mover sees, and its info. Both are None once the game is over."""
        env = self.env
        while env.agents:
            key = env.agent_selection
            self._mover = self.keys.index(key)
            _, reward, terminated, truncated, info = env.last(observe=False)
            self._note_last_reward(as_reward(reward))
            if not (terminated or truncated):
                return env.observe(key), self._with_mask(key, info)
            env.step(None)  # the API's way for an agent to leave
        self._mover = -1
        return None, None

    def _note_last_reward(self, reward: float) -> None:
        """`last` may pay what `rewards` never held. Other envs leave it at 0, or never set it back."""
        mover = self._mover
        since_move, self._since_move[mover] = self._since_move[mover], 0.0
        if reward and not any(math.isclose(reward, known, rel_tol=1e-5) for known in (since_move, self._in_all[mover])):
            self._unpaid[mover] += reward - since_move

    def _with_mask(self, key: Any, info: Any) -> Any:
        """`action_masks()` may give the mover's mask alone, or one for each agent."""
        if self.mask_method is None or (info or {}).get("action_mask") is not None:
            return info
        masks, options = self.masks(), sum(self.spec.agents[self._mover].branches)
        if isinstance(masks, Mapping):
            return {**(info or {}), "action_mask": masks.get(key, masks)}
        is_for_each = len(masks) == len(self.keys) and np.size(masks[self.declared_keys.index(key)]) == options > 1
        return {**(info or {}), "action_mask": masks[self.declared_keys.index(key)] if is_for_each else masks}

    def _report(self, news: Mapping[str, Any], seen: Any, info: Any, *outcome: Any) -> Step:
        acting = [i == self._mover for i in range(len(self.keys))]
        each = [seen if moves else None for moves in acting]
        self.infos = [info] * len(acting)
        return Step(*self.codec.encode(each, self.infos), news, acting, *outcome)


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
        self.infos = [shared] * len(own) if shared is info else own
        masked = self.with_masks(own) if self._acting.any() else own
        seen = self.codec.encode(self._each(observations, "observations"), masked)
        return Step(*seen, shared, self._acting.tolist(), *outcome)
