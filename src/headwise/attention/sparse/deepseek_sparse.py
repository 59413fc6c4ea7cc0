"""DeepSeek Sparse Attention, DSA (DeepSeek-AI 2025, arXiv 2512.02556, DeepSeek-V3.2).

Latent attention in which a small indexer scores every earlier token, and all heads attend to the `top_k`
best. They read the latents as they lie in the cache, in training too.

    I_tj = Σ_h w_th ReLU(q^I_th·k^I_j)        query t sees its top_k tokens by I_t
    loss = KL(attention, summed over heads ‖ softmax(I_t)), over the chosen tokens

The attention is linear in the length. The indexer is quadratic, and scores a bounded block of queries at a
time. The paper warms it up under dense attention, which here is a `top_k` as long as the text.

State: rank + rotary_width + index_width numbers for each token, which is more than latent attention keeps.
Departure: rotary pairs are laid out as `rotary` has them. Of equal scores, the latest token's wins.
"""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Form, Tile
from headwise.attention.reference import joined
from headwise.attention.softmax.latent import LatentAttention
from headwise.attention.sparse import require_sizes
from headwise.attention.sparse.indexer import LightningIndexer, attend_and_teach, reference_best, turned
from headwise.attention.stores import State
from headwise.engine.exact import ExactLinear
from headwise.engine.layers import LayerNorm
from headwise.engine.span import Span
from headwise.registry import Card, register

CARD = Card(
    date="2025-09-29",
    problem="Latent attention has a small cache, but each query still attends to all of it.",
    used_in=("DeepSeek-V3.2", "GLM-5"),
    answers=("compute",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' DeepseekV32Attention",
    small=("top_k=6, rank=12, query_rank=12",),
    settings={"positions": "rotary"},
)


@register("mixer", "deepseek-sparse", CARD)
class DeepSeekSparseAttention(LatentAttention):
    forms: ClassVar[tuple[Form, ...]] = ("causal",)

    def __init__(
        self,
        site: Site,
        *,
        top_k: int = 128,
        index_heads: int | None = None,
        index_width: int | None = None,
        rank: int | None = None,
        query_rank: int | None = None,
        rotary_width: int | None = None,
    ) -> None:
        """The paper's `top_k` is 2048. As there, the indexer has half the heads (at least 2), d_k wide."""
        super().__init__(site, rank=rank, query_rank=query_rank, rotary_width=rotary_width)
        width = site.d_k if index_width is None else index_width
        require_sizes("deepseek-sparse", top_k=top_k, index_heads=index_heads)
        require_sizes("deepseek-sparse", self.rotary_width, index_width=width)
        self.top_k = top_k
        self.indexer = LightningIndexer(site, query_rank or site.d_model, index_heads, width)
        self.index_key = ExactLinear(site.d_model, width, bias=False)
        self.index_norm = LayerNorm(width, site.norm_eps)

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        query_latent, query, entry = self.project(x, span)
        state.extend(span, entry, self._index_keys(x, span))
        keys, (entries, index_keys) = state.read()
        asking = self.indexer(x, query_latent, span, self.rotary.rotate)
        choice = asking.choose(index_keys, keys.pos, self.top_k)
        whole = Tile(self.absorb(query), entries, entries, span.pos, keys.pos)
        mixed = attend_and_teach(
            self, span, whole, choice, partial(asking.scores, key=index_keys), self.scale
        )
        return self.output(self.finish(self.read_out(mixed), x, span))

    def step_products(self, length: int) -> int:
        return super().step_products(min(length, self.top_k)) + self.indexer.step_products(length)

    def _index_keys(self, x: Tensor, span: Span) -> Tensor:
        return turned(self.rotary.rotate, self.index_norm(self.index_key(x.detach()))[:, :, None], span)

    def reference(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        heads, span = self.reference_heads(x), Span(torch.arange(len(x))[None])
        latent, key = self.project(x[None], span).query_latent[0], self._index_keys(x[None], span)[0, :, 0]
        scores = self.indexer.reference(x, latent, key, self.rotary.rotate)
        return self.output(
            joined(heads.attend(visible=reference_best(scores, heads.offsets <= 0, self.top_k)))
        )
