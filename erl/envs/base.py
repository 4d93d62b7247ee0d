"""The interface of an env that reports slot by slot. `arrays.py` has the one of those that report all at once.

A *slot* is a team playing its own episode: a Gymnasium env has one, and a Unity scene many. Slots needn't keep in
step, so `recv` reports whichever have news.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from erl.errors import ErlError
from erl.specs import EnvSpec

NO_PIXELS, NO_MASK = np.zeros(0, np.uint8), np.zeros(0, bool)


class Row(NamedTuple):
    """A team's observation. Its arrays are fresh, never the env's own."""

    vector: np.ndarray
    pixels: np.ndarray
    mask: np.ndarray


class Step(NamedTuple):
    slot: Hashable
    row: Row | None
    """None if the slot vanished, so that its last action has no outcome."""
    info: Mapping[str, Any]
    acting: bool | np.ndarray = True
    """Who acts on this row: all, or [N]."""
    first: bool = False
    reward: float | np.ndarray = 0.0
    terminated: bool | np.ndarray = False
    done: bool = False
    """The whole team's episode is over."""
    held: np.ndarray | None = None
    """[action]: the columns of agents that are not deciding now, and so go on with their last action."""


class SlotEnv(Protocol):
    spec: EnvSpec
    slots: int

    @property
    def time_limit(self) -> int | None:
        """The most steps of an episode, if the env declares that."""

    def set_time_limit(self, steps: int) -> None:
        """Change a declared limit, as far as that can be done from outside."""

    def reset(self, seed: int) -> None:
        """Abandon every slot's episode. A `first` step follows for each."""

    def recv(self) -> list[Step]:
        """At least one step. A slot can end an episode and start the next in one list."""

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        """An action row for each slot whose latest step was not `done`."""

    def take_stats(self) -> dict[str, float]:
        """The env's own numbers since the last call."""

    def close(self) -> None: ...


def as_reward(value: Any) -> float:
    """From a Python or NumPy number, or a one-element array, list or tensor."""
    if isinstance(value, float):
        return value
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise ErlError(f"the env gave {value!r:.60} as a reward. It should give one number a step.") from None
