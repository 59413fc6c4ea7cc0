"""Mixers that weigh stored values by a softmax over scores, and the layer that they all build on."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise import engine
from headwise.attention.mixer import Mixer, Site
from headwise.attention.parts import Pattern, Positions, Tile, Weighting
from headwise.attention.softmax import flex
from headwise.attention.stores import State
from headwise.engine.plain import window_blocks
from headwise.engine.span import Context, KeyStore, Span
from headwise.engine.tiling import in_tiles
from headwise.errors import HeadwiseError
from headwise.registry import Kind


class SoftmaxMixer(Mixer):
    """Applies the site's parts, the dropout and the caller's context. A subclass brings the projections.

    The scores are formed only if a part or the caller wants them. Otherwise a fused kernel does the work.
    """

    takes: ClassVar[tuple[Kind, ...]] = ("position", "weighting")

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.causal = site.form == "causal"
        self._compare, self._normalize = (_sole_hook(site, hook) for hook in ("compare", "normalize"))
        self.fused = not (
            self._compare
            or self._normalize
            or any(weighting.defines("adjust", Weighting) for weighting in site.weightings)
            or any(site.positions.defines(hook, Positions) for hook in ("add_scores", "add_values"))
        )
        # A decoder's queries come one at a time. In an encoder, a weighting may let them affect each other.
        self._by_query = site.form != "bidirectional" or flex.has_kernel_weightings(site)

    def attend(
        self,
        query: Tensor,
        span: Span,
        store: KeyStore,
        window: int | None = None,
        scale: float | None = None,
    ) -> Tensor:
        """From query [B, T, H, d_k] to all of a store, or a window of it, giving [B, T, H, d_v]."""
        scale = scale or self.site.scale
        if not self.fused and not _records(span) and flex.serves(self.site, query):
            return flex.attend(self.site, query, span, store, window, scale)
        if not self.fused or _records(span):
            return self.attend_by_scores(query, span, *store.read(), window=window, scale=scale)
        bias, dropout = self.site.positions.score_bias(), self.site.dropout if self.training else 0.0
        return engine.attend(query, span, store, self.causal, dropout, scale=scale, bias=bias, window=window)

    def attend_by_pattern(self, pattern: Pattern, query: Tensor, span: Span, state: State) -> Tensor:
        if _records(span):
            return Pattern.attend(pattern, self, query, span, state)
        return pattern.attend(self, query, span, state)

    def attend_by_scores(
        self,
        query: Tensor,
        span: Span,
        keys: Span,
        stored: tuple[Tensor, ...],
        *,
        visible: Callable[[Tile], Tensor] | None = None,
        window: int | None = None,
        scale: float | None = None,
    ) -> Tensor:
        """`attend`, given what a store holds, through the matrix of scores."""
        key, value = stored[:2]
        if packed := span.grid is not None and keys.grid is not None and (span.grid, keys.grid):
            query, key, value = packed[0].unpack(query), packed[1].unpack(key), packed[1].unpack(value)
        query_pos, key_pos = (grid.span().pos for grid in packed) if packed else (span.pos, keys.pos)
        if (beams := len(query) // len(key)) > 1:
            key, value, key_pos = (part.repeat_interleave(beams, 0) for part in (key, value, key_pos))

        def attend(*parts: Tensor) -> Tensor:
            tile = Tile(*parts)
            seen = None if visible is None else visible(tile)
            weights = self.weights(tile, seen if window is None else tile.offsets.abs() < window, scale)
            if span.context is not None and span.context.maps is not None:
                span.context.maps[self.site.place] = self._by_number(weights.detach())
            return self.mix(weights, tile)

        if window is not None and not _records(span):
            blocks = window_blocks(query, key, value, Span(query_pos), Span(key_pos), self.causal, window)
            heads = torch.cat([attend(*block) for block in blocks], 1)
        elif self._by_query and visible is None and not _records(span):
            heads = in_tiles(attend, query, key, value, query_pos, key_pos, self.causal)
        else:
            heads = attend(query, key, value, query_pos, key_pos)
        return packed[0].pack(heads) if packed else heads

    def attend_tile(self, tile: Tile, visible: Tensor | None = None, scale: float | None = None) -> Tensor:
        """[B, T, H, d_v], for a mechanism that gathers its own keys. `visible` broadcasts to [B, H, T, S]."""
        if not self.fused or self.site.positions.score_bias() is not None:
            return self.mix(self.weights(tile, visible, scale), tile)
        query, key, value = (part.transpose(1, 2) for part in tile[:3])
        mask, dropout = self._mask(tile, visible), self.site.dropout if self.training else 0.0
        scale, grouped = scale or self.site.scale, query.shape[1] != key.shape[1]
        heads = F.scaled_dot_product_attention(
            query, key, value, mask, dropout, scale=scale, enable_gqa=grouped
        )
        return heads.transpose(1, 2)

    def weights(self, tile: Tile, visible: Tensor | None = None, scale: float | None = None) -> Tensor:
        """[B, H, T, S] in fp32. Padding and the future are hidden. A query that sees nothing gets zeros."""
        site = self.site
        scale = scale or site.scale or tile.query.shape[-1] ** -0.5
        scores = site.positions.add_scores(self.scores(tile, scale).float(), tile, scale)
        if (bias := site.positions.score_bias()) is not None:
            scores = scores + bias(tile.offsets[:, 0]).movedim(-1, 1)
        for weighting in site.weightings:
            scores = weighting.adjust(scores, tile)
        mask = self._mask(tile, visible)
        sees = mask.any(-1, keepdim=True)
        scores = scores.masked_fill(sees & ~mask, -torch.inf)
        return (self._normalize(scores) if self._normalize else scores.softmax(-1)) * sees

    def scores(self, tile: Tile, scale: float) -> Tensor:
        """[B, H, T, S], before any part adds to them. A subclass that overrides this turns `fused` off."""
        query, key = tile.query.transpose(1, 2), tile.key.transpose(1, 2)
        if self._compare:
            return self._compare(query, key.repeat_interleave(query.shape[1] // key.shape[1], 1))
        return _grouped_product(query * scale, key.mT)

    def mix(self, weights: Tensor, tile: Tile) -> Tensor:
        """The weighted values, [B, T, H, d_v]."""
        weights = F.dropout(weights, self.site.dropout, self.training).to(tile.value.dtype)
        heads = _grouped_product(weights, tile.value.transpose(1, 2))
        return self.site.positions.add_values(heads, weights, tile).transpose(1, 2)

    def finish(self, heads: Tensor, x: Tensor, span: Span) -> Tensor:
        """Heads [B, T, H, d_v] to [B, T, H × d_v], ready for the output projection."""
        for weighting in self.site.weightings:
            heads = weighting.finish(heads, x)
        return self.mask_heads(heads, span).flatten(2)

    def _by_number(self, weights: Tensor) -> Tensor:
        """With zeros in place of any heads that were removed."""
        if not self.site.without:
            return weights
        whole = weights.new_zeros(len(weights), self.site.heads + len(self.site.without), *weights.shape[2:])
        whole[:, self.site.kept] = weights
        return whole

    def _mask(self, tile: Tile, visible: Tensor | None) -> Tensor:
        mask = tile.key_pos[:, None, None] >= 0
        if self.causal:
            mask = mask & (tile.key_pos[:, None, None] <= tile.query_pos[:, None, :, None])
        return mask if visible is None else mask & visible


def _records(span: Span) -> bool:
    return isinstance(span.context, Context) and span.context.maps is not None


def _sole_hook(site: Site, hook: str) -> Callable[..., Tensor] | None:
    owners = [weighting for weighting in site.weightings if weighting.defines(hook, Weighting)]
    if len(owners) > 1:
        names = " and ".join(name for name, part in site.parts.items() if part in owners)
        raise HeadwiseError(f"The weightings {names} each have their own way to {hook}. Choose one.")
    return getattr(owners[0], hook) if owners else None


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """[B, H, T, n] @ [B, kv_heads, n, m], without repeating b."""
    batch, heads, length, _ = a.shape
    rows = heads // b.shape[1] * length
    return (a.reshape(batch, b.shape[1], rows, a.shape[3]) @ b).view(batch, heads, length, b.shape[3])
