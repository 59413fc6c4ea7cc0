"""Products whose result is symmetric, at little over half the cost. They run within one thread."""

from collections.abc import Iterator
from typing import NamedTuple

from headwise.engine.cpu.bf16_operands import BLOCK, SIDE, WORDS, store_rows, transpose_words
from headwise.engine.cpu.bf16_tile import ROWS, STRIPS, Ahead, tile
from headwise.engine.cpu.vectors import lane_numbers
from headwise.engine.vector.functions import reduce_lanes
from headwise.engine.vector.language import (
    INT32,
    Pointer,
    Value,
    Variable,
    choose,
    constant,
    fma,
    intrinsic,
    loop,
    maximum,
    scratch,
    when,
)

SQUARE = SIDE * SIDE


class Symmetric(NamedTuple):
    """An fp32 matrix of `side` by `side` blocks, of which only those on and below the diagonal are held."""

    start: Pointer
    side: Value

    def blocks(self) -> Iterator[tuple[Value, Value, Pointer]]:
        for row in loop(0, self.side):
            for column in loop(0, row + 1):
                yield row, column, self.start + (row * (row + 1) // 2 + column) * SQUARE

    def multiply(
        self, left: Pointer, right: Pointer, depth: Value, terms: tuple[Value, Value, Value] | None = None
    ) -> None:
        """Become P = leftᵀ right, both in paired form; or with the terms (a, b, c), a + b × self + cP."""
        for row, column, block in self.blocks():
            band = left + row * depth * BLOCK
            for strip in loop(0, STRIPS):
                next_band = Ahead(band + depth * BLOCK, (row - column) * STRIPS + strip)
                sums = tile(band, right + column * depth * BLOCK, depth, strip, False, next_band)
                for offset, total in enumerate(sums):
                    index = strip * ROWS + offset
                    if terms is not None:
                        a, b, c = terms
                        on_diagonal = lane_numbers(SIDE).equals(((row - column) * SIDE + index).to(INT32))
                        total = fma(c, total, b * block.load(index * SIDE, SIDE))
                        total = choose(on_diagonal, total + a, total)
                    block[index * SIDE] = total

    def round_to(self, paired: Pointer, scale: Value | float = 1.0) -> None:
        """Write the whole of scale × self in paired form."""
        in_rows = scratch(INT32, BLOCK)
        for row, column, block in self.blocks():
            for top in loop(0, SIDE, 2):
                pair = [block.load((top + offset) * SIDE, SIDE) * scale for offset in (0, 1)]
                store_rows(pair, top, in_rows, paired + (column * self.side + row) * BLOCK)
            with when(column < row):
                transpose_words(in_rows, SIDE, WORDS, paired + (row * self.side + column) * BLOCK)

    def norm(self) -> Value:
        """The Frobenius norm. Squares are taken relative to the largest number, or they might overflow."""
        largest, squares = Variable(constant(1e-30, SIDE)), Variable(constant(0.0, SIDE))
        for _, _, block in self.blocks():
            for at in loop(0, SQUARE, SIDE):
                largest.value = maximum(block.load(at, SIDE), largest.value)
        unit = reduce_lanes(largest.value, maximum)
        for row, column, block in self.blocks():
            copies = choose(column < row, constant(2.0), 1.0)
            for at in loop(0, SQUARE, SIDE):
                relative = block.load(at, SIDE) * (1 / unit)
                squares.value = fma(relative * copies, relative, squares.value)
        return unit * intrinsic("sqrt", reduce_lanes(squares.value))
