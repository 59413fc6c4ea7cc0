"""Softmax attention, in tiles of queries and blocks of keys, over a cache that is never copied.

A block is read once for all the queries of a task: the heads that share it, a sentence's beams, or a prompt's
tokens. Both products are exact, in 16-bit integers, and the rest treats each query alone.

Scores are in powers of two. Each has its value's exponent added, so that the weights can multiply the values'
integers directly. The weights are rounded against the highest in their block.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from headwise.engine.int8 import pairs
from headwise.engine.int8.block import Block
from headwise.engine.int8.chains import BLOCK, Plan, Task, blocks, own_tasks, strand_of, strands
from headwise.engine.int8.entries import VALUE_BITS, Layout, round_to_length
from headwise.engine.vector.compiler import Work, by_row
from headwise.engine.vector.functions import MASKED_SCORE, exp2, power_of_two, reduce_lanes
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
    intrinsic,
    loop,
    maximum,
    minimum,
    scratch,
    when,
)
from headwise.engine.vector.targets import Target

QUERIES_IN_TASK = 96
FEW_QUERIES = 3  # too few to repay transposing a block's keys
LARGEST_WEIGHT = 2**31 // (BLOCK << VALUE_BITS) - 2  # so that a block's sum fits in 32 bits
NO_SCORE = MASKED_SCORE / 2  # the highest before any key is seen, beside which a masked one has no weight


class Bias(NamedTuple):
    table: Any  # [heads, ...] column `centre` + n is for a key n places after the query, in powers of two
    centre: Any
    pos: Any  # [rows] each query's position


class Parts(NamedTuple):
    """What each strand leaves for each row and head: sums of values, their exponent, and a sum of weights."""

    memory: Any  # [STRANDS × rows, heads × size]
    rows: Any

    @staticmethod
    def size(layout: Layout) -> int:
        return 2 * layout.value_words + layout.lanes

    def at(self, layout: Layout, key: Value, row: Value, head: Value) -> Pointer:
        """For the strand that holds this key."""
        return self.memory[strand_of(key) * self.rows + row] + head * self.size(layout)


def rows_in_task(group: int) -> int:
    return max(1, QUERIES_IN_TASK // group)


def attend(
    work: Work,
    query: Rows,
    cache: Rows,
    plan: Plan,
    bias: Bias | None,
    parts: Parts,
    *,
    layout: Layout,
    group: int,
    scale: float,
) -> None:
    """Sum each strand, for `join`. Each head of the cache serves `group` heads of queries."""
    target = work.target
    block, queries = Block(target, layout, cache, plan), _Queries(target, layout, group, plan, bias)
    for place in own_tasks(work, plan, layout.heads):
        task = plan.task(place.task)
        queries.start(query, task, place.head, scale)
        count = task.rows * group
        for key in blocks(task.first, task.end):
            block.start(place._replace(key=key))
            block.pair_values()
            with when(count > FEW_QUERIES):
                block.transpose_keys()
            with when(count <= FEW_QUERIES):
                block.score_directly(queries.words, count, group)
            block.split_scales()
            for top in loop(0, count, target.tile_rows):
                height = minimum(count - top, target.tile_rows)
                with when(count > FEW_QUERIES):
                    block.score(queries.words + top * layout.key_words, height)
                queries.add(block, top, height)
        queries.finish(parts)


class _Queries:
    """A task's queries, and the running softmax of each."""

    def __init__(self, target: Target, layout: Layout, group: int, plan: Plan, bias: Bias | None) -> None:
        self.target, self.layout, self.group, self.plan, self.bias = target, layout, group, plan, bias
        most, self.width, tile = rows_in_task(group) * group, 2 * layout.value_words, target.tile_rows
        self.words, self.scales = scratch(INT32, most * layout.key_words), scratch(FLOAT, most)
        # The sums of values and of weights are both in units of 2 ** exponent.
        self.sums, self.totals = scratch(FLOAT, most * self.width), scratch(FLOAT, most * target.lanes)
        self.exponents = scratch(FLOAT, most)
        # For the tile in hand.
        self.scores, self.weights = scratch(FLOAT, tile * BLOCK), scratch(INT16, tile * BLOCK)
        self.block_sums = scratch(INT32, tile * self.width)
        self.block_totals, self.block_exponents = scratch(FLOAT, tile * target.lanes), scratch(FLOAT, tile)

    def _place(self, index: Value) -> tuple[Value, Value]:
        """A query's row and head."""
        return self.task.row + index // self.group, self.head * self.group + index % self.group

    def start(self, query: Rows, task: Task, head: Value, scale: float) -> None:
        self.task, self.head, layout, lanes = task, head, self.layout, self.target.lanes
        for index in loop(0, task.rows * self.group):
            (row, own_head), words = self._place(index), self.words + index * layout.key_words
            step = round_to_length(query[row] + own_head * layout.d_k, layout.d_k, lanes, words)
            self.scales[index], self.exponents[index] = step * (scale * math.log2(math.e)), NO_SCORE
            self.totals[index * lanes] = constant(0.0, lanes)
            self.sums[index * self.width] = constant(0.0, self.width)
            self.sums.keep_in_memory()  # or LLVM would clear these by calling the C library

    def add(self, block: Block, top: Value, height: Value) -> None:
        """Take a scored block into the softmax of one tile of queries."""
        lanes = self.target.lanes
        start = self.plan.visible(self._place(top + height - 1)[0])[0]
        end = self.plan.visible(self._place(top)[0])[1]
        sees_all = (start <= block.first) & (block.first + BLOCK <= end)
        for masked in False, True:
            with when(sees_all.differs(int(masked))):
                for index in loop(0, height):
                    self._scale_scores(block, top + index, index, masked)
                    block.fetch(math.ceil(6 / self.group))
                for index in loop(0, height):
                    self._weigh(block, index, masked)
                    block.fetch(math.ceil(6 / self.group))
        weights, values = (self.weights.of(INT32), BLOCK // 2), (block.values, self.width)
        pairs.multiply(self.target, weights, values, self.block_sums, height, (block.count + 1) // 2)
        for index in loop(0, height):
            query, new = top + index, self.block_exponents[index]
            old = self.exponents[query]
            self.exponents[query] = highest = maximum(old, new)
            keep, take = (power_of_two((each - highest).broadcast(lanes)) for each in (old, new))
            total = self.block_totals.load(index * lanes, lanes) * take
            self.totals[query * lanes] = fma(self.totals.load(query * lanes, lanes), keep, total)
            sums, block_sums = self.sums + query * self.width, self.block_sums + index * self.width
            for at in range(0, self.width, lanes):
                sums[at] = fma(sums.load(at, lanes), keep, block_sums.load(at, lanes).to(FLOAT) * take)

    def _keys(self, block: Block, masked: bool) -> Iterable[Any]:
        """The first key of each vector. The loop over a whole block is unrolled."""
        return loop(0, block.count, self.target.lanes) if masked else range(0, BLOCK, self.target.lanes)

    def _scale_scores(self, block: Block, query: Value, index: Value, masked: bool) -> None:
        lanes, (row, head), scale = self.target.lanes, self._place(query), self.scales[query]
        start, end = ((each - block.first).to(INT32) for each in self.plan.visible(row))
        highest = Variable(constant(NO_SCORE, lanes))
        for key in self._keys(block, masked):
            products = block.products.load(index * BLOCK + key, lanes).to(FLOAT)
            scores = fma(products * scale, block.scales.load(key, lanes), block.exponents.load(key, lanes))
            if (bias := self.bias) is not None:
                scores += bias.table[head].load(bias.centre + block.first + key - bias.pos[row], lanes)
            if masked:
                places = constant(range(lanes), element=INT32) + key.to(INT32)
                scores = choose((places >= start) & (places < end), scores, MASKED_SCORE)
            self.scores[index * BLOCK + key], highest.value = scores, maximum(highest.value, scores)
        self.block_exponents[index] = intrinsic("ceil", reduce_lanes(highest.value, maximum))

    def _weigh(self, block: Block, index: Value, masked: bool) -> None:
        lanes, exponent = self.target.lanes, self.block_exponents[index]
        total = Variable(constant(0.0, lanes))
        for key in self._keys(block, masked):
            weights = exp2(self.scores.load(index * BLOCK + key, lanes) - exponent)
            total.value = fma(weights, block.inverses.load(key, lanes), total.value)
            self.weights[index * BLOCK + key] = pairs.rounded(weights, LARGEST_WEIGHT)
        self.block_totals[index * lanes] = total.value

    def finish(self, parts: Parts) -> None:
        lanes = self.target.lanes
        for index in loop(0, self.task.rows * self.group):
            row, head = self._place(index)
            part = parts.at(self.layout, self.task.first, row, head)
            part[0], part[self.width] = self.sums.load(index * self.width, self.width), self.exponents[index]
            part[self.width + 1] = reduce_lanes(self.totals.load(index * lanes, lanes)) * LARGEST_WEIGHT


@by_row
def join(work: Work, parts: Parts, plan: Plan, out: Rows, *, layout: Layout, group: int) -> None:
    """Add up each row's strands, in order, and divide by the sum of the weights."""
    heads, width = layout.heads * group, 2 * layout.value_words
    for row in loop(*work.part(work.rows)):
        for head in loop(0, heads):
            exponent, total = Variable(constant(NO_SCORE)), Variable(constant(0.0))
            sums = Variable(constant(0.0, layout.d_v))
            for first in strands(*plan.visible(row)):
                part = parts.at(layout, first, row, head)
                highest = maximum(exponent.value, part[width])
                keep, take = power_of_two(exponent.value - highest), power_of_two(part[width] - highest)
                sums.value = sums.value * keep + part.load(0, layout.d_v) * take
                exponent.value, total.value = highest, total.value * keep + part[width + 1] * take
            out[row][head * layout.d_v] = sums.value * (1 / total.value)
