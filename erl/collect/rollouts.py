"""Spread a batch of jobs over a pool of runners, and gather the episodes in job order."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from erl.collect.runner import EnvFacts
from erl.envs.goals import Verdicts
from erl.play import Batch, Episode, Job, Turn
from erl.workers import Pool


class Rollouts:
    def __init__(self, pool: Pool, open_aside: Callable[[], Pool], is_multiplied: bool = False) -> None:
        """`open_aside` gives one more runner, when it is first needed, so that no episode need be cut for another.

        It plays stretches; or, for an env whose copies we make (`is_multiplied`), tests.
        """
        self.pool = pool
        self.facts: EnvFacts = pool.submit("facts").result()
        if self.facts.takes_turns:
            self.facts = self.facts._replace(slots=self.facts.slots * pool.addresses)
        self.tests_aside = is_multiplied and self.facts.device == "cpu"  # a GPU's simulator may not open twice
        self._open_aside = open_aside
        self._aside: Pool | None = None
        self.env_values: Callable[[], dict[str, Any]] = dict

    def submit(self, batch: Batch) -> Callable[[], list[Episode]]:
        """Start the jobs. The result waits for their episodes, which hold at most `batch.limit` steps."""
        if batch.env_values is None:
            batch = replace(batch, env_values=self.env_values())
        if batch.turn is not None:
            return self._submit_turn(batch, batch.turn)
        # Several pieces for each worker even out episodes of different lengths; many slots do that themselves.
        pieces = 1 if self.pool.size == 1 or self.facts.takes_turns else 4 * self.pool.size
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

    def _submit_turn(self, batch: Batch, turn: Turn) -> Callable[[], list[Episode]]:
        """Each worker's slots go on with their own jobs, and get an equal part of the steps."""
        assert batch.spare is not None
        workers, tasks = self.pool.addresses, []
        for worker in range(workers):
            places = [k for k, ticket in enumerate(turn.tickets) if ticket % workers == worker]
            own_turn = turn._replace(tickets=[turn.tickets[k] for k in places], steps=math.ceil(turn.steps / workers))
            spare = replace(batch.spare, seed=(batch.spare.seed + worker * self.facts.slots) % 2**31)
            limit = (batch.limit + workers - 1 - worker) // workers
            if limit:
                own = Batch([batch.jobs[k] for k in places], spare, limit, batch.device, own_turn, batch.env_values)
                tasks.append((places, self.pool.submit("play", own, to=worker)))

        def result() -> list[Episode]:
            if workers == 1:
                return tasks[0][1].result()
            return [_renumbered(episode, places) for places, task in tasks for episode in task.result()]

        return result

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """As `Runner.judge`, on any one runner."""
        return self.pool.submit("judge", achieved, desired).result()

    def check_values(self, values: dict[str, Any]) -> None:
        self.pool.submit("check_values", values).result()

    def close(self) -> None:
        self.pool.close()
        if self._aside is not None:
            self._aside.close()

    def _pool_for(self, job: Job) -> Pool:
        if not (job.stretch or self.tests_aside):
            return self.pool
        self._aside = self._aside or self._open_aside()
        return self._aside


def _renumbered(episode: Episode, places: list[int]) -> Episode:
    ended = episode.ended and tuple(_renumbered(own, places) for own in episode.ended)
    return replace(episode, job=None if episode.job is None else places[episode.job], ended=ended)
