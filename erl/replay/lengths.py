"""How long a task's episodes are, and whether an agent can end one early."""

import math
from collections.abc import Iterable

import numpy as np

from erl.play import Result
from erl.state import Saved, Stateful


class Lengths(Stateful):
    _longest: Saved[int]
    _first_termination: Saved[float]
    _last_truncation: Saved[int]
    some_fall_first: Saved[bool] = False
    """Whether an agent has ever terminated while its team played on."""

    def __init__(self, time_limit: int | None = None) -> None:
        self._declared = time_limit or math.inf
        self._longest = 0
        self._first_termination = math.inf
        self._last_truncation = 0

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            self._longest = max(self._longest, result.steps)
            if result.terminated_at:
                self._first_termination = min(self._first_termination, result.terminated_at)
                self.some_fall_first |= result.terminated_at < result.steps and len(result.earned) > 1
            elif result.complete:
                self._last_truncation = max(self._last_truncation, result.steps)

    @property
    def ends_early(self) -> bool:
        """Whether an agent has ever terminated sooner than another episode ended. One such case is enough."""
        return self._first_termination < self._longest

    @property
    def have_terminated(self) -> bool:
        return self._first_termination < math.inf

    @property
    def have_been_truncated(self) -> bool:
        return self._last_truncation > 0

    @property
    def are_fixed(self) -> bool:
        """Whether episodes have ended, and none early."""
        return not self.ends_early and (self.have_been_truncated or self.have_terminated)

    @property
    def limit(self) -> float:
        """The steps of a full episode: as seen, or else as the env declares. It may be infinite."""
        return self._longest if self.are_fixed else self._last_truncation or self._declared

    def mean_horizon(self, gamma: float) -> float:
        """The discounted count of a step and all after it. A time limit bootstraps, so it ends nothing."""
        if not self.have_terminated:
            return 1 / max(1 - gamma, 1e-6)
        return float(np.cumsum(gamma ** np.arange(self._longest)).mean())
