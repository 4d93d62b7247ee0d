"""What an env that is built around another passes on unchanged."""

from typing import Generic, TypeVar

from erl.envs.arrays import ArrayEnv
from erl.envs.base import SlotEnv

Inner = TypeVar("Inner", SlotEnv, ArrayEnv)


class Around(Generic[Inner]):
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
