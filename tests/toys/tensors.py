"""Vector envs whose arrays are not NumPy's."""

import torch
from gymnasium import spaces, vector


class TensorClock(vector.VectorEnv):
    """Each slot sees its step and its last action. Slot k's episodes last 3 + k % 4 steps, and odd ones terminate."""

    single_observation_space = spaces.Box(-9, 9, (2,))
    single_action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, num_envs=8, mode="SameStep", device="cpu"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": vector.AutoresetMode(mode)}
        self.mode, self.slot = mode, torch.arange(num_envs, device=device)
        self.state = torch.zeros(num_envs, 2, device=device)

    def reset(self, *, seed=None, options=None):
        self.state.masked_fill_(options["reset_mask"][:, None] if options else self.slot[:, None] >= 0, 0)
        return self.state, {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        was_over = self.state[:, 0] == 3 + self.slot % 4
        self.state[:, 0] += 1
        self.state[:, 1] = actions[:, 0]
        self.state.masked_fill_(was_over[:, None], 0)
        final, is_over, is_odd = self.state.clone(), self.state[:, 0] == 3 + self.slot % 4, self.slot % 2 == 1
        if self.mode == "SameStep":
            self.state.masked_fill_(is_over[:, None], 0)
        return self.state, -final[:, 1].abs(), is_over & is_odd, is_over & ~is_odd, {"final_obs": final}


class Capsule:
    """An array of some other library, which offers only DLPack."""

    def __init__(self, tensor):
        self.shape, self.dtype = tensor.shape, tensor.dtype
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class CapsuleClock(TensorClock):
    def reset(self, **options):
        return Capsule(super().reset(**options)[0]), {}

    def step(self, actions):
        *values, info = super().step(actions)
        return *map(Capsule, values), {"final_obs": Capsule(info["final_obs"])}
