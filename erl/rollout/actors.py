"""The interfaces of whatever chooses a runner's actions."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from erl.envs.arrays import Array, Arrays, Tick
from erl.envs.base import Row
from erl.episode import Player

Team = Sequence[Player | None]
"""A player for each side. None plays at random."""
Act = Callable[[int, Row, np.ndarray, np.ndarray], bool]
"""(step, row, noise, actions): write row `step % len(actions)` of the actions, or return False if the row is
not finite. It keeps the episode's memory."""


class SlotActors(Protocol):
    """They act in many slots at once, and keep each slot's memory."""

    def load(self, teams: Sequence[Team]) -> None: ...

    def act(self, tick: Tick, team: Array, noise: Array) -> Array:
        """[S, action]. `team` [S] is each slot's place among those loaded. Only the deciding slots' rows count."""


class Actors(Protocol):
    def start(self, players: Team) -> Act: ...

    def in_slots(self, slots: int, arrays: Arrays) -> SlotActors: ...
