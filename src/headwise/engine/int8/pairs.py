"""Exact products of 16-bit integers, which lie two in each 32-bit word.

x86 multiplies these twice as fast as fp32. And since the sums are exact, their order is free.
"""

import math
from collections.abc import Sequence

from headwise.engine.int8.product import dot_pairs
from headwise.engine.vector.functions import ROUNDING_BIAS
from headwise.engine.vector.language import (
    INT16,
    INT32,
    Pointer,
    Value,
    Variable,
    call,
    constant,
    fma,
    loop,
    when,
)
from headwise.engine.vector.targets import ARM, VNNI, Target


def rounded(x: Value, factor: Value | float) -> Value:
    """Words with the nearest integers to x × factor in their low halves."""
    return fma(x, factor, ROUNDING_BIAS).bits(INT32)


def low_halves(a: Value, b: Value) -> Value:
    """Each word has the low half of a's, then that of b's."""
    return a & 0xFFFF | b << 16


def high_halves(a: Value, b: Value) -> Value:
    return a >> 16 & 0xFFFF | b & -0x10000


class Sum:
    """Each lane adds up the products of two words' low halves and of their high halves."""

    def __init__(self, target: Target) -> None:
        self._target = target
        # Arm's multiplication widens each half to a lane of its own.
        self._lanes = Variable(constant(0, target.lanes * (2 if target.name == ARM.name else 1), INT32))

    def add(self, a: Value, b: Value) -> None:
        total, halves = self._lanes.value, [each.bits(INT16, 2 * each.lanes) for each in (a, b)]
        if self._target.name == VNNI.name:
            self._lanes.value = call("llvm.x86.avx512.vpdpwssd.512", total.ir.type, total, a, b)
        elif self._target.name == ARM.name:
            self._lanes.value = total + halves[0].to(INT32) * halves[1].to(INT32)
        else:
            self._lanes.value = (total + dot_pairs(*halves)).pinned()

    @property
    def value(self) -> Value:
        total = self._lanes.value
        if total.lanes == self._target.lanes:
            return total
        return total.shuffle(range(0, total.lanes, 2)) + total.shuffle(range(1, total.lanes, 2))


def dot(target: Target, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """A vector whose lanes add up to the dot product."""
    total = Sum(target)
    for left, right in zip(a, b, strict=True):
        total.add(left, right)
    return total.value


def multiply(
    target: Target,
    left: tuple[Pointer, int],
    right: tuple[Pointer, int],
    out: Pointer,
    height: Value,
    depth: Value | int,
) -> None:
    """out = left × right, for at most one tile's rows. Each operand is its words and the length of a row."""
    (a, a_width), (b, width), lanes = left, right, target.lanes
    tile_vectors = target.tile_vectors // (2 if target.name == ARM.name else 1)
    for rows in range(target.tile_rows, 0, -1):
        vectors = math.gcd(width // lanes, tile_vectors * {1: 4, 2: 2}.get(rows, 1))  # as registers allow
        offsets = range(0, vectors * lanes, lanes)
        with when(height.equals(rows)):
            for column in loop(0, width, vectors * lanes):
                sums = [[Sum(target) for _ in offsets] for _ in range(rows)]
                for step in loop(0, depth):
                    columns = [(b + step * width + column).load(at, lanes) for at in offsets]
                    for row, row_sums in enumerate(sums):
                        word = (a + step).load(row * a_width, 1).broadcast(lanes)
                        for total, words in zip(row_sums, columns, strict=True):
                            total.add(word, words)
                for row, row_sums in enumerate(sums):
                    for at, total in zip(offsets, row_sums, strict=True):
                        (out + column)[row * width + at] = total.value
