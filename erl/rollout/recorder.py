"""One episode in progress: choose each action and keep what happened."""

from typing import Any

import numpy as np

from erl.envs.base import Row, Step
from erl.envs.codec import TeamCodec
from erl.envs.goals import success_in
from erl.episode import Episode
from erl.rollout.actors import Act
from erl.rollout.noise import BLOCK, Noise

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
