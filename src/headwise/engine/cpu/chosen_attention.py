"""Causal attention to the blocks that each query has chosen, read where they lie. It has no gradient."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from headwise.engine.cpu.jit import INT32, INT64, blocks, call_llvm, jit, parallel_for
from headwise.engine.cpu.moves import address, arrays_of, broadcast
from headwise.engine.cpu.softmax import constant, exponentiate, fma
from headwise.engine.cpu.tile import FLOATS, INDICES, LANES

QUERIES = 64  # in a task
VECTORS = 4  # a strip of a query, or of its result, stays in this many registers while the keys pass
STRIP = VECTORS * LANES


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_pos: Tensor,
    key_pos: Tensor,
    members: Tensor,
    chosen: Tensor,
    scale: float,
) -> Tensor:
    """[B, T, H, d_v]. `chosen` [B, T, G, k] picks among the blocks of columns in `members` [B, N, size]."""
    if members.max() >= key.shape[1] or chosen.max() >= members.shape[1]:  # kernels do not check bounds
        raise ValueError("A query has chosen a key that does not exist.")
    heads = query.new_empty(*query.shape[:3], value.shape[3])
    given = (
        query,
        key,
        value,
        query_pos.expand(query.shape[:2]),
        key_pos.expand(key.shape[:2]),
        members,
        chosen,
    )
    _attend(*(tensor.detach().contiguous().numpy() for tensor in given), heads.numpy(), np.float32(scale))
    return heads


class _Strip:
    """Emits moves of up to STRIP numbers, as many as a given vector has."""

    def __init__(self, b: Any, vector: Any) -> None:
        length = broadcast(b, b.trunc(vector.nitems, INT32), LANES)
        lanes = (INDICES(list(range(v * LANES, (v + 1) * LANES))) for v in range(VECTORS))
        self.b, self.masks = b, [b.icmp_signed("<", each, length) for each in lanes]

    def load(self, start: Any) -> list[Any]:
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return [call_llvm(self.b, name, FLOATS, *place, constant(0)) for place in self._places(start)]

    def store(self, vectors: list[Any], start: Any) -> None:
        for vector, place in zip(vectors, self._places(start), strict=True):
            call_llvm(self.b, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, *place)

    def _places(self, start: Any) -> list[tuple[Any, ...]]:
        first = self.b.bitcast(start, FLOATS.as_pointer())
        return [(self.b.gep(first, [INT64(v)]), INT32(4), mask) for v, mask in enumerate(self.masks)]


def _sum_lanes(b: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        halves = (ir.VectorType(INT32, half)(list(range(start, start + half))) for start in (0, half))
        vector = b.fadd(*(b.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return b.extract_element(vector, INT32(0))


@intrinsic
def _add_products(_: Any, query: Any, keys: Any, columns: Any, scores: Any) -> Any:
    """scores[j] += query · keys[columns[j]], over the first strip of each."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        query, keys, columns, scores = arrays_of(context, b, signature, values)
        strip = _Strip(b, query)
        asked = strip.load(query.data)
        with cgutils.for_range(b, scores.nitems) as loop:
            key = strip.load(address(b, keys, b.load(b.gep(columns.data, [loop.index])), INT64(0), FLOATS))
            total = b.fmul(asked[0], key[0])
            for left, right in zip(asked[1:], key[1:], strict=True):
                total = fma(b, left, right, total)
            place = b.gep(scores.data, [loop.index])
            b.store(b.fadd(b.load(place), _sum_lanes(b, total)), place)

    return types.void(query, keys, columns, scores), emit


@intrinsic
def _blend(_: Any, weights: Any, rows: Any, columns: Any, out: Any) -> Any:
    """out = Σ_j weights[j] × rows[columns[j]], over the first strip of each."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        weights, rows, columns, out = arrays_of(context, b, signature, values)
        strip, sums = _Strip(b, out), [cgutils.alloca_once_value(b, constant(0)) for _ in range(VECTORS)]
        with cgutils.for_range(b, weights.nitems) as loop:
            weight = broadcast(b, b.load(b.gep(weights.data, [loop.index])), LANES)
            row = strip.load(address(b, rows, b.load(b.gep(columns.data, [loop.index])), INT64(0), FLOATS))
            for vector, total in zip(row, sums, strict=True):
                b.store(fma(b, weight, vector, b.load(total)), total)
        strip.store([b.load(total) for total in sums], out.data)

    return types.void(weights, rows, columns, out), emit


@jit
def _list_visible(chosen: Any, members: Any, key_pos: Any, own_pos: int, columns: Any) -> int:
    seen = 0
    for block in chosen:
        if block >= 0:
            for column in members[block]:
                if column >= 0 and 0 <= key_pos[column] <= own_pos:
                    columns[seen] = column
                    seen += 1
    return seen


@jit
def _one_head(query: Any, keys: Any, values: Any, columns: Any, scores: Any, out: Any, scale: float) -> None:
    scores[:] = 0
    for left in range(0, len(query), STRIP):
        _add_products(query[left:], keys[:, left:], columns, scores)
    if len(scores):
        for j in range(len(scores)):
            scores[j] *= scale
        share = np.float32(1) / exponentiate(scores)[2]
        for j in range(len(scores)):
            scores[j] *= share
    for left in range(0, len(out), STRIP):
        _blend(scores, values[:, left:], columns, out[left:])


@jit
def _attend_some(
    task: int,
    query: Any,
    key: Any,
    value: Any,
    query_pos: Any,
    key_pos: Any,
    members: Any,
    chosen: Any,
    out: Any,
    scale: float,
) -> None:
    (_, length, groups, count), heads = chosen.shape, query.shape[2]
    lane, run = divmod(task, blocks(length, QUERIES))
    text, group = divmod(lane, groups)
    shared = group * key.shape[2] // groups
    keys, values = key[text, :, shared], value[text, :, shared]
    columns = np.empty(count * members.shape[2], np.int64)
    scores = np.empty(len(columns), np.float32)
    for t in range(run * QUERIES, min((run + 1) * QUERIES, length)):
        seen = _list_visible(
            chosen[text, t, group], members[text], key_pos[text], query_pos[text, t], columns
        )
        for h in range(group * heads // groups, (group + 1) * heads // groups):
            _one_head(query[text, t, h], keys, values, columns, scores[:seen], out[text, t, h], scale)


@jit
def _attend(
    query: Any,
    key: Any,
    value: Any,
    query_pos: Any,
    key_pos: Any,
    members: Any,
    chosen: Any,
    out: Any,
    scale: float,
) -> None:
    texts, length, groups, _ = chosen.shape
    job = query, key, value, query_pos, key_pos, members, chosen, out, scale
    parallel_for(_attend_some, texts * groups * blocks(length, QUERIES), job)
