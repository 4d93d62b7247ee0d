"""A Gymnasium `VectorEnv`, in any autoreset mode, as many slots."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from erl.envs.base import Step, as_reward
from erl.envs.codec import Bounds, TeamCodec, agent_spec
from erl.envs.spaces import describe, stack
from erl.specs import EnvSpec


def _own(infos: Mapping[str, Any], i: int) -> dict[str, Any]:
    """Slot i's share of the entries that we read."""
    keys = [key for key in ("action_mask", "behavior") if key in infos]
    return {key: infos[key][i] for key in keys if f"_{key}" not in infos or infos[f"_{key}"][i]}


class VectorSlots:
    def __init__(self, env: VectorEnv[Any, Any, Any], bounds: Bounds) -> None:
        self.env, self.slots = env, env.num_envs
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        spaces = describe(env.single_observation_space), describe(env.single_action_space)
        self.spec = EnvSpec((agent_spec("agent", *spaces, bounds),))
        self._codec = TeamCodec(self.spec)
        # Vector envs can share one metadata dict, so an instance's own attribute is the better witness.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._ended = np.zeros(self.slots, bool)
        self._idle = np.zeros(self.spec.action, np.float32)

    def reset(self, seed: int) -> None:
        self._ended[:] = False
        self._news = self._starts(*self.env.reset(seed=seed), ~self._ended)

    def recv(self) -> list[Step]:
        return self._news

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        space = self.env.single_action_space
        each = [self._codec.decode(actions.get(i, self._idle), 0) for i in range(self.slots)]
        batch = stack(space, each)
        observations, rewards, terminated, truncated, infos = self.env.step(batch)
        done, self._news = np.logical_or(terminated, truncated), []
        for i, observation in enumerate(iterate(self.env.observation_space, observations)):
            if self._ended[i]:
                continue
            info = _own(infos, i)
            if done[i] and self._mode is AutoresetMode.SAME_STEP:
                observation, info = infos["final_obs"][i], _own(infos.get("final_info", {}), i)
            row = self._codec.encode_one(observation, info)
            self._news.append(
                Step(i, row, info, True, False, as_reward(rewards[i]), bool(terminated[i]), bool(done[i]))
            )
        if self._mode is AutoresetMode.NEXT_STEP:  # the step after an episode's end was a reset
            self._news += self._starts(observations, infos, self._ended)
            self._ended = done
        elif done.any():
            if self._mode is AutoresetMode.DISABLED:
                observations, infos = self.env.reset(options={"reset_mask": done})
            self._news += self._starts(observations, infos, done)

    def close(self) -> None:
        self.env.close()

    def _starts(self, observations: Any, infos: Mapping[str, Any], which: np.ndarray) -> list[Step]:
        each = enumerate(iterate(self.env.observation_space, observations))
        return [Step(i, self._codec.encode_one(seen, _own(infos, i)), {}, first=True) for i, seen in each if which[i]]
