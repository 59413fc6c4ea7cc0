"""Kernels that work on each row alone. Widths are compiled in."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headwise.engine.int8.product import BLOCK, Packed, Quantized
from headwise.engine.vector.compiler import Work, by_row
from headwise.engine.vector.functions import ACTIVATIONS, ROUNDING_BIAS, hadamard, reduce_lanes
from headwise.engine.vector.language import (
    FLOAT,
    INT8,
    INT16,
    INT32,
    Pointer,
    Rows,
    Value,
    Variable,
    constant,
    fma,
    integer,
    intrinsic,
    loop,
    maximum,
    scratch,
    true_lanes,
    when,
)
from headwise.engine.vector.targets import Coding

LIMIT = 127


def hadamard_size(width: int) -> int:
    return math.gcd(width, 128)


def _own_rows(work: Work) -> Iterator[Value]:
    return loop(*work.part(work.rows))


@by_row
def quantize(
    work: Work,
    x: Rows,
    gains: Pointer,
    mean: Pointer,
    out: Quantized,
    *,
    width: int,
    coding: Coding,
    tries: int = 1,
) -> None:
    """round(H(gains × x) / scale), as `coding` asks. A row's terms are its scale and x · mean.

    The scale is whichever of the `tries` smallest rounds with least error.
    """
    lanes, size, mixed = work.target.lanes, hadamard_size(width), scratch(FLOAT, width)
    for row in _own_rows(work):
        shift, peak = Variable(constant(0.0, lanes)), Variable(constant(1e-30, lanes))
        for start in loop(0, width, size):
            places = [start + lane for lane in range(0, size, lanes)]
            block = [(at, x[row].load(at, lanes)) for at in places]
            shift.value += _pairwise([value * mean.load(at, lanes) for at, value in block], Value.__add__)
            values = hadamard([value * gains.load(at, lanes) for at, value in block])
            sums = [_pair_sums(value) for value in values if coding.pairs]
            peak.value = maximum(peak.value, _pairwise(list(map(abs, values + sums)), maximum))
            for at, value in zip(places, values, strict=True):
                mixed[at] = value
        largest = reduce_lanes(peak.value, maximum)
        if coding.length:  # rounding moves a run of 16 by at most 2
            longest = _longest_run(mixed, 1 / largest, width)
            largest *= maximum(longest * (LIMIT / (coding.length - 2.01)), 1.0)
        if tries > 1:
            largest = _best_range(mixed, largest, lanes, width, tries)
        out.terms[row][0], out.terms[row][1], inverse = (
            largest / LIMIT,
            reduce_lanes(shift.value),
            LIMIT / largest,
        )
        for start, places in _blocks(width):
            codes = [
                fma(mixed.load(at, 16), inverse, ROUNDING_BIAS + coding.offset).bits(INT32) for at in places
            ]
            for at, each in zip(places, codes, strict=True):
                out.codes[row][at] = each
            if coding.pairs:
                starts = _run_sums(codes) * -work.target.weights.offset
                out.starts[row].of(INT16)[start // BLOCK * 2] = starts.shuffle([0, 2])


def _blocks(width: int) -> Iterator[tuple[Value, list[Value]]]:
    """A loop over a row's blocks, giving its start and that of each 16 in it. The last may be short."""
    for start in loop(0, width - width % BLOCK, BLOCK):
        yield start, [start, start + 16]
    if width % BLOCK:
        yield integer(width - 16), [integer(width - 16)]


def _run_sums(block: list[Value]) -> Value:
    """Four lanes: the first two hold the sum of the even pairs, and the others that of the odd ones."""
    total = _pairwise(block, Value.__add__)
    while total.lanes > 4:
        half = total.lanes // 2
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return _pair_sums(total)


def _longest_run(row: Pointer, scale: Value, width: int) -> Value:
    """The greatest Euclidean length among the row's runs. Scaling first keeps the squares in range."""
    squares = Variable(constant(0.0, 4))
    for _, places in _blocks(width):
        scaled = [row.load(at, 16) * scale for at in places]
        squares.value = maximum(squares.value, _run_sums([each * each for each in scaled]))
    return intrinsic("sqrt", reduce_lanes(squares.value, maximum))


def _pair_sums(x: Value) -> Value:
    return x + x.shuffle([lane ^ 1 for lane in range(x.lanes)])


def _best_range(row: Pointer, peak: Value, lanes: int, width: int, tries: int) -> Value:
    """The value to map to ±127: the row's peak, or a little more if that rounds with less error."""
    best, least = Variable(peak), Variable(constant(math.inf))
    for margin in loop(0, tries):
        step, squares = peak / (LIMIT - margin).to(FLOAT), Variable(constant(0.0, lanes))
        inverse = 1 / step
        for at in loop(0, width, lanes):
            scaled = row.load(at, lanes) * inverse
            rounding_error = (scaled - (scaled + ROUNDING_BIAS - ROUNDING_BIAS)) * step
            squares.value = fma(rounding_error, rounding_error, squares.value)
        error = reduce_lanes(squares.value, Value.__add__)
        with when(error < least.value):
            best.value, least.value = step * LIMIT, error
    return best.value


def _pairwise(values: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    while len(values) > 1:
        values = list(map(combine, values[::2], values[1::2]))
    return values[0]


class Nonzeros(NamedTuple):
    """Activations, as `nonzeros` leaves them."""

    codes: Any  # [rows, K / 2] two in each int32
    places: Any  # [rows, K] which input each is
    totals: Any  # [rows, 2] how many pairs there are, and the sum of their codes
    terms: Any  # [rows, 2] the scale, and x · mean


@by_row
def nonzeros(work: Work, x: Rows, gains: Pointer, mean: Pointer, out: Nonzeros, *, width: int) -> None:
    """round(gains × x / scale) in 16 bits, for each x that is not zero."""
    lanes, kept = math.gcd(width, 64), scratch(FLOAT, width + 8)
    for row in _own_rows(work):
        count, source, places = Variable(integer(0)), x[row], out.places[row]
        shift = Variable(constant(0.0))
        for start in loop(0, width, lanes):
            for lane in true_lanes(source.of(INT32).load(start, lanes).differs(0)):  # a NaN too
                at = start + lane
                kept[count.value], places[count.value] = source[at] * gains[at], at
                count.value, shift.value = count.value + 1, fma(source[at], mean[at], shift.value)
        kept[count.value], places[count.value] = constant(0.0, 8), 0  # fills out the last vector and pair
        peak, size = Variable(constant(1e-30, 8)), Variable(constant(0.0, 8))
        for at in loop(0, count.value, 8):
            peak.value = maximum(peak.value, abs(kept.load(at, 8)))
            size.value += abs(kept.load(at, 8))
        # The codes' sizes add up to about 2²⁴ at most, so a sum of their products with bytes fits 32 bits.
        scale = maximum(reduce_lanes(peak.value, maximum) / 32767, reduce_lanes(size.value) / 2**24)
        total, inverse = Variable(constant(0, 8, INT32)), 1 / scale
        for at in loop(0, count.value, 8):
            codes = fma(kept.load(at, 8), inverse, ROUNDING_BIAS).bits(INT32) - constant(ROUNDING_BIAS).bits(
                INT32
            )
            out.codes[row].of(INT16)[at] = codes
            total.value += codes
        out.totals[row][0], out.totals[row][1] = (count.value + 1) // 2, reduce_lanes(total.value)
        out.terms[row][0], out.terms[row][1] = scale, shift.value


@by_row
def embed(work: Work, ids: Pointer, table: Packed, out: Rows, *, width: int, scale: float) -> None:
    """Look up rows of a quantised matrix, and undo their rounding scale, Hadamard transform and centring."""
    lanes, panel, offset = work.target.lanes, work.target.panel, work.target.weights.offset
    size, codes = hadamard_size(width), scratch(INT8, width)
    for row in _own_rows(work):
        token = ids[row]
        fours = table.panels[token // panel].of(INT32) + token % panel
        for four in loop(0, width // 4):
            codes.of(INT32)[four] = fours[four * panel]
        step = table.scales[token]
        for start in loop(0, width, size):
            places = [start + lane for lane in range(0, size, lanes)]
            values = hadamard([(codes.load(at, lanes) - offset).to(FLOAT) for at in places])
            for at, value in zip(places, values, strict=True):
                out[row][at] = scale * fma(
                    value * step, table.gains.load(at, lanes), table.mean.load(at, lanes)
                )


@by_row
def gather(work: Work, ids: Pointer, table: Rows, out: Rows, *, width: int) -> None:
    lanes = math.gcd(width, work.target.lanes)
    for row in _own_rows(work):
        for at in loop(0, width, lanes):
            out[row][at] = table[ids[row]].load(at, lanes)


@by_row
def add(work: Work, a: Rows, b: Rows, out: Rows, *, width: int) -> None:
    lanes = math.gcd(width, work.target.lanes)
    for row in _own_rows(work):
        for at in loop(0, width, lanes):
            out[row][at] = a[row].load(at, lanes) + b[row].load(at, lanes)


@by_row
def gate(work: Work, x: Rows, out: Rows, *, width: int, activation: str) -> None:
    lanes = math.gcd(width, work.target.lanes)
    for row in _own_rows(work):
        for at in loop(0, width, lanes):
            out[row][at] = ACTIVATIONS[activation](x[row].load(at, lanes)) * x[row].load(at + width, lanes)


@by_row
def norm(
    work: Work,
    x: Rows,
    weight: Pointer,
    bias: Pointer | None,
    out: Rows,
    parts: Value,
    *,
    width: int,
    eps: float,
) -> None:
    """LayerNorm, or with no bias RMSNorm, of each of a row's parts."""
    lanes = math.gcd(width, 4 * work.target.lanes)  # four vectors, so that four sums are under way at once
    for row in _own_rows(work):
        for part in loop(0, parts):
            source, target, mean = x[row] + part * width, out[row] + part * width, constant(0.0)
            if bias is not None:
                total = Variable(constant(0.0, lanes))
                for at in loop(0, width, lanes):
                    total.value += source.load(at, lanes)
                mean = reduce_lanes(total.value) / width
            squares = Variable(constant(0.0, lanes))
            for at in loop(0, width, lanes):
                centred = source.load(at, lanes) - mean
                squares.value = fma(centred, centred, squares.value)
            inverse = 1 / intrinsic("sqrt", reduce_lanes(squares.value) / width + eps)
            for at in loop(0, width, lanes):
                scaled = (source.load(at, lanes) - mean) * inverse * weight.load(at, lanes)
                target[at] = scaled if bias is None else scaled + bias.load(at, lanes)


@by_row
def rotate(work: Work, x: Rows, waves: Rows, out: Rows, heads: Value, *, width: int, turned: int) -> None:
    """Rotary positions on the first `turned` numbers of each head. `waves` has cosines, then sines."""
    half, lanes = turned // 2, math.gcd(width, turned // 2, work.target.lanes)
    for row in _own_rows(work):
        for head in loop(0, heads):
            source, target = x[row] + head * width, out[row] + head * width
            for at in loop(0, half, lanes):
                first, second = source.load(at, lanes), source.load(at + half, lanes)
                cos, sin = waves[row].load(at, lanes), waves[row].load(at + half, lanes)
                target[at], target[at + half] = first * cos - second * sin, first * sin + second * cos
            for at in loop(turned, width, lanes):
                target[at] = source.load(at, lanes)
