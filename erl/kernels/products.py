"""The three matrix products of a layer, on C-contiguous float32 arrays: by tiles where they fit, else by BLAS."""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import LINEAR, RELU, activate, activate_backward
from erl.kernels.compiler import Index, kernel
from erl.kernels.tiles import (
    BIAS_RELU,
    DOT_COLUMNS,
    GATE,
    HAS_BFLOAT16,
    HAS_TILES,
    LANES,
    NOTHING,
    broadcast_tile,
    dot_tile,
)

_ROWS, _VECTORS = 8 if LANES == 16 else 6, 2  # sums in 16 of AVX-512's 32 registers, or 12 of AVX2's 16
_WIDTH = _VECTORS * LANES
_DOT_ROWS = 4 if LANES == 16 else 3
_block, _strip = broadcast_tile(_ROWS, _VECTORS), broadcast_tile(1, _VECTORS)
_dot_block, _dot_strip = dot_tile(_DOT_ROWS), dot_tile(1)
_paired_block = broadcast_tile(_ROWS, _VECTORS, paired=True)
_paired_dot_block = dot_tile(_DOT_ROWS, paired=True)
_LEAST_TO_PAIR = 48
"""On a narrower layer, rounding the operands to bfloat16 would cost more than it saves."""
_CACHED = 2**17
"""Floats in an operand beyond which it leaves the cache, and BLAS's packing starts to pay."""


def aligned_zeros(shape: int | tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


class Arithmetic(NamedTuple):
    """How products are made."""

    blas: bool
    """Leave them all to BLAS, which can use several threads."""
    pairs: np.ndarray
    """Room for operands that are rounded to bfloat16, two to a float32. Empty for products in float32."""


def new_arithmetic(blas: bool = False, bfloat16: bool = False) -> Arithmetic:
    return Arithmetic(blas, aligned_zeros(_CACHED if bfloat16 and HAS_BFLOAT16 else 0))


@kernel
def _pair_up(source: np.ndarray, rows: Index, half: Index, room: np.ndarray) -> None:
    """Round to bfloat16. In each of the `rows` of `source`, number k shares a float32 of `room` with k + half."""
    bits, pairs = source.reshape(-1).view(np.uint32), room.view(np.uint32)
    width, rounding = len(bits) // rows, np.uint32(0x8000)
    for row in range(rows):
        first, second, out = bits[row * width :], bits[row * width + half :], pairs[row * half :]
        for k in range(width - half):
            out[k] = np.uint32(first[k] + rounding) >> 16 | np.uint32(second[k] + rounding) & 0xFFFF0000
        first, out = first[width - half :], out[width - half :]
        for k in range(2 * half - width):
            out[k] = np.uint32(first[k] + rounding) >> 16


@kernel
def _may_pair(weight: np.ndarray, batch: int, how: Arithmetic) -> bool:
    needed = (weight.shape[0] + batch + 2) * (weight.shape[1] + batch + 2) - batch * batch
    return HAS_BFLOAT16 and min(weight.shape[0], weight.shape[1]) >= _LEAST_TO_PAIR and needed <= 2 * len(how.pairs)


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
    how: Arithmetic,
) -> None:
    """out = weight @ x, or weight.T @ x, then `finish` as in `broadcast_tile`, with a flat `extra`.

    x: [inputs, B]; out: [outputs, B].
    """
    rows, (depth, batch) = len(out), x.shape
    if how.blas or not HAS_TILES or batch < _WIDTH or depth * _WIDTH > _CACHED or weight.size > 2 * _CACHED:
        if transposed:
            np.dot(weight.T, x, out)
        else:
            np.dot(weight, x, out)
        _finish(out, finish, extra)
        return
    left, right, paired = address(weight), address(x), _may_pair(weight, batch, how)
    if paired:
        depth = (depth + 1) // 2
        room = how.pairs[depth * batch :]
        _pair_up(x, np.intp(1), depth * batch, how.pairs)
        _pair_up(weight, 1 if transposed else rows, depth * rows if transposed else depth, room)
        left, right = address(room), address(how.pairs)
    a_row, a_column = (1, rows) if transposed else (depth, 1)
    for column in range(0, batch, _WIDTH):
        j = min(column, batch - _WIDTH)  # a last tile overlaps the one before, and writes the same values
        for row in range(0, rows, _ROWS if rows >= _ROWS else 1):
            i = min(row, rows - _ROWS) if rows >= _ROWS else row
            a, b, c = left + 4 * i * a_row, right + 4 * j, address(out) + 4 * (i * batch + j)
            own = address(extra) + 4 * (i * batch + j if finish == GATE else i)
            tile = a, a_row, a_column, b, c, batch, depth, np.intp(finish), own
            if HAS_BFLOAT16 and paired:
                _paired_block(tile)
            elif rows >= _ROWS:
                _block(tile)
            else:
                _strip(tile)


@kernel
def as_matrix(flat: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A view of the beginning of `flat`."""
    return flat[: rows * columns].reshape(rows, columns)


@kernel
def product(left: np.ndarray, transposed: np.bool_, right: np.ndarray, out: np.ndarray, how: Arithmetic) -> None:
    """out = left @ right, or left.T @ right."""
    apply(left, transposed, right, out, np.intp(NOTHING), how.pairs, how)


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
def outer(grad: np.ndarray, x: np.ndarray, out: np.ndarray, how: Arithmetic) -> None:
    """out = grad @ x.T. grad: [outputs, B]; x: [inputs, B]."""
    rows, (columns, batch) = len(grad), x.shape
    if how.blas or not HAS_TILES or batch % LANES or columns < DOT_COLUMNS or x.size > _CACHED:
        np.dot(grad, x.T, out)
        return
    a, b, paired = address(grad), address(x), batch % (2 * LANES) == 0 and _may_pair(out, batch, how)
    if paired:
        batch //= 2
        room = how.pairs[rows * batch :]
        _pair_up(grad, rows, batch, how.pairs)
        _pair_up(x, columns, batch, room)
        a, b = address(how.pairs), address(room)
    c, chunks = address(out), batch // LANES
    for column in range(0, columns, DOT_COLUMNS):
        j = min(column, columns - DOT_COLUMNS)
        for row in range(0, rows, _DOT_ROWS if rows >= _DOT_ROWS else 1):
            i = min(row, rows - _DOT_ROWS) if rows >= _DOT_ROWS else row
            tile = a + 4 * i * batch, b + 4 * j * batch, batch, c + 4 * (i * columns + j), columns, chunks
            if HAS_BFLOAT16 and paired:
                _paired_dot_block(tile)
            elif rows >= _DOT_ROWS:
                _dot_block(tile)
            else:
                _dot_strip(tile)
