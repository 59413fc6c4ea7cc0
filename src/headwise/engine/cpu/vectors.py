"""What the training kernels add to the vector language: rows of any length, and an accurate exponential."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from llvmlite import ir

from headwise.engine.vector.functions import ROUNDING_BIAS, polynomial
from headwise.engine.vector.language import (
    FLOAT,
    INT8,
    INT32,
    Pointer,
    Value,
    call,
    choose,
    constant,
    integer,
    loop,
    minimum,
    vector,
    when,
)

LOG2_E = math.log2(math.e)
LINE = 16  # 32-bit numbers in a cache line

Count = TypeVar("Count", int, Value)


def blocks(total: Count, size: Count | int) -> Count:
    """How many blocks of `size` it takes to cover `total`."""
    return (total + size - 1) // size


def lane_numbers(lanes: int) -> Value:
    return constant(range(lanes), element=INT32)


class Columns(NamedTuple):
    """One vector's place in a row of fp32 numbers. Lanes outside the mask read as 0, and are not written."""

    start: Value
    lanes: int
    mask: Value | None = None

    @classmethod
    def within(cls, width: Value | int, start: Value, lanes: int) -> "Columns":
        """Those from `start` that a row of this width has."""
        return cls(start, lanes, lane_numbers(lanes) < minimum(integer(width) - start, lanes).to(INT32))

    def load(self, row: Pointer) -> Value:
        if self.mask is None:
            return row.load(self.start, self.lanes)
        name, zeros = f"llvm.masked.load.v{self.lanes}f32.p0", constant(0.0, self.lanes)
        return call(name, vector(FLOAT, self.lanes), *self._place(row), self.mask, zeros)

    def store(self, row: Pointer, value: Value) -> None:
        if self.mask is None:
            row[self.start] = value
        else:
            call(f"llvm.masked.store.v{self.lanes}f32.p0", ir.VoidType(), value, *self._place(row), self.mask)

    def only(self, value: Value) -> Value:
        """The value, with zeros outside the mask."""
        return value if self.mask is None else choose(self.mask, value, 0.0)

    def _place(self, row: Pointer) -> tuple[Value, Value]:
        return Value((row + self.start).of(INT8).ir), constant(4, 1, INT32)  # the address and its alignment


def along(width: Value, lanes: int) -> Iterator[Columns]:
    """A loop over a row. Masked stores are slow on some processors, so only its ragged end has a mask."""
    whole = width - width % lanes
    for start in loop(0, whole, lanes):
        yield Columns(start, lanes)
    with when(whole < width):
        yield Columns.within(width, whole, lanes)


def exp2(x: Value) -> Value:
    """For x <= 0, to fp32's accuracy. It is 0 below 2^-60, which keeps products clear of slow subnormals."""
    whole = x + ROUNDING_BIAS
    series = (math.log(2) ** power / math.factorial(power) for power in range(7))
    fraction = polynomial(x - (whole - ROUNDING_BIAS), *series)
    power = (fraction.bits(INT32) + (whole.bits(INT32) << 23)).bits(FLOAT)
    return choose(x > -60.0, power, choose(x < 0.0, 0.0, x))  # NaN stays NaN
