"""What lets a resumed run notice that its env, or code that it names, has changed since it was saved."""

import ast
import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from erl.collect.rollouts import Rollouts
from erl.errors import ErlError
from erl.play import Batch, Job, Place, Played, Segment
from erl.state import Saved, Stateful
from erl.system.plain import from_plain, kwargs_to_plain

log = logging.getLogger(__name__)
_MOST_STEPS, _MOST_FEATURES = 2000, 64
_SURE_STEPS = 5
"""Later than this, a difference may come from another machine's rounding, which a simulator amplifies."""
_FIX = "Change it back, start a new run with --init-from, or go on regardless with --accept-changes."


@dataclass
class Trace:
    """What an episode showed, as far as `_MOST_STEPS`."""

    seen: np.ndarray
    reward: np.ndarray
    terminated: bool

    @classmethod
    def of(cls, segment: Segment) -> "Trace":
        is_short, segment = len(segment) <= _MOST_STEPS, segment.between(0, _MOST_STEPS)
        brightness = segment.pixels.mean(axis=1) / 255 if segment.pixels.size else np.zeros(len(segment.vector))
        features = segment.vector[:, :: segment.vector.shape[1] // _MOST_FEATURES + 1]
        seen = np.column_stack([features, brightness]).astype(np.float32)
        return cls(seen, segment.reward.copy(), is_short and bool(segment.terminated[-1:].all()))


@dataclass
class StoredEpisode:
    """An episode that can be played again, action by action."""

    place: Place
    seats: int
    env_values: dict[str, Any]
    trace: Trace
    episode_return: float

    def played_again(self, rollouts: Rollouts) -> Trace:
        job, values = Job.repeating(self.place, self.seats), from_plain(self.env_values)
        return Trace.of(rollouts.play(Batch([job], limit=_MOST_STEPS + 1, env_values=values))[0].segment)


class EnvFingerprint(Stateful):
    digests: Saved[dict[str, str]]
    """Of each file's code, by its name."""
    time_limit: Saved[int | None]
    recordings: Saved[dict[str, StoredEpisode]]
    """The present lesson's first episode, its best and its worst. Those two have met its prizes and penalties."""

    def __init__(self, files: Mapping[str, bytes], time_limit: int | None) -> None:
        self._now = {PurePath(name).name: _digest(code) for name, code in files.items()}, time_limit
        self.forget()

    def forget(self) -> None:
        """Take the env as it is now for the run's own."""
        self.digests, self.time_limit = self._now
        self.recordings = {}

    def note(self, batch: Batch, played: Sequence[Played], env_values: dict[str, Any]) -> None:
        """A round's. Only where a job's seed starts its episode can that be played again."""
        if batch.turn is not None:
            return
        values = kwargs_to_plain(env_values)
        if self.recordings and self.recordings["first"].env_values != values:
            self.recordings = {}
        for each in played:
            job = batch.jobs[each.job or 0]
            if job.stretch or not each.results[0].complete:
                continue
            earned, kept = float(each.results[0].earned[0]), self.recordings
            roles = ["first", "best", "worst"]
            if kept:
                roles = ["best"] if earned > kept["best"].episode_return else []
                roles += ["worst"] if earned < kept["worst"].episode_return else []
            for role in roles:
                place = Place(job.seed, each.segment.action[: _MOST_STEPS + 1].copy())
                kept[role] = StoredEpisode(place, len(job.players), values, Trace.of(each.segment), earned)

    def check(self, rollouts: Rollouts, had_failed: bool) -> None:
        """After loading: refuse an env that has changed. Code is expected to change after a run has failed."""
        digests, time_limit = self._now
        edited = ", ".join(name for name, digest in digests.items() if self.digests.get(name, digest) != digest)
        difference = self._difference(time_limit, rollouts)
        if difference:
            cause = f" {edited} has been edited." if edited else ""
            raise ErlError(f"the run can't be continued, since its env has changed: {difference}.{cause} {_FIX}")
        if edited and difference is None and not had_failed:
            raise ErlError(f"{edited} has been edited, and erl can't check that this env still acts as it did. {_FIX}")
        if edited:
            log.warning("%s has been edited since the run was saved. It goes on with the new code.", edited)
        self.digests, self.time_limit = self._now

    def _difference(self, time_limit: int | None, rollouts: Rollouts) -> str | None:
        """Empty if the env is seen to be the same. None if there is no telling."""
        if self.time_limit != time_limit:
            return f"its time limit was {self.time_limit} and is now {time_limit}"
        for recording in {own.place.seed: own for own in self.recordings.values()}.values():
            again = recording.played_again(rollouts)
            if difference := _compare(recording.trace, again):
                is_repeatable = not _compare(again, recording.played_again(rollouts))
                return f"a stored episode, played again, {difference}" if is_repeatable else None
        return "" if self.recordings else None


def _compare(before: Trace, after: Trace) -> str:
    """In words, as far as their observations keep together."""
    rows = min(len(before.seen), len(after.seen))
    is_same = np.isclose(before.seen[:rows], after.seen[:rows], rtol=1e-4, atol=1e-5).all(axis=1)
    together = rows if is_same.all() else int(is_same.argmin())
    if together < min(rows, _SURE_STEPS):
        return f"has another observation at step {together}"
    then, now = (trace.reward[: together - 1] for trace in (before, after))
    if len(steps := np.flatnonzero(~np.isclose(then, now, rtol=1e-2, atol=1e-3 * np.abs(then).max(initial=0)).all(1))):
        return f"pays {now[steps[0]].sum():g} at step {steps[0] + 1}, where it paid {then[steps[0]].sum():g}"
    if together == rows and (len(before.seen), before.terminated) != (len(after.seen), after.terminated):
        return f"ends otherwise, after {len(after.reward):,} steps and not {len(before.reward):,}"
    return ""


def _digest(code: bytes) -> str:
    """Comments, docstrings and layout don't count."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        is_documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
