"""The two interfaces of an env. A `SlotEnv` reports slot by slot, and an `ArrayEnv` steps all of its slots at once.

A *slot* is a team playing its own episode: a Gymnasium env has one, and a Unity scene many. Slots needn't keep in
step, so an env reports whichever have news.
"""

from collections.abc import Hashable, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from erl.envs.arrays import Array, Arrays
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


class Tick(NamedTuple):
    """What came of the last actions, and what the slots see now. Its arrays are never changed afterwards.

    Slots needn't keep in step. One with no news keeps its row, and gets its last action again.
    """

    stepped: Array  # [S]: an action has had its result, which the next four are
    outcome: Row  # an episode's final observation, if it is `done`
    reward: Array  # [S, N]
    terminated: Array  # [S, N]
    done: Array  # [S]

    deciding: Array  # [S]: it wants an action for `row`
    row: Row
    acting: Array  # [S, N]
    begins: Array  # [S]: the row opens an episode of ours
    first: Array  # [S]: the env's own episode starts there too, so a job can have it

    held: Array | None = None  # [S, action]: the columns of agents that go on with their last action
    lost: Array | None = None  # [S]: its episode has ended with no last word
    spoilt: Array | None = None  # [S]: an image of the outcome was not finite
    behavior: Array | None = None  # [S, n]: the outcome's, or NaN
    success: Array | None = None  # [S]: 1 or 0, or NaN where the env says nothing
    unseen: Array | None = None  # [S]: a time limit has hidden the outcome, so there is nothing to bootstrap from


@runtime_checkable
class ArrayEnv(Protocol):
    spec: EnvSpec
    slots: int
    arrays: Arrays
    can_restart: bool
    """Whether single slots can be reset, each with a seed of its own."""

    @property
    def time_limit(self) -> int | None: ...

    def set_time_limit(self, steps: int) -> None: ...

    def reset(self, seed: int) -> Tick:
        """Abandon every slot's episode."""

    def restart(self, which: np.ndarray, seeds: list[int | None]) -> Row:
        """Reset the slots `which` [S], if it `can_restart`. Only their rows of the result count."""

    def step(self, actions: Array) -> Tick:
        """actions: [S, action]."""

    def take_stats(self) -> dict[str, float]:
        """The env's own numbers since the last call."""

    def close(self) -> None: ...


def merged(xp: Any, which: Array, new: Row, old: Row) -> Row:
    """The rows of `new` in the slots `which` [S], and of `old` elsewhere."""
    return Row(*(xp.where(which[:, None], own, other) for own, other in zip(new, old, strict=True)))


def as_reward(value: Any) -> float:
    """From a Python or NumPy number, or a one-element array, list or tensor."""
    if isinstance(value, float):
        return value
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise ErlError(f"the env gave {value!r:.60} as a reward. It should give one number a step.") from None


Inner = TypeVar("Inner", SlotEnv, ArrayEnv)


class Around(Generic[Inner]):
    """What an env that is built around another passes on unchanged."""

    def __init__(self, inner: Inner) -> None:
        self.inner: Inner = inner
        self.spec, self.slots = inner.spec, inner.slots
        self.env = getattr(inner, "env", None)
        """As its author wrote it."""
        self.take_stats = inner.take_stats

    @property
    def time_limit(self) -> int | None:
        """In the simulator's steps."""
        return self.inner.time_limit

    def set_time_limit(self, steps: int) -> None:
        self.inner.set_time_limit(steps)

    def close(self) -> None:
        self.inner.close()
