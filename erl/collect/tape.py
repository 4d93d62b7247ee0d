"""A turn of play: kept tick by tick as it goes, and then split into episodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from erl.collect.faults import reward_flaw
from erl.envs.arrays import Array, Arrays
from erl.envs.codec.team import Codec
from erl.envs.interface import LARGEST_REWARD, Flaw, Row, Tick
from erl.play import Segment

SPARE = -1


@dataclass
class Totals:
    """How some episodes stand. Between turns, each slot has one."""

    job: np.ndarray
    """Its place among the turn's jobs, or SPARE."""
    whole: np.ndarray
    """We have seen it from its start."""
    steps: np.ndarray
    earned: np.ndarray  # [episodes, N]
    success: np.ndarray  # 1, 0 or NaN
    behavior: np.ndarray  # [episodes, n], NaN until the env gives one
    terminated_at: np.ndarray  # the first step at which an agent did, or 0

    @classmethod
    def blank(cls, count: int, agents: int, behaviors: int = 0) -> "Totals":
        return cls(
            job=np.full(count, SPARE),
            whole=np.zeros(count, bool),
            steps=np.zeros(count, int),
            earned=np.zeros((count, agents)),
            success=np.full(count, np.nan),
            behavior=np.full((count, behaviors), np.nan),
            terminated_at=np.zeros(count, int),
        )

    def select(self, which: np.ndarray) -> "Totals":
        return Totals(*(column[which] for column in vars(self).values()))


class Pieces(NamedTuple):
    """A turn's R rows, sorted by team. Each episode that has any takes one more for its last observation."""

    seen: Row
    action: Array  # [R, action]
    reward: np.ndarray  # [R, N]
    acting: np.ndarray  # [R, N]
    terminated: np.ndarray  # [R, N]
    episode: np.ndarray  # [R]

    def segment(self, start: int, stop: int) -> Segment:
        """Of those rows."""
        seen = (part[start:stop] for part in self.seen)
        done = (part[start : stop - 1] for part in (self.action, self.reward, self.acting, self.terminated))
        return Segment(*seen, *done)


class TurnTape:
    def __init__(self, codec: Codec, arrays: Arrays) -> None:
        self.codec, self.arrays = codec, arrays
        self.before: list[Tick] = []
        self.after: list[Tick] = []
        self.actions: list[Array] = []
        self.jobs: list[Array] = []
        self.numbers: list[dict[str, float]] = []
        """The env's own, for each episode that a lone slot has ended."""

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
        if any(part is None for part in parts):
            blank = self.arrays.xp.full_like(model, absent)
            parts = [blank if part is None else part for part in parts]
        return self.stacked(parts)

    def stacked(self, parts: list[Array]) -> np.ndarray:
        return self.arrays.get(self.arrays.xp.concatenate(parts)).reshape(len(parts), *parts[0].shape)

    def seen(self, part: int) -> Array:
        """[2 * T * S, width]: one part of the rows that were acted on, and then of their outcomes."""
        if not self.before[0].row[part].shape[1]:
            return self.arrays.xp.tile(self.before[0].row[part], (2 * len(self.before), 1))
        rows = [tick.row[part] for tick in self.before] + [tick.outcome[part] for tick in self.after]
        return self.arrays.xp.concatenate(rows)


class EpisodeSplitter:
    """Splits a tape of T ticks and S slots into E episodes: slot by slot, from the one that each slot brought."""

    def __init__(self, tape: TurnTape, brought: Totals, cap: int, limit: float) -> None:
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

        self.played = self._count_of(self._stepped)
        """[E]: the steps of this turn."""
        self.faults: dict[int, tuple[str, int]] = {}
        """By episode: what was wrong, and at which of this turn's steps. The rest of its steps are not kept."""
        self._kept = self._sound_steps()
        self.totals = self._totals(brought, begins)

        done = self._stepped & tape.column(tape.after, "done")
        lost = tape.column(tape.after, "lost")
        self.lost = np.zeros(self._count, bool) if lost is None else self._count_of(lost) > 0
        self.done = self._count_of(done) > 0
        self.capped = ~self.done & (self.played > 0) & (self.totals.steps >= cap)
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

    def _count_of(self, where: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """[E]: how many ticks `where` [T, S] marks in each episode, or the sum of their `weights` [T, S]."""
        return np.bincount(self._episode[where], None if weights is None else weights[where], self._count)

    def _sound_steps(self) -> np.ndarray:
        tape, shape = self._tape, self._stepped.shape
        finite, is_finite = tape.arrays.xp.isfinite(self._vectors), np.ones((2, *shape), bool)
        if not finite.all():  # which is far quicker than row by row
            is_finite = tape.arrays.get(finite.all(1)).reshape(2, *shape)
        is_paid = (np.abs(self._reward) < LARGEST_REWARD).all(axis=2)
        flaw = tape.column(tape.after, "flaw")
        is_sound = is_finite.all(axis=0) & is_paid & (True if flaw is None else flaw == Flaw.NONE)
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
                problem = None if flaw is None or not flaw[t, s] else Flaw(int(flaw[t, s])).describe()
            else:
                row = tape.after[t].outcome if is_finite[0, t, s] else tape.before[t].row
                problem = tape.codec.flaw(tape.arrays.get(row.vector[s]))
            self.faults[episode] = problem or reward_flaw(self._reward[t, s]), step
        return kept

    def _totals(self, brought: Totals, begins: np.ndarray) -> Totals:
        tape = self._tape
        behavior, success = (tape.column(tape.after, name, np.nan) for name in ("behavior", "success"))
        width = brought.behavior.shape[1] if behavior is None else behavior.shape[2]
        totals = Totals.blank(self._count, self._reward.shape[2], width)
        for name, column in vars(brought).items():
            if getattr(totals, name).shape[1:] == column.shape[1:]:
                getattr(totals, name)[self.brought] = column
        totals.job[self._episode[begins]] = tape.stacked(tape.jobs)[begins]
        totals.whole[self._episode[begins]] = tape.column(tape.before, "first")[begins]
        self._note_terminations(totals)
        totals.steps += self.played
        for agent in range(self._reward.shape[2]):
            totals.earned[:, agent] += self._count_of(self._kept, self._reward[..., agent])
        for latest, said in (totals.behavior, behavior), (totals.success, success):
            if said is not None:
                known = self._kept & ~np.isnan(said).reshape(*self._kept.shape, -1).any(axis=2)
                latest[self._episode[known]] = said[known]  # in time order, so the last word stays
        return totals

    def _note_terminations(self, totals: Totals) -> None:
        """Before this turn's steps are added to the totals."""
        slot, time = np.nonzero((self._kept & self._terminated.any(axis=2)).T)
        episodes, firsts = np.unique(self._episode[time, slot], return_index=True)
        steps_so_far = self._stepped.T.cumsum().reshape(self._stepped.T.shape)[slot[firsts], time[firsts]]
        steps = totals.steps[episodes] + steps_so_far - (self.played.cumsum() - self.played)[episodes]
        totals.terminated_at[episodes] = np.where(totals.terminated_at[episodes], totals.terminated_at[episodes], steps)
