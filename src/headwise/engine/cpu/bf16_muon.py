"""Muon's whole update with bf16 products: one task for each matrix, which stays in its core's cache.

A wide matrix is transposed, so that the iteration is always X ← XZ for a tall X, where Z is a polynomial in
G = XᵀX. A symmetric matrix is computed only up to its diagonal, and mirrored as it is rounded.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from headwise.engine.cpu.bf16_operands import BLOCK, SIDE, WORDS, Matrix, store_rows, transpose_words
from headwise.engine.cpu.bf16_symmetric import SQUARE, Symmetric
from headwise.engine.cpu.bf16_tile import ROWS, STRIPS, Ahead, tile
from headwise.engine.cpu.kernels import LANES, Job, Kernel, pointer_at
from headwise.engine.cpu.vectors import along, blocks
from headwise.engine.vector.language import (
    FLOAT,
    INT16,
    INT32,
    Pointer,
    Value,
    Variable,
    choose,
    constant,
    intrinsic,
    loop,
    maximum,
    minimum,
    scratch,
    when,
)


def update(
    members: Sequence[tuple[Tensor, Tensor, Tensor]],
    polynomials: Sequence[tuple[float, float, float]],
    momentum: float,
    decay: float,
    rate: float,
) -> None:
    """Step each (matrix, gradient, velocity), all contiguous fp32, as `training.muon.Muon` defines.

    `decay` is the factor by which weight decay multiplies each matrix.
    """
    table = [[*(tensor.data_ptr() for tensor in member), *member[0].shape] for member in members]
    shapes = {tuple(sorted(blocks(size, SIDE) for size in entry[3:])) for entry in table}
    workspace = max(_Iteration.workspace(short, long) for short, long in shapes)
    coefficients = torch.tensor(polynomials, dtype=torch.float32, device="cpu")
    job = torch.tensor(table, device="cpu"), len(table), coefficients, len(polynomials)
    _update(*job, float(momentum), float(decay), float(rate), workspace=workspace)
    torch.autograd.graph.increment_version([matrix for matrix, _, _ in members])


class _Iteration:
    """X, of `long` by `short` blocks, in rows and in paired form, and the means to orthogonalise it."""

    @staticmethod
    def workspace(short: int, long: int) -> int:
        return (2 * long + 1) * short * BLOCK + long * SQUARE + short * short * (SQUARE + 4 * BLOCK)

    def __init__(self, job: Job, short: Value, long: Value) -> None:
        self.short, self.long = short, long
        self.in_rows, self.paired = (job.reserve(INT32, long * short * BLOCK) for _ in range(2))
        self.band_copy, self.band = job.reserve(INT32, short * BLOCK), job.reserve(FLOAT, long * SQUARE)
        self.sums = Symmetric(job.reserve(FLOAT, short * short * SQUARE), short)
        self.gram, self.factor, self.earlier, self.partial = (
            job.reserve(INT32, short * short * BLOCK) for _ in range(4)
        )

    def block(self, row: Value, column: Value) -> tuple[Pointer, Pointer]:
        """Where a block of X lies in each form."""
        in_rows = self.in_rows + (row * self.short + column) * BLOCK
        return in_rows, self.paired + (column * self.long + row) * BLOCK

    def run(self, polynomials: Pointer, steps: Value) -> None:
        """X ← XZ for each polynomial (a, b, c), where Z = a + bG + cG².

        If X is long, the step before the last leaves it alone: the next G is ZGZ, and both factors are
        applied together. In earlier steps, that would magnify G's rounding until the iteration diverged.
        """
        sums, short = self.sums, self.short
        put_off = choose(self.long >= 2 * short, steps - 2, steps)
        for step in loop(0, steps):
            a, b, c = (polynomials[3 * step + index] for index in range(3))
            follows, scale = step.equals(put_off + 1), Variable(constant(1.0))
            with when(step.differs(put_off + 1)):
                sums.multiply(self.paired, self.paired, self.long)
            with when(step.equals(0)):  # ‖G‖ bounds the largest squared singular value
                scale.value = 1 / maximum(sums.norm(), 1e-16)
            sums.round_to(self.gram, scale.value)
            sums.multiply(self.gram, self.gram, short, (a, b * scale.value, c))
            sums.round_to(_either(step.equals(put_off), self.earlier, self.factor))
            with when(step.equals(put_off)):
                sums.multiply(self.earlier, self.gram, short)
                sums.round_to(self.partial)
                sums.multiply(self.partial, self.earlier, short)
            with when(follows):
                sums.multiply(self.factor, self.earlier, short)
                sums.round_to(self.factor)
            with when(step.differs(put_off)):
                self._apply_factor(intrinsic("sqrt", scale.value))

    def _apply_factor(self, scale: Value) -> None:
        short = self.short
        for band in loop(0, self.long):
            rows = self.in_rows + band * short * BLOCK
            for at in loop(0, short * BLOCK, SIDE):
                self.band_copy[at] = rows.load(at, SIDE)
            for panel in loop(0, short):
                for strip in loop(0, STRIPS):
                    turn = panel * STRIPS + strip
                    next_rows = Ahead(rows + short * BLOCK, turn)
                    next_paired = Ahead(self.paired + (band + 1) * BLOCK, turn, self.long * BLOCK)
                    right = self.factor + panel * short * BLOCK
                    sums = tile(self.band_copy, right, short, strip, True, next_rows, next_paired)
                    store_rows([row * scale for row in sums], strip * ROWS, *self.block(band, panel))


@Kernel
def _update(
    job: Job,
    table: Pointer,
    count: Value,
    polynomials: Pointer,
    steps: Value,
    momentum: Value,
    decay: Value,
    rate: Value,
) -> None:
    for task in job.tasks(count):
        entry = table + 5 * task
        rows, columns = entry[3], entry[4]
        matrix, grad, velocity = (
            Matrix(pointer_at(entry[index], FLOAT), rows, columns) for index in range(3)
        )
        down, across = blocks(rows, SIDE), blocks(columns, SIDE)
        x = _Iteration(job, minimum(down, across), maximum(down, across))
        for band in loop(0, down):
            directions = Matrix(x.band, minimum(rows - band * SIDE, SIDE), columns)
            first = band * SIDE * columns
            for part in along(directions.rows * columns, LANES):
                new = (1 - momentum) * part.load(grad.start + first)
                moved = momentum * part.load(velocity.start + first) + new
                part.store(velocity.start + first, moved)
                part.store(x.band, momentum * moved + new)  # Nesterov's look-ahead
            _take_band(x, directions, band, down < across)
        x.run(polynomials, steps)
        step_size = rate * intrinsic("sqrt", maximum(rows, columns).to(FLOAT))
        for band in loop(0, down):
            _give_band(x, band, across, down < across)
            for row in loop(0, minimum(rows - band * SIDE, SIDE)):
                weights, change = matrix.row(band * SIDE + row), x.band + row * across * SIDE
                for part in along(columns, LANES):
                    part.store(weights, decay * part.load(weights) - step_size * part.load(change))


def _take_band(x: _Iteration, rows: Matrix, band: Value, is_wide: Value) -> None:
    """Round a band of the matrix into X."""
    square, turned = scratch(FLOAT, SQUARE), scratch(FLOAT, SQUARE)
    for block, place in _blocks_of_band(x, band, blocks(rows.columns, SIDE), is_wide):
        columns = rows.block_columns(block)
        for row in loop(0, SIDE):
            square[row * SIDE] = rows.load(row, columns)
        with when(is_wide):
            transpose_words(square, SIDE, SIDE, turned)
        source = _either(is_wide, turned, square)
        for top in loop(0, SIDE, 2):
            store_rows([source.load((top + offset) * SIDE, SIDE) for offset in (0, 1)], top, *place)


def _give_band(x: _Iteration, band: Value, across: Value, is_wide: Value) -> None:
    """Fill `x.band` with what X holds for a band of the matrix, padding and all."""
    square, turned = scratch(FLOAT, SQUARE), scratch(FLOAT, SQUARE)
    for block, (in_rows, _) in _blocks_of_band(x, band, across, is_wide):
        for row in loop(0, SIDE):
            bits = in_rows.load(row * WORDS, WORDS).bits(INT16, SIDE)
            square[row * SIDE] = (bits.to(INT32) << 16).bits(FLOAT)
        with when(is_wide):
            transpose_words(square, SIDE, SIDE, turned)
        source = _either(is_wide, turned, square)
        for row in loop(0, SIDE):
            x.band[(row * across + block) * SIDE] = source.load(row * SIDE, SIDE)


def _blocks_of_band(
    x: _Iteration, band: Value, across: Value, is_wide: Value
) -> Iterator[tuple[Value, tuple[Pointer, Pointer]]]:
    for block in loop(0, across):
        yield block, x.block(choose(is_wide, block, band), choose(is_wide, band, block))


def _either(condition: Value, a: Pointer, b: Pointer) -> Pointer:
    return pointer_at(choose(condition, a.address, b.address), a.element)
