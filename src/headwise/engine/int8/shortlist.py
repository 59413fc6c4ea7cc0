"""The output layer for a shortlist of tokens, which each row chooses for itself at each step.

A narrow product estimates every logit. The tokens are dealt into buckets, and one passes if its estimate is
above the mean of the buckets' highest, which takes no sorting. Those that pass, and those that are listed for
the row's sentence, get the very logits that the whole layer would give them. The estimates of the others
complete the softmax's sum.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from headwise.engine.int8 import pairs
from headwise.engine.int8.matrix import Matrix, aligned, in_huge_pages, new_quantized
from headwise.engine.int8.product import CACHE_LINE, Packed, Quantized, product, tile, tile_count
from headwise.engine.int8.program import MAX_SHARES
from headwise.engine.int8.scores import Ranking, clear, insert
from headwise.engine.vector.compiler import Call, Work, by_row
from headwise.engine.vector.functions import MASKED_SCORE, exp, reduce_lanes
from headwise.engine.vector.language import (
    FLOAT,
    INT16,
    INT32,
    Pointer,
    Rows,
    Value,
    Variable,
    choose,
    constant,
    fma,
    integer,
    intrinsic,
    lane_bits,
    loop,
    lowest_bit,
    maximum,
    minimum,
    repeat_while,
    scratch,
    true_lanes,
    when,
)
from headwise.engine.vector.targets import Target

STEPS_IN_NAT = 32  # estimates are kept as 16-bit multiples of this fraction
LOWEST, LISTED = -32000, 32001  # an estimate is within ±32,000
SPAN = 64  # the estimates that are compared at once
SAMPLED = 8  # one vector in this many stands for the tokens that are not scored
AHEAD = 16  # how many tokens early their weights are asked for


class Table(NamedTuple):
    """The output layer, with each token's weights together."""

    codes: Any  # [V, K filled out to whole cache lines], signed
    scales: Any
    bias: Any
    banned: Any


class Lists(NamedTuple):
    """The tokens that each sentence always scores."""

    ids: Any  # [sentences, V]
    counts: Any  # [sentences]
    slot_of_row: Any
    sentence_of_slot: Any


class Room(NamedTuple):
    estimates: Any  # [rows, size]
    estimated: Any  # how many of each row's the screen writes
    size: Any  # the vocabulary's, filled out to whole spans
    chosen: Any  # [shares, size and a little more]
    masks: Any  # likewise
    logits: Any


class Estimator:
    """A screen in int8. Threads may share one."""

    def __init__(
        self, target: Target, projection: Tensor, centre: Tensor, table: Tensor, bias: Tensor, breadth: int
    ) -> None:
        self._projection, self.table = Matrix(projection, target), Matrix(table, target)
        self._centre, self._bias = self._projection.bias(centre), self.table.bias(bias, filler=-math.inf)
        self.breadth = breadth

    def calls(self, states: np.ndarray, out: np.ndarray) -> list[Call]:
        first, second, rows = self._projection, self.table, len(states)
        wide, narrow = new_quantized(rows, first.inputs), new_quantized(rows, second.inputs)
        projected = aligned((rows, first.padded), np.float32)
        return [
            first.quantize(states, wide),
            Call.of(product, wide, first.packed, self._centre, None, projected, activation=None),
            second.quantize(projected, narrow),
            Call.of(estimate, narrow, second.packed, self._bias, out),
        ]


def codes_by_token(table: Matrix) -> np.ndarray:
    """A panel spreads a token's weights over many cache lines, so scoring single tokens needs this copy."""
    width = table.inputs + -table.inputs % CACHE_LINE
    codes = in_huge_pages(table.padded * width).reshape(-1, width)
    fours = table.packed.panels.view(np.int32).reshape(-1, table.inputs // 4, table.target.panel)
    by_panel = codes.view(np.int32).reshape(len(fours), table.target.panel, -1)
    by_panel[:, :, : table.inputs // 4] = fours.transpose(0, 2, 1)
    codes.view(np.uint8)[:] -= table.target.weights.offset
    codes[:, table.inputs :] = 0
    return codes


def shortlist_calls(
    states: np.ndarray,
    hidden: Quantized,
    estimator: Estimator | None,
    table: Table,
    lists: Lists,
    out: Ranking,
) -> list[Call]:
    """Calls that write each row's best tokens to `out`. `hidden` is `states`, quantised for the table."""
    size, width = len(table.codes) + -len(table.codes) % SPAN, table.codes.shape[1]
    estimates = aligned((len(states), size), np.int16)
    by_share = (aligned((MAX_SHARES, size + SPAN), kind) for kind in (np.int32, np.int64, np.float32))
    room = Room(estimates, estimator.table.padded if estimator else 0, size, *by_share)
    breadth = estimator.breadth if estimator else 0
    scoring = Call.of(score_listed, hidden, table, lists, room, out, width=width, breadth=breadth)
    return [*(estimator.calls(states, estimates) if estimator else ()), scoring]


def estimate(work: Work, x: Quantized, matrix: Packed, bias: Pointer, out: Rows) -> None:
    target, tiles, limit = work.target, tile_count(work), -LOWEST / STEPS_IN_NAT
    for panel in loop(*work.part(matrix.panel_count)):
        for index in loop(0, tiles):
            for row, outputs in tile(work, x, matrix, bias, panel, index):
                for number, output in enumerate(outputs):
                    steps = pairs.rounded(minimum(maximum(output, -limit), limit), STEPS_IN_NAT)
                    out[row][panel * target.panel + number * target.lanes] = steps


@by_row
def score_listed(
    work: Work,
    x: Quantized,
    table: Table,
    lists: Lists,
    room: Room,
    out: Ranking,
    *,
    width: int,
    breadth: int,
) -> None:
    """Each row's k best log-probabilities among its shortlist. With no screen, `breadth` is 0."""
    lanes, chosen, logits = work.target.lanes, room.chosen[work.share], room.logits[work.share]
    for row in loop(*work.part(work.rows)):
        estimates, sentence = room.estimates[row], lists.sentence_of_slot[lists.slot_of_row[row]]
        for at in loop(room.estimated, room.size, 16):
            estimates[at] = constant(LOWEST, 16, INT16)
        threshold = _threshold(estimates, room.size, breadth) if breadth else constant(LOWEST, 1, INT16)
        for index in loop(0, lists.counts[sentence]):
            estimates[lists.ids[sentence][index]] = LISTED
        count = _choose(estimates, room.size, threshold, chosen, room.masks[work.share])
        _score(work.target, x, row, table, chosen, count, logits, width)

        clear(out, row)
        peaks, total = Variable(constant(MASKED_SCORE, lanes)), Variable(constant(0.0, lanes))
        for at in loop(0, count, lanes):
            peaks.value = maximum(peaks.value, logits.load(at, lanes))
            for lane in true_lanes(logits.load(at, lanes) > out.values[row][out.k - 1]):
                with when(table.banned[chosen[at + lane]].equals(0)):
                    insert(out, row, logits[at + lane], chosen[at + lane])
        peak = reduce_lanes(peaks.value, maximum)
        for at in loop(0, count, lanes):
            total.value += exp(logits.load(at, lanes) - peak)
        for at in loop(0, room.estimated, SAMPLED * lanes):
            guess = estimates.load(at, lanes).to(FLOAT) * (1 / STEPS_IN_NAT) - peak
            total.value = fma(exp(minimum(guess, 0.0)), SAMPLED, total.value)
        log_total = intrinsic("log", reduce_lanes(total.value))
        for place in loop(0, out.k):
            out.values[row][place] = minimum(constant(0.0), out.values[row][place] - peak - log_total)


def _threshold(estimates: Pointer, size: Value, breadth: int) -> Value:
    highest, total = scratch(INT16, breadth), Variable(constant(0, SPAN, INT32))
    for at in loop(0, breadth, SPAN):
        highest[at] = constant(LOWEST, SPAN, INT16)
    for at in loop(0, size, SPAN):
        highest[at % breadth] = maximum(highest.load(at % breadth, SPAN), estimates.load(at, SPAN))
    for at in loop(0, breadth, SPAN):
        total.value += highest.load(at, SPAN).to(INT32)
    return (reduce_lanes(total.value) >> breadth.bit_length() - 1).to(INT16)


def _choose(estimates: Pointer, size: Value, threshold: Value, out: Pointer, masks: Pointer) -> Value:
    """List the tokens above the threshold, and take them out of the estimates. Gives their number.

    A branch on each span would often be mispredicted. So a span joins a queue, gives up one token at its
    turn, and joins again if it has more.
    """
    end, turn = Variable(integer(0)), Variable(integer(0))

    def join(start: Value, mask: Value) -> None:
        out[end.value], masks[end.value] = start, mask
        end.value += choose(mask.equals(0), 0, integer(1))

    for at in loop(0, size, SPAN):
        join(at, lane_bits(estimates.load(at, SPAN) > threshold))
    with repeat_while(lambda: turn.value < end.value):
        start, mask = out[turn.value], masks[turn.value]
        out[turn.value] = token = start + lowest_bit(mask)
        estimates[token] = LOWEST
        join(start, mask & mask - 1)
        turn.value += 1
    return end.value


def _score(
    target: Target,
    x: Quantized,
    row: Value,
    table: Table,
    tokens: Pointer,
    count: Value,
    out: Pointer,
    width: int,
) -> None:
    """The tokens' logits, in `tile`'s arithmetic, and after them a vector of masked ones."""
    lanes, places = target.lanes, range(0, width, 2 * target.lanes)

    def widened(codes: Value) -> Value:
        return codes.to(INT16).bits(INT32, lanes)

    state = [widened(x.codes[row].load(at, 2 * lanes) + -target.inputs.offset) for at in places]
    for index in loop(0, count):
        token, later = tokens[index], tokens[minimum(index + AHEAD, count - 1)]
        for line in range(0, width, CACHE_LINE):
            table.codes[later].prefetch(line)
        table.scales.prefetch(later)
        table.bias.prefetch(later)
        weights = [widened(table.codes[token].load(at, 2 * lanes)) for at in places]
        exact = reduce_lanes(pairs.dot(target, state, weights)).to(FLOAT)
        out[index] = fma(exact * table.scales[token], x.terms[row][0], table.bias[token] + x.terms[row][1])
    out[count] = constant(-math.inf, lanes)
