"""Register tiles for matrix products, written in LLVM's vector types.

Numba's loops can't keep a block of sums in registers, and BLAS spends much of a small product on packing its
operands. A tile takes addresses and strides in floats, and checks nothing: call it through `products`.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic


def _features() -> set[str]:
    settings: Any = numba.config
    features = settings.CPU_FEATURES
    if features is None:
        try:
            features = llvmlite.binding.get_host_cpu_features().flatten()
        except RuntimeError:
            return set()
    return set(features.split(","))


_FEATURES = _features()
LANES = 16 if "+avx512f" in _FEATURES else 8 if {"+avx2", "+fma"} <= _FEATURES else 4
HAS_TILES = LANES > 4
"""On x86 with AVX2 or AVX-512. Elsewhere BLAS does all the products."""
HAS_BFLOAT16 = {"+avx512f", "+avx512bf16"} <= _FEATURES
NOTHING, BIAS, BIAS_RELU, GATE = range(4)
DOT_COLUMNS = 4
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.b = builder
        self._fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        )

    def multiply_add(self, x: Any, y: Any, total: Any, paired: bool) -> Any:
        """With `paired`, each lane of x and y holds two bfloat16 numbers, and both of their products are added."""
        if not (paired and HAS_BFLOAT16):
            return self.b.call(self._fma, [x, y, total])
        pairs = ir.VectorType(_INT, LANES)
        kind = ir.FunctionType(_VECTOR, [_VECTOR, pairs, pairs])
        dot = cgutils.get_or_insert_function(self.b.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
        return self.b.call(dot, [total, self.b.bitcast(x, pairs), self.b.bitcast(y, pairs)])

    def at(self, address: Any, *terms: tuple[Any, Any], width: int = 0) -> Any:
        """A pointer to the float, or `width` floats, at `address` plus the sum of the terms' products."""
        pointer = self.b.inttoptr(address, _FLOAT.as_pointer())
        for term in terms:
            count, stride = (address.type(x) if isinstance(x, int) else x for x in term)
            pointer = self.b.gep(pointer, [self.b.mul(count, stride)])
        return self.b.bitcast(pointer, ir.VectorType(_FLOAT, width).as_pointer()) if width else pointer

    def load(self, address: Any, *terms: tuple[Any, Any]) -> Any:
        return self.b.load(self.at(address, *terms, width=LANES), align=4)

    def pick(self, x: Any, y: Any, lanes: list[int]) -> Any:
        return self.b.shuffle_vector(x, y, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))

    def broadcast(self, pointer: Any) -> Any:
        one = self.b.insert_element(_VECTOR(ir.Undefined), self.b.load(pointer), _INT(0))
        return self.pick(one, one, [0] * LANES)

    def accumulate(
        self, count: Any, operands: Callable[[Any], tuple[list[Any], list[Any]]], size: int, paired: bool
    ) -> list[Any]:
        """For every pair of a left and a right operand, the sum of their products over `count` steps."""
        sums = [cgutils.alloca_once_value(self.b, _VECTOR(None)) for _ in range(size)]
        with cgutils.for_range(self.b, count) as loop:
            lefts, rights = operands(loop.index)
            for total, pair in zip(sums, [(x, y) for x in lefts for y in rights], strict=True):
                self.b.store(self.multiply_add(*pair, self.b.load(total), paired), total)
        return [self.b.load(total) for total in sums]

    def fold(self, vectors: list[Any]) -> Any:
        """The sums over the lanes of four vectors, side by side.

        It adds within groups of four lanes first, since a shuffle across groups is slow.
        """

        def add(x: Any, y: Any, first: list[int], second: list[int]) -> Any:
            """In each group. From 4 on, a place is in y."""
            groups = range(0, LANES, 4)
            lanes = ([group + k % 4 + k // 4 * LANES for group in groups for k in own] for own in (first, second))
            return self.b.fadd(*(self.pick(x, y, own) for own in lanes))

        a, b, c, d = vectors
        pairs = add(a, b, [0, 4, 1, 5], [2, 6, 3, 7]), add(c, d, [0, 4, 1, 5], [2, 6, 3, 7])
        total, width = add(*pairs, [0, 1, 4, 5], [2, 3, 6, 7]), LANES
        while width > 4:
            width //= 2
            total = self.b.fadd(*(self.pick(total, total, list(range(k, k + width))) for k in (0, width)))
        return total


def _tile(arguments: int, emit: Callable[..., None]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit(_Emitter(builder), *cgutils.unpack_tuple(builder, values[0]))
        return context.get_dummy_value()

    return intrinsic(lambda typing, values: (types.void(types.UniTuple(types.intp, arguments)), codegen))


def broadcast_tile(rows: int, vectors: int, paired: bool = False) -> Any:
    """c[i, j] = sum over k of a[i, k] b[k, j], for `rows` values of i and `vectors * LANES` of j.

    While the sums are still in registers, `finish` may add `extra[i]` to them (BIAS), clip that at zero too
    (BIAS_RELU), or zero them wherever `extra[i, j]` is not positive (GATE).
    """

    def emit(
        e: _Emitter, a: Any, a_row: Any, a_column: Any, b: Any, c: Any, stride: Any, depth: Any, finish: Any, extra: Any
    ) -> None:
        def operands(k: Any) -> tuple[list[Any], list[Any]]:
            rights = [e.load(b, (k, stride), (j, LANES)) for j in range(vectors)]
            return [e.broadcast(e.at(a, (i, a_row), (k, a_column))) for i in range(rows)], rights

        sums, zero = e.accumulate(depth, operands, rows * vectors, paired), _VECTOR(None)
        for kind in NOTHING, BIAS, BIAS_RELU, GATE:
            with e.b.if_then(e.b.icmp_signed("==", finish, finish.type(kind))):
                for n, total in enumerate(sums):
                    place = (n // vectors, stride), (n % vectors, LANES)
                    if kind in (BIAS, BIAS_RELU):
                        total = e.b.fadd(total, e.broadcast(e.at(extra, (n // vectors, 1))))
                    if kind == BIAS_RELU:
                        total = e.b.select(e.b.fcmp_ordered("<", total, zero), zero, total)  # a NaN stays one
                    if kind == GATE:
                        total = e.b.select(e.b.fcmp_ordered(">", e.load(extra, *place), zero), total, zero)
                    e.b.store(total, e.at(c, *place, width=LANES), align=4)

    return _tile(9, emit)


def dot_tile(rows: int, paired: bool = False) -> Any:
    """c[i, j] = sum over k of a[i, k] b[j, k], for `DOT_COLUMNS` values of j and `chunks * LANES` of k."""
    columns = DOT_COLUMNS

    def emit(e: _Emitter, a: Any, b: Any, stride: Any, c: Any, c_row: Any, chunks: Any) -> None:
        def operands(k: Any) -> tuple[list[Any], list[Any]]:
            held = [e.load(a, (i, stride), (k, LANES)) for i in range(rows)]
            return [e.load(b, (j, stride), (k, LANES)) for j in range(columns)], held

        sums = e.accumulate(chunks, operands, rows * columns, paired)
        for i in range(rows):
            e.b.store(e.fold(sums[i::rows]), e.at(c, (i, c_row), width=columns), align=4)

    return _tile(6, emit)


def _emit_prefetch(e: _Emitter, address: Any) -> None:
    pointer = ir.IntType(8).as_pointer()
    hint = cgutils.get_or_insert_function(
        e.b.module, ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT]), "llvm.prefetch.p0"
    )
    e.b.call(hint, [e.b.inttoptr(address, pointer), _INT(0), _INT(2), _INT(1)])  # to read, into L2, as data


prefetch = _tile(1, _emit_prefetch)
"""Start loading an address into the cache. It never faults."""
