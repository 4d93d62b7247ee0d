"""The common case in a loop of its own: one agent, one Gymnasium env, a flat observation and a compiled actor.

The simulator evicts Python from the CPU's caches at every step, so each call saved here is worth about a hundredth
of a MuJoCo step. `Runner` and `Recorder` are the general form, and a test holds the two together.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from erl.envs.base import NO_MASK, as_reward
from erl.envs.goals import success_in
from erl.envs.single import SingleEnv, five_values, reset_any
from erl.episode import Episode
from erl.rollout.noise import BLOCK, Noise
from erl.rollout.recorder import LARGEST_REWARD, describe_fault, reward_flaw


class Solo:
    def __init__(self, env: SingleEnv) -> None:
        self._env = env
        self.steps = -1
        """Of the episode in progress; -1 in its reset."""
        self.capped = False
        """Whether `limit` ended the last episode, and the env did not."""

    def play(self, act: Callable[..., bool], noise: Noise, job: int, seed: int, limit: int) -> Episode:
        """Up to `limit` steps. `act` is from `CompiledActors.bind`."""
        env, fault, behavior, self.steps = self._env, None, None, -1
        step, decode, plain, single = env.inner.step, env.codec.actions[0].decode, env.plain, np.dtype(np.float32)
        allowed, low, high = np.ones(env.spec.action, bool), -LARGEST_REWARD, LARGEST_REWARD
        vectors, rewards, blocks = list[np.ndarray](), list[float](), list[np.ndarray]()
        observation, info = reset_any(env.env, seed)
        reward: Any = 0.0
        success, note = None, env.numbers.infos.append
        terminated = truncated = False
        for t in range(limit + 1):
            if type(observation) is np.ndarray and observation.shape == plain:
                vector = observation.astype(single)
            else:
                vector = env.codec.encode_one(observation, info).vector
            reward = float(reward) if isinstance(reward, float) else as_reward(reward)
            self.steps, row = t, t % BLOCK
            if not row:
                block = noise.block()
                blocks.append(actions := np.empty_like(block))
            if not (low < reward < high and act(t, vector, allowed, block, actions)):
                fault = describe_fault(env.codec.flaw(vector) if low < reward < high else reward_flaw(reward), t, seed)
                break
            vectors.append(vector)
            rewards.append(reward)
            if info and t:
                note(dict(info))
            if info and "behavior" in info:
                behavior = np.array(info["behavior"], np.float64).reshape(-1)
            if info and ("is_success" in info or "success" in info):  # here, to spare most envs a call
                success = success_in(info, success)
            if terminated or truncated or t == limit:
                break
            result = step(decode(actions[row]))
            observation, reward, terminated, truncated, info = (
                result if type(result) is tuple and len(result) == 5 else five_values(result)
            )
        self.capped = not (terminated or truncated or fault)
        seen = np.concatenate(vectors or [np.zeros(plain or 0, single)]).reshape(-1, env.spec.vector)
        steps = len(seen) - 1
        action, ends = np.concatenate(blocks)[:steps], np.zeros((steps, 1), bool)
        env.codec.actions[0].settle(action)
        acting, ends[-1:] = ~ends, bool(terminated) and fault is None
        pixels, mask = np.zeros((steps + 1, 0), np.uint8), NO_MASK.reshape(steps + 1, 0)
        reward_column = np.array(rewards[1:]).reshape(steps, 1)
        arrays = seen, pixels, mask, action, reward_column, acting, ends
        return Episode(*arrays, job, fault is None, fault, behavior, success=success)
