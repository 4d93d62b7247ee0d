"""The values that the env is played with: those of each lesson in turn, and those that `trainer.set_env` gives."""

import math
from collections.abc import Sequence
from typing import Any

from erl.config.schema import Change, Lesson
from erl.state import Stateful


class Curriculum(Stateful):
    saved = ("_order",)

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self._lessons = lessons
        self._order: list[int] = []
        """What came after the first lesson: -1 for each next one, or the place of a change."""

    @property
    def lesson(self) -> int:
        """How often the values have changed."""
        return len(self._order)

    def values(self, changes: Sequence[Change]) -> dict[str, Any]:
        """A value holds until a later one takes its place."""
        lessons = iter(self._lessons)
        values = dict(next(lessons).set) if self._lessons else {}
        for place in self._order:
            values |= next(lessons).set if place < 0 else changes[place].set_env
        return values

    def target(self, of_run: float | None) -> float:
        """The return that ends this lesson, or in the last one the run."""
        target = of_run if self._is_last else self._lessons[self._place].until_return
        return math.inf if target is None else target

    def advance(self, steps: int, is_target_reached: bool) -> bool:
        """Returns whether the next lesson has begun."""
        if self._is_last:
            return False
        until_steps = self._lessons[self._place].until_steps
        if is_over := is_target_reached or (until_steps is not None and steps >= until_steps):
            self._order.append(-1)
        return is_over

    def follow(self, changes: Sequence[Change], steps: int) -> bool:
        """Take those that are due. Returns whether there were any."""
        due = [k for k, own in enumerate(changes) if own.set_env and own.steps <= steps and k not in self._order]
        self._order += due
        return bool(due)

    @property
    def _place(self) -> int:
        return self._order.count(-1)

    @property
    def _is_last(self) -> bool:
        return self._place >= len(self._lessons) - 1
