"""The output layer, log-softmax and top-k in one pass, so that no logit is ever written to memory."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from headwise.engine.int8.matrix import Matrix, aligned
from headwise.engine.int8.product import Packed, Quantized, product, tile, tile_count
from headwise.engine.int8.program import Program
from headwise.engine.vector.compiler import Call, Work
from headwise.engine.vector.functions import MASKED_SCORE, exp, reduce_lanes
from headwise.engine.vector.language import (
    FLOAT,
    Pointer,
    Value,
    Variable,
    any_lane,
    constant,
    intrinsic,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    true_lanes,
    when,
)

# The vocabulary is summed in this many parts whatever the threads, so that the rounding is always the same.
SEGMENTS = 16
HEADROOM = 16.0  # how far a logit may pass its lane's peak before the peak is raised


class Ranking(NamedTuple):
    """The k best so far, best first; among equals, the lowest id."""

    values: Any  # [lists, k]
    ids: Any
    k: Any


class Ranker:
    """The output layer, for the rows at the top of `hidden`. Each call overwrites the last one's results."""

    def __init__(self, hidden: Quantized, table: Matrix, bias: Tensor | None) -> None:
        self._target, self._rows, self._size = table.target, len(hidden.codes), table.outputs
        self.bias = table.bias(bias, filler=-math.inf)
        self._layer = hidden, table.packed, self.bias
        self.banned, self._banned_ids = np.zeros(table.padded, np.int8), np.zeros(0, np.int64)
        self._logits = aligned((self._rows, table.padded), np.float32)
        self._best = new_ranking(0, 0)

    def logits(self, rows: int, threads: int) -> np.ndarray:
        self._product.run(rows, threads)
        return self._logits[:rows, : self._size]

    @cached_property
    def _product(self) -> Program:
        return Program(self._target, [Call.of(product, *self._layer, None, self._logits, activation=None)])

    def best(self, rows: int, k: int, banned: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k best log-probabilities and their tokens, as `plain.top_log_probs` defines."""
        if k != self._best.k:
            # Both are assigned at once, so that Ctrl-C during compiling cannot leave them mismatched.
            best = new_ranking(self._rows, k)
            self._rank, self._best = self.program(best), best
        self.ban(banned)
        self._rank.run(rows, threads)
        return self._best.values[:rows], self._best.ids[:rows]

    def ban(self, ids: np.ndarray) -> None:
        """Ban these tokens, and lift the previous call's bans."""
        self.banned[self._banned_ids] = 0
        self.banned[ids], self._banned_ids = 1, ids.copy()

    def program(self, out: Ranking) -> Program:
        """A program that writes each row's best tokens to `out`."""
        lines = SEGMENTS * self._rows
        lanes, sums = (aligned((lines, width), np.float32) for width in (2 * self._target.lanes, 2))
        partials = Partials(lanes, new_ranking(lines, out.k), sums)
        scoring = Call.of(score, *self._layer, self.banned, partials)
        return Program(self._target, [scoring, Call.of(merge, partials, out)])


def new_ranking(lists: int, k: int) -> Ranking:
    return Ranking(aligned((lists, k), np.float32), aligned((lists, k), np.int64), k)


class Partials(NamedTuple):
    """Partial results from `score`. A share has a line for each row, from its first segment × rows on."""

    lanes: Any  # [lines, 2 × lanes] each lane's peak and Σexp so far in a segment
    best: Ranking  # [lines]
    sums: Any  # [segments × rows, 2] the peak and Σexp: compact, since they go to another core


def score(work: Work, x: Quantized, matrix: Packed, bias: Pointer, banned: Pointer, out: Partials) -> None:
    target, lanes, logits = work.target, work.target.lanes, scratch(FLOAT, work.target.panel)
    (first, end), best = work.part(SEGMENTS), out.best
    top = first * work.rows
    with when(first < end):
        for line in loop(top, top + work.rows):
            clear(best, line)
    for segment in loop(first, end):
        for line in loop(top, top + work.rows):
            out.lanes[line][0], out.lanes[line][lanes] = constant(MASKED_SCORE, lanes), constant(0.0, lanes)
        for panel in loop(*(edge * matrix.panel_count // SEGMENTS for edge in (segment, segment + 1))):
            for index in loop(0, tile_count(work)):
                for row, outputs in tile(work, x, matrix, bias, panel, index):
                    line = top + row
                    highest = _accumulate(out.lanes[line], outputs)
                    with when(any_lane(highest > best.values[line][best.k - 1]), likely=False):
                        for number, output in enumerate(outputs):
                            logits[number * lanes] = output
                        _rank_panel(best, line, logits, panel * target.panel, banned, target.panel)
        for row in loop(0, work.rows):
            sums, state = out.sums[segment * work.rows + row], out.lanes[top + row]
            sums[0], sums[1] = _join(state.load(0, lanes), state.load(lanes, lanes))


def merge(work: Work, partials: Partials, out: Ranking) -> None:
    """Join what `score` left into each row's k best log-probabilities."""
    best, gathered = partials.best, scratch(FLOAT, 2 * SEGMENTS)
    for row in loop(*work.part(work.rows)):
        for segment in range(SEGMENTS):
            sums = partials.sums[segment * work.rows + row]
            gathered[segment], gathered[SEGMENTS + segment] = sums[0], sums[1]
        peak, total = _join(gathered.load(0, SEGMENTS), gathered.load(SEGMENTS, SEGMENTS))
        clear(out, row)
        for share in loop(0, work.shares):
            first, end = work._replace(share=share).part(SEGMENTS)
            with when(first < end):
                line = first * work.rows + row
                for place in loop(0, best.k):
                    insert(out, row, best.values[line][place], best.ids[line][place])
        log_total = intrinsic("log", total)
        for place in loop(0, out.k):
            out.values[row][place] = minimum(constant(0.0), out.values[row][place] - peak - log_total)


def _join(peaks: Value, totals: Value) -> tuple[Value, Value]:
    """Merge the lanes' peaks and sums of exponentials into one of each."""
    peak = reduce_lanes(peaks, maximum)
    return peak, reduce_lanes(totals * exp(peaks - peak))


def _accumulate(state: Pointer, logits: list[Value]) -> Value:
    """Online softmax in each lane, which seldom rescales. Gives the highest of these logits in each."""
    lanes, highest = logits[0].lanes, logits[0]
    for each in logits[1:]:
        highest = maximum(highest, each)
    old = state.load(0, lanes)
    with when(any_lane(highest > old + HEADROOM), likely=False):
        state[0] = new = maximum(old, highest)
        state[lanes] = state.load(lanes, lanes) * exp(old - new)
    state[lanes] = sum((exp(each - state.load(0, lanes)) for each in logits), state.load(lanes, lanes))
    return highest


def _rank_panel(
    best: Ranking, line: Value, logits: Pointer, first: Value, banned: Pointer, size: int
) -> None:
    for lane in true_lanes(logits.load(0, size) > best.values[line][best.k - 1]):
        with when(banned[first + lane].equals(0)):
            insert(best, line, logits[lane], first + lane)


def clear(ranking: Ranking, line: Value) -> None:
    for place in loop(0, ranking.k):
        ranking.values[line][place], ranking.ids[line][place] = -math.inf, 0


def insert(ranking: Ranking, line: Value, value: Value, token: Value) -> None:
    values, ids, place = ranking.values[line], ranking.ids[line], Variable(ranking.k - 1)
    with when(value > values[place.value]):
        with repeat_while(lambda: (place.value > 0) & (value > values[maximum(place.value - 1, 0)])):
            values[place.value], ids[place.value] = values[place.value - 1], ids[place.value - 1]
            place.value -= 1
        values[place.value], ids[place.value] = value, token
