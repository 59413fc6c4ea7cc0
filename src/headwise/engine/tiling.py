"""Attention that forms its scores for a tile of queries at a time, so that its memory is linear."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from headwise.engine.twins import under_torch_func

# Queries [B, T, H, d_k], keys, values, and the queries' and keys' positions, to [B, T, H, d_v].
Attend: TypeAlias = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

SCORES_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 27}
FEWEST_QUERIES = 64  # in a tile


def queries_at_once(query: Tensor, key: Tensor) -> int:
    most = SCORES_AT_ONCE["cuda" if query.is_cuda else "cpu"]
    return max(FEWEST_QUERIES, most // max(len(query) * query.shape[2] * key.shape[1], 1))


def in_tiles(
    attend: Attend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_pos: Tensor,
    key_pos: Tensor,
    causal: bool,
) -> Tensor:
    """For an `attend` that treats each query by itself. The backward pass forms each tile's scores again."""
    size, length = queries_at_once(query, key), query.shape[1]
    if length <= size:
        return attend(query, key, value, query_pos, key_pos)
    skips_future = causal and key.shape[1] == length  # since the keys are then the queries' own, in order
    recomputes = torch.is_grad_enabled() and not under_torch_func(query, key, value)
    tiles = list(
        zip(range(size, length + size, size), query.split(size, 1), query_pos.split(size, 1), strict=True)
    )
    outputs = []
    for end, queries, pos in reversed(tiles):  # the largest first, so that the rest fit in what it frees
        seen = slice(end if skips_future else None)
        tile = queries, key[:, seen], value[:, seen], pos, key_pos[:, seen]
        outputs.append(checkpoint(attend, *tile, use_reentrant=False) if recomputes else attend(*tile))
    return torch.cat(outputs[::-1], 1)
