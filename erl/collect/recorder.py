"""One episode in progress: choose each action and keep what happened."""

from collections.abc import Callable
from typing import Any

import numpy as np

from erl.collect.acting import Act
from erl.collect.noise import BLOCK, Noise
from erl.envs.adapters.single import SingleEnv, five_values, reset_any
from erl.envs.codec.team import TeamCodec
from erl.envs.goals import success_in
from erl.envs.interface import NO_MASK, Row, Step, as_reward
from erl.play import Episode

LARGEST_REWARD = 3e38  # of float32, in which rewards are stored


def reward_flaw(reward: float | np.ndarray) -> str:
    return f"the reward is {'NaN' if np.isnan(reward).any() else 'infinite'}"


def describe_fault(problem: str, step: int, seed: int) -> str:
    return f"{problem} at step {step} of the episode with seed {seed}"


class Recorder:
    def __init__(self, codec: TeamCodec, act: Act, noise: Noise, job: int | None, seed: int) -> None:
        self.job, self.seed, self.steps = job, seed, -1
        self.fault: str | None = None
        self._codec, self._act, self._noise = codec, act, noise
        self._rows: list[Row] = []
        self._outcomes: list[tuple[Any, Any, Any]] = []
        self._actions: list[np.ndarray] = []
        self._behavior: np.ndarray | None = None
        self._success: bool | None = None

    def observe(self, step: Step, last: bool) -> np.ndarray | None:
        """Keep a step, and return the action to take; None if it is the `last`, or has a fault."""
        row, reward = step.row, step.reward
        assert row is not None
        t = self.steps = self.steps + 1
        if not (abs(reward) if isinstance(reward, float) else np.abs(reward).max()) < LARGEST_REWARD:
            return self._fail(reward_flaw(reward))
        if t % BLOCK == 0:
            self._block = self._noise.block()
            self._actions.append(np.empty_like(self._block))
        if not self._act(t, row, self._block, self._actions[-1]):
            return self._fail(self._codec.flaw(row.vector))
        self._rows.append(row)
        self._outcomes.append((step.acting, reward, step.terminated))
        if step.info and "behavior" in step.info:
            self._behavior = np.array(step.info["behavior"], np.float64).reshape(-1)
        self._success = success_in(step.info, self._success)
        return None if last else self._actions[-1][t % BLOCK]

    def finish(self, complete: bool) -> Episode:
        spec, kept = self._codec.spec, self._outcomes
        blank = Row(np.zeros(spec.vector, np.float32), np.zeros(spec.pixels, np.uint8), np.ones(spec.mask, bool))
        rows = self._rows or [blank]
        vector, pixels, mask = (
            (np.concatenate(column) if len(empty) else empty).reshape(len(rows), len(empty))
            for column, empty in zip(zip(*rows, strict=True), blank, strict=True)
        )
        steps, agents = len(vector) - 1, len(spec.agents)
        acting = np.array([acting for acting, _, _ in kept[:-1]], bool).reshape(steps, agents)
        action = np.concatenate([*self._actions, np.zeros((0, spec.action), np.float32)])[:steps]
        self._codec.settle(action, acting)
        return Episode(
            vector,
            pixels,
            mask,
            action,
            np.array([reward for _, reward, _ in kept[1:]], np.float64).reshape(steps, agents),
            acting,
            np.array([terminated for _, _, terminated in kept[1:]], bool).reshape(steps, agents),
            job=self.job,
            complete=complete and self.fault is None,
            fault=self.fault,
            behavior=self._behavior,
            success=self._success,
        )

    def _fail(self, problem: str) -> Any:
        self.fault = describe_fault(problem, self.steps, self.seed)
        return None


class Solo:
    """The common case in a loop of its own: one agent, one Gymnasium env, a flat observation and a compiled actor.

    The simulator evicts Python from the CPU's caches at every step, so each call saved here is worth about a hundredth
    of a MuJoCo step. `Runner` and `Recorder` are the general form, and a test holds the two together.
    """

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
