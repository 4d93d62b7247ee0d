"""Envs of several agents, as one slot: PettingZoo's parallel and turn-based APIs, and the old list per agent."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from erl.envs.adapters.single import OneSlot, five_values, reset_any
from erl.envs.codec.team import Reading
from erl.envs.goals import NEWS_KEYS
from erl.envs.interface import Step, as_reward
from erl.envs.layers import declared_limit
from erl.errors import ErlError
from erl.play import Episode, Tally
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


def _pettingzoo_spec(env: Any, reading: Reading, turn_based: bool = False) -> EnvSpec:
    agents = (reading.agent(str(key), env.observation_space(key), env.action_space(key)) for key in env.possible_agents)
    return EnvSpec(tuple(agents), "dict", turn_based=turn_based)


def _cycles(env: Any) -> int | None:
    """PettingZoo's time limit. In a cycle, each agent acts once."""
    return getattr(getattr(env, "unwrapped", env), "max_cycles", None)


def _set_cycles(env: Any, cycles: int) -> None:
    with suppress(AttributeError):  # a property with no setter
        getattr(env, "unwrapped", env).max_cycles = cycles


class ParallelTeam(OneSlot):
    """Any of `possible_agents` may leave or join during an episode."""

    def __init__(self, env: Any, reading: Reading) -> None:
        self._keys = list(env.possible_agents)
        super().__init__(env, _pettingzoo_spec(env, reading), _cycles(env))

    def set_time_limit(self, steps: int) -> None:
        _set_cycles(self.env, steps)
        self.time_limit = steps

    def reset(self, seed: int) -> None:
        observations, infos = reset_any(self.env, seed)
        self._report(observations, infos, np.ones(len(self._keys), bool), first=True)

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        each = {key: self.codec.decode(actions[0], i) for i, key in enumerate(self._keys) if self._acting[i]}
        observations, rewards, terminations, truncations, infos = five_values(self.env.step(each))
        reward = np.array([as_reward(rewards.get(key, 0.0)) for key in self._keys])
        for key, said in infos.items():
            self.numbers.add(said if key in self._keys else {key: said})
        # An agent that leaves without a last observation has nothing to bootstrap from.
        terminated = np.array([bool(terminations.get(key)) or key not in observations for key in self._keys])
        truncated = np.array([bool(truncations and truncations.get(key)) for key in self._keys])
        self._report(observations, infos, ~terminated & ~truncated, reward=reward, terminated=terminated)

    def _report(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], going_on: np.ndarray, **outcome: Any
    ) -> None:
        live = getattr(self.env, "agents", self._keys)
        self._acting = going_on & [key in live and key in observations for key in self._keys]
        own = [infos.get(key) or {} for key in self._keys]
        masked = _with_masks(own, self._mask_method if self._acting.any() else None, self._keys)
        row = self.codec.encode([observations.get(key) for key in self._keys], masked)
        # The first word on each counts: the team's, or else an agent's.
        info = {key: said[key] for said in reversed([infos, *own]) for key in NEWS_KEYS if key in said}
        self._news = [Step(0, row, info, self._acting, done=not self._acting.any(), **outcome)]


class ListTeam(OneSlot):
    """Spaces, observations and actions are lists. Rewards and done flags are lists too, or one for all."""

    def __init__(self, env: Any, reading: Reading) -> None:
        spaces = enumerate(zip(env.observation_space, env.action_space, strict=True))
        agents = tuple(reading.agent(f"agent_{i}", seen, acted) for i, (seen, acted) in spaces)
        super().__init__(env, EnvSpec(agents, "list"), declared_limit(env))
        self._count = len(agents)

    def reset(self, seed: int) -> None:
        self._acting = np.ones(self._count, bool)
        self._report(*reset_any(self.env, seed), first=True)

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        each = [self.codec.decode(actions[0], i) for i in range(self._count)]
        observations, rewards, terminated, truncated, info = five_values(self.env.step(each))
        reward = np.array([as_reward(value) for value in self._each(rewards, "rewards")])
        for said in info if isinstance(info, list | tuple) else [info]:
            self.numbers.add(said)
        terminated, truncated = (np.array(self._each(flags, "done flags"), bool) for flags in (terminated, truncated))
        self._acting = self._acting & ~terminated & ~truncated
        self._report(observations, info, reward=reward, terminated=terminated)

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
        row = self.codec.encode(self._each(observations, "observations"), masked)
        self._news = [Step(0, row, shared, self._acting, done=not self._acting.any(), **outcome)]


class TurnTeam(OneSlot):
    """A step is one move. Its row shows what the agent whose turn it is sees, and the others read as absent."""

    def __init__(self, env: Any, reading: Reading) -> None:
        self._keys, cycles = list(env.possible_agents), _cycles(env)
        super().__init__(env, _pettingzoo_spec(env, reading, turn_based=True), cycles and cycles * len(self._keys))

    def set_time_limit(self, steps: int) -> None:
        _set_cycles(self.env, -(-steps // len(self._keys)))
        self.time_limit = steps

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._report({}, first=True)

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        env, mover = self.env, self.env.agent_selection
        env.step(self.codec.decode(actions[0], self._keys.index(mover)))
        self.numbers.add(info := env.infos.get(mover) or {})
        reward = np.array([as_reward(env.rewards.get(key, 0.0)) for key in self._keys])
        terminated = np.array([bool(env.terminations.get(key)) for key in self._keys])
        self._report({key: info[key] for key in NEWS_KEYS if key in info}, reward=reward, terminated=terminated)

    def _report(self, info: Mapping[str, Any], **outcome: Any) -> None:
        env = self.env
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)  # the API's way for an agent to leave
        acting = np.array([bool(env.agents) and key == env.agent_selection for key in self._keys])
        seen = [env.observe(key) if moves else None for key, moves in zip(self._keys, acting, strict=True)]
        row = self.codec.encode(seen, [env.infos.get(key) for key in self._keys])
        self._news = [Step(0, row, info, acting, done=not acting.any(), **outcome)]


def turn_to_turn(game: Episode) -> Episode:
    """Each agent's own moves, one agent after another. A step runs to its next turn, and has the rewards in between.

    Nobody acts in the row between two agents. A last move that leads to no termination has nothing to bootstrap
    from, so it only shows where the move before it led.
    """
    rows: list[int] = []
    steps = np.zeros((len(game) + game.acting.shape[1], *game.acting.shape[1:]))
    reward, acting, terminated = steps, steps.astype(bool), steps.astype(bool)
    for agent, moves in enumerate(game.acting.T):
        if not len(turns := np.flatnonzero(moves)):
            continue
        has_terminated = game.terminated[turns[-1] :, agent].any()
        own = slice(len(rows), len(rows) + len(turns) - (not has_terminated))
        reward[own, agent] = np.add.reduceat(game.reward[:, agent], turns)[: own.stop - own.start]
        acting[own, agent] = True
        terminated[own.stop - 1, agent] = has_terminated
        rows += [*turns, *[turns[-1]] * int(has_terminated)]
    count = max(0, len(rows) - 1)
    seen = {name: getattr(game, name)[rows or [0]] for name in ("vector", "pixels", "mask")}
    return replace(
        game,
        **seen,
        action=game.action[rows[:count]] * acting[:count].any(axis=1, keepdims=True),
        reward=reward[:count],
        acting=acting[:count],
        terminated=terminated[:count],
        tally=Tally(game.steps, game.earned),
    )
