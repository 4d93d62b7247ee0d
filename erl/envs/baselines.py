"""A Stable-Baselines3 `VecEnv` as many slots. It is read by duck typing, so that library is not a dependency."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from erl.envs.base import Step, as_reward
from erl.envs.codec import Reading
from erl.envs.vector import ManySlots


class BaselinesSlots(ManySlots):
    """A copy whose episode ends is reset in the same step, and leaves its last observation in its info."""

    def __init__(self, env: Any, reading: Reading) -> None:
        super().__init__(env, reading, env.observation_space, env.action_space)
        self._batch_space = batch_space(env.observation_space, self.slots)

    def reset(self, seed: int) -> None:
        self.env.seed(seed)
        observations = iterate(self._batch_space, self.env.reset())
        masks = self._masks()
        self._news = [self._start(i, observation, masks[i]) for i, observation in enumerate(observations)]

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        each = self._decode(actions)
        observations, rewards, dones, infos = self.env.step(
            each if isinstance(each[0], dict | tuple) else np.array(each)
        )
        masks = self._masks()
        self._news = []
        for i, observation in enumerate(iterate(self._batch_space, observations)):
            info, reward = infos[i], as_reward(rewards[i])
            if not dones[i]:
                self._news.append(Step(i, self._codec.encode_one(observation, masks[i] | info), info, reward=reward))
                continue
            # Without a last observation there is nothing to bootstrap from.
            truncated = info.get("TimeLimit.truncated") and "terminal_observation" in info
            row = self._codec.encode_one(info.get("terminal_observation", observation), info)
            self._news.append(Step(i, row, info, reward=reward, terminated=not truncated, done=True))
            self._news.append(self._start(i, observation, masks[i]))

    def _start(self, slot: int, observation: Any, mask: dict[str, Any]) -> Step:
        infos = getattr(self.env.unwrapped, "reset_infos", None)
        info = infos[slot] if infos else {}
        return Step(slot, self._codec.encode_one(observation, mask | info), {}, first=True)
