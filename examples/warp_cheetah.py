"""HalfCheetah on MuJoCo Warp, as a vector env of tensors. It runs on a GPU if there is one, and else on the CPU.

pip install ".[warp]"
python -m erl.run --env examples/warp_cheetah.py:WarpCheetah --num-envs 1024
"""

from importlib.resources import files
from typing import Any

import mujoco
import mujoco_warp
import numpy as np
import torch
import warp
from gymnasium import spaces, vector

MODEL = files("gymnasium") / "envs/mujoco/assets/half_cheetah.xml"
FRAMES = 5  # of the physics, in each step


class WarpCheetah(vector.VectorEnv):
    """Every array stays on the device, and no step asks the device for a value."""

    max_episode_steps = 1000

    def __init__(self, num_envs: int = 1, device: str | None = None) -> None:
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": vector.AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (17,), np.float32)
        self.single_action_space = spaces.Box(-1, 1, (6,), np.float32)
        self.device = device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        self.generator = torch.Generator(self.device)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.int64, device=self.device)

        model = mujoco.MjModel.from_xml_path(str(MODEL))
        self.seconds = FRAMES * model.opt.timestep
        self.graph = None
        with warp.ScopedDevice(self.device):
            self.model = mujoco_warp.put_model(model)
            self.data = mujoco_warp.make_data(model, nworld=num_envs)
            if self.device != "cpu":  # all of a step's kernels in one launch
                self._simulate()
                with warp.ScopedCapture() as capture:
                    self._simulate()
                self.graph = capture.graph
        # These tensors share the simulator's memory.
        self.position, self.velocity, self.control = map(
            warp.to_torch, (self.data.qpos, self.data.qvel, self.data.ctrl)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[torch.Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self._restart(torch.ones_like(self.episode_length_buf, dtype=torch.bool))
        return self._observe(), {}

    def step(
        self, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, dict[str, Any]]:
        start = self.position[:, 0].clone()
        self.control.copy_(actions)
        if self.graph is None:
            with warp.ScopedDevice(self.device):
                self._simulate()
        else:  # on PyTorch's stream, so that neither has to wait for the other
            warp.capture_launch(self.graph, warp.stream_from_torch(torch.device(self.device)))
        reward = (self.position[:, 0] - start) / self.seconds - 0.1 * actions.square().sum(dim=1)
        self.episode_length_buf += 1
        truncated = self.episode_length_buf >= self.max_episode_steps
        final = self._observe()
        self._restart(truncated)
        return self._observe(), reward, torch.zeros_like(truncated), truncated, {"final_obs": final}

    def _simulate(self) -> None:
        for _ in range(FRAMES):
            mujoco_warp.step(self.model, self.data)

    def _observe(self) -> torch.Tensor:
        return torch.cat([self.position[:, 1:], self.velocity], dim=1)

    def _restart(self, which: torch.Tensor) -> None:
        position = torch.empty_like(self.position).uniform_(-0.1, 0.1, generator=self.generator)
        velocity = torch.empty_like(self.velocity).normal_(0, 0.1, generator=self.generator)
        self.position.copy_(torch.where(which[:, None], position, self.position))
        self.velocity.copy_(torch.where(which[:, None], velocity, self.velocity))
        self.episode_length_buf.masked_fill_(which, 0)
