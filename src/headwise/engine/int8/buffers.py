"""The memory that a recorded pass works in."""

from dataclasses import dataclass

import numpy as np

from headwise.engine.int8.chains import STRANDS
from headwise.engine.int8.entries import PAGE
from headwise.engine.int8.matrix import aligned
from headwise.engine.int8.product import CACHE_LINE

LARGEST_ARRAY = 1 << 30  # bytes. Linux refuses one that outgrows its memory, however little of it is used.


@dataclass(eq=False)
class Buffer:
    """Room for one value of each row. It gets its memory when the recording ends."""

    width: int
    dtype: type = np.float32
    array: np.ndarray | None = None

    def allocate(self, count: int) -> np.ndarray:
        # Whole panels, and one more cache line so that a column does not fall in one set of the cache.
        stride = -(-self.width // 64) * 64 + CACHE_LINE // np.dtype(self.dtype).itemsize
        return aligned((count, stride), self.dtype)


class Strands(Buffer):
    """Room for each row in each of attention's strands. A short text touches only the first."""

    def allocate(self, count: int) -> np.ndarray:
        return super().allocate(STRANDS * count)


class Pages(Buffer):
    """Room for attention's entries, a page in each row."""

    def allocate(self, count: int) -> np.ndarray:
        return aligned((-(-count // PAGE), self.width), self.dtype)


def allocate_together(caches: list[Pages], slots: int) -> None:
    """Lay the layers' pages side by side in arrays so large that NumPy asks for huge pages of memory.

    A long past is read half as fast again from those, and as each array fills from its start, few are wasted.
    """
    count = -(-slots // PAGE)
    at_once = max(1, LARGEST_ARRAY // (4 * count * max(each.width for each in caches)))
    for some in (caches[start : start + at_once] for start in range(0, len(caches), at_once)):
        ends = np.cumsum([each.width for each in some])
        for each, array in zip(some, np.hsplit(np.empty((count, ends[-1]), np.int32), ends), strict=False):
            each.array = array
