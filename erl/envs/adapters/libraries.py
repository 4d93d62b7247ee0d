"""Other libraries' vector envs in Gymnasium's form: Isaac Lab's, ManiSkill's, Brax's, Stable-Baselines3's, EnvPool's.

They are read by duck typing, so none is a dependency.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from erl.envs.adapters.single import resetter
from erl.envs.codec.team import slot_of
from erl.envs.layers import layers
from erl.errors import ErlError, did_you_mean, require

ENVPOOL = "envpool:"


def as_vector_env(env: Any) -> Any:
    """Anything with `num_envs` and `single_action_space` is one. Any other env comes back as it is."""
    if isinstance(env, VectorEnv) or hasattr(env, "env_method") or is_pool(env):
        return env
    core = next((layer for layer in layers(env) if _is_batched(layer)), None)
    if core is None:
        return env
    if any(kind.__module__.startswith("mani_skill.") for kind in type(core).__mro__):
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        # Without it, slots are never reset. Tasks pay at every step, so an ending would punish success.
        return ManiSkillVectorEnv(env, ignore_terminations=True)
    return Batched(env, core)


def takes_num_envs(spec: EnvSpec) -> bool:
    """Whether a registered env makes its own slots, as ManiSkill's do."""
    return getattr(getattr(spec.entry_point, "func", None), "__module__", "").startswith("mani_skill.")


def _is_batched(layer: Any) -> bool:
    return all(hasattr(layer, name) for name in ("num_envs", "single_action_space", "single_observation_space"))


class Batched(VectorEnv[Any, Any, Any]):
    """Unless it declares another mode, it resets a slot within the step that ends its episode."""

    def __init__(self, env: Any, core: Any) -> None:
        """`core` is the layer of `env` that describes the slots."""
        self.env, self.num_envs = env, core.num_envs
        self.single_observation_space = core.single_observation_space
        self.single_action_space = core.single_action_space
        self.observation_space, self.action_space = core.observation_space, core.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} | dict(getattr(core, "metadata", {}))
        self.max_episode_steps = int(getattr(core, "max_episode_length", 0)) or None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options) if options else resetter(self.env)(seed)

    def step(self, actions: Any) -> Any:
        """Brax's four values have one `done`, and say in `truncation` which of those were time limits."""
        if len(result := self.env.step(actions)) == 5:
            return result
        observations, rewards, done, info = result
        truncation = info.get("truncation", done * 0)
        return observations, rewards, (done != 0) & (truncation == 0), truncation != 0, info

    def close(self, **kwargs: Any) -> None:
        getattr(self.env, "close", lambda: None)()


class BaselinesStepper:
    """A Stable-Baselines3 `VecEnv`. A copy whose episode ends is reset in the same step.

    It leaves its last observation in its info.
    """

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


def find_pool(name: str) -> Callable[..., VectorEnv[Any, Any, Any]]:
    known = require("envpool", "envpool").list_all_envs()
    task = name.removeprefix(ENVPOOL)
    if task not in known:
        hint = did_you_mean(task, known) or " envpool.list_all_envs() names those that it has."
        raise ErlError(f"EnvPool has no env {task}.{hint}")
    return partial(_make, task)


def _make(task: str, num_envs: int = 1, seed: int = 0, **options: Any) -> VectorEnv[Any, Any, Any]:
    envpool = require("envpool", "envpool")
    known = envpool.make_spec(task).config._fields
    for key in options.keys() - {*known, "render_mode"}:
        raise ErlError(f"env_kwargs.{key} is not a setting of EnvPool's {task}.{did_you_mean(key, known)}")
    return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **options)


def is_pool(env: Any) -> bool:
    return hasattr(type(env), "async_reset")


class PoolStepper:
    """A pool takes its seed only as it is made, and keeps its time limit in its config."""

    def __init__(self, pool: Any) -> None:
        if pool.config["max_num_players"] > 1:
            raise ErlError(
                "this EnvPool env is a game of several players, and erl trains only its envs of one. "
                "Use a PettingZoo parallel env for the game."
            )
        if pool.is_async:
            raise ErlError("this EnvPool steps only some of its envs at a time. Drop its batch_size.")
        self._pool = pool
        self.unwrapped = self
        self.metadata = pool.metadata
        self.max_episode_steps = pool.config["max_episode_steps"]
        self.single_observation_space = pool.single_observation_space
        self.single_action_space = pool.single_action_space
        self.step = pool.step

    def reset(self, seed: int) -> Any:
        return self._pool.reset()
