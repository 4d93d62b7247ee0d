"""From a turn's episodes to what is handed over: segments and results."""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from erl.collect.faults import describe_fault
from erl.collect.tape import SPARE, EpisodeSplitter, Totals
from erl.envs.arrays import Arrays
from erl.envs.interface import Row
from erl.play import Job, Played, Result, Segment
from erl.specs import EnvSpec


class Packer:
    def __init__(self, spec: EnvSpec, arrays: Arrays) -> None:
        self._arrays = arrays
        self._no_steps = _no_steps(spec)
        self._held: dict[int, list[Segment]] = {}
        """By slot, the parts of its unfinished episode."""

    @property
    def held_steps(self) -> int:
        return sum(len(part) for parts in self._held.values() for part in parts)

    def results(self, episodes: EpisodeSplitter, jobs: Sequence[Job], wanted: np.ndarray) -> dict[int, Result]:
        """By their numbers, of those `wanted` [E] episodes that are over."""
        totals, results = episodes.totals, {}
        over = np.flatnonzero(episodes.over & wanted)
        is_described = (~np.isnan(totals.behavior)).any(axis=1)
        columns = totals.job, totals.whole, totals.steps, totals.terminated_at, totals.success
        facts = zip(over.tolist(), *(column[over].tolist() for column in columns), strict=True)
        for number, job, is_whole, steps, terminated_at, success in facts:
            fault = None
            if number in episodes.faults:
                problem, step = episodes.faults[number]
                fault = describe_fault(problem, steps - int(episodes.played[number]) + step, jobs[job].seed)
            results[number] = Result(
                job=None if job == SPARE else job,
                steps=steps,
                earned=totals.earned[number],
                complete=is_whole and fault is None,
                terminated_at=terminated_at,
                fault=fault,
                behavior=totals.behavior[number] if is_described[number] else None,
                success=None if math.isnan(success) else bool(success),
            )
        return results

    def by_team(
        self, episodes: EpisodeSplitter, results: dict[int, Result], team: np.ndarray, wanted: np.ndarray
    ) -> list[Played]:
        """All that each `team` [E] did in the `wanted` [E] episodes. It goes under one of that team's jobs."""
        if not wanted.any():
            return []
        pieces = episodes.pieces(team, wanted)
        teams = int(team.max()) + 1
        edges = team[pieces.episode].searchsorted(np.arange(teams + 1)).tolist()
        steps = np.bincount(team, episodes.played * wanted, teams).astype(int).tolist()
        job_of = np.full(teams, SPARE)
        np.maximum.at(job_of, team, episodes.totals.job)
        ended: list[list[Result]] = [[] for _ in range(teams)]
        for number, result in results.items():
            if wanted[number]:
                ended[team[number]].append(result)
        played = []
        for k, job in enumerate(job_of.tolist()):
            if steps[k] or ended[k]:
                segment = pieces.segment(edges[k], edges[k + 1]) if edges[k + 1] > edges[k] else self._no_steps
                played.append(Played(None if job == SPARE else job, steps[k], segment, tuple(ended[k])))
        return played

    def whole_episodes(self, episodes: EpisodeSplitter, results: dict[int, Result], wanted: np.ndarray) -> list[Played]:
        """The `wanted` [E] episodes that are over, each as one segment on the host. The other wanted ones are held.

        What was held of an episode that is no longer wanted whole is handed over as far as it had come.
        """
        unwanted = [slot for slot in self._held if not wanted[episodes.brought[slot]]]
        played = [
            Played(None, len(part), part, ()) for part in (self._joined(self._held.pop(slot)) for slot in unwanted)
        ]
        if not wanted.any():
            return played
        pieces = episodes.pieces(np.zeros(len(wanted), int), wanted)
        pieces = pieces._replace(seen=Row(*map(self._arrays.get, pieces.seen)), action=self._arrays.get(pieces.action))
        held = {int(episodes.brought[slot]): parts for slot, parts in self._held.items()}
        numbers, starts, sizes = np.unique(pieces.episode, return_index=True, return_counts=True)
        for number, start, size in zip(numbers.tolist(), starts.tolist(), sizes.tolist(), strict=True):
            part = pieces.segment(start, start + size)
            held.setdefault(number, []).append(part if number in results else deepcopy(part))
        for number, result in results.items():
            if wanted[number]:
                played.append(Played(result.job, result.steps, self._joined(held.pop(number, [])), (result,)))
        self._held = {int(episodes.last.searchsorted(number)): parts for number, parts in held.items()}
        return played

    def release(self, totals: Totals) -> list[Played]:
        """The unfinished episodes as far as they have come. `totals` are the slots'."""
        held, self._held, played = self._held, {}, []
        for slot, parts in held.items():
            job, segment = None if totals.job[slot] == SPARE else int(totals.job[slot]), self._joined(parts)
            played.append(Played(job, len(segment), segment, (Result.of(segment, job, complete=False),)))
        return played

    def _joined(self, parts: list[Segment]) -> Segment:
        """A part starts with the observation that the one before ends with."""
        if len(parts) < 2:
            return parts[0] if parts else self._no_steps
        columns = list(zip(*(vars(part).values() for part in parts), strict=True))
        seen = (np.concatenate([*(rows[:-1] for rows in column), column[-1][-1:]]) for column in columns[:3])
        return Segment(*seen, *map(np.concatenate, columns[3:]))


def _no_steps(spec: EnvSpec) -> Segment:
    vector, pixels = np.zeros((1, spec.vector), np.float32), np.zeros((1, spec.pixels), spec.pixel_dtype)
    action, reward = np.zeros((0, spec.action), np.float32), np.zeros((0, len(spec.agents)))
    return Segment(vector, pixels, np.ones((1, spec.mask), bool), action, reward, reward != 0, reward != 0)
