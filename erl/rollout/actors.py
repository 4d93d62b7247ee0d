"""The interface of whatever chooses a runner's actions."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from erl.envs.base import Row
from erl.episode import Player

Act = Callable[[int, Row, np.ndarray, np.ndarray], bool]
"""(step, row, noise, actions): write row `step % len(actions)` of the actions, or return False if the row is
not finite. It keeps the episode's memory."""


class Actors(Protocol):
    def start(self, players: Sequence[Player | None]) -> Act: ...

    def flush(self) -> None:
        """An `Act` may put its work off until this is called, so as to do many slots' at once."""
