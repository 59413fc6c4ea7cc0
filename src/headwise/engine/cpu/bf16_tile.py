"""The innermost loops of bf16 products, in AVX-512. `bf16_operands` describes the forms that they read."""

from collections.abc import Sequence
from typing import NamedTuple

from headwise.engine.cpu.bf16_operands import BFLOAT, BLOCK, SIDE, WORDS, Matrix
from headwise.engine.cpu.kernels import pointer_at
from headwise.engine.cpu.vectors import LINE
from headwise.engine.vector.language import (
    INT32,
    Pointer,
    Value,
    Variable,
    call,
    choose,
    constant,
    integer,
    loop,
    when,
)

# The instruction takes six cycles and two can start in each, so it needs at least twelve sums in flight.
ROWS = 8
STRIPS = SIDE // ROWS  # the tiles in a block
UNROLLED = 4  # words of depth in one iteration of the loop, which prefetches one line of each `Ahead`
FETCHED = WORDS // UNROLLED * LINE  # so a tile prefetches this many words for each block of its depth


class Ahead(NamedTuple):
    """Memory that is needed next, and is fetched during the arithmetic. Several tiles share the work.

    It has one piece for each block of the tile's depth, of `size` words, and they are `stride` apart.
    """

    start: Pointer
    turn: Value  # this tile's place among those that share it
    stride: Value | int = BLOCK
    size: int = BLOCK


def tile(
    left: Pointer, right: Pointer, depth: Value, strip: Value, in_rows: bool, *ahead: Ahead
) -> list[Value]:
    """One strip of ROWS rows of the product of two runs of `depth` blocks, as fp32 vectors of SIDE lanes."""
    row_step, word_step = (WORDS, 1) if in_rows else (1, SIDE)
    left = left + strip * (ROWS * row_step)
    fetches = [_share(each, idle=left) for each in ahead]
    sums = [[Variable(constant(0.0, WORDS)) for _ in range(2)] for _ in range(ROWS)]
    for block in loop(0, depth):
        for first in loop(0, WORDS, UNROLLED):
            for start, stride in fetches:
                start.prefetch(block * stride + first * (LINE // UNROLLED), level=2)
            words, lines = left + (block * BLOCK + first * word_step), right + (block * BLOCK + first * SIDE)
            for word in range(UNROLLED):
                halves = [lines.load(word * SIDE + half, WORDS) for half in (0, WORDS)]
                for row in range(ROWS):
                    pair = words.load(row * row_step + word * word_step, 1).broadcast(WORDS)
                    for total, half in zip(sums[row], halves, strict=True):
                        total.value = _dot(total.value, pair, half)
    return [low.value.shuffle(range(SIDE), high.value) for low, high in sums]


def _share(ahead: Ahead, idle: Pointer) -> tuple[Pointer, Value]:
    """Where this tile's part starts, and its stride. With none left, it fetches what is cached already."""
    offset = ahead.turn * FETCHED
    is_needed = (offset >= 0) & (offset < ahead.size)
    address = choose(is_needed, (ahead.start + offset).address, idle.address)
    return pointer_at(address, INT32), choose(is_needed, integer(ahead.stride), 0)


def _dot(total: Value, a: Value, b: Value) -> Value:
    pairs = a.bits(BFLOAT, SIDE), b.bits(BFLOAT, SIDE)
    return call("llvm.x86.avx512bf16.dpbf16ps.512", total.ir.type, total, *pairs)


def prefetch_next_tile(out: Matrix, top: Value, block: Value) -> None:
    """Fetch the same strip of the next block of results, which after a band's last is in the band below."""
    start = out.row(top) + choose((block + 1) * SIDE < out.columns, (block + 1) * SIDE, SIDE * out.columns)
    for row in range(ROWS):
        for line in range(0, SIDE, LINE):
            start.prefetch(row * out.columns + line, level=2)


def store_tile(
    rows: Sequence[Value], out: Matrix, top: Value, block: Value, accumulate: Value | None = None
) -> None:
    """Write whatever part of a tile lies within `out`, or add it where `accumulate` holds."""
    columns = out.block_columns(block)
    for offset, row in enumerate(rows):
        with when(top + offset < out.rows, likely=True):
            target, total = out.row(top + offset), Variable(row)
            if accumulate is not None:
                with when(accumulate):
                    total.value += columns.load(target)
            columns.store(target, total.value)
