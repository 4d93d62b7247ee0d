"""More threads for a kernel that shares its work on a board, for as long as cores are free."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from erl.kernels.board import OPEN
from erl.system.machine import busy_workers, usable_cores

_BUSY = 0.8
"""Threads that ran for less than this part of their time had to share their cores."""
_LONGEST_REST = 127  # bursts
_POLL_SECONDS = 0.001


class Assistants:
    """They spin while they wait for work, which would slow whatever else needs their cores.

    So each joins in only once erl's own workers have left it a core. Whenever other programs have taken one, they sit
    out some bursts, twice as many each time in a row.
    """

    def __init__(self, board: np.ndarray) -> None:
        self._board = board
        self.most = usable_cores() - 1
        """How many there are cores for."""
        self._closed = threading.Event()
        self._rest = 0
        self._resting = 1  # the first burst may have to compile

    @contextmanager
    def helping(self, tasks: Sequence[Callable[[], None]]) -> Iterator[None]:
        """Run some of the `tasks` beside the body, or none. Each returns when the board closes."""
        tasks = tasks[: self.most]
        if self._resting or not tasks:
            self._resting = max(0, self._resting - 1)
            yield
            return
        self._closed.clear()
        self._board[OPEN] = 1
        began = _clocks()
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                assisted = [pool.submit(self._assist, task, rank) for rank, task in enumerate(tasks)]
                yield
                own = _clocks() - began
            finally:
                self._board[OPEN] = 0
                self._closed.set()
        running, passed = own + sum(assistant.result() for assistant in assisted)
        self._resting = self._rest = 0 if running > _BUSY * passed else min(2 * self._rest + 1, _LONGEST_REST)

    def _assist(self, task: Callable[[], None], rank: int) -> np.ndarray:
        while rank + busy_workers() >= self.most:
            if self._closed.wait(_POLL_SECONDS):
                return np.zeros(2)
        began = _clocks()
        task()
        return _clocks() - began


def _clocks() -> np.ndarray:
    """In seconds: this thread's CPU time, and the wall's."""
    return np.array([time.thread_time(), time.perf_counter()])
