"""A scene's arenas as slots. They needn't keep in step, so each tick has the news of only some."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from erl.envs.arrays import HOST
from erl.envs.interface import Row, Tick
from erl.envs.unity.arenas import Arenas


class UnitySlots:
    """A scene may open more arenas as it runs. They idle until a `reset` makes room for them."""

    arrays = HOST
    env = None
    can_restart = False
    resets_itself = True
    time_limit = None

    def __init__(self, arenas: Arenas) -> None:
        self.arenas, self.spec, self.slots = arenas, arenas.spec, arenas.slots
        self._seen = arenas.slots

    @property
    def has_grown(self) -> bool:
        return self._seen > self.slots

    def set_time_limit(self, steps: int) -> None:
        """A scene declares none."""

    def set_values(self, values: Mapping[str, Any], only_check: bool = False) -> None:
        self.arenas.scene.set_parameters(values, only_check)

    def reset(self, seed: int) -> Tick:
        """Unity takes a seed only as it starts."""
        spec, self.slots = self.spec, self._seen
        self._running = np.zeros(self.slots, bool)
        self._row = Row(
            np.zeros((self.slots, spec.vector), np.float32),
            np.zeros((self.slots, spec.pixels), spec.pixel_dtype),
            np.ones((self.slots, spec.mask), bool),
        )
        self._acting = np.ones((self.slots, len(spec.agents)), bool)
        self.arenas.reset()
        return self._gather()

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        raise TypeError("a scene's arenas can only be reset together")

    def stagger(self) -> bool:
        return False

    def step(self, actions: np.ndarray) -> Tick:
        self.arenas.send({int(slot): actions[slot] for slot in np.flatnonzero(self._deciding)})
        return self._gather()

    def info(self, slot: int, agent: int) -> Mapping[str, Any]:
        return {}

    def take_numbers(self) -> dict[str, float]:
        return self.arenas.scene.take_stats()

    def close(self) -> None:
        self.arenas.close()

    def _gather(self) -> Tick:
        row, outcome = (Row(*(part.copy() for part in self._row)) for _ in range(2))
        stepped, done, deciding, begins, first, lost = np.zeros((6, self.slots), bool)
        acting, terminated = self._acting.copy(), np.zeros_like(self._acting)
        reward, held = np.zeros(acting.shape), np.zeros((self.slots, self.spec.action), bool)
        for news in self.arenas.receive():
            slot = news.slot
            self._seen = max(self._seen, slot + 1)
            if slot >= self.slots:
                continue
            if self._running[slot] and (news.first or news.row is None):
                lost[slot], self._running[slot] = True, False
            if news.row is None:
                continue
            if self._running[slot]:
                stepped[slot], done[slot] = True, news.done
                reward[slot], terminated[slot] = news.reward, news.terminated
                outcome.vector[slot], outcome.pixels[slot], outcome.mask[slot] = news.row
            if not news.done:
                deciding[slot], begins[slot], first[slot] = True, not self._running[slot], news.first
                acting[slot], held[slot] = news.acting, self._running[slot] and news.held is not None and news.held
                row.vector[slot], row.pixels[slot], row.mask[slot] = news.row
            self._running[slot] = not news.done
        self._row, self._acting, self._deciding = row, acting, deciding
        return Tick(stepped, outcome, reward, terminated, done, deciding, row, acting, begins, first, held, lost)
