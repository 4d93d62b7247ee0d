"""How threads share a few pieces of work, many thousand times a second: far too often to sleep in between.

A board is an int64 array. One thread posts a number of pieces, each thread claims one at a time, and the first waits
until all are done. If no other thread comes, the first does them all.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from erl.kernels.compiler import stage

OPEN, _PIECES, _UNCLAIMED, _UNDONE, NOTES = range(5)
"""Places on a board. From `NOTES` on, the poster may write what the pieces are."""


def new_board(notes: int) -> np.ndarray:
    return np.zeros(NOTES + notes, np.int64)


def _atomic(operation: str) -> Any:
    """A function of (board, place, value) that returns what was there. `load` ignores the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        board, place, value = arguments
        pointer = builder.gep(context.make_array(signature.args[0])(context, builder, board).data, [place])
        if operation == "load":
            return builder.load_atomic(pointer, "seq_cst", 8)
        return builder.atomic_rmw(operation, pointer, value, "seq_cst")

    return intrinsic(lambda _, board, place, value: (types.int64(board, types.intp, types.int64), generate))


_load, _store, _add = map(_atomic, ("load", "xchg", "add"))


@stage
def is_open(board: np.ndarray) -> bool:
    return bool(_load(board, OPEN, 0))


@stage
def post(board: np.ndarray, pieces: int) -> None:
    board[_PIECES] = pieces
    _store(board, _UNDONE, pieces)
    _store(board, _UNCLAIMED, pieces)


@stage
def claim(board: np.ndarray) -> int:
    """The next piece's number, from 0 on, or -1 if none is left."""
    left = _add(board, _UNCLAIMED, -1) if _load(board, _UNCLAIMED, 0) > 0 else 0
    return int(board[_PIECES] - left) if left > 0 else -1


@stage
def finish(board: np.ndarray) -> None:
    _add(board, _UNDONE, -1)


@stage
def is_done(board: np.ndarray) -> bool:
    return not _load(board, _UNDONE, 0)
