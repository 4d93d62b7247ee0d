"""EnvPool's envs, named `envpool:Id`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from erl.errors import ErlError, did_you_mean, require

PREFIX = "envpool:"


def find_pool(name: str) -> Callable[..., VectorEnv[Any, Any, Any]]:
    known = require("envpool", "envpool").list_all_envs()
    task = name.removeprefix(PREFIX)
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
