"""Relative position representations (Shaw et al. 2018, arXiv 1803.02155).

Each layer learns a vector for every offset up to ±`clip`, and adds it to the key and the value that a query
finds there. Its heads share them. No position is absolute, so a text may be longer than any in training.

    e_ij = q_i·(k_j + a^K[r]) / √d_k        o_i = Σ_j α_ij (v_j + a^V[r])        r = clip(j - i)

No vector is formed for each pair: queries score the table once, and weights are summed by offset.
"""

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions, Tile
from headwise.attention.reference import Heads
from headwise.engine.layers import Table
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2018-03-06",
    problem="Absolute positions do not say directly how far apart two tokens are.",
    answers=("position",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' Wav2Vec2BertSelfAttention, for the keys' term",
    small=("clip=3",),
)


@register("position", "relative", CARD)
class RelativePositions(Positions):
    per_layer = True

    def __init__(self, site: Site, *, clip: int = 16) -> None:
        super().__init__()
        if clip < 1:
            raise HeadwiseError(f"Relative positions need a clip of 1 or more, not {clip}.")
        self.clip, self.ahead = clip, 0 if site.form == "causal" else clip
        self.keys, self.values = (Table(clip + 1 + self.ahead, width) for width in (site.d_k, site.d_v))

    def _rows(self, offsets: Tensor) -> Tensor:
        return offsets.clamp(-self.clip, self.ahead) + self.clip

    def add_scores(self, scores: Tensor, tile: Tile, scale: float) -> Tensor:
        by_offset = (tile.query.transpose(1, 2) * scale) @ self.keys.weight.T
        return scores + by_offset.gather(3, self._rows(tile.offsets).expand_as(scores))

    def add_values(self, heads: Tensor, weights: Tensor, tile: Tile) -> Tensor:
        weights, table = weights.float(), self.values.weight
        blank = weights.new_zeros(*weights.shape[:3], len(table))
        return heads + blank.scatter_add(3, self._rows(tile.offsets).expand_as(weights), weights) @ table

    def reference(self, heads: Heads) -> Tensor:
        keys, values = (table(self._rows(heads.offsets)) for table in (self.keys, self.values))  # [T, S, d]
        scale = heads.site.scale or heads.site.d_k**-0.5
        scores = heads.scores() + torch.einsum("htd,tsd->hts", heads.query, keys) * scale
        return heads.attend(scores) + torch.einsum("hts,tsd->htd", heads.masked(scores).softmax(-1), values)
