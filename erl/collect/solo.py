"""The fast path: one agent in one Gymnasium env, with a compiled actor.

The simulator evicts Python from the CPU's caches at every step, so each call saved here is worth about a hundredth of
a MuJoCo step. `Fleet` is the general form, and a test holds the two together.
"""

import time
from typing import Any

import numpy as np

from erl.collect.acting import CompiledNetworks
from erl.collect.cap import Cap
from erl.collect.faults import describe_fault, reward_flaw
from erl.collect.noise import BLOCK, Noise, NoiseTables
from erl.envs.adapters.mujoco import instabilities
from erl.envs.adapters.single import Single, five_values
from erl.envs.interface import LARGEST_REWARD, Flaw
from erl.envs.news import as_reward, behavior_in, success_in
from erl.play import Batch, Job, Played, Result, Segment
from erl.seeds import seed_globally

_FLOAT32 = np.dtype(np.float32)


class Solo:
    def __init__(self, env: Single, actors: CompiledNetworks, noise: NoiseTables, cap: Cap) -> None:
        self._env, self._actors, self._noise, self._cap = env, actors, noise, cap
        self._plain = None if env.spec.mask else env.codec.observations[0].plain
        self._allowed = np.ones(env.spec.action, bool)
        self.seed = 0
        self.age = -1
        """Those of the episode in progress. Its age is -1 in its reset."""
        self._steps_before = 0

    @property
    def progress(self) -> int:
        return self._steps_before + self.age

    def play(self, batch: Batch) -> list[Played]:
        played, steps = list[Played](), 0
        for index, job in enumerate(batch.jobs):
            played.append(self._play(index, job, batch.limit - steps, batch.deadline, goes_on=False))
            steps += played[-1].steps
            if steps >= min(batch.limit, batch.enough) or time.time() > batch.deadline:
                break
        return played

    def play_part(self, job: Job, steps: int, deadline: float, goes_on: bool) -> Played:
        """As `Fleet.play_part`."""
        played = self._play(0, job, steps, deadline, goes_on)
        return played if played.results[0].is_over else played._replace(results=())

    def _begin(self, seed: int) -> None:
        self._steps_before += self.age + 2
        self.seed, self.age = seed, -1
        self._latest = self._env.reset_env(seed)
        self.age, self._simulator_steps, self._earned = 0, 0, 0.0
        self._behavior: np.ndarray | None = None
        self._success: bool | None = None
        instabilities.clear()

    def _play(self, index: int, job: Job, limit: float, deadline: float, goes_on: bool) -> Played:
        seed_globally(job.seed)
        if not goes_on:
            self._begin(job.seed)
        env, plain, mask, clock = self._env, self._plain, self._allowed, time.time
        step, decode, repeats = env.inner.step, env.codec.actions[0].decode, self._cap.repeat > 1
        act, noise = self._actors.bind(job.players), Noise(self._noise, [job])
        vectors, masks, rewards, blocks = list[np.ndarray](), list[np.ndarray](), list[float](), list[np.ndarray]()
        (observation, info), first = self._latest, self.age
        last = int(min(self._cap.steps - first, limit))
        reward: Any = 0.0
        terminated = truncated = False
        problem = None
        for t in range(last + 1):
            if type(observation) is np.ndarray and observation.shape == plain:
                vector = observation.astype(_FLOAT32)
            else:
                (vector, _, given), _ = env.encode(observation, info, terminated)
                mask = given if len(given) else mask
                masks.append(given)
            reward = float(reward) if isinstance(reward, float) else as_reward(reward)
            self.age, row = first + t, t % BLOCK
            if not row:
                block = noise.block()
                blocks.append(actions := np.empty_like(block))
            if instabilities or not (
                -LARGEST_REWARD < reward < LARGEST_REWARD and act(t, vector, mask, block, actions)
            ):
                problem = self._problem(vector, reward)
                break
            vectors.append(vector)
            rewards.append(reward)
            if info and t:
                self._read(info)
            if terminated or truncated or t == last or (t and clock() > deadline):
                break
            outcome = self._hold(actions[row]) if repeats else step(decode(actions[row]))
            observation, reward, terminated, truncated, info = (
                outcome if type(outcome) is tuple and len(outcome) == 5 else five_values(outcome)
            )
        self._latest = observation, info
        instabilities.clear()
        segment = self._segment(vectors, masks, blocks, rewards, bool(terminated) and problem is None)
        result = self._result(index, segment, problem, is_done=bool(terminated or truncated))
        return Played(index, len(segment) + (problem is not None), segment, (result,), env.numbers.take())

    def _read(self, info: Any) -> None:
        self._env.numbers.add(info)
        if "behavior" in info:
            self._behavior = behavior_in(info)
        if "is_success" in info or "success" in info:  # here, to spare most envs a call
            self._success = success_in(info, self._success)

    def _hold(self, action: np.ndarray) -> tuple[Any, float, Any, Any, Any]:
        """Several of the simulator's steps as one, or fewer if one ends the episode or breaks it."""
        env, total = self._env, 0.0
        for steps_left in reversed(range(self._cap.repeat)):
            outcome = env.inner.step(env.codec.actions[0].decode(action))
            observation, reward, terminated, truncated, info = five_values(outcome)
            total += as_reward(reward)
            self._simulator_steps += 1
            truncated = truncated or self._simulator_steps == self._cap.simulator_limit
            if not steps_left or terminated or truncated or instabilities or not abs(total) < LARGEST_REWARD:
                break
            if not np.isfinite(env.encode(observation, info, False)[0].vector).all():
                break
            if info:
                self._read(info)
        return observation, total, terminated, truncated, info

    def _problem(self, vector: np.ndarray, reward: float) -> str:
        if not np.isfinite(vector).all():
            return self._env.codec.flaw(vector)
        return Flaw.INSTABILITY.describe() if instabilities else reward_flaw(reward)

    def _segment(
        self, vectors: list[Any], masks: list[Any], blocks: list[Any], rewards: list[float], terminated: bool
    ) -> Segment:
        spec = self._env.spec
        vector = np.concatenate(vectors or [np.zeros(spec.vector, np.float32)]).reshape(-1, spec.vector)
        steps = len(vector) - 1
        mask = np.array(masks[: steps + 1]) if spec.mask and vectors else np.ones((steps + 1, spec.mask), bool)
        action, ends = np.concatenate(blocks)[:steps], np.zeros((steps, 1), bool)
        self._env.codec.actions[0].settle(action)
        acting, ends[-1:] = ~ends, terminated
        reward = np.array(rewards[1:]).reshape(steps, 1)
        return Segment(vector, np.zeros((steps + 1, 0), np.uint8), mask, action, reward, acting, ends)

    def _result(self, index: int, segment: Segment, problem: str | None, is_done: bool) -> Result:
        self._earned += float(segment.reward.sum())
        is_capped = not is_done and problem is None and self.age >= self._cap.steps
        if is_capped:
            self._cap.note_cut()
        fault = problem and describe_fault(problem, self.age, self.seed)
        complete = problem is None and (is_done or is_capped)
        terminated_at = self.age if segment.terminated[-1:].any() else 0
        earned = np.array([self._earned])
        result = Result(index, max(1, self.age), earned, complete, terminated_at, fault)
        return result._replace(behavior=self._behavior, success=self._success) if result.is_over else result
