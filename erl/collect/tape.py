"""A turn of many slots: kept tick by tick as it is played, then sorted into episodes, and handed over."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from erl.collect.recorder import LARGEST_REWARD, describe_fault, reward_flaw
from erl.envs.arrays import Array, Arrays
from erl.envs.codec.team import TeamCodec
from erl.envs.interface import Row, Tick
from erl.play import Episode, Job, Tally
from erl.specs import EnvSpec

SPARE = -1

_OBSERVATIONS = "vector", "pixels", "mask"
_STEPS = "action", "reward", "acting", "terminated"
Columns = tuple[Any, Any, Any, Any, Any, Any, Any]
"""An `Episode`'s arrays."""


@dataclass
class Ledger:
    """How some episodes stand. Between turns, each slot has one."""

    job: np.ndarray
    """Its place among the turn's jobs, or SPARE."""
    whole: np.ndarray
    """We have seen it from its start."""
    steps: np.ndarray
    earned: np.ndarray  # [episodes, N]
    success: np.ndarray  # 1, 0 or NaN
    behavior: np.ndarray  # [episodes, n], NaN until the env gives one

    @classmethod
    def blank(cls, count: int, agents: int, behaviors: int = 0) -> "Ledger":
        unknown = np.full(count, np.nan), np.full((count, behaviors), np.nan)
        return cls(
            np.full(count, SPARE), np.zeros(count, bool), np.zeros(count, int), np.zeros((count, agents)), *unknown
        )

    def select(self, which: np.ndarray) -> "Ledger":
        return Ledger(*(column[which] for column in vars(self).values()))


class Pieces(NamedTuple):
    """A turn's R rows, sorted by team. Each episode that has any takes one more for its last observation."""

    seen: Row
    action: Array  # [R, action]
    reward: np.ndarray  # [R, N]
    acting: np.ndarray  # [R, N]
    terminated: np.ndarray  # [R, N]
    episode: np.ndarray  # [R]


class TurnTape:
    def __init__(self, codec: TeamCodec, arrays: Arrays) -> None:
        self.codec, self.arrays = codec, arrays
        self.before: list[Tick] = []
        self.after: list[Tick] = []
        self.actions: list[Array] = []
        self.jobs: list[Array] = []

    def add(self, before: Tick, job: Array, action: Array, after: Tick) -> None:
        self.before.append(before)
        self.jobs.append(job)
        self.actions.append(action)
        self.after.append(after)

    def column(self, ticks: list[Tick], name: str, absent: Any = False) -> Any:
        """[T, S, ...] on the host. None if no tick has it."""
        parts = [getattr(tick, name) for tick in ticks]
        model = next((part for part in parts if part is not None), None)
        if model is None:
            return None
        blank = self.arrays.xp.full_like(model, absent)
        return self.stacked([blank if part is None else part for part in parts])

    def stacked(self, parts: list[Array]) -> np.ndarray:
        return self.arrays.get(self.arrays.xp.concatenate(parts)).reshape(len(parts), *parts[0].shape)

    def seen(self, part: int) -> Array:
        """[2 * T * S, width]: one part of the rows that were acted on, and then of their outcomes."""
        rows = [tick.row for tick in self.before] + [tick.outcome for tick in self.after]
        return self.arrays.xp.concatenate([row[part] for row in rows])


class Harvest:
    """What a tape holds. Its E episodes are numbered slot by slot, from the one that each slot brought."""

    def __init__(self, tape: TurnTape, brought: Ledger, cap: int, limit: float) -> None:
        """Episodes end after `cap` steps. Steps beyond the first `limit` are left out."""
        self._tape = tape
        stepped = tape.column(tape.after, "stepped")
        self._stepped = stepped & (stepped.cumsum().reshape(stepped.shape) <= limit)
        begins = tape.column(tape.before, "begins")
        begun = begins.cumsum(axis=0)
        self.last = (begun[-1] + 1).cumsum() - 1
        """[S]: each slot's latest episode."""
        self.brought = self.last - begun[-1]
        self._episode = self.brought + begun  # [T, S]
        self._count = int(self.last[-1]) + 1
        self._reward = tape.column(tape.after, "reward")
        self._terminated = tape.column(tape.after, "terminated")
        self._vectors = tape.seen(0)

        self.played = self._tally(self._stepped)
        """[E]: the steps of this turn."""
        self.faults: dict[int, tuple[str, int]] = {}
        """By episode: what was wrong, and at which of this turn's steps. The rest of its steps are not kept."""
        self._kept = self._sound_steps()
        self.ledger = self._ledger(brought, begins)

        done = self._stepped & tape.column(tape.after, "done")
        lost = tape.column(tape.after, "lost")
        self.lost = np.zeros(self._count, bool) if lost is None else self._tally(lost) > 0
        self.terminated = self._tally(done & self._terminated.all(axis=2)) > 0
        self.done = self._tally(done) > 0
        self.capped = ~self.done & (self.played > 0) & (self.ledger.steps >= cap)
        self.over = self.done | self.capped | self.lost
        self.over[list(self.faults)] = True

    def pieces(self, team: np.ndarray, wanted: np.ndarray) -> Pieces:
        """The rows of the episodes that are `wanted` [E], sorted by their `team` [E]."""
        tape, size = self._tape, self._kept.size
        unseen = tape.column(tape.after, "unseen")
        stored = self._kept if unseen is None else self._kept & ~unseen
        slot, time = np.nonzero((stored & wanted[self._episode]).T)
        steps = time * self._kept.shape[1] + slot
        steps = steps[team[self._episode.ravel()[steps]].argsort(kind="stable")]
        is_last = np.diff(self._episode.ravel()[steps], append=-1) != 0
        step = steps.repeat(1 + is_last)
        is_outcome = np.diff(step, prepend=-1) == 0

        acting = tape.column(tape.before, "acting").reshape(size, -1)[step] & ~is_outcome[:, None]
        reward, terminated = (column.reshape(size, -1)[step] for column in (self._reward, self._terminated))
        rows = tape.arrays.put(step + size * is_outcome, "int64")
        seen = Row(self._vectors[rows], tape.seen(1)[rows], tape.seen(2)[rows])
        action = tape.arrays.xp.concatenate(tape.actions)[rows % size]
        if tape.arrays.on_host:
            tape.codec.settle(action, acting)
        is_step = ~is_outcome[:, None]
        return Pieces(seen, action, reward * is_step, acting, terminated & is_step, self._episode.ravel()[step])

    def _tally(self, where: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """[E]: how many ticks `where` [T, S] marks in each episode, or the sum of their `weights` [T, S]."""
        return np.bincount(self._episode[where], None if weights is None else weights[where], self._count)

    def _sound_steps(self) -> np.ndarray:
        tape, shape = self._tape, self._stepped.shape
        is_finite = tape.arrays.get(tape.arrays.xp.isfinite(self._vectors).all(1)).reshape(2, *shape)
        is_paid = (np.abs(self._reward) < LARGEST_REWARD).all(axis=2)
        spoilt = tape.column(tape.after, "spoilt")
        is_sound = is_finite.all(axis=0) & is_paid & (True if spoilt is None else ~spoilt)
        faulty = self._stepped & ~is_sound
        if not faulty.any():
            return self._stepped
        kept = self._stepped.copy()
        episodes, firsts = np.unique(self._episode[faulty], return_index=True)
        for episode, (t, s) in zip(episodes.tolist(), np.argwhere(faulty)[firsts], strict=True):
            is_own = self._episode[:, s] == episode
            kept[t:, s] &= ~is_own[t:]
            step = int((self._stepped[:, s] & is_own)[:t].sum() + is_finite[0, t, s])
            if is_finite[:, t, s].all():
                problem = "an image in the observation holds NaN or infinity" if is_paid[t, s] else None
            else:
                row = tape.after[t].outcome if is_finite[0, t, s] else tape.before[t].row
                problem = tape.codec.flaw(tape.arrays.get(row.vector[s]))
            self.faults[episode] = problem or reward_flaw(self._reward[t, s]), step
        return kept

    def _ledger(self, brought: Ledger, begins: np.ndarray) -> Ledger:
        tape = self._tape
        behavior, success = (tape.column(tape.after, name, np.nan) for name in ("behavior", "success"))
        width = brought.behavior.shape[1] if behavior is None else behavior.shape[2]
        ledger = Ledger.blank(self._count, self._reward.shape[2], width)
        for name, column in vars(brought).items():
            if getattr(ledger, name).shape[1:] == column.shape[1:]:
                getattr(ledger, name)[self.brought] = column
        ledger.job[self._episode[begins]] = tape.stacked(tape.jobs)[begins]
        ledger.whole[self._episode[begins]] = tape.column(tape.before, "first")[begins]
        ledger.steps += self.played
        for agent in range(self._reward.shape[2]):
            ledger.earned[:, agent] += self._tally(self._kept, self._reward[..., agent])
        for latest, said in (ledger.behavior, behavior), (ledger.success, success):
            if said is not None:
                known = self._kept & ~np.isnan(said).reshape(*self._kept.shape, -1).any(axis=2)
                latest[self._episode[known]] = said[known]  # in time order, so the last word stays
        return ledger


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
    """From a turn's harvest to what is handed over: a bundle for each team, or whole episodes."""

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
