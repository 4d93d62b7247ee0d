"""The values that the env is played with: those of each lesson in turn, and those that `trainer.set_env` gives."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from erl.config.schema import Change, Lesson
from erl.envs.values import overlaid
from erl.state import Saved, Stateful

_NEXT_LESSON = -1


class Curriculum(Stateful):
    _order: Saved[list[int]]
    """What came after the first lesson: each a next one, or the number of one of the config's changes."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self._lessons = lessons
        self._order = []
        self.recall(())

    def recall(self, changes: Sequence[Change]) -> None:
        """Work out the values from the order in which they came."""
        self.values: dict[str, Any] = overlaid({}, dict(self._lessons[0].set)) if self._lessons else {}
        """A value holds until a later one takes its place."""
        self._place = 0
        self._taken = set(self._order)
        for number in self._order:
            self._place += number == _NEXT_LESSON
            self._overlay(self._lessons[self._place].set if number == _NEXT_LESSON else changes[number].set_env)

    @property
    def lesson(self) -> int:
        """How often the values have changed."""
        return len(self._order)

    @property
    def lessons_left(self) -> int:
        return max(0, len(self._lessons) - 1 - self._place)

    @property
    def last_values(self) -> dict[str, Any]:
        """Those of the task that the lessons lead to."""
        return reduce(overlaid, (dict(lesson.set) for lesson in self._lessons[self._place + 1 :]), self.values)

    def target(self, of_run: float | None) -> float:
        """The return that ends this lesson, or in the last one the run."""
        target = self._lessons[self._place].until_return if self.lessons_left else of_run
        return math.inf if target is None else target

    def advance(self, steps: int, is_target_reached: bool) -> bool:
        """Returns whether the next lesson has begun."""
        if not self.lessons_left:
            return False
        until_steps = self._lessons[self._place].until_steps
        if is_over := is_target_reached or (until_steps is not None and steps >= until_steps):
            self._order.append(_NEXT_LESSON)
            self._place += 1
            self._overlay(self._lessons[self._place].set)
        return is_over

    def take(self, number: int, change: Change) -> bool:
        """Returns whether the change is new to it, and has values for the env."""
        if is_new := bool(change.set_env) and number not in self._taken:
            self._order.append(number)
            self._taken.add(number)
            self._overlay(change.set_env)
        return is_new

    def _overlay(self, values: dict[str, Any]) -> None:
        self.values = overlaid(self.values, dict(values))
