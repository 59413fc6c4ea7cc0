"""The int8 matrix product, with its bias, activation and residual.

Without VNNI, x86 multiplies bytes into 16-bit sums of two, and widening those to 32 bits costs a second
multiplication. So eight such sums are added before each widening. Of every 32 inputs, one 16-bit lane takes
the even pairs and its neighbour the odd ones: a *run* of 16 each. Quantising limits the Euclidean length of
every run, of weights and of inputs, so by Cauchy-Schwarz a run's sum fits. The weights' offset does overflow,
but it wraps round, and the sum starts from its negative. The result is exact.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from headwise.engine.vector.compiler import Work
from headwise.engine.vector.functions import ACTIVATIONS
from headwise.engine.vector.language import (
    FLOAT,
    INT8,
    INT16,
    INT32,
    Pointer,
    Rows,
    Value,
    Variable,
    call,
    constant,
    fma,
    loop,
    minimum,
    scratch,
    vector,
    when,
)
from headwise.engine.vector.targets import ARM, AVX2, VNNI, Target

CACHE_LINE = 64
WINDOW = 32 << 10  # the bytes of weights that `_fetch_in_two_streams` works ahead by
BLOCK = 32  # inputs, which hold two runs
LOOKAHEAD = 2048  # bytes of weights to ask for early, when they are read only once


class Packed(NamedTuple):
    """A quantised matrix [N, K], as `matrix` and `sparse` make it. A kernel sees the arrays as pointers."""

    panels: Any  # [panel count, K/4 × panel × 4]: four inputs of one output lie together, as one lane
    scales: Any  # [N], filled out to whole panels
    starts: Any  # [N] what each sum starts from, to cancel the activations' offset
    gains: Any  # [K]
    mean: Any  # [K]
    width: Any  # K
    panel_count: Any


class Quantized(NamedTuple):
    """Activations, as `rows.quantize` leaves them."""

    codes: Any  # [rows, K]
    terms: Any  # [rows, 2] the scale, and x · mean
    starts: Any  # [rows, K / BLOCK] what two runs' sums start from, in 16 bits each


def product(
    work: Work,
    x: Quantized,
    matrix: Packed,
    bias: Pointer,
    residual: Rows | None,
    out: Rows,
    *,
    activation: str | None,
) -> None:
    """out = activation(xWᵀ + bias) + residual, in whole panels."""
    target, tiles = work.target, tile_count(work)
    for unit in loop(*work.part(matrix.panel_count * tiles)):
        panel = unit // tiles
        for row, outputs in tile(work, x, matrix, bias, panel, unit % tiles):
            for index, output in enumerate(outputs):
                finish(output, activation, residual, out, row, panel * target.panel + index * target.lanes)


def finish(
    output: Value, activation: str | None, residual: Rows | None, out: Rows, row: Value, at: Value
) -> None:
    """Write one vector of xWᵀ + bias, with its activation and residual."""
    result = ACTIVATIONS[activation](output)
    out[row][at] = result if residual is None else result + residual[row].load(at, output.lanes)


def tile_count(work: Work) -> Value:
    return (work.rows + work.target.tile_rows - 1) // work.target.tile_rows


def tile(
    work: Work, x: Quantized, matrix: Packed, bias: Pointer, panel: Value, index: Value
) -> Iterator[tuple[Value, list[Value]]]:
    """A loop over the rows of one tile, giving each row's number and its vectors of xWᵀ + bias."""
    target, top = work.target, index * work.target.tile_rows
    count, sums = minimum(work.rows - top, target.tile_rows), scratch(INT32, target.tile_rows * target.panel)
    for height in range(target.tile_rows, 0, -1):
        with when(count.equals(height)):
            _sum_tile(target, x, [top + row for row in range(height)], matrix, panel, index, sums)

    offsets, first = range(0, target.panel, target.lanes), panel * target.panel
    scales, biases = (
        [part.load(first + at, target.lanes) for at in offsets] for part in (matrix.scales, bias)
    )
    for row in loop(0, count):
        scale, shift = x.terms[top + row][0], x.terms[top + row][1]
        exact = [sums.load(row * target.panel + at, target.lanes).to(FLOAT) for at in offsets]
        yield top + row, [fma(n * s, scale, b + shift) for n, s, b in zip(exact, scales, biases, strict=True)]


def _sum_tile(
    target: Target, x: Quantized, rows: list[Value], matrix: Packed, panel: Value, index: Value, out: Pointer
) -> None:
    lanes, offsets, step = target.lanes, range(0, target.panel, target.lanes), 4 * target.panel
    weights, inputs = matrix.panels[panel], [x.codes[row].of(INT32) for row in rows]
    # While a panel's tiles are summed from the cache, each fetches its part of the next panel.
    later = matrix.panels[panel + 1] + index % 4 * (matrix.width // 16 * step)

    def add_products(sums: list[list[Variable]], first: Value, ahead: int = 0) -> None:
        """Add the products of one group of four inputs, the group numbered `first + ahead`."""
        own = weights + first * step + ahead * step
        if len(rows) == 1 and target.two_streams:
            _fetch_in_two_streams(own)
        elif len(rows) < target.tile_rows:
            for line in range(0, step, CACHE_LINE):
                own.prefetch(LOOKAHEAD + line)
        elif ahead * step // 4 % CACHE_LINE == 0:
            (later + first * (step // 4)).prefetch(ahead * step // 4, level=2)
        columns = [own.load(4 * at, 4 * lanes) for at in offsets]
        for row, row_sums in zip(inputs, sums, strict=True):
            broadcast = (row + first).load(ahead, 1).broadcast(lanes).bits(INT8, 4 * lanes)
            for total, column in zip(row_sums, columns, strict=True):
                total.value = _dot(target, total.value, broadcast, column)

    places = range(0, len(rows) * target.panel, lanes)
    if not target.sums_runs:
        sums = [
            [Variable(matrix.starts.load(panel * target.panel + at, lanes)) for at in offsets] for _ in rows
        ]
        for four in loop(0, matrix.width // 4):
            add_products(sums, four)
        for at, total in zip(places, chain(*sums), strict=True):
            out[at] = total.value
        return
    for at in places:
        out[at] = constant(0, lanes, INT32)
    for block in loop(0, matrix.width, BLOCK):
        starts = [
            x.starts[row].load(block // BLOCK, 1).broadcast(lanes).bits(INT16, 2 * lanes) for row in rows
        ]
        sums = [[Variable(start) for _ in offsets] for start in starts]
        for four in loop(block // 4, minimum(block + BLOCK, matrix.width) // 4, 4):
            for ahead in range(4):
                add_products(sums, four, ahead)
        for at, total in zip(places, chain(*sums), strict=True):
            out[at] = out.load(at, lanes) + dot_pairs(total.value, constant(1, 2 * lanes, INT16))
        out.keep_in_memory()  # the 16-bit sums need every register


def _fetch_in_two_streams(line: Pointer) -> None:
    """Ask for one line of the next window, from each half in turn. Two streams are read faster than one."""
    place = line.address % WINDOW
    number = place // CACHE_LINE
    line.prefetch(WINDOW - place + number % 2 * (WINDOW // 2) + number // 2 * CACHE_LINE, level=2)


def _dot(target: Target, sums: Value, inputs: Value, weights: Value) -> Value:
    """Add four products of bytes to each 32-bit lane, or two to each 16-bit lane."""
    if target.name == VNNI.name:
        operands = inputs.bits(INT32, 16), weights.bits(INT32, 16)
        return call("llvm.x86.avx512.vpdpbusd.512", sums.ir.type, sums, *operands)
    if target.name == ARM.name:
        return call("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.ir.type, sums, inputs, weights)
    name = "llvm.x86.avx2.pmadd.ub.sw" if target.name == AVX2.name else "llvm.x86.avx512.pmaddubs.w.512"
    return (sums + call(name, sums.ir.type, weights, inputs)).pinned()


def dot_pairs(a: Value, b: Value) -> Value:
    """The products of each two 16-bit lanes, added in 32 bits."""
    name = "llvm.x86.avx2.pmadd.wd" if a.lanes == 16 else "llvm.x86.avx512.pmaddw.d.512"
    return call(name, vector(INT32, a.lanes // 2), a, b)
