"""Patterns in which each head picks blocks of keys by comparing its query with a summary of each."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Form, Pattern, Tile
from headwise.attention.reference import Heads
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.sparse import products_with
from headwise.attention.sparse.blocks import Finished, block_columns, summarize, take
from headwise.attention.sparse.choice import Choice, attend_to_choice, own_and_best_blocks
from headwise.attention.sparse.indexer import reference_best
from headwise.attention.sparse.selection import in_pieces, tokens_of
from headwise.attention.stores import State, Stores
from headwise.engine.exact import without_autocast
from headwise.engine.span import Span


class RoutedPattern(Pattern):
    """A query sees its own block and the `top_k` - 1 earlier ones of highest probe(q)·summary(block)."""

    forms: ClassVar[tuple[Form, ...]] = ("causal",)

    def __init__(self, block: int, top_k: int) -> None:
        super().__init__()
        self.block, self.top_k = block, top_k

    def summary(self, keys: Tensor) -> Tensor:
        """[B, N, block, kv_heads, d_k] to [B, N, kv_heads, width]."""
        raise NotImplementedError

    def probe(self, query: Tensor) -> Tensor:
        """[B, T, H, d_k] to [B, T, H, width]."""
        return query

    def new_state(self, stores: Stores) -> State:
        return stores.tape(), stores.slots()

    def store(self, span: Span, state: State, key: Tensor, value: Tensor) -> None:
        def summary(blocks: Finished) -> tuple[Tensor]:
            return (self.summary(blocks.parts[0].float()),)

        state[0].extend(span, key, value)
        with torch.no_grad():
            summarize(summary, span, state[0], state[1], self.block, self.block)

    def visible(self, tile: Tile) -> Tensor:
        members = block_columns(Span(tile.key_pos, padded=True), self.block)[:, 0]
        summaries = self.summary(take(tile.key, members).float())
        return tokens_of(self._choose(tile, summaries), tile.key_pos, self.block)

    def attend(self, layer: SoftmaxMixer, query: Tensor, span: Span, state: State) -> Tensor:
        keys, (key, value) = state[0].read()
        if key.shape[1] <= self.top_k * self.block:
            return layer.attend(query, span, state[0])
        (summaries,), members = state[1].read()[1], block_columns(keys, self.block)
        whole, past = Tile(query, key, value, span.pos, keys.pos), key.shape[1] - query.shape[1]
        routes = [
            self._choose(tile, summaries[:, : (past + piece.stop) // self.block])
            for piece, tile in in_pieces(whole, query.shape[2] * members.shape[2])
        ]
        chosen = torch.cat([F.pad(each, (0, self.top_k - each.shape[3]), value=-1) for each in routes], 1)
        return attend_to_choice(layer, whole, Choice(members, chosen))

    def step_products(self, site: Site, length: int) -> int:
        if length <= self.top_k * self.block:
            return products_with(site, length)
        width = self.probe(torch.empty(site.d_k)).numel()
        return products_with(site, self.top_k * self.block) + site.heads * width * (length // self.block)

    def _choose(self, tile: Tile, summaries: Tensor) -> Tensor:
        with torch.no_grad(), without_autocast(summaries.device):
            probes = self.probe(tile.query.float()).unflatten(2, (summaries.shape[2], -1))
            scores = torch.einsum("btghw,bngw->btghn", probes, summaries).flatten(2, 3)
        return own_and_best_blocks(scores, tile.query_pos, self.block, self.top_k)

    def reference_given(self, heads: Heads, scores: Tensor) -> Tensor:
        """Attention, if the blocks score [H, T, N]."""
        own = torch.arange(len(heads.x)) // self.block
        chosen = reference_best(scores, torch.arange(scores.shape[2]) < own[:, None], self.top_k - 1)
        return heads.attend(visible=chosen[:, :, own] | (own[:, None] == own))
