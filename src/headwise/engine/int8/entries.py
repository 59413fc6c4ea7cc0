"""How attention's cache holds keys and values: as 16-bit integers, with a scale for each token and head."""

from typing import NamedTuple

from headwise.engine.int8.pairs import low_halves, rounded
from headwise.engine.vector.compiler import Work, by_row
from headwise.engine.vector.functions import power_of_two, reduce_lanes
from headwise.engine.vector.language import (
    FLOAT,
    INT32,
    Pointer,
    Rows,
    Value,
    choose,
    constant,
    intrinsic,
    loop,
    maximum,
)

PAGE = 256  # slots whose entries for one head lie together, to be read as a stream
# Queries and keys are scaled to this Euclidean length, so by Cauchy-Schwarz their product fits in 32 bits.
LENGTH = 32000.0
VALUE_BITS = 12  # besides the sign
# Smaller values are not scaled up further. A key's weight is multiplied by its value's scale, and must not
# vanish for that reason alone.
SMALLEST_PEAK = 2.0**-20


class Layout(NamedTuple):
    """An entry is the words of one head's key, those of its value, the key's scale and the value's exponent.

    Each vector of words holds two vectors of numbers, the first in its low halves.
    """

    heads: int
    d_k: int
    d_v: int
    lanes: int

    @property
    def key_words(self) -> int:
        return -(-self.d_k // (2 * self.lanes)) * self.lanes

    @property
    def value_words(self) -> int:
        return -(-self.d_v // (2 * self.lanes)) * self.lanes

    @property
    def scales(self) -> int:
        """Where the last two words are."""
        return self.key_words + self.value_words

    @property
    def words(self) -> int:
        return self.scales + 2


def offset(cache: Rows, layout: Layout, head: Value, slot: Value) -> Value:
    """Where an entry is. Each row of the cache is a page: [heads, PAGE, words]."""
    return slot // PAGE * cache.stride + (head * PAGE + slot % PAGE) * layout.words


def placed(slot: Value, pages: Pointer | None) -> Value:
    """The slot whose memory this one has, where a `Window` moves pages."""
    return slot if pages is None else pages[slot // PAGE] * PAGE + slot % PAGE


@by_row
def store(
    work: Work,
    keys: Rows,
    values: Rows,
    slots: Pointer,
    pages: Pointer | None,
    cache: Rows,
    *,
    layout: Layout,
) -> None:
    """Write each row's keys and values to its slot."""
    for row in loop(*work.part(work.rows)):
        for head in loop(0, layout.heads):
            entry = cache.start + offset(cache, layout, head, placed(slots[row], pages))
            scale = round_to_length(keys[row] + head * layout.d_k, layout.d_k, layout.lanes, entry)
            value = _vectors(values[row] + head * layout.d_v, layout.d_v, layout.lanes)
            peak = constant(SMALLEST_PEAK, layout.lanes)
            for part in value:
                peak = maximum(peak, abs(part))
            exponent = ((reduce_lanes(peak, maximum).bits(INT32) >> 23) - 126 - VALUE_BITS).to(FLOAT)
            _write(value, power_of_two(0 - exponent), entry + layout.key_words)
            entry.of(FLOAT)[layout.scales], entry.of(FLOAT)[layout.scales + 1] = scale, exponent


def round_to_length(x: Pointer, width: int, lanes: int, out: Pointer) -> Value:
    """Write the words of a query or a key, and give its scale."""
    vectors = _vectors(x, width, lanes)
    squares = sum((part * part for part in vectors), constant(1e-30, lanes))
    length = intrinsic("sqrt", reduce_lanes(squares))
    _write(vectors, LENGTH / length, out)
    return length * (1 / LENGTH)


def _vectors(x: Pointer, width: int, lanes: int) -> list[Value]:
    """An even number of them, filled out with zeros. A buffer's rows have a spare vector at the end."""
    lane = constant(range(lanes), element=INT32)
    vectors = [choose(lane < width - at, x.load(at, lanes), 0.0) for at in range(0, width, lanes)]
    return vectors + [constant(0.0, lanes)] * (len(vectors) % 2)


def _write(vectors: list[Value], factor: Value, out: Pointer) -> None:
    for index, (low, high) in enumerate(zip(vectors[::2], vectors[1::2], strict=True)):
        out[index * low.lanes] = low_halves(rounded(low, factor), rounded(high, factor))
