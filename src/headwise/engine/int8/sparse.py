"""A product for inputs that are mostly zero, as they are after a ReLU. It reads no weight of a zero.

The Hadamard transform that `matrix` uses against outliers would fill in the zeros. So here the inputs keep 16
bits instead, and the centred weights have a scale for each input as well as for each output. It needs AVX2.
"""

import numpy as np

from headwise.engine.int8.matrix import Allocate, Multiplier, aligned
from headwise.engine.int8.product import CACHE_LINE, Packed, dot_pairs, finish
from headwise.engine.int8.rows import LIMIT, Nonzeros, nonzeros
from headwise.engine.vector.compiler import Call, Work
from headwise.engine.vector.language import (
    FLOAT,
    INT16,
    INT32,
    Pointer,
    Rows,
    Value,
    Variable,
    constant,
    fma,
    loop,
)
from headwise.engine.vector.targets import Target

PANEL = CACHE_LINE  # outputs, so that an input's weights in a panel are one line


def sparse_product(
    work: Work,
    x: Nonzeros,
    matrix: Packed,
    bias: Pointer,
    residual: Rows | None,
    out: Rows,
    *,
    activation: str | None,
) -> None:
    """out = activation(xWᵀ + bias) + residual, from only the non-zero inputs."""
    for unit in loop(*work.part(matrix.panel_count * work.rows)):
        panel, row = unit // work.rows, unit % work.rows
        for index, exact in enumerate(_sum_panel(x, row, matrix.panels[panel], matrix.panels[panel + 1])):
            at = panel * PANEL + 8 * index
            scale, shift = x.terms[row][0], x.terms[row][1]
            output = fma(exact.to(FLOAT) * matrix.scales.load(at, 8), scale, bias.load(at, 8) + shift)
            finish(output, activation, residual, out, row, at)


def _sum_panel(x: Nonzeros, row: Value, panel: Pointer, later: Pointer) -> list[Value]:
    """Two neighbouring weights are read as one number, 256 × odd + even + 128.

    The sum of its products may overflow. Subtracting the odd weights' sum and the offset wraps back, and
    leaves the even weights' exact sum.
    """
    wholes, odds = ([Variable(constant(0, 8, INT32)) for _ in range(4)] for _ in range(2))
    for pair in loop(0, x.totals[row][0]):
        inputs = x.codes[row].load(pair, 1).broadcast(8).bits(INT16, 16)
        lines = [(panel + x.places[row][2 * pair + side] * PANEL).of(INT16) for side in (0, 1)]
        for side in 0, 1:
            later.prefetch(x.places[row][2 * pair + side] * PANEL, level=2)
        for index, (whole, odd) in enumerate(zip(wholes, odds, strict=True)):
            first, second = (line.load(index // 2 * 16, 16) for line in lines)
            # x86 interleaves within each 128 bits.
            words = _interleave(first, second, [lane + index % 2 * 4 for lane in (0, 1, 2, 3, 8, 9, 10, 11)])
            whole.value += dot_pairs(words, inputs)
            odd.value += dot_pairs(words >> 8, inputs)
    offset = x.totals[row].load(1, 1) * 128
    evens = [whole.value - odd.value * 256 - offset for whole, odd in zip(wholes, odds, strict=True)]
    return [
        _interleave(evens[index], odds[index].value, list(range(lane, lane + 4)))
        for half in (0, 2)
        for lane in (0, 4)
        for index in (half, half + 1)
    ]


def _interleave(first: Value, second: Value, lanes: list[int]) -> Value:
    return first.shuffle([lane + side for lane in lanes for side in (0, first.lanes)], second)


class SparseMatrix(Multiplier):
    kernel = staticmethod(sparse_product)

    @staticmethod
    def pack(weight: np.ndarray, mean: np.ndarray, target: Target, place: np.ndarray | None) -> Packed:
        (outputs, width), count = weight.shape, -(-len(weight) // PANEL)
        scales, gains = np.zeros(count * PANEL, np.float32), np.full(width, 1e-30, np.float32)
        parts = [slice(first, min(first + PANEL, outputs)) for first in range(0, outputs, PANEL)]
        # Work on a panel at a time, since the allocator would not give back the memory of a whole copy.
        columns = sum((abs(weight[part] - mean).sum(0) for part in parts), gains)
        for part in parts:  # columns are normalised first, so that one large column cannot set a row's scale
            centred = weight[part] - mean
            scales[part] = np.sqrt(np.square(centred / columns, dtype=float).sum(1)) + 1e-30
            gains = np.maximum(gains, abs(centred / scales[part, None]).max(0) / LIMIT)
        panels = aligned((count, width * PANEL), np.int8) if place is None else place.reshape(count, -1)
        for part, lines in zip(parts, panels.reshape(count, width, PANEL), strict=True):
            codes = np.zeros((PANEL, width), np.int8)
            codes[: part.stop - part.start] = np.rint((weight[part] - mean) / scales[part, None] / gains)
            codes[::2] ^= -128  # plus 128, unsigned
            lines[:] = codes.T
        return Packed(panels, scales, None, gains, mean, width, count)

    def new_input(self, allocate: Allocate) -> Nonzeros:
        room = self.inputs + 8  # for a last vector's spare lanes
        codes, places, totals = (allocate(width, np.int32) for width in (room // 2, room, 2))
        return Nonzeros(codes, places, totals, allocate(2, np.float32))

    def quantize(self, x: object, into: Nonzeros) -> Call:
        return Call.of(nonzeros, x, self.packed.gains, self.packed.mean, into, width=self.inputs)
