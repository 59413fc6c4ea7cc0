"""Compressed Sparse Attention, CSA (DeepSeek-AI 2026, arXiv 2606.19348, DeepSeek-V4).

Short overlapping blocks are pooled into entries, each both key and value for all heads. An indexer with a
compressor of its own picks `top_k` of them, and a query sees those, a window of raw entries, and a sink.

    e_n = RMSNorm(Σ softmax([z^a of block n - 1; z^b of block n]) ⊙ [a of block n - 1; b of block n])
    I_tn = Σ_h w_th ReLU(q^I_th·k^I_n)        o = softmax([q·window; q·e_n for the top_k by I_t; sink]) [...]

The attention is linear in the length. The indexer is quadratic, and scores a bounded block of queries at a
time. `compressed-sparse-window` is the layer with the window alone, with which DeepSeek-V4-Flash begins.

State: d_k + index_width numbers for each block, beside the window and the last two blocks' projections.
Departure: the layer's position scheme turns the first of a head's dimensions, and the paper's the last. The
indexer learns by the loss of `deepseek-sparse`. Of equal scores, the latest entry's wins.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.sparse import products_with, require_sizes
from headwise.attention.sparse.compression import Chooser, Compressor, EntryAttention
from headwise.attention.sparse.indexer import LightningIndexer, reference_best, rotation_for
from headwise.attention.sparse.selection import Selection
from headwise.attention.stores import State, Stores
from headwise.engine.span import Span
from headwise.registry import Card, register

CARD = Card(
    date="2026-04-26",
    problem="Sparse attention reads few tokens, but still keeps and searches them all.",
    used_in=("DeepSeek-V4",),
    answers=("cache", "compute"),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' DeepseekV4Attention",
    small=("block=4, window=6, top_k=3, groups=2",),
    settings={"positions": "rotary(share=0.5)"},
)


@register("mixer", "compressed-sparse", CARD)
class CompressedSparseAttention(EntryAttention):
    def __init__(
        self,
        site: Site,
        *,
        block: int = 4,
        window: int = 128,
        top_k: int = 64,
        index_heads: int | None = None,
        index_width: int | None = None,
        query_rank: int | None = None,
        groups: int = 1,
        group_width: int | None = None,
    ) -> None:
        """The paper's `top_k` is 512 or 1024. The indexer has half as many heads (at least 2), d_k wide."""
        name = "compressed-sparse"
        super().__init__(site, name, window, query_rank, groups, group_width)
        require_sizes(name, block=block, top_k=top_k, index_heads=index_heads, index_width=index_width)
        self.top_k, width = top_k, index_width or site.d_k
        self.compressor = Compressor(site, site.d_k, block, overlap=True, rotate=site.positions.rotate)
        self.indexer = LightningIndexer(site, self.query_rank, index_heads, width)
        rotate = rotation_for(site, width)
        self.index_compressor = Compressor(site, width, block, overlap=True, rotate=rotate, exact=True)

    def new_state(self, stores: Stores) -> State:
        own = self.compressor.new_state(stores), self.index_compressor.new_state(stores)
        return *super().new_state(stores), *own

    def compressed(
        self, x: Tensor, query_latent: Tensor, span: Span, state: State
    ) -> tuple[Tensor, Tensor, Chooser]:
        entries, entry_pos = self.compressor(x, span, state[0])
        index_keys, _ = self.index_compressor(x.detach(), span, state[1])
        asking = self.indexer(x, query_latent, span, self.index_compressor.rotate)
        choice = asking.choose(index_keys, entry_pos, self.top_k)

        def choose(piece: slice, finished: int) -> tuple[Selection, Callable[[], Tensor]]:
            selection = choice.select(piece, entry_pos[:, :finished])
            return selection, lambda: asking.scores(piece, selection, index_keys)

        return entries, entry_pos, choose

    def step_products(self, length: int) -> int:
        entries = length // self.compressor.block
        seen = min(length, self.window) + min(entries, self.top_k)
        return products_with(self.site, seen) + self.indexer.step_products(entries)

    def reference(self, x: Tensor) -> Tensor:
        entries, index_keys = self.compressor.reference(x), self.index_compressor.reference(x)
        latent = self.query_norm(self.query_entry(x)[:, : self.query_rank])
        scores = self.indexer.reference(x, latent, index_keys, self.index_compressor.rotate)
        finished = torch.arange(len(entries)) < (torch.arange(len(x))[:, None] + 1) // self.compressor.block
        return self.reference_with(x, entries, reference_best(scores, finished, self.top_k))


@register("mixer", "compressed-sparse-window")
class WindowOnly(EntryAttention):
    def __init__(
        self,
        site: Site,
        *,
        window: int = 128,
        query_rank: int | None = None,
        groups: int = 1,
        group_width: int | None = None,
    ) -> None:
        super().__init__(site, "compressed-sparse-window", window, query_rank, groups, group_width)

    def reference(self, x: Tensor) -> Tensor:
        return self.reference_with(x, x.new_zeros(0, self.site.d_k), x.new_zeros(len(x), 0, dtype=torch.bool))
