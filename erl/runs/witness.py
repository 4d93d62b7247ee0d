"""What lets a resumed run notice that its env, or code that it names, has changed since it was saved."""

import ast
import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from erl.collect.rollouts import Rollouts
from erl.errors import ErlError
from erl.play import Batch, Episode, Job
from erl.system.plain import from_plain, kwargs_to_plain

log = logging.getLogger(__name__)
_MOST_STEPS, _MOST_FEATURES = 2000, 64
_SURE_STEPS = 5
"""Later than this, a difference may come from another machine's rounding, which a simulator amplifies."""
_FIX = "Change it back, start a new run with --init-from, or go on regardless with --trust (trust=True)."
Trace = dict[str, Any]


@dataclass
class Witness:
    digests: dict[str, str] = field(default_factory=dict)
    """Of each file's code, by its name."""
    time_limit: int | None = None
    job: dict[str, Any] | None = None
    """The run's first whole episode, where a job's seed starts its episode."""
    trace: Trace | None = None
    env_values: dict[str, Any] = field(default_factory=dict)
    """What that episode was played with."""

    @classmethod
    def of(cls, files: Mapping[str, bytes], rollouts: Rollouts) -> "Witness":
        return cls({PurePath(name).name: _digest(code) for name, code in files.items()}, rollouts.facts.time_limit)

    def keep_first(self, batch: Batch, episodes: Sequence[Episode], env_values: dict[str, Any]) -> None:
        if self.trace is not None or batch.turn is not None:
            return
        for episode in episodes:
            if episode.complete and episode.job is not None and not batch.jobs[episode.job].stretch:
                self.job, self.trace = vars(batch.jobs[episode.job]), _trace(episode)
                self.env_values = kwargs_to_plain(env_values)
                return

    def continued(self, now: "Witness", rollouts: Rollouts, had_failed: bool, trust: bool) -> "Witness":
        """The witness of the resumed run, or a refusal. Code is expected to change after a run has failed."""
        edited = ", ".join(name for name, digest in now.digests.items() if self.digests.get(name, digest) != digest)
        if trust:
            return now
        difference = self._difference(now, rollouts)
        if difference:
            cause = f" {edited} has been edited." if edited else ""
            raise ErlError(f"the run can't be continued, since its env has changed: {difference}.{cause} {_FIX}")
        if edited and difference is None and not had_failed:
            raise ErlError(f"{edited} has been edited, and erl can't check that this env still acts as it did. {_FIX}")
        if edited:
            log.warning("%s has been edited since the run was saved. It goes on with the new code.", edited)
        return replace(now, job=self.job, trace=self.trace, env_values=self.env_values)

    def _difference(self, now: "Witness", rollouts: Rollouts) -> str | None:
        """Empty if the env is seen to be the same. None if there is no telling."""
        if self.time_limit != now.time_limit:
            return f"its time limit was {self.time_limit} and is now {now.time_limit}"
        if self.job is None or self.trace is None:
            return None
        batch = Batch([Job.from_state(self.job)], limit=_MOST_STEPS + 1, env_values=from_plain(self.env_values))
        first = _trace(rollouts.submit(batch)()[0])
        if not (difference := _compare(self.trace, first)):
            return ""
        is_repeatable = not _compare(first, _trace(rollouts.submit(batch)()[0]))
        return f"a stored episode, played again, {difference}" if is_repeatable else None


def _trace(episode: Episode) -> Trace:
    pixels = episode.pixels[: _MOST_STEPS + 1].mean(axis=1, keepdims=True) / 255 if episode.pixels.size else 0
    vector = episode.vector[: _MOST_STEPS + 1]
    features = vector[:, :: vector.shape[1] // _MOST_FEATURES + 1]
    return {
        "seen": np.column_stack([features, np.broadcast_to(pixels, (len(vector), 1))]).astype(np.float32),
        "reward": episode.reward[:_MOST_STEPS].copy(),
        "terminated": len(episode) <= _MOST_STEPS and bool(episode.terminated[-1:].all()),
    }


def _compare(before: Trace, after: Trace) -> str:
    """In words, as far as their observations keep together."""
    rows = min(len(before["seen"]), len(after["seen"]))
    is_same = np.isclose(before["seen"][:rows], after["seen"][:rows], rtol=1e-4, atol=1e-5).all(axis=1)
    together = rows if is_same.all() else int(is_same.argmin())
    if together < min(rows, _SURE_STEPS):
        return f"has another observation at step {together}"
    then, now = (trace["reward"][: together - 1] for trace in (before, after))
    if len(steps := np.flatnonzero(~np.isclose(then, now, rtol=1e-2, atol=1e-3 * np.abs(then).max(initial=0)).all(1))):
        return f"pays {now[steps[0]].sum():g} at step {steps[0] + 1}, where it paid {then[steps[0]].sum():g}"
    if together == rows and (len(before["seen"]), before["terminated"]) != (len(after["seen"]), after["terminated"]):
        return f"ends otherwise, after {len(after['reward']):,} steps and not {len(before['reward']):,}"
    return ""


def _digest(code: bytes) -> str:
    """Comments, docstrings and layout don't count."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        is_documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
