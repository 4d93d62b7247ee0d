"""Envs that report slot by slot, as a Unity scene's arenas or several PettingZoo envs do, as an `ArrayEnv`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from erl.envs.arrays import Arrays
from erl.envs.goals import success_in
from erl.envs.interface import Around, Row, SlotEnv, Step, Tick
from erl.envs.numbers import mean_stats


class Gathered(Around[SlotEnv]):
    """A scene may open more slots as it runs. They idle until a `reset` makes room for them."""

    arrays = Arrays()
    can_restart = False

    def __init__(self, inner: SlotEnv) -> None:
        super().__init__(inner)
        self._seen = inner.slots

    @property
    def is_too_narrow(self) -> bool:
        return self._seen > self.slots

    def reset(self, seed: int) -> Tick:
        spec, self.slots = self.spec, self._seen
        self._running = np.zeros(self.slots, bool)
        self._row = Row(
            np.zeros((self.slots, spec.vector), np.float32),
            np.zeros((self.slots, spec.pixels), np.uint8),
            np.ones((self.slots, spec.mask), bool),
        )
        self._acting = np.ones((self.slots, len(spec.agents)), bool)
        self.inner.reset(seed)
        return self._gather()

    def restart(self, which: np.ndarray, seeds: list[int | None]) -> Row:
        raise TypeError("its slots can only be reset together")

    def step(self, actions: np.ndarray) -> Tick:
        self.inner.send({int(slot): actions[slot] for slot in np.flatnonzero(self._deciding)})
        return self._gather()

    def _gather(self) -> Tick:
        row, outcome = (Row(*(part.copy() for part in self._row)) for _ in range(2))
        stepped, done, deciding, begins, first, lost, spoilt = np.zeros((7, self.slots), bool)
        acting, terminated = self._acting.copy(), np.zeros_like(self._acting)
        reward, success = np.zeros(acting.shape), np.full(self.slots, np.nan)
        held = np.zeros((self.slots, self.spec.action), bool)
        behaviors: dict[int, Any] = {}
        for step in self.inner.recv():
            slot: Any = step.slot
            self._seen = max(self._seen, slot + 1)
            if slot >= self.slots:
                continue
            if self._running[slot] and (step.first or step.row is None):
                lost[slot], self._running[slot] = True, False
            if step.row is None:
                continue
            if self._running[slot]:
                stepped[slot], done[slot] = True, step.done
                reward[slot], terminated[slot] = step.reward, step.terminated
                spoilt[slot] = len(step.row.vector) != self.spec.vector
                _write(outcome, slot, step.row)
                success[slot] = np.nan if (said := success_in(step.info, None)) is None else said
                if step.info and "behavior" in step.info:
                    behaviors[slot] = np.ravel(step.info["behavior"])
            if not step.done:
                deciding[slot], begins[slot], first[slot] = True, not self._running[slot], step.first
                acting[slot], held[slot] = step.acting, self._running[slot] and step.held is not None and step.held
                _write(row, slot, step.row)
            self._running[slot] = not step.done
        self._row, self._acting, self._deciding = row, acting, deciding
        return Tick(
            *(stepped, outcome, reward, terminated, done),
            *(deciding, row, acting, begins, first),
            *(held, lost, spoilt, self._stacked(behaviors), success),
        )

    def _stacked(self, behaviors: dict[int, Any]) -> np.ndarray | None:
        if not behaviors:
            return None
        stacked = np.full((self.slots, len(next(iter(behaviors.values())))), np.nan)
        stacked[list(behaviors)] = list(behaviors.values())
        return stacked


def _write(rows: Row, slot: int, row: Row) -> None:
    for column, values in zip(rows, row, strict=True):
        column[slot] = values[: column.shape[1]]


class Together:
    """Several one-slot envs as the slots of one. Each is reset as its episode ends."""

    def __init__(self, copies: Sequence[SlotEnv]) -> None:
        self.copies = copies
        self.spec, self.slots = copies[0].spec, len(copies)
        self.env = getattr(copies[0], "env", None)

    @property
    def time_limit(self) -> int | None:
        return self.copies[0].time_limit

    def set_time_limit(self, steps: int) -> None:
        for copy in self.copies:
            copy.set_time_limit(steps)

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._ages = [0] * self.slots
        self._news = [self._begin(slot) for slot in range(self.slots)]

    def recv(self) -> list[Step]:
        return self._news

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        self._news = []
        for slot, copy in enumerate(self.copies):
            copy.send({0: actions[slot]})
            (step,) = copy.recv()
            self._ages[slot] += 1
            done = step.done or self._ages[slot] == copy.time_limit
            self._news.append(step._replace(slot=slot, done=done))
            if done:
                self._news.append(self._begin(slot))

    def take_stats(self) -> dict[str, float]:
        return mean_stats(copy.take_stats() for copy in self.copies)

    def close(self) -> None:
        for copy in self.copies:
            copy.close()

    def _begin(self, slot: int) -> Step:
        self._ages[slot] = 0
        self.copies[slot].reset(int(self._rng.integers(2**31)))
        return self.copies[slot].recv()[0]._replace(slot=slot)
