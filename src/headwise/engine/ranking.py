"""Choosing each query's best keys, for sparse attention. A choice has no gradient, and is made in fp32.

Each gives column numbers in no particular order, with -1 for want of a candidate. The plain forms score a
tile of queries at a time. The twins rank a few queries' scores while those are still in the cache.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.engine import twins
from headwise.engine.exact import without_autocast

SCORES_AT_ONCE = 2**21
FEWEST_QUERIES = 16  # in a tile
SCANNED = 512  # keys whose blocks are scored at once
# Smaller calls would not repay the loading of a twin.
TWIN_PAIRS, TWIN_SCORES = 2**22, 2**18


def best(scores: Tensor, count: int) -> Tensor:
    """The indices of the `count` highest scores, or of all if there are fewer; -1 for a score of -∞."""
    count = min(count, scores.shape[-1])
    if count and scores.numel() >= TWIN_SCORES and twins.fit(scores):
        return twins.load("top").best(scores, count)
    top = scores.topk(count, sorted=False)
    return top.indices.masked_fill(top.values == -torch.inf, -1)


def twin_repays(query: Tensor, key: Tensor) -> bool:
    """For queries [B, T, ...] and keys [B, S, ...]."""
    return query.shape[1] * key.shape[1] >= TWIN_PAIRS and twins.fit(query, key)


@torch.no_grad()
def best_keys(query: Tensor, gates: Tensor, key: Tensor, bias: Tensor, ends: Tensor, count: int) -> Tensor:
    """[B, T, count], by bias_j + Σ_h gates_h ReLU(query_h·key_j), among each query's first `ends` keys.

    Queries are [B, T, H, d], gates [B, T, H], keys [B, S, d], the bias [B, S] and the ends [B, T].
    """
    query, gates, key = query.float(), gates.float(), key.float()
    if twin_repays(query, key):
        return twins.load("ranking").best_keys(query, gates, key, bias, ends, count)
    chosen = []
    for tile, end in _tiles(ends, query.shape[2] * key.shape[1]):
        with without_autocast(key.device):
            products = (query[:, tile].flatten(1, 2) @ key[:, :end].mT).relu_()
        heads, scores = products.unflatten(1, gates[:, tile].shape[1:]), bias[:, None, :end]
        for head, gate in zip(heads.unbind(2), gates[:, tile].split(1, 2), strict=True):
            scores = scores.addcmul(head, gate)
        chosen.append(_best_before(scores, ends[:, tile], count))
    return torch.cat(chosen, 1)


@torch.no_grad()
def best_blocks(query: Tensor, key: Tensor, block: int, ends: Tensor, count: int) -> Tensor:
    """[B, T, G, count], by the highest query·key in a block, among each query's first `ends` blocks.

    Queries are [B, T, G, d], keys [B, S, d] and the ends [B, T].
    """
    query, key = query.float(), key.float()
    if count and twin_repays(query, key):
        return twins.load("ranking").best_blocks(query, key, block, ends, count)
    scanned, chosen = block * max(1, SCANNED // block), []
    for tile, end in _tiles(ends, query.shape[2] * max(scanned, key.shape[1] // block)):
        rows = query[:, tile].flatten(1, 2)
        with without_autocast(key.device):
            maxima = [
                (part @ rows.mT).unflatten(1, (part.shape[1] // block, block)).amax(2)
                for part in key[:, : end * block].split(scanned, 1)
            ]
        scores = torch.cat(maxima, 1).mT.unflatten(1, query[:, tile].shape[1:3])
        chosen.append(_best_before(scores, ends[:, tile, None], count))
    return torch.cat(chosen, 1)


def _tiles(ends: Tensor, scores_per_query: int) -> Iterator[tuple[slice, int]]:
    """A few queries at a time, with the furthest of their ends."""
    size = max(FEWEST_QUERIES, SCORES_AT_ONCE // (len(ends) * scores_per_query))
    for start in range(0, ends.shape[1], size):
        tile = slice(start, start + size)
        yield tile, int(ends[:, tile].max())


def _best_before(scores: Tensor, ends: Tensor, count: int) -> Tensor:
    late = slice(int(ends.min()), None)  # no column before these is hidden
    columns = torch.arange(scores.shape[-1], device=scores.device)
    scores[..., late].masked_fill_(columns[late] >= ends[..., None], -torch.inf)
    chosen = best(scores, count)
    return F.pad(chosen, (0, count - chosen.shape[-1]), value=-1)
