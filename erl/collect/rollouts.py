"""Spread a batch of jobs over a pool of collectors, and gather what they played in job order."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from erl.collect.acting import Actors
from erl.collect.collector import EnvFacts
from erl.envs.goals import Verdicts
from erl.envs.interface import Slots
from erl.play import Batch, Job, Played, Turn
from erl.workers.pool import Pool, Task


class Rollouts:
    def __init__(self, pool: Pool, open_aside: Callable[[], Pool], is_multiplied: bool = False) -> None:
        """`open_aside` gives one more collector, when it is first needed, so that no episode need be cut for another.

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

    def submit(self, batch: Batch) -> Callable[[], list[Played]]:
        """Start the jobs. The result waits for what one collector would have played of them."""
        if batch.env_values is None:
            batch = replace(batch, env_values=self.env_values())
        if batch.turn is not None:
            return self._submit_turn(batch, batch.turn)
        # Several parts for each worker even out episodes of different lengths; many slots do that themselves.
        parts = 1 if self.pool.size == 1 or self.facts.takes_turns else 4 * self.pool.size
        size = math.ceil(len(batch.jobs) / parts)
        around_stretches = {k + side for k, job in enumerate(batch.jobs) if job.stretch for side in (0, 1)}
        edges = sorted({*range(0, len(batch.jobs), size), *around_stretches, len(batch.jobs)})
        tasks = []
        for start, stop in pairwise(edges):
            task = self._pool_for(batch.jobs[start]).submit("play", replace(batch, jobs=batch.jobs[start:stop]))
            tasks.append((range(start, stop), task))
        return tasks[0][1].result if len(tasks) == 1 else partial(_in_job_order, batch, tasks)

    def play(self, batch: Batch) -> list[Played]:
        return self.submit(batch)()

    def _submit_turn(self, batch: Batch, turn: Turn) -> Callable[[], list[Played]]:
        """Each worker's slots go on with their own jobs, and get an equal part of the steps."""
        assert batch.spare is not None
        workers, tasks = self.pool.addresses, []
        for worker in range(workers):
            places = [k for k, ticket in enumerate(turn.tickets) if ticket % workers == worker]
            own_turn = turn._replace(tickets=[turn.tickets[k] for k in places], steps=math.ceil(turn.steps / workers))
            spare = replace(batch.spare, seed=(batch.spare.seed + worker * self.facts.slots) % 2**31)
            limit = (batch.limit + workers - 1 - worker) // workers if batch.limit < math.inf else math.inf
            if limit:
                own = replace(batch, jobs=[batch.jobs[k] for k in places], spare=spare, limit=limit, turn=own_turn)
                tasks.append((places, self.pool.submit("play", own, to=worker)))

        def result() -> list[Played]:
            if workers == 1:
                return tasks[0][1].result()
            return [played.renumbered(places) for places, task in tasks for played in task.result()]

        return result

    def play_by(self, make_actors: Callable[[Slots], Actors], batch: Batch) -> list[Played]:
        """As `Collector.play_by`, where tests are played."""
        return self._pool_for(batch.jobs[0]).submit("play_by", make_actors, batch).result()

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """As `Collector.judge`, on any one collector."""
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


def _in_job_order(batch: Batch, tasks: list[tuple[range, Task]]) -> list[Played]:
    """What the workers have played beyond the batch's bounds is dropped, and so is all after a job that was cut."""
    kept, steps, is_over = list[Played](), 0, False
    for places, task in tasks:
        for played in [] if is_over else task.result():
            job = batch.jobs[places[played.job]]
            if steps >= batch.limit or (steps >= batch.enough and not job.stretch):
                break
            kept.append(played.renumbered(places).cut(int(min(batch.limit - steps, played.steps))))
            steps += kept[-1].steps
        is_late = not is_over and (kept[-1].job != places[-1] or not all(own.is_over for own in kept[-1].results))
        is_over = is_over or is_late or steps >= min(batch.limit, batch.enough)
        task.cancel()
    return kept
