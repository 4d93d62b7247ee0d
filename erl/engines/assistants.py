"""More threads for a kernel that shares its work on a board, for as long as cores are free."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from erl.kernels.board import OPEN
from erl.system.machine import usable_cores

_BUSY = 0.8
"""Threads that ran for less than this part of a burst had to share their cores."""
_LONGEST_REST = 127  # bursts


class Assistants:
    """They spin while they wait for work, which would slow whatever else needs their cores. So whenever the threads
    had to share cores, the assistants sit out some bursts, twice as many each time in a row.
    """

    def __init__(self, board: np.ndarray) -> None:
        self._board = board
        self._free_cores = usable_cores() - 1
        self._rest = 0
        self._resting = 1  # the first burst may have to compile

    @contextmanager
    def helping(self, tasks: Sequence[Callable[[], None]]) -> Iterator[None]:
        """Run some of the `tasks` beside the body, or none. Each returns when the board closes."""
        tasks = tasks[: self._free_cores]
        if self._resting or not tasks:
            self._resting = max(0, self._resting - 1)
            yield
            return
        self._board[OPEN] = 1
        wall, used = time.perf_counter(), time.process_time()
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                assisted = [pool.submit(task) for task in tasks]
                yield
            finally:
                self._board[OPEN] = 0
        for own in assisted:
            own.result()
        had_their_cores = time.process_time() - used > (1 + len(tasks)) * _BUSY * (time.perf_counter() - wall)
        self._resting = self._rest = 0 if had_their_cores else min(2 * self._rest + 1, _LONGEST_REST)
