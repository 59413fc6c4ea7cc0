"""Laying matrices out for the bf16 tile, in blocks of 32 x 32. Edges are padded with zeros.

`vdpbf16ps` multiplies two pairs of bf16 numbers in each 32-bit lane, and adds both products to an fp32 sum.
So an operand is held as words, each of which is two neighbours along the axis that is summed. A matrix [M, N]
has three forms, and in each the blocks that one sum passes through lie end to end:

    rows        [M / 32, N / 32] blocks of [32 rows, 16 words]       the left operand of a sum over N
    paired      [N / 32, M / 32] blocks of [16 words, 32 columns]    either operand of a sum over M
    transposed  [M / 32, N / 32] blocks of [16 words, 32 rows]       either operand of a sum over N
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from torch import Tensor

from headwise.engine.cpu.kernels import Job, Kernel, new_words
from headwise.engine.cpu.vectors import LINE, Columns, blocks
from headwise.engine.vector.functions import transpose
from headwise.engine.vector.language import (
    FLOAT,
    INT16,
    INT32,
    Pointer,
    Value,
    call,
    choose,
    loop,
    minimum,
    scratch,
    vector,
)

SIDE, WORDS = 32, 16  # a block's side, in numbers and in words
BLOCK = SIDE * WORDS


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _BFloat()


class Matrix(NamedTuple):
    """A contiguous fp32 matrix."""

    start: Pointer
    rows: Value
    columns: Value

    def row(self, index: Value) -> Pointer:
        return self.start + index * self.columns

    def block_columns(self, block: Value) -> Columns:
        return Columns.within(self.columns, block * SIDE, SIDE)

    def load(self, index: Value, columns: Columns) -> Value:
        """Part of a row, or zeros below the last."""
        return choose(index < self.rows, columns.load(self.row(minimum(index, self.rows - 1))), 0.0)


def rounded(row: Value) -> Value:
    """32 fp32 numbers as the nearest bf16s, with ties to even."""
    halves = row.shuffle(range(WORDS, SIDE)), row.shuffle(range(WORDS))
    return call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", vector(BFLOAT, SIDE), *halves).bits(INT16)


def unpaired(words: Value) -> tuple[Value, Value]:
    """The two rows in a vector of words, as fp32."""
    return (words << 16).bits(FLOAT), (words & -0x10000).bits(FLOAT)


def store_rows(rows: Sequence[Value], top: Value, in_rows: Pointer | None, paired: Pointer | None) -> None:
    """Round an even number of a block's rows, from `top` down, into a block in either form or in both."""
    rows = [rounded(row) for row in rows]
    if in_rows is not None:
        for offset, row in enumerate(rows):
            in_rows[(top + offset) * WORDS] = row.bits(INT32, WORDS)
    if paired is not None:
        order = [column + below for column in range(SIDE) for below in (0, SIDE)]
        for offset in range(0, len(rows), 2):
            paired[(top + offset) * WORDS] = rows[offset].shuffle(order, rows[offset + 1]).bits(INT32, SIDE)


def transpose_words(source: Pointer, rows: int, columns: int, target: Pointer) -> None:
    """Transpose a contiguous matrix of 32-bit numbers whose sides are multiples of 16."""
    for top in loop(0, rows, WORDS):
        for left in loop(0, columns, WORDS):
            square = [source.load((top + offset) * columns + left, WORDS) for offset in range(WORDS)]
            for offset, column in enumerate(transpose(square)):
                target[(left + offset) * rows + top] = column


def new_form(outer: int, depth: int) -> Tensor:
    """Memory for an operand of a sum over `depth`."""
    return new_words(blocks(outer, SIDE), blocks(depth, SIDE), BLOCK)


def both_forms(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix in paired form, for the backward pass, and in transposed form, for use now."""
    rows, columns = matrix.shape
    paired, transposed = new_form(columns, rows), new_form(rows, columns)
    _both_forms(matrix.contiguous(), rows, columns, paired, transposed)
    return paired, transposed


@Kernel
def _both_forms(
    job: Job, start: Pointer, rows: Value, columns: Value, paired: Pointer, transposed: Pointer
) -> None:
    matrix, in_rows = Matrix(start, rows, columns), scratch(INT32, BLOCK)
    down, across = blocks(rows, SIDE), blocks(columns, SIDE)
    for band in job.tasks(down):
        for block in loop(0, across):
            part, target = matrix.block_columns(block), paired + (block * down + band) * BLOCK
            for top in loop(0, SIDE, 2):
                for line in range(0, 2 * SIDE, LINE):
                    matrix.row((band + 1) * SIDE).prefetch((block * SIDE + top) * SIDE + line, level=2)
                pair = [matrix.load(band * SIDE + top + offset, part) for offset in (0, 1)]
                store_rows(pair, top, in_rows, target)
            transpose_words(in_rows, SIDE, WORDS, transposed + (band * across + block) * BLOCK)
