"""A Stable-Baselines3 `VecEnv` in Gymnasium's form. It is read by duck typing, so that library is not a dependency."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from erl.envs.batch_codec import slot_of


class BaselinesStepper:
    """A copy whose episode ends is reset in the same step, and leaves its last observation in its info."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.unwrapped = self
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space

    def reset(self, seed: int) -> tuple[Any, list[dict[str, Any]]]:
        self._env.seed(seed)
        return self._env.reset(), self._reset_infos()

    def step(self, actions: Any) -> tuple[Any, Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        if isinstance(actions, Mapping | tuple):
            actions = [slot_of(actions, slot) for slot in range(self._env.num_envs)]
        observations, rewards, dones, infos = self._env.step(actions)
        infos, truncated = list(infos), np.zeros(len(dones), bool)
        for slot in np.flatnonzero(dones).tolist():
            last = infos[slot]
            truncated[slot] = last.get("TimeLimit.truncated", False)
            final = {"final_obs": last["terminal_observation"]} if "terminal_observation" in last else {}
            infos[slot] = self._reset_infos()[slot] | final | {"final_info": last}
        return observations, rewards, np.array(dones, bool) & ~truncated, truncated, infos

    def _reset_infos(self) -> list[dict[str, Any]]:
        return list(getattr(self._env.unwrapped, "reset_infos", None) or [{}] * self._env.num_envs)
