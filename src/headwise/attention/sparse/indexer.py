"""Indexers: small networks that choose the keys for a layer, and the loss that teaches them.

A choice has no gradient. So an indexer reads detached inputs, and learns to predict where the layer's own
attention goes among the keys that it chose (DeepSeek-AI 2025, arXiv 2512.02556).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headwise.attention.building import build_positions
from headwise.attention.mixer import Mixer, Site
from headwise.attention.parts import Tile
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.sparse.choice import Choice, attend_to_choice
from headwise.attention.sparse.selection import LOWEST, Attended, Selection, record_map
from headwise.engine.exact import ExactLinear
from headwise.engine.ranking import best_keys
from headwise.engine.span import Span

Rotation = Callable[[Tensor, Tensor, Span], tuple[Tensor, Tensor]]
# ReLU makes many scores exactly 0. Adding this much for each position lets the latest of them win.
TIE_BREAK = 1e-30


class IndexQueries(NamedTuple):
    query: Tensor  # [B, T, heads, width]
    gates: Tensor  # [B, T, heads]
    pos: Tensor  # [B, T]

    def choose(self, key: Tensor, key_pos: Tensor, count: int) -> Choice:
        """Each query's `count` best keys, of [B, S, 1, width], that are not later than it."""
        columns = torch.arange(key.shape[1], device=key.device)
        if key.shape[1] <= count:
            return Choice(columns.view(1, 1, 1, -1), columns.new_zeros(*self.pos.shape, 1, 1))
        bias = torch.where(key_pos < 0, -torch.inf, key_pos * TIE_BREAK)
        ends = torch.searchsorted(key_pos.cummax(1).values, self.pos.contiguous(), right=True)
        chosen = best_keys(self.query, self.gates, key[:, :, 0], bias, ends, count)
        return Choice(columns.view(1, 1, -1, 1), chosen[:, :, None])

    def scores(self, piece: slice, selection: Selection, key: Tensor) -> Tensor:
        """Of the keys that these queries chose, with a gradient: [B, 1, T, k]."""
        gates = self.gates[:, piece].mT[:, None, :, :, None]
        return (selection.scores(self.query[:, piece], key).relu() * gates).sum(2)


class LightningIndexer(nn.Module):
    """The queries' side of I_tj = Σ_h w_th ReLU(q_th·k_j). The layer makes the keys, one for all heads."""

    def __init__(self, site: Site, inputs: int, heads: int | None, width: int) -> None:
        super().__init__()
        heads = heads or max(2, site.heads // 2)
        self.heads, self.width = heads, width
        self.query = ExactLinear(inputs, heads * width, bias=False)
        self.gates = ExactLinear(site.d_model, heads, bias=False)

    def forward(self, x: Tensor, query_latent: Tensor, span: Span, rotate: Rotation) -> IndexQueries:
        query = self.query(query_latent.detach()).unflatten(-1, (self.heads, -1))
        gates = self.gates(x.detach()) * (self.heads * self.width) ** -0.5
        return IndexQueries(turned(rotate, query, span), gates, span.pos)

    def step_products(self, keys: int) -> int:
        return self.heads * self.width * keys

    def reference(self, x: Tensor, query_latent: Tensor, key: Tensor, rotate: Rotation) -> Tensor:
        """[T, S] for turned keys [S, width]."""
        query, gates, _ = self(x[None], query_latent[None], Span(torch.arange(len(x))[None]), rotate)
        scores = torch.einsum("th,ths->ts", gates[0], (query[0] @ key.T).relu())
        return scores + TIE_BREAK * torch.arange(len(key))


def turned(rotate: Rotation, heads: Tensor, span: Span) -> Tensor:
    return rotate(heads, heads[:, :, :1], span)[0]


def rotation_for(site: Site, width: int) -> Rotation:
    """The layer's own, unless that turns more dimensions than an indexer of this width has."""
    if getattr(site.positions, "turned", 0) <= width:
        return site.positions.rotate
    return build_positions(replace(site, d_k=width), in_layer=True).rotate


class IndexLoss:
    """The mean over real tokens of KL(attention ‖ softmax(index scores)), gathered piece by piece."""

    def __init__(self, layer: Mixer, span: Span) -> None:
        self.wanted = layer.training and span.context is not None
        self._span, self._sums = span, []  # type: Span, list[Tensor]

    def add(self, piece: slice, weights: Tensor, scores: Tensor, hidden: Tensor) -> None:
        """The layer's weights [B, G, H / G, T, k], and the scores [B, G, T, k] of the same keys."""
        target = weights.detach().sum(2)
        target = target / target.sum(-1, keepdim=True).clamp(min=1e-30)
        predicted = scores.float().masked_fill(hidden, LOWEST).log_softmax(-1).masked_fill(hidden, 0)
        divergence = (torch.xlogy(target, target) - target * predicted).sum(-1).mean(1)
        self._sums.append(torch.where(self._span.pos[:, piece] >= 0, divergence, 0).sum())

    def report(self) -> None:
        if self._sums and (context := self._span.context) is not None:
            context.losses.append(torch.stack(self._sums).sum() / (self._span.pos >= 0).sum().clamp(min=1))


def attend_and_teach(
    layer: SoftmaxMixer,
    span: Span,
    whole: Tile,
    choice: Choice,
    index_scores: Callable[[slice, Selection], Tensor],
    scale: float | None = None,
) -> Tensor:
    """Attend to an indexer's choice, and leave its loss and the layer's map if the caller wants them."""
    loss = IndexLoss(layer, span)

    def watch(piece: slice, selection: Selection, attended: Attended) -> None:
        record_map(layer, span, piece, whole.key.shape[1], attended.weights, selection)
        if loss.wanted:
            loss.add(piece, attended.weights, index_scores(piece, selection), attended.hidden)

    watched = loss.wanted or (span.context is not None and span.context.maps is not None)
    heads = attend_to_choice(layer, whole, choice, watch if watched else None, scale)
    loss.report()
    return heads


def reference_best(scores: Tensor, allowed: Tensor, count: int) -> Tensor:
    """Whether each score [..., S] is among the `count` best that are allowed."""
    ranks = scores.masked_fill(~allowed, -torch.inf).argsort(dim=-1, descending=True).argsort(-1)
    return allowed & (ranks < count)
