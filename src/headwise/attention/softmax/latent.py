"""Multi-head latent attention, MLA (DeepSeek-AI 2024, arXiv 2405.04434, DeepSeek-V2).

The cache holds one short latent for each token, from which every head's key and value can be rebuilt, and one
rotary key that all heads share.

    c = RMSNorm(W_DKV x)        k_h = [W_UK,h c; RoPE(W_KR x)]        v_h = W_UV,h c
    absorbed:  q_h·k_h = [W_UK,hᵀ q_h^N; q_h^R]·[c; k^R]        o_h = W_UV,h Σ_j α_j c_j

A long call rebuilds the keys and values. A decoding step never does: it moves W_UK onto the query and W_UV
onto the output, and is then multi-query attention over the cache as it lies.

State: rank + rotary_width numbers for each token, however many heads there are.
Departure: rotary pairs are laid out as `rotary` has them. Cross-attention has no rotary key. With one or two
heads of keys, the paper's rank would make the cache larger than multi-head attention's, so it is smaller.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from headwise.attention.building import build_positions
from headwise.attention.mixer import Site
from headwise.attention.parts import FORMS, Form, Positions
from headwise.attention.reference import Heads, joined
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.softmax.factoring import expansion, split_keys, steady_code
from headwise.attention.softmax.views import View, attend_to_view, require_dot_products
from headwise.attention.stores import State, Stores
from headwise.attention.trained import Trained
from headwise.engine.layers import Linear
from headwise.engine.rms_norm import RMSNorm
from headwise.engine.span import Span
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2024-05-07",
    problem="Sharing key heads shrinks the cache only by giving up some quality.",
    used_in=("DeepSeek-V2", "DeepSeek-V3", "Kimi K2"),
    answers=("cache",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' DeepseekV3Attention",
    small=("rank=12", "rank=12, query_rank=10, rotary_width=6"),
    settings={"positions": "rotary"},
)


def published_rank(site: Site) -> int:
    return 4 * site.d_k


def published_rotary_width(site: Site) -> int:
    return max(2, site.d_k // 4 * 2)  # d_k / 2, and even


def default_rank(site: Site) -> int:
    """The paper's, unless that saves nothing. Then it is half of what multi-head attention keeps."""
    multi_head = (site.kv_heads or site.heads) * (site.d_k + site.d_v)
    room = multi_head - published_rotary_width(site)
    return published_rank(site) if published_rank(site) < room else max(1, min(multi_head // 2, room))


class Projected(NamedTuple):
    query_latent: Tensor  # [B, T, query_rank]; with no such rank, the layer's input
    query: Tensor  # [B, T, H, d_k + rotary_width], turned
    entry: Tensor  # [B, T, 1, rank + rotary_width]: the latent and the turned key, which are all that is kept


@register("mixer", "latent", CARD)
class LatentAttention(SoftmaxMixer):
    forms: ClassVar[tuple[Form, ...]] = FORMS
    packs = True

    def __init__(
        self,
        site: Site,
        *,
        rank: int | None = None,
        query_rank: int | None = None,
        rotary_width: int | None = None,
    ) -> None:
        """By default `rank` is up to 4 d_k, and `rotary_width` d_k / 2. A `query_rank` compresses queries."""
        super().__init__(site)
        self.rank = default_rank(site) if rank is None else rank
        width = published_rotary_width(site) if rotary_width is None else rotary_width
        if min(self.rank, width, 1 if query_rank is None else query_rank) < 1:
            raise HeadwiseError("Latent attention needs a rank, query_rank and rotary_width of 1 or more.")
        require_dot_products(site, "Latent attention")
        self.rotary_width = 0 if site.form == "cross" else width
        self.scale = site.scale or (site.d_k + self.rotary_width) ** -0.5
        turns = site.positions.defines("rotate", Positions)
        self.rotary = build_positions(replace(site, d_k=width), in_layer=True) if turns else Positions()

        self.query_down, self.query_norm = nn.Identity(), nn.Identity()  # type: nn.Module, nn.Module
        if query_rank:
            self.query_down = Linear(site.d_model, query_rank, bias=site.bias)
            self.query_norm = RMSNorm(query_rank, site.norm_eps)
        queries = site.heads * (site.d_k + self.rotary_width)
        self.query = Linear(query_rank or site.d_model, queries, bias=False)
        self.down = Linear(site.d_model, self.rank + self.rotary_width, bias=site.bias)
        self.latent_norm = RMSNorm(self.rank, site.norm_eps)
        self.up = Linear(self.rank, site.heads * site.d_k, site.heads * site.d_v, bias=False, quantizes=False)
        self.output = Linear(site.heads * site.d_v, site.d_model, bias=site.bias, ends_branch=True)

    def new_state(self, stores: Stores) -> State:
        return stores.tape()

    def remember(self, memory: Tensor, span: Span, state: State) -> None:
        state.extend(span, self.latent_norm(self.down(memory))[:, :, None])

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        if self.site.form == "cross":
            query = self._queries(x)[1]
        else:
            _, query, entry = self.project(x, span)
            state.extend(span, entry)
        keys, (entries,) = state.read()
        return self.output(self.finish(self.attend_to_entries(query, span, keys, entries), x, span))

    def project(self, x: Tensor, span: Span) -> Projected:
        query_latent, query = self._queries(x)
        latent, key = self.down(x)[:, :, None].split([self.rank, self.rotary_width], -1)
        content, turned = query.split([self.site.d_k, self.rotary_width], -1)
        turned, key = self.rotary.rotate(turned, key, span)
        entry = torch.cat([self.latent_norm(latent).to(key.dtype), key], -1)
        return Projected(query_latent, torch.cat([content, turned], -1), entry)

    def attend_to_entries(self, query: Tensor, span: Span, keys: Span, entries: Tensor) -> Tensor:
        """Heads [B, T, H, d_v], by whichever form takes less arithmetic."""
        count, stored = query.shape[:2].numel() // len(entries), entries.shape[1]
        rebuilt = self.site.d_k + self.site.d_v
        if count * stored * (2 * self.rank - rebuilt) < (stored - count) * self.rank * rebuilt:
            # The rotary key rides along as part of the value: fused kernels want both equally wide.
            absorbed = self.absorb(query)
            entries = entries.to(absorbed.dtype)
            return self.read_out(self.attend(absorbed, span, View(keys, entries, entries), scale=self.scale))
        return attend_to_view(self, query, span, View(keys, *self.expand(entries)), self.scale)

    def step_products(self, length: int) -> int:
        """In the absorbed form, whose score and blend are each as wide as an entry."""
        return 2 * self.site.heads * (self.rank + self.rotary_width) * length

    def expand(self, entries: Tensor) -> tuple[Tensor, Tensor]:
        """Every head's keys [B, S, H, d_k + rotary_width] and values [B, S, H, d_v]."""
        heads, (latent, shared) = self.site.heads, entries.split([self.rank, self.rotary_width], -1)
        key, value = (
            y.unflatten(-1, (heads, -1)) for y in self.up(latent[:, :, 0]).split(self.up.outputs, -1)
        )
        return torch.cat([key, shared.to(key.dtype).expand(-1, -1, heads, -1)], -1), value

    def absorb(self, query: Tensor) -> Tensor:
        """Queries [B, T, H, rank + rotary_width], to be compared with entries at `self.scale`."""
        content, turned = query.split([self.site.d_k, self.rotary_width], -1)
        return torch.cat([torch.einsum("bthk,hkc->bthc", content, self._up_matrices()[0]), turned], -1)

    def read_out(self, mixed: Tensor) -> Tensor:
        """From weighted sums of entries, or of their latents alone, to heads [B, T, H, d_v]."""
        return torch.einsum("bthc,hvc->bthv", mixed[..., : self.rank], self._up_matrices()[1])

    def start_from(self, trained: Trained) -> None:
        trained = trained.with_norms_folded()
        split = split_keys(trained, self.rotary, self.rotary_width)
        query = torch.cat([split.query, split.shared_query], 1) * (trained.scale / self.scale)
        if isinstance(self.query_down, Linear):
            trained.assign(self.query_down, steady_code(query, trained.moments, self.query.weight.shape[1]))
            self.query.weight.copy_(expansion(trained, query, self._queries(trained.x)[0]))
        else:
            trained.assign(self.query, query)
        costed = torch.cat([trained.key_costs @ split.key, trained.value_costs @ trained.value], 1)
        trained.assign(self.down, steady_code(costed, trained.attended_moments, self.rank), split.shared_key)
        latents = self.latent_norm(self.down(trained.x)[:, : self.rank])
        self.up.weight.copy_(
            torch.cat([expansion(trained, part, latents) for part in (split.key, trained.value)])
        )

    def _queries(self, x: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.query_norm(self.query_down(x))
        return latent, self.query(latent).unflatten(-1, (self.site.heads, -1))

    def _up_matrices(self) -> list[Tensor]:
        return [part.unflatten(0, (self.site.heads, -1)) for part in self.up.weight.split(self.up.outputs)]

    def reference(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        return self.output(joined(self.reference_heads(x, memory).attend()))

    def reference_heads(self, x: Tensor, memory: Tensor | None = None) -> Heads:
        """Rebuilt and already turned."""
        d_k, query = self.site.d_k, self._queries(x)[1]
        down = self.down(x if memory is None else memory)
        latent, shared = self.latent_norm(down[:, : self.rank]), down[:, None, self.rank :]
        turned, shared = self.rotary.rotate(
            query[None, ..., d_k:], shared[None], Span(torch.arange(len(x))[None])
        )
        key, value = (torch.einsum("sc,hdc->shd", latent, matrices) for matrices in self._up_matrices())
        key = torch.cat([key, shared[0].expand(-1, self.site.heads, -1)], -1)
        return Heads.split(self.site, x, torch.cat([query[..., :d_k], turned[0]], -1), key, value)
