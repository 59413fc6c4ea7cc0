"""What all of a call's queries have chosen among the keys before them, and causal attention to it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.attention.parts import Tile
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.sparse.selection import MIN_PIECE, Attended, Selection, attend_selected, in_pieces
from headwise.engine import twins
from headwise.engine.ranking import best, twin_repays

GROUP = 32  # a piece has enough queries for about this many to choose each block

Watcher = Callable[[slice, Selection, Attended], None]


class Choice(NamedTuple):
    """A query leaves out an earlier key only when its k blocks cannot hold them all."""

    members: Tensor  # [B or 1, 1, N, size] the columns of each block's keys
    chosen: Tensor  # [B, T, G, k] block numbers, with -1 for none

    @property
    def width(self) -> int:
        return self.chosen.shape[3] * self.members.shape[3]

    def select(self, piece: slice, key_pos: Tensor) -> Selection:
        """For some of the queries, which can see no more than the keys at `key_pos`."""
        chosen = self.chosen[:, piece]
        if key_pos.shape[1] <= self.width:
            return Selection.of_all(key_pos, *chosen.shape[1:3])
        return Selection(self.members, chosen)


def own_and_best_blocks(scores: Tensor, query_pos: Tensor, block: int, count: int) -> Tensor:
    """Of blocks that score [B, T, G, N], each query's own and the best `count` - 1 before it."""
    own = query_pos // block
    earlier = torch.arange(scores.shape[3], device=own.device) < own[:, :, None, None]
    return with_own(best(scores.masked_fill(~earlier, -torch.inf), count - 1), own)


def with_own(others: Tensor, own: Tensor) -> Tensor:
    """Block numbers [B, T, G, k], after each query's own, [B, T]."""
    return torch.cat([own[:, :, None, None].expand(*others.shape[:3], 1), others], 3)


def attend_to_choice(
    layer: SoftmaxMixer, whole: Tile, choice: Choice, watch: Watcher | None = None, scale: float | None = None
) -> Tensor:
    """Heads [B, T, H, d_v], for queries that own the last columns. `watch` is shown each piece's weights."""
    (batch, length, heads, width), (blocks, size) = whole.query.shape, choice.members.shape[2:]
    if watch is None and _needs_only_heads(layer) and twin_repays(*whole[:2]) and twins.fit(whole.value):
        members, scale = choice.members[:, 0].expand(batch, -1, -1), scale or layer.site.scale or width**-0.5
        return twins.load("chosen_attention").attend(*whole, members, choice.chosen, scale)
    if size == 1:  # each query's keys are copied
        pieces = in_pieces(whole, choice.width * max(heads, width))
    else:
        pieces = in_pieces(whole, choice.width * heads, max(MIN_PIECE, GROUP * blocks * size // choice.width))
    past, outputs = whole.key.shape[1] - length, []
    for piece, tile in pieces:
        selection = choice.select(piece, whole.key_pos[:, : past + piece.stop])
        attended = attend_selected(layer, tile, selection, scale=scale)
        outputs.append(attended.heads)
        if watch is not None:
            watch(piece, selection, attended)
    return torch.cat(outputs, 1)


def _needs_only_heads(layer: SoftmaxMixer) -> bool:
    """Whether it has a bare softmax, with no part that reads the scores, no dropout and no gradient."""
    plain = layer.fused and layer.site.positions.score_bias() is None
    return plain and not torch.is_grad_enabled() and not (layer.training and layer.site.dropout)
