"""How long a task's episodes are, and whether an agent can end one early."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from erl.play import Episode, unbundled


class Lengths:
    def __init__(self, time_limit: int | None = None) -> None:
        self._declared = time_limit or math.inf
        self._longest = 0
        self._first_termination = math.inf
        self._last_truncation = 0

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in unbundled(episodes):
            place = episode.place
            steps = episode.steps if place is None else len(place.actions)
            self._longest = max(self._longest, steps)
            ends = np.flatnonzero(episode.terminated.any(axis=1))
            if len(ends) or (episode.tally and episode.tally.terminated):
                before_the_end = len(episode) - 1 - int(ends[0]) if len(ends) else 0  # for one agent of a team
                self._first_termination = min(self._first_termination, steps - before_the_end)
            elif episode.complete or (place is not None and place.is_over and episode.fault is None):
                self._last_truncation = max(self._last_truncation, steps)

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

    def state_dict(self) -> dict[str, Any]:
        return {"seen": [self._longest, self._first_termination, self._last_truncation]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._longest, self._first_termination, self._last_truncation = state["seen"]
