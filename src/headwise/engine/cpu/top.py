"""The highest scores of a long row, found by counting with vectors. A heap would mispredict its branches.

The row is dealt into a few groups for each score that is wanted. If `count` of the groups' maxima reach a
floor, so do at least `count` scores, and seldom many more. Only those are looked at again.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from torch import Tensor

from headwise.engine.cpu.jit import INT32, INT64, blocks, jit, jit_for, parallel_for
from headwise.engine.cpu.moves import arrays_of, broadcast

WORD = 64  # scores that are compared at once
ROWS_IN_TASK = 64
# Scores are compared as integers of the same order, so that even NaN has its place. This one is -∞.
NOTHING = -0x7F800001


def best(scores: Tensor, count: int) -> Tensor:
    rows = scores.detach().reshape(-1, scores.shape[-1]).contiguous()
    chosen = rows.new_empty(len(rows), count, dtype=torch.long)
    _best(rows.numpy(), chosen.numpy())
    return chosen.view(*scores.shape[:-1], count)


@intrinsic
def _reaching(_: Any, ranks: Any, start: Any, floor: Any) -> Any:
    """A bit for each of the WORD numbers from `start` of a contiguous vector, set if it reaches the floor."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        ranks, start, floor = arrays_of(context, b, signature, values)
        word = b.load(b.bitcast(b.gep(ranks.data, [start]), ir.VectorType(INT32, WORD).as_pointer()), align=4)
        return b.bitcast(b.icmp_signed(">=", word, broadcast(b, b.trunc(floor, INT32), WORD)), INT64)

    return types.int64(ranks, types.int64, types.int64), emit


@intrinsic
def _bits_set(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, b, signature, values: b.ctpop(values[0])


@jit
def _count_reaching(ranks: np.ndarray, floor: int) -> int:
    total = 0
    for start in range(0, len(ranks), WORD):
        total += _bits_set(_reaching(ranks, start, floor))
    return total


@jit
def _floor(ranks: np.ndarray, count: int, low: int) -> int:
    """A floor, from `low` up, that just `count` ranks reach; more if they tie, and fewer if `low` is high."""
    high = 2**31
    while high - low > 1:
        middle = (low + high) >> 1
        reaching = _count_reaching(ranks, middle)
        if reaching == count:
            return middle
        low, high = (middle, high) if reaching > count else (low, middle)
    return low


@jit
def _in_words(ranks: np.ndarray, length: int) -> np.ndarray:
    """The first `length` ranks, filled up to whole words."""
    padded = ranks[: blocks(length, WORD) * WORD]
    for i in range(length, len(padded)):
        padded[i] = NOTHING
    return padded


@jit
def room_to_rank(length: int) -> np.ndarray:
    return np.empty((3, blocks(length, WORD) * WORD), np.int32)


@jit
def choose_best(scores: np.ndarray, chosen: np.ndarray, room: np.ndarray) -> None:
    """Fill `chosen` with the columns of the highest of some contiguous scores, and then with -1."""
    bits, count = scores.view(np.int32), len(chosen)
    ranks, columns = _in_words(room[0], len(bits)), room[1]
    for i in range(len(bits)):
        ranks[i] = bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)

    maxima = _in_words(room[2], min(blocks(3 * count, WORD) * WORD, len(ranks)))
    for i in range(len(maxima)):
        maxima[i] = NOTHING
    for start in range(0, len(ranks), max(len(maxima), 1)):
        dealt = ranks[start : start + len(maxima)]
        for i in range(len(dealt)):
            maxima[i] = max(maxima[i], dealt[i])
    floor = _floor(maxima, count, NOTHING + 1)

    finalists, found = room[2], 0
    for start in range(0, len(ranks), WORD):
        word = _reaching(ranks, start, floor)
        while word:
            column = start + trailing_zeros(word)
            finalists[found], columns[found] = ranks[column], column
            found, word = found + 1, word & (word - 1)
    finalists = _in_words(finalists, found)
    floor = _floor(finalists, count, floor)

    # If more tie at the floor than there is room for, the earliest of them give way.
    surplus, taken = _count_reaching(finalists, floor) - count, 0
    for i in range(found):
        if surplus > 0 and finalists[i] == floor:
            surplus -= 1
        elif taken < count:
            chosen[taken] = columns[i]
            taken += finalists[i] >= floor
    for i in range(taken, count):
        chosen[i] = -1


@jit
def _best_of_rows(task: int, scores: np.ndarray, chosen: np.ndarray) -> None:
    room = room_to_rank(scores.shape[1])
    for i in range(task * ROWS_IN_TASK, min((task + 1) * ROWS_IN_TASK, len(scores))):
        choose_best(scores[i], chosen[i], room)


@jit_for(types.Array(types.float32, 2, "C"), types.Array(types.int64, 2, "C"))
def _best(scores: np.ndarray, chosen: np.ndarray) -> None:
    parallel_for(_best_of_rows, blocks(len(scores), ROWS_IN_TASK), (scores, chosen))
