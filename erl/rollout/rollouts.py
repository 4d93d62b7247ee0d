"""Spread a batch of jobs over a pool of runners, and gather the episodes in job order."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from erl.episode import Episode, Job
from erl.rollout.runner import Batch, EnvFacts
from erl.workers import Pool


class Rollouts:
    def __init__(self, pool: Pool, open_stretches: Callable[[], Pool]) -> None:
        """`open_stretches` gives a pool of one `StretchRunner`. It is called only if a job is a stretch."""
        self.pool = pool
        self.facts: EnvFacts = pool.submit("facts").result()
        self._open_stretches = open_stretches
        self._stretches: Pool | None = None

    def submit(self, batch: Batch) -> Callable[[], list[Episode]]:
        """Start the jobs. The result waits for their episodes, which hold at most `batch.limit` steps."""
        slots, workers = self.facts.slots, self.pool.size
        # Several pieces for each worker even out episodes of different lengths; many slots do that themselves.
        pieces = 1 if workers == 1 else workers * (4 if slots == 1 else 1)
        size = math.ceil(len(batch.jobs) / pieces)
        around_stretches = {k + side for k, job in enumerate(batch.jobs) if job.stretch for side in (0, 1)}
        edges = sorted({*range(0, len(batch.jobs), size), *around_stretches, len(batch.jobs)})
        starts, tasks = edges[:-1], []
        for start, stop in pairwise(edges):
            tasks.append(self._pool_for(batch.jobs[start]).submit("play", replace(batch, jobs=batch.jobs[start:stop])))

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
        if self._stretches is not None:
            self._stretches.close()

    def _pool_for(self, job: Job) -> Pool:
        if not job.stretch:
            return self.pool
        self._stretches = self._stretches or self._open_stretches()
        return self._stretches
