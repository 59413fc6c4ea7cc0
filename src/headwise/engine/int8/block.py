"""A block of attention's keys and values, taken from the cache and laid out for the two products."""

import math

from headwise.engine.int8 import pairs
from headwise.engine.int8.chains import BLOCK, Place, Plan, following
from headwise.engine.int8.entries import Layout, offset
from headwise.engine.int8.product import CACHE_LINE
from headwise.engine.vector.functions import power_of_two, sum_each, transpose
from headwise.engine.vector.language import (
    FLOAT,
    INT32,
    INT64,
    Pointer,
    Rows,
    Value,
    Variable,
    choose,
    constant,
    integer,
    loop,
    minimum,
    scratch,
)
from headwise.engine.vector.targets import Target


class Block:
    """One head's keys and values at BLOCK places of a chain. Its memory is on the kernel's stack."""

    def __init__(self, target: Target, layout: Layout, cache: Rows, plan: Plan) -> None:
        self.target, self.layout, self.cache, self.plan = target, layout, cache, plan
        self.keys = scratch(INT32, layout.key_words * BLOCK)  # [word, key]
        self.values = scratch(INT32, BLOCK * layout.value_words)  # [pair of keys, number]
        self.scales, self.exponents, self.inverses = (scratch(FLOAT, BLOCK) for _ in range(3))
        self.products = scratch(INT32, target.tile_rows * BLOCK)  # [query, key]
        self._scale_pairs = scratch(INT64, BLOCK)
        self._offsets, self._next_offsets = scratch(INT64, BLOCK), scratch(INT64, BLOCK)
        self._fetched = Variable(integer(0))

    def start(self, place: Place) -> None:
        self.first, self.count = place.key, self._locate(place, self._offsets)
        self._next_count = self._locate(following(self.plan, place), self._next_offsets)
        self._fetched.value = integer(0)

    def _locate(self, place: Place, offsets: Pointer) -> Value:
        """Write where a block's entries are, and give their number."""
        task, lanes = self.plan.task(place.task), self.target.lanes
        count = minimum(task.end - place.key, BLOCK)
        for key in loop(0, count, lanes):
            slots = self.plan.slots_from(task, place.key + key, lanes)
            offsets[key] = offset(self.cache, self.layout, place.head, slots)
        return count

    def _entry(self, key: Value) -> Pointer:
        return self.cache.start + self._offsets[key]

    def fetch(self, count: int) -> None:
        """Ask for that many more entries of the next block.

        One burst would stall the work, so each step asks for a few, about as a lone row's time is shared.
        """
        end = minimum(self._fetched.value + count, self._next_count)
        for key in loop(self._fetched.value, end):
            for word in range(0, self.layout.words, CACHE_LINE // 4):
                (self.cache.start + self._next_offsets[key]).prefetch(word)
        self._fetched.value = end

    def transpose_keys(self) -> None:
        lanes = self.target.lanes
        for key in loop(0, self.count, lanes):
            for word in loop(0, self.layout.key_words, lanes):
                square = [self._entry(key + lane).load(word, lanes) for lane in range(lanes)]
                for index, column in enumerate(transpose(square)):
                    self.keys[(word + index) * BLOCK + key] = column
                self.fetch(lanes // 4)

    def score(self, queries: Pointer, height: Value) -> None:
        words = self.layout.key_words
        pairs.multiply(self.target, (queries, words), (self.keys, BLOCK), self.products, height, words)

    def score_directly(self, queries: Pointer, height: Value, group: int) -> None:
        """What `score` gives, with no need of `transpose_keys`."""
        lanes, words = self.target.lanes, self.layout.key_words

        def vectors(start: Pointer) -> list[Value]:
            return [start.load(word, lanes) for word in range(0, words, lanes)]

        for key in loop(0, self.count, lanes):
            for index in loop(0, height):
                query = vectors(queries + index * words)
                dots = [pairs.dot(self.target, query, vectors(self._entry(key + n))) for n in range(lanes)]
                self.products[index * BLOCK + key] = sum_each(dots)
                self.fetch(math.ceil(lanes / 3 / group))

    def pair_values(self) -> None:
        """Interleave the values of each two keys, and gather the scales."""
        layout, lanes = self.layout, self.target.lanes
        for key in loop(0, self.count, 2):
            entries, out = [self._entry(key), self._entry(key + 1)], self.values + key * layout.value_words
            for word in range(0, layout.value_words, lanes):
                a, b = (entry.load(layout.key_words + word, lanes) for entry in entries)
                out[2 * word], out[2 * word + lanes] = pairs.low_halves(a, b), pairs.high_halves(a, b)
            for index, entry in enumerate(entries):
                self._scale_pairs[key + index] = (entry + layout.scales).of(INT64)[0]
            self.fetch(1)

    def split_scales(self) -> None:
        """Sort what `pair_values` gathered. A vector cannot be read at once from numbers just written."""
        lanes = self.target.lanes
        for key in loop(0, self.count, lanes):
            both = self._scale_pairs.of(FLOAT).load(2 * key, 2 * lanes)
            real = constant(range(lanes), element=INT32) < (self.count - key).to(INT32)
            scales, exponents = (choose(real, both.shuffle(range(n, 2 * lanes, 2)), 0.0) for n in (0, 1))
            self.scales[key], self.exponents[key] = scales, exponents
            self.inverses[key] = power_of_two(0 - exponents)
