"""Action repeat: one decision lasts several of the simulator's steps, and its reward is the sum of theirs."""

import numpy as np

from erl.envs.arrays import Array
from erl.envs.interface import Slots, Tick, Wrapper, merged


class Repeated(Wrapper):
    """A slot in the middle of a decision has no news, so it gets its action again.

    A decision ends early with its episode, when an agent leaves or joins, or when a mask forbids its action.
    """

    def __init__(self, inner: Slots, repeat: int) -> None:
        super().__init__(inner)
        self.repeat = repeat

    def reset(self, seed: int) -> Tick:
        self._decided = tick = super().reset(seed)
        self._reward = tick.reward
        self._steps = self.arrays.put(tick.stepped, "int64")
        self._news: dict[str, Array] = {}
        return tick

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        self._decided = self.inner.restart(tick, which, seeds)
        return self._decided

    def step(self, actions: Array) -> Tick:
        xp, tick = self.arrays.xp, self.inner.step(actions)
        steps = self._steps + tick.stepped
        reward = self._reward + xp.where(tick.stepped[:, None], tick.reward, 0.0)
        stepped = tick.stepped & self._is_over(tick, actions, steps)
        deciding = tick.deciding & (stepped | tick.begins)
        self._steps = steps * ~stepped
        self._reward = xp.where(stepped[:, None], 0.0, reward)
        row = merged(self.arrays, deciding, tick.row, self._decided.row)
        behavior = self._last_word("behavior", tick.behavior, stepped)
        success = self._last_word("success", tick.success, stepped)
        self._decided = tick._replace(
            stepped=stepped, reward=reward, deciding=deciding, row=row, behavior=behavior, success=success
        )
        return self._decided

    def _is_over(self, tick: Tick, actions: Array, steps: Array) -> Array:
        """[S]: whose decision has come to its end."""
        is_over = tick.done | (steps == self.repeat)
        if self.spec.mask:
            is_over = is_over | ((actions != 0) & ~tick.row.mask).any(1)
        if len(self.spec.agents) > 1:
            is_over = is_over | (tick.acting != self._decided.acting).any(1)
        return is_over

    def _last_word(self, name: str, said: Array | None, is_over: Array) -> Array | None:
        """Of each slot's decision so far. `said` [S] or [S, n] is this step's, and NaN where a slot says nothing."""
        xp, before = self.arrays.xp, self._news.get(name)
        if before is not None:
            said = before if said is None else xp.where(xp.isnan(said), before, said)
        if said is not None:
            self._news[name] = xp.where(is_over if said.ndim == 1 else is_over[:, None], np.nan, said)
        return said
