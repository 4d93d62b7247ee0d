"""From a turn's harvest to what is handed over: a bundle for each team, or whole episodes."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from erl.envs.arrays import Arrays
from erl.envs.base import Row
from erl.episode import Episode, Job, Tally
from erl.rollout.recorder import describe_fault
from erl.rollout.tape import SPARE, Harvest, Pieces
from erl.specs import EnvSpec

_OBSERVATIONS = "vector", "pixels", "mask"
_STEPS = "action", "reward", "acting", "terminated"
Columns = tuple[Any, Any, Any, Any, Any, Any, Any]
"""An `Episode`'s arrays."""


def _no_steps(spec: EnvSpec) -> Columns:
    agents = len(spec.agents)
    seen = np.zeros((1, spec.vector), np.float32), np.zeros((1, spec.pixels), np.uint8), np.ones((1, spec.mask), bool)
    flags = np.zeros((0, agents), bool)
    return *seen, np.zeros((0, spec.action), np.float32), np.zeros((0, agents)), flags, flags


def _columns(pieces: Pieces, start: int, stop: int) -> Columns:
    vector, pixels, mask = (part[start:stop] for part in pieces.seen)
    action, reward, acting, terminated = (part[start : stop - 1] for part in pieces[1:5])
    return vector, pixels, mask, action, reward, acting, terminated


class Packer:
    def __init__(self, spec: EnvSpec, arrays: Arrays) -> None:
        self._arrays = arrays
        self._no_steps = _no_steps(spec)
        self._held: dict[int, list[Columns]] = {}
        """By slot, the pieces of its unfinished episode."""

    @property
    def held_steps(self) -> int:
        return sum(len(piece[-1]) for pieces in self._held.values() for piece in pieces)

    def endings(self, harvest: Harvest, jobs: Sequence[Job], wanted: np.ndarray) -> dict[int, Episode]:
        """By their numbers, those `wanted` [E] episodes that are over, with no rows."""
        ledger, endings = harvest.ledger, {}
        over = np.flatnonzero(harvest.over & wanted)
        is_described = (~np.isnan(ledger.behavior)).any(axis=1)
        facts = over, *(column[over] for column in (ledger.job, ledger.whole, ledger.steps, ledger.success))
        for number, job, is_whole, steps, success in zip(*(column.tolist() for column in facts), strict=True):
            fault = None
            if number in harvest.faults:
                problem, step = harvest.faults[number]
                fault = describe_fault(problem, steps - int(harvest.played[number]) + step, jobs[job].seed)
            endings[number] = Episode(
                *self._no_steps,
                job=None if job == SPARE else job,
                complete=is_whole and fault is None,
                fault=fault,
                behavior=ledger.behavior[number] if is_described[number] else None,
                success=None if math.isnan(success) else bool(success),
                tally=Tally(steps, ledger.earned[number], bool(harvest.terminated[number])),
            )
        return endings

    def bundles(
        self, harvest: Harvest, endings: dict[int, Episode], team: np.ndarray, wanted: np.ndarray
    ) -> list[Episode]:
        """Of the episodes that are `wanted` [E], by their `team` [E]. A bundle goes under one of its team's jobs."""
        if not wanted.any():
            return []
        pieces = harvest.pieces(team, wanted)
        teams = int(team.max()) + 1
        edges = team[pieces.episode].searchsorted(np.arange(teams + 1)).tolist()
        played = np.bincount(team, harvest.played * wanted, teams).astype(int).tolist()
        job_of = np.full(teams, SPARE)
        np.maximum.at(job_of, team, harvest.ledger.job)
        ended: list[list[Episode]] = [[] for _ in range(teams)]
        for number, ending in endings.items():
            if wanted[number]:
                ended[team[number]].append(ending)
        bundles = []
        for k, job in enumerate(job_of.tolist()):
            if played[k] or ended[k]:
                columns = _columns(pieces, edges[k], edges[k + 1]) if edges[k + 1] > edges[k] else self._no_steps
                tally = Tally(played[k], np.zeros(pieces.reward.shape[1]))
                own = None if job == SPARE else job
                bundles.append(Episode(*columns, job=own, complete=False, tally=tally, ended=tuple(ended[k])))
        return bundles

    def wholes(self, harvest: Harvest, endings: dict[int, Episode], wanted: np.ndarray) -> list[Episode]:
        """The `wanted` [E] endings with all their rows, on the host. The pieces of the other wanted ones are held.

        What was held of an episode that is no longer wanted whole is handed over as far as it had come.
        """
        unwanted = [slot for slot in self._held if not wanted[harvest.brought[slot]]]
        released = [self._joined(self._held.pop(slot), Episode(*self._no_steps, complete=False)) for slot in unwanted]
        if not wanted.any():
            return released
        pieces = harvest.pieces(np.zeros(len(wanted), int), wanted)
        pieces = pieces._replace(seen=Row(*map(self._arrays.get, pieces.seen)), action=self._arrays.get(pieces.action))
        held = {int(harvest.brought[slot]): own for slot, own in self._held.items()}
        numbers, starts, sizes = np.unique(pieces.episode, return_index=True, return_counts=True)
        for number, start, size in zip(numbers.tolist(), starts.tolist(), sizes.tolist(), strict=True):
            held.setdefault(number, []).append(deepcopy(_columns(pieces, start, start + size)))
        episodes = [self._joined(held.pop(k, []), ending) for k, ending in endings.items() if wanted[k]]
        self._held = {int(harvest.last.searchsorted(number)): own for number, own in held.items()}
        return released + episodes

    def flush(self, job: np.ndarray) -> list[Episode]:
        """The unfinished episodes as far as they have come. job: [S]."""
        held, self._held = self._held, {}
        blank = Episode(*self._no_steps, complete=False)
        jobs = {slot: None if job[slot] == SPARE else int(job[slot]) for slot in held}
        return [self._joined(pieces, replace(blank, job=jobs[slot])) for slot, pieces in held.items()]

    def _joined(self, pieces: list[Columns], ending: Episode) -> Episode:
        """A piece starts with the observation that the one before ends with."""
        columns = list(zip(*pieces or [self._no_steps], strict=True))
        seen = [np.concatenate([*(part[:-1] for part in parts), parts[-1][-1:]]) for parts in columns[:3]]
        rows = dict(zip(_OBSERVATIONS + _STEPS, seen + [np.concatenate(parts) for parts in columns[3:]], strict=True))
        lacks_rows = ending.tally is not None and ending.tally.steps > len(rows["action"])
        return replace(ending, **rows, tally=ending.tally if ending.fault or lacks_rows else None)  # type: ignore[arg-type]
