"""How long each round of an env with many slots is, and in what form its steps are handed over."""

import math

from erl.rollout.batch import Turn

_LEAST_TICKS = 16
"""Steps of each slot in a round. A shorter piece would waste rows, and cut n-step returns short."""
_MOST_WARM_UP_TICKS = 1024
_STEPS_ALONE, _MOST_TICKS_ALONE = 8192, 128  # with no learner waiting
_EPISODES_BETWEEN_TESTS = 3


class Turns:
    def __init__(self, slots: int, round_steps: int, has_learner: bool, whole_jobs: bool) -> None:
        """`whole_jobs` says that pieces of the jobs' episodes would not do."""
        self._slots = slots
        self._has_learner = has_learner
        self._whole_jobs = whole_jobs
        least = round_steps if has_learner else min(_STEPS_ALONE, _MOST_TICKS_ALONE * slots)
        self._steps = max(least, _LEAST_TICKS * slots)
        self._was_warming_up = False

    def next(self, tickets: list[int], warm_up_left: int, whole_spares: bool) -> Turn:
        """The warm-up's episodes end with it."""
        turn = Turn(tickets, self._steps, whole_jobs=self._whole_jobs, whole_spares=whole_spares)
        restart, self._was_warming_up = self._was_warming_up, warm_up_left > 0
        if warm_up_left:
            return turn._replace(steps=min(warm_up_left, _MOST_WARM_UP_TICKS * self._slots), flush=True)
        return turn._replace(restart=restart, keep_spares=self._has_learner)

    def test_spacing(self, longest_episode: int) -> float:
        """A test ends every slot's episode, and costs a whole one of each."""
        return _EPISODES_BETWEEN_TESTS * self._slots * longest_episode or math.inf
