"""PettingZoo's turn-based (AEC) envs, as one slot in which one agent acts at each step."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from erl.envs.base import Step, as_reward
from erl.envs.codec import Reading, TeamCodec
from erl.envs.goals import NEWS_KEYS
from erl.envs.numbers import Numbers
from erl.episode import Episode, Tally
from erl.specs import EnvSpec


class TurnTeam:
    """A step is one move. Its row shows what the agent whose turn it is sees, and the others read as absent."""

    slots = 1

    def __init__(self, env: Any, reading: Reading) -> None:
        self.env, self._keys = env, list(env.possible_agents)
        agents = (reading.agent(str(key), env.observation_space(key), env.action_space(key)) for key in self._keys)
        self.spec = EnvSpec(tuple(agents), "dict", turn_based=True)
        cycles = getattr(getattr(env, "unwrapped", env), "max_cycles", None)
        self.time_limit = cycles and cycles * len(self._keys)
        self._codec, self._numbers = TeamCodec(self.spec), Numbers()
        self.take_stats = self._numbers.take

    def set_time_limit(self, steps: int) -> None:
        with suppress(AttributeError):  # a property with no setter
            getattr(self.env, "unwrapped", self.env).max_cycles = -(-steps // len(self._keys))
        self.time_limit = steps

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._report({}, first=True)

    def recv(self) -> list[Step]:
        return self._news

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        env, mover = self.env, self.env.agent_selection
        env.step(self._codec.decode(actions[0], self._keys.index(mover)))
        self._numbers.add(info := env.infos.get(mover) or {})
        reward = np.array([as_reward(env.rewards.get(key, 0.0)) for key in self._keys])
        terminated = np.array([bool(env.terminations.get(key)) for key in self._keys])
        self._report({key: info[key] for key in NEWS_KEYS if key in info}, reward=reward, terminated=terminated)

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _report(self, info: Mapping[str, Any], **outcome: Any) -> None:
        env = self.env
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)  # the API's way for an agent to leave
        acting = np.array([bool(env.agents) and key == env.agent_selection for key in self._keys])
        seen = [env.observe(key) if moves else None for key, moves in zip(self._keys, acting, strict=True)]
        row = self._codec.encode(seen, [env.infos.get(key) for key in self._keys])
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
