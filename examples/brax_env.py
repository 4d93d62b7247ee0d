"""A Brax task as a vector env that stays on JAX's device.

python -m erl.run --env examples/brax_env.py:Brax --num-envs 4096 --config ppo-slots --set env_kwargs.task=ant
"""

import os
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes three quarters of the GPU

import jax
import jax.numpy as jnp
from brax import envs
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class Brax(VectorEnv[Any, Any, Any]):
    def __init__(self, num_envs: int = 64, task: str = "inverted_pendulum", episode_steps: int = 1000) -> None:
        self._env = envs.get_environment(task, backend="positional")
        self.num_envs, self.max_episode_steps = num_envs, episode_steps
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Box(-jnp.inf, jnp.inf, (self._env.observation_size,))
        self.single_action_space = spaces.Box(-1, 1, (self._env.action_size,))
        self._reset_all = jax.jit(jax.vmap(self._env.reset))
        self._step_all = jax.jit(jax.vmap(self._step_one))

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._starts = self._states = self._reset_all(jax.random.split(jax.random.key(seed or 0), self.num_envs))
        self.episode_length_buf = jnp.zeros(self.num_envs, int)
        return self._states.obs, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        results = self._step_all(self._states, self._starts, self.episode_length_buf, actions)
        self._states, self.episode_length_buf, outcome, truncated = results
        return self._states.obs, outcome.reward, outcome.done > 0, truncated, {"final_obs": outcome.obs}

    def _step_one(self, state: Any, start: Any, age: Any, action: Any) -> tuple[Any, Any, Any, Any]:
        """As in Brax's own training, a slot goes back to the state that it began with."""
        outcome = self._env.step(state, action)
        truncated = age + 1 >= self.max_episode_steps
        is_over = (outcome.done > 0) | truncated
        state = jax.tree.map(lambda first, latest: jnp.where(is_over, first, latest), start, outcome)
        return state, jnp.where(is_over, 0, age + 1), outcome, truncated
