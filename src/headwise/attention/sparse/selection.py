"""Attention to the blocks of keys that each query has chosen, with arithmetic for those alone.

Gathering keys for each query would copy far more than it computes. So a long call turns the choice round: it
groups the queries by the block that they chose, and each group meets its block in one matrix product.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention.parts import Positions, Tile, Weighting
from headwise.attention.softmax import SoftmaxMixer
from headwise.engine.span import Span

WORKING_NUMBERS = 2**21  # about how many scores, or gathered numbers, exist at once
# A call with fewer queries than this is a decoding step, which must not copy the cache.
MIN_PIECE = 16
MIN_GROUP, MAX_GROUP = 4, 64  # queries that meet a block together
# A key at this position is later than every query, and so hidden.
HIDDEN = torch.iinfo(torch.int32).max
# The score of a hidden key. It is finite, since -∞ would give NaN in a row with no visible key.
LOWEST = torch.finfo(torch.float32).min


class Selection:
    """For each query and each of G groups of heads, k blocks of `size` keys.

    `members` [B, G or 1, N, size] are the columns of each block's keys, and `chosen` [B, T, G, k] are block
    numbers. In either, -1 means none. G is a multiple of the number of key heads.
    """

    def __init__(self, members: Tensor, chosen: Tensor) -> None:
        batch, length, groups, count = chosen.shape
        self.shape, self.width = (batch, groups, length), count * members.shape[3]
        self._members = F.pad(members, (0, 0, 1, 0), value=-1).expand(batch, groups, -1, -1)  # block -1 first
        blocks, lanes = self._members.shape[2], torch.arange(batch * groups, device=chosen.device)
        self._blocks = (lanes.view(batch, groups, 1, 1) * blocks + chosen.transpose(1, 2) + 1).flatten()
        self._count = count
        self._places: Tensor | None = None
        # The last gather is kept, since the keys may also be the values.
        self._gathered: tuple[Tensor, Tensor] | None = None
        if blocks == 2 and count == 1:  # all queries meet the only block
            self._lanes, self._columns = lanes, self._members[:, :, 1].flatten(0, 1)
        elif members.shape[3] == 1 or (together := self._typical_group()) < MIN_GROUP:
            self._lanes, self._columns = lanes.repeat_interleave(length), self.columns().flatten(0, 2)
        else:
            self._group_by_block(min(together, MAX_GROUP))

    @classmethod
    def of_all(cls, key_pos: Tensor, length: int, groups: int = 1) -> "Selection":
        """Every key of [B, S], for `length` queries."""
        columns = torch.arange(key_pos.shape[1], device=key_pos.device)
        return cls(columns.expand(len(key_pos), 1, 1, -1), columns.new_zeros(len(key_pos), length, groups, 1))

    def columns(self) -> Tensor:
        """[B, G, T, width]."""
        return self._spread(self._members)

    def look_up(self, labels: Tensor, missing: int) -> Tensor:
        """From a label for each key [B, G or 1, S] to those of the chosen keys, [B, G, T, width]."""
        members = self._members.flatten(2)
        found = labels.expand(*members.shape[:2], -1).gather(2, members.clamp(min=0))
        return self._spread(found.masked_fill(members < 0, missing).view(self._members.shape))

    def positions(self, key_pos: Tensor) -> Tensor:
        """[B, G, T, width], with HIDDEN for padding and for no key."""
        return self.look_up(key_pos.int().masked_fill(key_pos < 0, HIDDEN)[:, None], HIDDEN)

    def scores(self, query: Tensor, key: Tensor) -> Tensor:
        """Queries [B, T, H, d] and keys [B, S, kv_heads, d] to products [B, G, H / G, T, width]."""
        rows = query.unflatten(2, (self.shape[1], -1)).transpose(1, 2).flatten(0, 2)  # [B G T, H / G, d]
        if self._places is not None:
            rows = rows.index_select(0, self._pairs // self._count)
        products = self._multiply(rows, self._gather(key).mT)
        return products.view(*self.shape, -1, *products.shape[1:]).permute(0, 1, 4, 2, 3, 5).flatten(4)

    def mix(self, weights: Tensor, value: Tensor) -> Tensor:
        """Weights [B, G, H / G, T, width] and values [B, S, kv_heads, d] to heads [B, T, H, d]."""
        rows = weights.to(value.dtype).unflatten(4, (-1, self._columns.shape[1]))
        rows = rows.permute(0, 1, 3, 4, 2, 5).flatten(0, 3)
        if self._places is not None:
            rows = rows.index_select(0, self._pairs)
        mixed = self._multiply(rows, self._gather(value))
        return mixed.view(*self.shape, -1, *mixed.shape[1:]).sum(3).transpose(1, 2).flatten(2, 3)

    def _typical_group(self) -> int:
        """Half the queries that a chosen block has on average, so that at most a third of rows are spare."""
        if self.shape[2] < MIN_GROUP:
            return 0
        return len(self._blocks) // (2 * int(self._blocks.bincount().count_nonzero()))

    def _group_by_block(self, rows: int) -> None:
        """Lay out the (query, block) pairs in tiles of `rows`, one block each. Spare rows repeat pair 0."""
        ordered, order = self._blocks.sort(stable=True)
        pairs = torch.arange(len(order), device=order.device)
        counts = ordered.bincount()
        tiles = (counts + rows - 1) // rows
        spare = tiles * rows - counts
        self._places = torch.empty_like(order).index_copy(
            0, order, pairs + (spare.cumsum(0) - spare)[ordered]
        )
        blocks = torch.repeat_interleave(tiles)
        self._pairs = order.new_zeros(len(blocks) * rows).index_copy(0, self._places, pairs)
        self._lanes, self._columns = blocks // self._members.shape[2], self._members.flatten(0, 2)[blocks]

    def _multiply(self, rows: Tensor, tiles: Tensor) -> Tensor:
        products = (rows.reshape(len(tiles), -1, rows.shape[2]) @ tiles).view(*rows.shape[:2], -1)
        return products if self._places is None else products.index_select(0, self._places)

    def _gather(self, part: Tensor) -> Tensor:
        """[B, S, kv_heads, d] to each tile's [tiles, size, d]."""
        if self._gathered is None or self._gathered[0] is not part:
            self._gathered = part, self._copy_tiles(part)
        return self._gathered[1]

    def _copy_tiles(self, part: Tensor) -> Tensor:
        groups, (_, stored, heads, width) = self.shape[1], part.shape
        lanes, columns = self._lanes[:, None], self._columns.clamp(min=0)
        row, head = lanes // groups, lanes % groups // (groups // heads)
        # A store's filled part is not contiguous, and is too long to copy at every step.
        if not part.is_contiguous():
            return part[row, columns, head]
        index = columns * heads + (row * stored * heads + head)
        return part.view(-1, width).index_select(0, index.flatten()).view(*index.shape, width)

    def _spread(self, table: Tensor) -> Tensor:
        return table.flatten(0, 2).index_select(0, self._blocks).view(*self.shape, self.width)


class Attended(NamedTuple):
    heads: Tensor  # [B, T, H, d_v]
    weights: Tensor  # [B, G, H / G, T, width], before dropout
    hidden: Tensor  # [B, G, T, width]


def in_pieces(tile: Tile, numbers_per_query: int, least: int = MIN_PIECE) -> Iterator[tuple[slice, Tile]]:
    """A few of the queries at a time, with all of the keys, so that working memory stays bounded."""
    size = max(least, WORKING_NUMBERS // (len(tile.query) * numbers_per_query))
    if tile.query.shape[1] >= MIN_PIECE:
        key = tile.key.contiguous()
        tile = tile._replace(key=key, value=key if tile.value is tile.key else tile.value.contiguous())
    for index, query in enumerate(tile.query.split(size, 1)):
        piece = slice(index * size, index * size + query.shape[1])
        yield piece, tile._replace(query=query, query_pos=tile.query_pos[:, piece])


def tokens_of(chosen: Tensor, key_pos: Tensor, block: int) -> Tensor:
    """From block numbers [B, T, G, k] to a mask [B, G, T, S], for maps and references."""
    return (chosen.transpose(1, 2)[..., None] == (key_pos // block)[:, None, None, None]).any(3)


def attend_selected(
    layer: SoftmaxMixer,
    tile: Tile,
    *selections: Selection,
    hidden: Tensor | None = None,
    scale: float | None = None,
) -> Attended:
    """One softmax over all the selections' keys, with the layer's parts. The caller hides any repeats."""
    site, key_pos = layer.site, _joined([each.positions(tile.key_pos) for each in selections])
    unseen = key_pos > tile.query_pos[:, None, :, None].int() if layer.causal else key_pos == HIDDEN
    hidden = unseen if hidden is None else unseen | hidden
    scale = scale or site.scale or tile.query.shape[3] ** -0.5
    if _reads_tiles(layer):
        return _attend_query_by_query(layer, tile, selections, hidden, scale)
    scores = _joined([each.scores(tile.query * scale, tile.key) for each in selections]).float()
    if (bias := site.positions.score_bias()) is not None:
        reach = int(tile.key_pos.max()) + 1
        table = bias(torch.arange(-reach, reach + 1, device=scores.device)).T.flatten()  # head by head
        offsets = key_pos.clamp(max=reach - 1) - tile.query_pos[:, None, :, None]
        zeros = torch.arange(site.heads, device=scores.device) * (2 * reach + 1) + reach
        scores = scores + table[offsets[:, :, None] + zeros.view(*scores.shape[1:3], 1, 1)]
    weights = softmax_over_seen(scores, hidden[:, :, None], _normalizer(layer))
    dropped = F.dropout(weights, site.dropout, layer.training).split([each.width for each in selections], 4)
    first, *others = (each.mix(part, tile.value) for each, part in zip(selections, dropped, strict=True))
    return Attended(sum(others, first), weights, hidden)


def softmax_over_seen(scores: Tensor, hidden: Tensor, normalizer: Weighting | None = None) -> Tensor:
    """Of scores [B, G, H / G, T, S]. A query that sees nothing gets zeros."""
    penalty = hidden.view(torch.uint8).float() * LOWEST  # arithmetic is several times faster than masked_fill
    sees = penalty.amax(-1, keepdim=True) == 0
    if normalizer is None:
        return (scores + penalty).softmax(-1) * sees.float()
    scores = scores.masked_fill(hidden & sees, -torch.inf)
    return normalizer.normalize(scores.flatten(1, 2)).view(scores.shape) * sees


def record_map(
    layer: SoftmaxMixer, span: Span, piece: slice, stored: int, weights: Tensor, *selections: Selection
) -> None:
    """Write these queries' weights into the layer's map, if the caller wants maps."""
    if span.context is None or (maps := span.context.maps) is None:
        return
    if piece.start == 0:
        maps[layer.site.place] = weights.new_zeros(len(weights), layer.site.heads, span.pos.shape[1], stored)
    columns = _joined([each.columns() for each in selections]).clamp(min=0)[:, :, None].expand_as(weights)
    maps[layer.site.place][:, :, piece].scatter_add_(3, columns.flatten(1, 2), weights.detach().flatten(1, 2))


def _attend_query_by_query(
    layer: SoftmaxMixer, tile: Tile, selections: Sequence[Selection], hidden: Tensor, scale: float
) -> Attended:
    """For parts that read a Tile, whose heads all share its keys: a tile for each query and group."""
    columns = _joined([each.columns() for each in selections]).clamp(min=0)
    batch, groups, length, _ = columns.shape
    rows, own = torch.arange(batch, device=columns.device)[:, None, None], tile.query.shape[2] // groups
    query, query_pos = (part.flatten(0, 1)[:, None] for part in (tile.query, tile.query_pos))
    heads, weights = [], []
    for group in range(groups):
        index, head = (rows, columns[:, group]), group * tile.key.shape[2] // groups
        key, value = (part[:, :, head, None][index].flatten(0, 1) for part in (tile.key, tile.value))
        key_pos = tile.key_pos[index].masked_fill(hidden[:, group], -1).flatten(0, 1)
        alone, kept = Tile(query, key, value, query_pos, key_pos), slice(group * own, (group + 1) * own)
        every_heads = layer.weights(alone, scale=scale)
        heads.append(layer.mix(every_heads, alone)[:, 0, kept].unflatten(0, (batch, length)))
        weights.append(every_heads[:, kept, 0].unflatten(0, (batch, length)).transpose(1, 2))
    return Attended(torch.cat(heads, 2), torch.stack(weights, 1), hidden)


def _reads_tiles(layer: SoftmaxMixer) -> bool:
    site = layer.site
    return not layer.fused and (
        any(layer.defines(hook, SoftmaxMixer) for hook in ("scores", "weights", "mix"))
        or any(part.defines(hook, Weighting) for part in site.weightings for hook in ("compare", "adjust"))
        or any(site.positions.defines(hook, Positions) for hook in ("add_scores", "add_values"))
    )


def _normalizer(layer: SoftmaxMixer) -> Weighting | None:
    return next((part for part in layer.site.weightings if part.defines("normalize", Weighting)), None)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
