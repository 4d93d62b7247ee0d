"""The one interface of an env: `Slots`, which step together and report in a `Tick`.

A *slot* is a team playing its own episode. A Gymnasium env is one slot, and a vector env or a Unity scene has many.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from erl.envs.arrays import Array, Arrays
from erl.specs import EnvSpec

LARGEST_REWARD = 3e38  # of float32, in which rewards are stored


class Row(NamedTuple):
    """A team's observation, or one for each slot. Its arrays are never the env's own."""

    vector: Array
    pixels: Array
    mask: Array


class Flaw(IntEnum):
    """What can be wrong with a step that its row and its reward don't show."""

    NONE = 0
    IMAGE = 1
    INSTABILITY = 2

    def describe(self) -> str:
        if self is Flaw.IMAGE:
            return "an image in the observation holds NaN or infinity"
        return "MuJoCo's simulation became unstable"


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
    flaw: Array | None = None  # [S]: the outcome's `Flaw`
    behavior: Array | None = None  # [S, n]: the outcome's, or NaN
    success: Array | None = None  # [S]: 1 or 0, or NaN where the env says nothing
    unseen: Array | None = None  # [S]: a time limit has hidden the outcome, so there is nothing to bootstrap from


class Slots(Protocol):
    spec: EnvSpec
    slots: int
    arrays: Arrays
    env: Any
    """As its author wrote it; the first of several copies."""
    can_restart: bool
    """Whether single slots can be reset, each with a seed of its own."""
    resets_itself: bool
    """If not, a slot that `begins` has no row until it is restarted."""

    @property
    def time_limit(self) -> int | None:
        """The most steps of the simulator in an episode, if the env declares that."""

    @property
    def has_grown(self) -> bool:
        """Whether a reset would give it more slots."""

    def set_time_limit(self, steps: int) -> None:
        """Change a declared limit, as far as that can be done from outside."""

    def set_values(self, values: Mapping[str, Any], only_check: bool = False) -> None:
        """Those of a lesson. A name that the env lacks is refused."""

    def reset(self, seed: int) -> Tick:
        """Abandon every slot's episode."""

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        """The latest tick, with new episodes in the slots `which` [S]. Only if it `can_restart`."""

    def stagger(self) -> bool:
        """After a reset: give the slots ages from 0 to the time limit, in order. False if it has no way to."""

    def step(self, actions: Array) -> Tick:
        """actions: [S, action]."""

    def info(self, slot: int, agent: int) -> Mapping[str, Any]:
        """What the env said to that agent with its latest observation. It holds only until the next step."""

    def take_numbers(self) -> dict[str, float]:
        """The means of the env's own numbers since the last call."""

    def close(self) -> None: ...


class Wrapper:
    """Slots that are built around others. A subclass overrides what it changes."""

    def __init__(self, inner: Slots) -> None:
        self.inner, self.spec, self.arrays, self.env = inner, inner.spec, inner.arrays, inner.env
        self.slots, self.can_restart, self.resets_itself = inner.slots, inner.can_restart, inner.resets_itself

    @property
    def time_limit(self) -> int | None:
        return self.inner.time_limit

    @property
    def has_grown(self) -> bool:
        return self.inner.has_grown

    def set_time_limit(self, steps: int) -> None:
        self.inner.set_time_limit(steps)

    def set_values(self, values: Mapping[str, Any], only_check: bool = False) -> None:
        self.inner.set_values(values, only_check)

    def reset(self, seed: int) -> Tick:
        tick = self.inner.reset(seed)
        self.slots = self.inner.slots
        return tick

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        return self.inner.restart(tick, which, seeds)

    def stagger(self) -> bool:
        return self.inner.stagger()

    def step(self, actions: Array) -> Tick:
        return self.inner.step(actions)

    def info(self, slot: int, agent: int) -> Mapping[str, Any]:
        return self.inner.info(slot, agent)

    def take_numbers(self) -> dict[str, float]:
        return self.inner.take_numbers()

    def close(self) -> None:
        self.inner.close()


def is_lone(env: Slots) -> bool:
    """Whether it plays one episode at a time, from that episode's seed. Any copy of it then plays a job alike."""
    return env.slots == 1 and not env.resets_itself


def merged(arrays: Arrays, which: Array, new: Row, old: Row) -> Row:
    """The rows of `new` in the slots `which` [S], and of `old` elsewhere."""
    if arrays.on_host and (count := np.count_nonzero(which)) in (0, len(which)):
        return new if count else old
    return Row(*(arrays.xp.where(which[:, None], own, other) for own, other in zip(new, old, strict=True)))
