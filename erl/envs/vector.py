"""A Gymnasium `VectorEnv`, in any autoreset mode, as many slots."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from erl.envs.base import Step, as_reward
from erl.envs.codec import Reading, TeamCodec
from erl.envs.goals import SUCCESS_KEYS
from erl.envs.layers import LIMIT, Copies, own_method
from erl.envs.spaces import stack
from erl.specs import EnvSpec


def _own(infos: Mapping[str, Any], i: int) -> dict[str, Any]:
    """Slot i's share of the entries that we read."""
    keys = [key for key in ("action_mask", "behavior", *SUCCESS_KEYS) if key in infos]
    return {key: infos[key][i] for key in keys if f"_{key}" not in infos or infos[f"_{key}"][i]}


class ManySlots:
    """What Gymnasium's vector envs and Stable-Baselines3's have in common."""

    _news: list[Step]

    def __init__(self, env: Any, reading: Reading, observation_space: Any, action_space: Any) -> None:
        self.env, self.slots = env, env.num_envs
        self.spec = EnvSpec((reading.agent("agent", observation_space, action_space),))
        self._codec = TeamCodec(self.spec)
        self._idle = np.zeros(self.spec.action, np.float32)
        self._copies = Copies(env)
        self.time_limit: int | None = (
            self._copies.limit()
            or getattr(env.unwrapped, "max_episode_steps", None)
            or getattr(getattr(env.unwrapped, "spec", None), "max_episode_steps", None)
        )
        self._mask_method = own_method(env, "action_masks")
        if self._mask_method is None and self._copies.have("action_masks"):
            self._mask_method = lambda: self._copies.call("action_masks")

    def set_time_limit(self, steps: int) -> None:
        if self._copies.have(LIMIT):
            self._copies.call("set_wrapper_attr", LIMIT, steps)
        elif "max_episode_steps" in vars(self.env.unwrapped):
            self.env.unwrapped.max_episode_steps = steps
        self.time_limit = steps

    def recv(self) -> list[Step]:
        return self._news

    def close(self) -> None:
        self.env.close()

    def _decode(self, actions: Mapping[Hashable, np.ndarray]) -> list[Any]:
        return [self._codec.decode(actions.get(i, self._idle), 0) for i in range(self.slots)]

    def _masks(self) -> list[dict[str, Any]]:
        """For each slot, what `action_masks()` says now, as an info."""
        if self._mask_method is None or not self.spec.mask:
            return [{}] * self.slots
        return [{"action_mask": mask} for mask in self._mask_method()]


class VectorSlots(ManySlots):
    def __init__(self, env: VectorEnv[Any, Any, Any], reading: Reading) -> None:
        super().__init__(env, reading, env.single_observation_space, env.single_action_space)
        # Vector envs can share one metadata dict, so an instance's own attribute is the better witness.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._ended = np.zeros(self.slots, bool)

    def reset(self, seed: int) -> None:
        self._ended[:] = False
        observations, infos = self.env.reset(seed=seed)
        self._news = self._starts(observations, infos, self._masks(), ~self._ended)

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        batch = stack(self.env.single_action_space, self._decode(actions))
        observations, rewards, terminated, truncated, infos = self.env.step(batch)
        done = np.logical_or(terminated, truncated)
        masks = self._masks()
        self._news = []
        for i, observation in enumerate(iterate(self.env.observation_space, observations)):
            if self._ended[i]:
                continue
            info = masks[i] | _own(infos, i)
            if done[i] and self._mode is AutoresetMode.SAME_STEP:
                observation, info = infos["final_obs"][i], _own(infos.get("final_info", {}), i)
            row = self._codec.encode_one(observation, info)
            self._news.append(
                Step(i, row, info, True, False, as_reward(rewards[i]), bool(terminated[i]), bool(done[i]))
            )
        if self._mode is AutoresetMode.NEXT_STEP:  # the step after an episode's end was a reset
            self._news += self._starts(observations, infos, masks, self._ended)
            self._ended = done
        elif done.any():
            if self._mode is AutoresetMode.DISABLED:
                observations, infos = self.env.reset(options={"reset_mask": done})
                masks = self._masks()
            self._news += self._starts(observations, infos, masks, done)

    def _starts(
        self, observations: Any, infos: Mapping[str, Any], masks: list[dict[str, Any]], which: np.ndarray
    ) -> list[Step]:
        return [
            Step(i, self._codec.encode_one(observation, masks[i] | _own(infos, i)), {}, first=True)
            for i, observation in enumerate(iterate(self.env.observation_space, observations))
            if which[i]
        ]
