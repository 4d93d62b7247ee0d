"""Spread a batch of jobs over a pool of runners, and gather the episodes in job order."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from erl.episode import Episode
from erl.rollout.runner import Batch, EnvFacts
from erl.workers import Pool


class Rollouts:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.facts: EnvFacts = pool.submit("facts").result()

    def submit(self, batch: Batch) -> Callable[[], list[Episode]]:
        """Start the jobs. The result waits for their episodes, which hold at most `batch.limit` steps."""
        slots, workers = self.facts.slots, self.pool.size
        # Several pieces for each worker even out episodes of different lengths; many slots do that themselves.
        pieces = 1 if workers == 1 else workers * (4 if slots == 1 else 1)
        size = math.ceil(len(batch.jobs) / pieces)
        starts = range(0, len(batch.jobs), size)
        tasks = [self.pool.submit("play", replace(batch, jobs=batch.jobs[i : i + size])) for i in starts]

        def result() -> list[Episode]:
            episodes, left = [], batch.limit
            for start, task in zip(starts, tasks, strict=True):
                for episode in [] if left <= 0 else task.result():
                    if left > 0:
                        episode = episode if episode.job is None else replace(episode, job=start + episode.job)
                        episodes.append(episode.cut(int(min(left, episode.steps))))
                        left -= episodes[-1].steps
                task.cancel()
            return episodes

        return result

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Runner.judge`, on any one runner."""
        return self.pool.submit("judge", achieved, desired).result()

    def close(self) -> None:
        self.pool.close()
