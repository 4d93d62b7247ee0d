"""Action repeat: one decision lasts several of the simulator's steps, and its reward is the sum of theirs."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from erl.envs.arrays import Array
from erl.envs.goals import NEWS_KEYS
from erl.envs.interface import Around, ArrayEnv, Row, SlotEnv, Step, Tick, merged


@dataclass
class _Decision:
    action: np.ndarray
    acting: bool | np.ndarray
    steps: int = 0
    reward: float | np.ndarray = 0.0
    news: dict[str, Any] = field(default_factory=dict)


class Repeated(Around[SlotEnv]):
    """A slot env whose steps are decisions. Each slot counts its own repeats.

    A decision ends early with its episode, when an agent leaves or joins, or when a mask forbids its action.
    """

    def __init__(self, inner: SlotEnv, repeat: int) -> None:
        super().__init__(inner)
        self.repeat = repeat
        self.watcher: Callable[[], None] | None = None
        """Called after the simulator's steps that `recv` doesn't report."""
        self._decisions: dict[Hashable, _Decision] = {}
        self._acting: dict[Hashable, bool | np.ndarray] = {}
        self._ages: Counter[Hashable] = Counter()

    def reset(self, seed: int) -> None:
        self._decisions.clear()
        self.inner.reset(seed)

    def recv(self) -> list[Step]:
        while True:
            outcomes = [self._absorb(step) for step in self.inner.recv()]
            news = [step for step in outcomes if step is not None]
            if news:
                return news
            if self.watcher is not None:
                self.watcher()
            self.send({})

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        for slot, action in actions.items():
            self._decisions[slot] = _Decision(action, self._acting[slot])
        self.inner.send({slot: decision.action for slot, decision in self._decisions.items()})

    def _absorb(self, step: Step) -> Step | None:
        """The step to report, or None while its slot's decision goes on."""
        slot = step.slot
        self._acting[slot] = step.acting
        decision = self._decisions.pop(slot, None)
        if step.first or decision is None:
            self._ages[slot] = 0
            return step
        self._ages[slot] += 1
        decision.steps += 1
        decision.reward = decision.reward + step.reward
        decision.news |= {key: step.info[key] for key in NEWS_KEYS if key in (step.info or ())}
        done = step.done or self._ages[slot] == self.inner.time_limit
        if done or decision.steps == self.repeat or not self._may_go_on(decision, step):
            return step._replace(reward=decision.reward, done=done, info=decision.news)
        self._decisions[slot] = decision
        return None

    def _may_go_on(self, decision: _Decision, step: Step) -> bool:
        if step.row is None or (step.acting is not True and np.any(step.acting != decision.acting)):
            return False
        return not self.spec.mask or not decision.action[~step.row.mask].any()


class RepeatedArrays(Around[ArrayEnv]):
    """The same for an `ArrayEnv`. A slot in the middle of a decision has no news, so it gets its action again."""

    def __init__(self, inner: ArrayEnv, repeat: int) -> None:
        super().__init__(inner)
        self.repeat = repeat
        self.arrays = inner.arrays
        self.can_restart = inner.can_restart

    def reset(self, seed: int) -> Tick:
        tick = self.inner.reset(seed)
        self._row, self._reward = tick.row, tick.reward
        self._steps = self.arrays.put(tick.stepped, "int64")
        self._news: dict[str, Array] = {}
        return tick

    def restart(self, which: np.ndarray, seeds: list[int | None]) -> Row:
        self._row = merged(np, which, self.inner.restart(which, seeds), self._row)
        return self._row

    def step(self, actions: Array) -> Tick:
        xp, tick = self.arrays.xp, self.inner.step(actions)
        steps = self._steps + tick.stepped
        reward = self._reward + xp.where(tick.stepped[:, None], tick.reward, 0.0)
        is_forbidden = ((actions[:, : self.spec.mask] != 0) & ~tick.row.mask).any(1)
        stepped = tick.stepped & (tick.done | (steps == self.repeat) | is_forbidden)
        deciding = tick.deciding & (stepped | tick.begins)
        self._steps = xp.where(stepped, 0, steps)
        self._reward = xp.where(stepped[:, None], 0.0, reward)
        self._row = merged(xp, deciding, tick.row, self._row)
        behavior = self._last_word("behavior", tick.behavior, stepped)
        success = self._last_word("success", tick.success, stepped)
        return tick._replace(
            stepped=stepped, reward=reward, deciding=deciding, row=self._row, behavior=behavior, success=success
        )

    def _last_word(self, name: str, said: Array | None, is_over: Array) -> Array | None:
        """Of each slot's decision so far. `said` [S] or [S, n] is this step's, and NaN where a slot says nothing."""
        xp, before = self.arrays.xp, self._news.get(name)
        if before is not None:
            said = before if said is None else xp.where(xp.isnan(said), before, said)
        if said is not None:
            self._news[name] = xp.where(is_over if said.ndim == 1 else is_over[:, None], np.nan, said)
        return said
