"""The three matrix products of a layer, on C-contiguous float32 arrays: by tiles where they fit, else by BLAS."""

import numpy as np

from erl.kernels.activations import LINEAR, RELU, activate, activate_backward
from erl.kernels.compiler import Index, kernel
from erl.kernels.tiles import BIAS_RELU, GATE, HAS_TILES, LANES, NOTHING, broadcast_tile, dot_tile

_ROWS, _VECTORS = 8 if LANES == 16 else 6, 2  # sums in 16 of AVX-512's 32 registers, or 12 of AVX2's 16
_WIDTH = _VECTORS * LANES
_DOT_ROWS, _DOT_COLUMNS = 4 if LANES == 16 else 3, 4
_block, _strip = broadcast_tile(_ROWS, _VECTORS), broadcast_tile(1, _VECTORS)
_dot_block, _dot_strip = dot_tile(_DOT_ROWS, _DOT_COLUMNS), dot_tile(1, _DOT_COLUMNS)
_CACHED = 2**17
"""Floats in an operand beyond which it leaves the cache, and BLAS's packing starts to pay."""


def aligned_zeros(shape: int | tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


@kernel
def address(array: np.ndarray) -> int:
    return np.intp(array.ctypes.data)  # type: ignore[return-value]


@kernel
def apply(
    weight: np.ndarray,
    transposed: np.bool_,
    x: np.ndarray,
    out: np.ndarray,
    finish: Index,
    extra: np.ndarray,
    blas: bool,
) -> None:
    """out = weight @ x, or weight.T @ x, then `finish` as in `broadcast_tile`, with a flat `extra`.

    x: [inputs, B]; out: [outputs, B].
    """
    rows, (depth, batch) = len(out), x.shape
    if blas or not HAS_TILES or batch < _WIDTH or depth * _WIDTH > _CACHED or weight.size > 2 * _CACHED:
        if transposed:
            np.dot(weight.T, x, out)
        else:
            np.dot(weight, x, out)
        _finish(out, finish, extra)
        return
    a_row, a_column = (1, rows) if transposed else (depth, 1)
    for column in range(0, batch, _WIDTH):
        j = min(column, batch - _WIDTH)  # a last tile overlaps the one before, and writes the same values
        for row in range(0, rows, _ROWS if rows >= _ROWS else 1):
            i = min(row, rows - _ROWS) if rows >= _ROWS else row
            a, b, c = address(weight) + 4 * i * a_row, address(x) + 4 * j, address(out) + 4 * (i * batch + j)
            own = address(extra) + 4 * (i * batch + j if finish == GATE else i)
            tile = a, a_row, a_column, b, c, batch, depth, np.intp(finish), own
            if rows >= _ROWS:
                _block(tile)
            else:
                _strip(tile)


@kernel
def _finish(out: np.ndarray, finish: Index, extra: np.ndarray) -> None:
    if finish == GATE:
        activate_backward(out.reshape(-1), extra[: out.size], RELU)
    elif finish != NOTHING:
        for j in range(len(out)):
            bias = extra[j]
            for b in range(out.shape[1]):
                out[j, b] += bias
        activate(out.reshape(-1), RELU if finish == BIAS_RELU else LINEAR)


@kernel
def outer(grad: np.ndarray, x: np.ndarray, out: np.ndarray, blas: bool) -> None:
    """out = grad @ x.T. grad: [outputs, B]; x: [inputs, B]."""
    rows, (columns, batch) = len(grad), x.shape
    if blas or not HAS_TILES or batch % LANES or columns < _DOT_COLUMNS or x.size > _CACHED:
        np.dot(grad, x.T, out)
        return
    a, b, c, chunks = address(grad), address(x), address(out), batch // LANES
    for column in range(0, columns, _DOT_COLUMNS):
        j = min(column, columns - _DOT_COLUMNS)
        for row in range(0, rows, _DOT_ROWS if rows >= _DOT_ROWS else 1):
            i = min(row, rows - _DOT_ROWS) if rows >= _DOT_ROWS else row
            tile = a + 4 * i * batch, b + 4 * j * batch, batch, c + 4 * (i * columns + j), columns, chunks
            if rows >= _DOT_ROWS:
                _dot_block(tile)
            else:
                _dot_strip(tile)
