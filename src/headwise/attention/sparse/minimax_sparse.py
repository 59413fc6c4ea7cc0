"""MiniMax Sparse Attention, MSA (MiniMax 2026, arXiv 2606.13392).

Grouped-query attention in which each group reads only a few blocks. An indexer with one query for each group,
and one key for all, scores a block by its best token.

    score(block) = max over its tokens of q^I·k^I_j
    a group sees its own block and the top_k - 1 best before it

The attention is linear in the length. The indexer is quadratic, and scores a bounded block of queries at a
time.

State: kv_heads × (d_k + d_v) + index_width numbers for each token.
Departure: the indexer learns by the loss of `deepseek-sparse`, for each group over the tokens that it read,
which may not be the paper's. The model's QK norm is the `qk_norm` setting.
"""

from typing import ClassVar

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Form, Tile
from headwise.attention.reference import joined
from headwise.attention.softmax.multi_head import MultiHeadAttention, split_heads
from headwise.attention.sparse import products_with, require_sizes
from headwise.attention.sparse.blocks import block_columns, take
from headwise.attention.sparse.choice import Choice, with_own
from headwise.attention.sparse.indexer import attend_and_teach, reference_best, rotation_for
from headwise.attention.sparse.selection import Selection
from headwise.attention.stores import State
from headwise.engine.exact import ExactLinear
from headwise.engine.ranking import best_blocks
from headwise.engine.rms_norm import RMSNorm
from headwise.engine.span import Span
from headwise.registry import Card, Kind, register

CARD = Card(
    date="2026-06-11",
    problem="Grouped-query attention still reads every key, which is too slow in very long texts.",
    answers=("compute",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' MiniMaxM3VLAttention",
    small=("block=4, top_k=3",),
    settings={"kv_heads": 2, "qk_norm": True, "positions": "rotary(share=0.5)"},
)


@register("mixer", "minimax-sparse", CARD)
class MiniMaxSparseAttention(MultiHeadAttention):
    forms: ClassVar[tuple[Form, ...]] = ("causal",)
    takes: ClassVar[tuple[Kind, ...]] = ("position", "weighting")

    def __init__(
        self, site: Site, *, block: int = 64, top_k: int = 4, index_width: int | None = None
    ) -> None:
        """The model keeps 16 blocks of 128. `index_width` is d_k, as there."""
        super().__init__(site)
        require_sizes("minimax-sparse", block=block, top_k=top_k, index_width=index_width)
        self.block, self.top_k, self.index_width = block, top_k, (width := index_width or site.d_k)
        self.indexer = ExactLinear(site.d_model, (site.kv_heads or site.heads) * width, width, bias=False)
        self.index_query_norm, self.index_key_norm = (RMSNorm(width, site.norm_eps) for _ in range(2))
        self.rotate_index = rotation_for(site, width)

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        site = self.site
        query, key, value = split_heads(self.query_key_value, x, site.d_k, site.d_k, site.d_v)
        query, key = site.positions.rotate(self.query_norm(query), self.key_norm(key), span)
        index_query, index_key = self._index(x, span)
        state.extend(span, key, value, index_key)
        keys, (key, value, index_key) = state.read()
        members, own = block_columns(keys, min(self.block, key.shape[1])), span.pos // self.block
        in_order = take(index_key.detach(), members.flatten(1)) if keys.padded else index_key
        count = min(self.top_k, members.shape[2]) - 1
        others = best_blocks(index_query, in_order[:, :, 0], self.block, own.clamp(min=0), count)

        def index_scores(piece: slice, selection: Selection) -> Tensor:
            return selection.scores(index_query[:, piece], index_key)[:, :, 0]

        whole, choice = Tile(query, key, value, span.pos, keys.pos), Choice(members, with_own(others, own))
        return self.output(self.finish(attend_and_teach(self, span, whole, choice, index_scores), x, span))

    def step_products(self, length: int) -> int:
        indexing = (self.site.kv_heads or self.site.heads) * self.index_width * length
        return products_with(self.site, min(length, self.top_k * self.block)) + indexing

    def _index(self, x: Tensor, span: Span) -> tuple[Tensor, Tensor]:
        query, key = split_heads(self.indexer, x.detach(), self.index_width, self.index_width)
        query = self.index_query_norm(query) * self.index_width**-0.5
        return self.rotate_index(query, self.index_key_norm(key), span)

    def reference(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        heads, own = self.reference_heads(x).rotated(), torch.arange(len(x)) // self.block
        query, key = self._index(x[None], Span(torch.arange(len(x))[None]))
        tokens = heads.masked(query[0].transpose(0, 1) @ key[0, :, 0].T)
        scores = torch.stack([block.amax(2) for block in tokens.split(self.block, 2)], 2)
        chosen = reference_best(scores, torch.arange(scores.shape[2]) < own[:, None], self.top_k - 1)
        seen = (chosen[:, :, own] | (own[:, None] == own)).repeat_interleave(
            self.site.heads // len(scores), 0
        )
        return self.output(joined(heads.attend(visible=seen)))
