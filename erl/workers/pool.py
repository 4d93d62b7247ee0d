"""The interface of a pool, and the pool that has no workers."""

from collections.abc import Callable
from typing import Any, Protocol

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


class Service(Protocol):
    @property
    def progress(self) -> int:
        """Changes while a call is getting somewhere."""

    def close(self) -> None: ...


Factory = Callable[[int], Service]
"""Builds the service of the worker with the given number."""


class Task(Protocol):
    def result(self) -> Any: ...

    def done(self) -> bool: ...

    def cancel(self) -> object: ...


class Pool(Protocol):
    size: int
    addresses: int
    """How many of its services can be told apart."""

    def submit(self, method: str, *args: Any, to: int | None = None) -> Task:
        """Call `method` on service `to`, or on any. A call whose worker is lost is repeated, so it must be safe to."""

    def close(self) -> None: ...


class _LazyTask:
    def __init__(self, call: Callable[[], Any]) -> None:
        self.result = call

    def done(self) -> bool:
        return True

    def cancel(self) -> None:
        pass


class InlinePool:
    """One service in this process. A call runs when its result is asked for."""

    size = addresses = 1

    def __init__(self, factory: Factory) -> None:
        self.service = factory(0)

    def submit(self, method: str, *args: Any, to: int | None = None) -> Task:
        return _LazyTask(lambda: getattr(self.service, method)(*args))

    def close(self) -> None:
        self.service.close()
