"""Softmax with explicit vectors. Numba would vectorise only long loops, and may not reorder a sum here."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from headwise.engine.cpu.jit import INT32, INT64, call_llvm
from headwise.engine.cpu.moves import arrays_of, broadcast
from headwise.engine.cpu.tile import FLOATS, INDICES, LANES


def constant(value: float) -> Any:
    return FLOATS([value] * LANES)


def fma(b: Any, x: Any, y: Any, z: Any) -> Any:
    return call_llvm(b, f"llvm.fmuladd.v{LANES}f32", FLOATS, x, y, z)


def maximum(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered(">", x, y), x, y)


def exp(b: Any, x: Any) -> Any:
    """Emit exp of a vector that is at most 0, to fp32 accuracy."""
    # The floor of 2^-60 keeps later products clear of subnormal numbers, which are slow.
    power = maximum(b, b.fmul(x, constant(1.4426950409)), constant(-60))
    whole = call_llvm(b, f"llvm.rint.v{LANES}f32", FLOATS, power)
    r = b.fmul(b.fsub(power, whole), constant(0.6931471806))
    # exp(x) = 2^whole × exp(r), with a Taylor series for exp(r), and 2^whole built from its bits.
    terms = map(constant, (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1))
    series = functools.reduce(lambda total, term: fma(b, total, r, term), terms)
    biased = b.add(b.fptosi(whole, INDICES), INDICES([127] * LANES))
    return b.fmul(series, b.bitcast(b.shl(biased, INDICES([23] * LANES)), FLOATS))


@intrinsic
def exponentiate(_: Any, row: Any) -> Any:
    """Replace each x of a contiguous row by exp(x - max). Gives the max, and the sums before and after."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        (row,) = arrays_of(context, b, signature, values)
        vectors = b.bitcast(row.data, FLOATS.as_pointer())
        row_max = cgutils.alloca_once_value(b, broadcast(b, b.load(row.data), LANES))
        before, after = (cgutils.alloca_once_value(b, constant(0)) for _ in range(2))
        whole, rest = b.udiv(row.nitems, INT64(LANES)), b.trunc(b.urem(row.nitems, INT64(LANES)), INT32)
        tail = b.icmp_signed("<", INDICES(list(range(LANES))), broadcast(b, rest, LANES))

        def reduce_lanes(vector: Any, combine: Any) -> Any:
            return functools.reduce(
                combine, (b.extract_element(b.load(vector), INT32(i)) for i in range(LANES))
            )

        def load_tail() -> Any:
            given = b.gep(vectors, [whole]), INT32(4), tail, constant(0)
            return call_llvm(b, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *given)

        b.store(b.select(tail, load_tail(), b.load(row_max)), row_max)
        b.store(load_tail(), before)
        with cgutils.for_range(b, whole) as loop:
            x = b.load(b.gep(vectors, [loop.index]), align=4)
            b.store(maximum(b, x, b.load(row_max)), row_max)
            b.store(b.fadd(b.load(before), x), before)
        largest = reduce_lanes(row_max, functools.partial(maximum, b))
        shift = broadcast(b, largest, LANES)
        b.store(b.select(tail, exp(b, b.fsub(load_tail(), shift)), constant(0)), after)
        given = b.load(after), b.gep(vectors, [whole]), INT32(4), tail
        call_llvm(b, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *given)
        with cgutils.for_range(b, whole) as loop:
            place = b.gep(vectors, [loop.index])
            x = exp(b, b.fsub(b.load(place, align=4), shift))
            b.store(x, place, align=4)
            b.store(b.fadd(b.load(after), x), after)
        results = largest, reduce_lanes(before, b.fadd), reduce_lanes(after, b.fadd)
        return context.make_tuple(b, signature.return_type, results)

    return types.UniTuple(types.float32, 3)(row), emit
