"""Clocks that stand still while Numba compiles or loads a kernel. Else the first run of an install would seem slow."""

import time

from numba.core import event


class _Compiling(event.Listener):
    def __init__(self) -> None:
        self.seconds = self.cpu_seconds = 0.0
        self._depth = 0

    def on_start(self, _: event.Event) -> None:
        if not self._depth:
            self._began = time.monotonic(), time.process_time()
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.monotonic() - self._began[0]
            self.cpu_seconds += time.process_time() - self._began[1]


event.register("numba:compiler_lock", _COMPILING := _Compiling())


def seconds() -> float:
    return time.monotonic() - _COMPILING.seconds


def cpu_seconds() -> float:
    return time.process_time() - _COMPILING.cpu_seconds
