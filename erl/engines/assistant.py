"""A second thread for a kernel that shares its work on a board, for as long as a core is free."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from erl.kernels.board import OPEN
from erl.system.machine import usable_cores

_BUSY = 0.8
"""Threads that ran for less than this part of a burst had to share their cores."""
_LONGEST_REST = 127  # bursts


class Assistant:
    """It spins while it waits for work, which would slow whatever else needs its core. So whenever either thread had
    to share one, it sits out some bursts, twice as many each time in a row.
    """

    def __init__(self, board: np.ndarray) -> None:
        self._board = board
        self._rest = 0
        self._resting = 1  # the first burst may have to compile

    @contextmanager
    def helping(self, work: Callable[[], None]) -> Iterator[None]:
        """Run `work`, which returns when the board closes, beside the body; or not at all."""
        if not self._resting and usable_cores() == 1:
            self._resting = _LONGEST_REST
        if self._resting:
            self._resting -= 1
            yield
            return
        self._board[OPEN] = 1
        wall, used = time.perf_counter(), time.process_time()
        with ThreadPoolExecutor(1) as pool:
            try:
                assisted = pool.submit(work)
                yield
            finally:
                self._board[OPEN] = 0
        assisted.result()
        had_two_cores = time.process_time() - used > 2 * _BUSY * (time.perf_counter() - wall)
        self._resting = self._rest = 0 if had_two_cores else min(2 * self._rest + 1, _LONGEST_REST)
