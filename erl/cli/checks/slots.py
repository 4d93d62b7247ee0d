"""A small simulator in PyTorch, which has thousands of slots on any device."""

from typing import Any

import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor


class Points(VectorEnv[Any, Any, Any]):
    """Steer each point to the origin."""

    max_episode_steps = 8

    def __init__(self, device: str, num_envs: int = 4096) -> None:
        self.num_envs, self._device = num_envs, device
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = Box(-2, 2, (2,)), Box(-1, 1, (2,))

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Tensor, dict[str, Any]]:
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int64, device=self._device)
        self._places = self._anywhere()
        return self._places, {}

    def step(self, actions: Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        reached = (self._places + 0.2 * actions).clamp(-2, 2)
        self.episode_length_buf = (self.episode_length_buf + 1) % self.max_episode_steps
        is_over = self.episode_length_buf == 0
        self._places = torch.where(is_over[:, None], self._anywhere(), reached)
        return self._places, -reached.norm(dim=1), torch.zeros_like(is_over), is_over, {"final_obs": reached}

    def _anywhere(self) -> Tensor:
        return 2 * torch.rand(self.num_envs, 2, device=self._device) - 1
