"""Multi-head attention's start from a layer with more heads of keys and values.

Averaging a group's heads (Ainslie et al. 2023) mixes dimensions that mean different things in each. Here a
group keeps the key and the value from which its members' are best rebuilt, and each member's rebuilding
moves into its query and its share of the output projection. Heads that lose least share a group.
"""

from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions
from headwise.attention.positions.rotary import Rotary
from headwise.attention.trained import Trained, centred, principal_code, rebuilding


class Pooled(NamedTuple):
    query: Tensor  # [H, d_k, D + 1]
    key: Tensor  # [kv_heads, d_k, D + 1]
    value: Tensor  # [kv_heads, d_v, D + 1]
    output: Tensor  # [H, D, d_v]


def pool_heads(trained: Trained, site: Site) -> Pooled:
    groups = _groups(trained, site)
    query, key = _pool_keys(trained, groups, site)
    value, readers = _pool(trained.value[groups], trained.value_costs[groups], trained.attended_moments)
    return Pooled(query.flatten(0, 1), key, value, (trained.output[groups] @ readers).flatten(0, 1))


def turned_width(positions: Positions) -> int | None:
    """How many of a head's dimensions are turned in pairs. None if the scheme does anything else to them."""
    if type(positions).rotate is Rotary.rotate and isinstance(positions, Rotary):
        return positions.turned
    acts = any(positions.defines(hook, Positions) for hook in ("rotate", "add_scores"))
    return None if acts else 0


def as_pairs(projections: Tensor) -> Tensor:
    """Turned dimensions [..., r, D] as complex numbers [..., r / 2, D]. A turn then multiplies each."""
    return torch.complex(*projections.chunk(2, -2))


def from_pairs(pairs: Tensor) -> Tensor:
    return torch.cat([pairs.real, pairs.imag], -2)


def pair_costs(key_costs: Tensor, turned: int) -> Tensor:
    """[..., r / 2]: what an error in each turned pair costs, at whatever angle it meets the query."""
    return key_costs.square().sum(-2)[..., :turned].unflatten(-1, (2, -1)).mean(-2).sqrt()


def _pool(projections: Tensor, costs: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
    """For [..., members, d, D], one [..., d, D] of their size, and each member's reader [..., d, d]."""
    code = principal_code((costs @ projections).flatten(-3, -2), moments, projections.shape[-2])
    squares = (projections @ moments.to(code.dtype) * projections.conj()).real.sum(-1)
    code = code * squares.mean((-2, -1))[..., None, None].sqrt()
    return code, rebuilding(projections, code.unsqueeze(-3), moments)


def _pool_keys(trained: Trained, groups: Tensor, site: Site) -> tuple[Tensor, Tensor]:
    query, key, costs = trained.query[groups], trained.key[groups], trained.key_costs[groups]
    turned = turned_width(site.positions)
    if turned is None or site.qk_norm:  # a reader cannot be moved past these
        return query, key.mean(1)
    queries, keys = [], []
    if turned:
        # Only a product with one complex number commutes with a turn, so each pair is pooled by itself.
        pairs = as_pairs(key[:, :, :turned]).transpose(1, 2)[..., None, :]
        each = pair_costs(costs, turned).transpose(1, 2)[..., None, None].to(pairs.dtype)
        code, readers = _pool(pairs, each, trained.attended_moments)
        queries.append(from_pairs(readers[..., 0].conj().transpose(1, 2) * as_pairs(query[:, :, :turned])))
        keys.append(from_pairs(code[:, :, 0]))
    if turned < site.d_k:
        code, readers = _pool(key[:, :, turned:], costs[..., turned:], centred(trained.attended_moments))
        queries.append(readers.mT @ query[:, :, turned:])
        keys.append(code)
    return torch.cat(queries, -2), torch.cat(keys, -2)


def _groups(trained: Trained, site: Site) -> Tensor:
    """The old heads of each group, [kv_heads, members]. Two change places whenever that lowers the loss."""
    kv_heads, heads = site.kv_heads or site.heads, list(range(site.heads))
    already_grouped = (trained.site.kv_heads or site.heads) < site.heads
    heads_are_numbered = site.positions.score_bias() is not None or bool(site.parts)
    if already_grouped or heads_are_numbered:
        return torch.tensor(heads).view(kv_heads, -1)
    losses, size = _pair_losses(trained), site.heads // kv_heads

    def loss(order: list[int]) -> float:
        groups = (order[first : first + size] for first in range(0, len(order), size))
        return sum(losses[min(pair), max(pair)] for group in groups for pair in combinations(group, 2))

    while True:
        swaps = (_swapped(heads, *places) for places in combinations(range(site.heads), 2))
        if loss(best := min(swaps, key=loss)) >= loss(heads):
            return torch.tensor(heads).view(kv_heads, -1)
        heads = best


def _swapped(order: list[int], first: int, second: int) -> list[int]:
    order = order.copy()
    order[first], order[second] = order[second], order[first]
    return order


def _pair_losses(trained: Trained) -> dict[tuple[int, ...], float]:
    """What each two heads would lose by sharing one key and one value."""
    pairs = torch.combinations(torch.arange(trained.site.heads))
    moments, losses = trained.attended_moments, []
    for costed in trained.key_costs @ trained.key, trained.value_costs @ trained.value:
        met, width = costed @ centred(moments), costed.shape[1]
        covariances = (met[pair].flatten(0, 1) @ costed[pair].flatten(0, 1).T for pair in pairs)
        losses.append(torch.stack([torch.linalg.eigvalsh(each)[:width].sum() for each in covariances]))
    return dict(zip(map(tuple, pairs.tolist()), (losses[0] + losses[1]).tolist(), strict=True))
