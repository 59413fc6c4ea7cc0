"""Native Sparse Attention, NSA (Yuan et al. 2025, arXiv 2502.11089).

Three attentions share a query and have keys and values of their own: over learned summaries of overlapping
blocks; over the tokens of the blocks whose summaries drew the most attention; and over a window.

    o = γ_1 attend(summaries) + γ_2 attend(top_k blocks) + γ_3 attend(window)        γ = σ(W x), for each head
    importance(block) = Σ over a group's heads, Σ_n p_n × (tokens shared with summary n) / stride

The first, previous and current blocks are always among the `top_k`. The summaries' branch is quadratic, but
`stride` times cheaper than dense attention, and takes a bounded block of queries at a time.

State: kv_heads × (d_k + d_v) numbers for each token, and as many for each `stride` tokens, beside the window.
Departure: keys are summarised before they are turned, and a summary is turned as its last token is.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headwise.attention.mixer import Site
from headwise.attention.parts import Tile
from headwise.attention.reference import Heads, joined
from headwise.attention.softmax import SoftmaxMixer
from headwise.attention.softmax.multi_head import split_heads
from headwise.attention.sparse import products_with, require_sizes
from headwise.attention.sparse.blocks import Finished, block_columns, summarize
from headwise.attention.sparse.choice import Choice, attend_to_choice
from headwise.attention.sparse.indexer import reference_best, turned
from headwise.attention.sparse.selection import in_pieces
from headwise.attention.stores import State, Stores
from headwise.engine.layers import Linear
from headwise.engine.ranking import best
from headwise.engine.rms_norm import RMSNorm
from headwise.engine.roles import Role
from headwise.engine.span import Span
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2025-02-16",
    problem="Sparsity added after training costs quality, and does not make training faster.",
    answers=("compute",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="fla's naive_nsa_compression, naive_nsa_topk and naive_nsa_selection",
    small=("summary_block=4, stride=2, block=4, top_k=5, window=6",),
    settings={"kv_heads": 2, "positions": "rotary"},
)


class Summarizer(nn.Module):
    """An MLP from a block of one head's keys or values, each with a vector for its place, to one."""

    def __init__(self, block: int, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.empty(block, 1, width))
        self.hidden = Linear(block * width, 2 * width, bias=True, activation="gelu")
        self.output = Linear(2 * width, width, bias=False)
        self.roles = {"places": Role(nn.init.zeros_)}

    def forward(self, blocks: Tensor) -> Tensor:
        """[..., block, heads, width] to [..., heads, width]."""
        return self.output(self.hidden((blocks + self.places).transpose(-3, -2).flatten(-2)))


@register("mixer", "native-sparse", CARD)
class NativeSparseAttention(SoftmaxMixer):
    def __init__(
        self,
        site: Site,
        *,
        summary_block: int = 32,
        stride: int = 16,
        block: int = 64,
        top_k: int = 6,
        window: int = 256,
    ) -> None:
        """The paper keeps 16 blocks, and its window is 512."""
        super().__init__(site)
        require_sizes("native-sparse", summary_block=summary_block, stride=stride, block=block, window=window)
        require_sizes("native-sparse", 3, top_k=top_k)
        if summary_block % stride or block % stride or summary_block > block:
            raise HeadwiseError(
                f"In native-sparse the stride ({stride}) must divide summary_block ({summary_block}) "
                f"and block ({block}), and summary_block must not be the longer."
            )
        self.summary_block, self.stride, self.block = summary_block, stride, block
        self.top_k, self.window, kv_heads = top_k, window, site.kv_heads or site.heads
        branches = [kv_heads * site.d_k, kv_heads * site.d_v] * 3  # to summarise, to select, for the window
        self.query_keys_values = Linear(site.d_model, site.heads * site.d_k, *branches, bias=site.bias)
        self.query_norm, self.key_norm = (
            RMSNorm(site.d_k, site.norm_eps) if site.qk_norm else nn.Identity() for _ in range(2)
        )
        self.summary_key, self.summary_value = (
            Summarizer(summary_block, size) for size in (site.d_k, site.d_v)
        )
        self.gates = Linear(site.d_model, 3 * site.heads, bias=True)
        self.output = Linear(site.heads * site.d_v, site.d_model, bias=site.bias, ends_branch=True)

    def new_state(self, stores: Stores) -> State:
        return stores.ring(self.summary_block), stores.slots(), stores.tape(), stores.ring(self.window)

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        unfinished, summaries, tokens, window = state
        query, branches = self.project(x, span)
        for store, parts in zip((unfinished, tokens, window), branches, strict=True):
            store.extend(span, *parts)
        summarize(self._summary, span, unfinished, summaries, self.summary_block, self.stride)
        (summed, (summary_key, summary_value)), (keys, (key, value)) = summaries.read(), tokens.read()
        stored, coarse, chosen = key.shape[1], [], []
        members = block_columns(keys, min(self.block, stored))
        whole = Tile(query, key, value, span.pos, keys.pos)
        for piece, tile in in_pieces(whole, self.site.heads * summed.pos.shape[1]):
            ready = slice(1 + (stored - x.shape[1] + piece.stop) // self.stride)
            brief = tile._replace(
                key=summary_key[:, ready], value=summary_value[:, ready], key_pos=summed.pos[:, ready]
            )
            weights = self.weights(brief)
            coarse.append(self.mix(weights, brief))
            chosen.append(self._choose(weights.detach(), tile.query_pos, members.shape[2]))
        fine = attend_to_choice(self, whole, Choice(members, torch.cat(chosen, 1)))
        near = self.attend(query, span._replace(context=None), window, self.window)  # one branch is not a map
        heads = self._gated(x, torch.cat(coarse, 1), fine, near)
        return self.output(self.finish(heads, x, span))

    def step_products(self, length: int) -> int:
        chosen, near = min(length, self.top_k * self.block), min(length, self.window)
        return products_with(self.site, length // self.stride + chosen + near)

    def project(self, x: Tensor, span: Span) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The queries, and each branch's keys and values. Those to be summarised are not turned."""
        site, rotate = self.site, self.site.positions.rotate
        query, *parts = split_heads(self.query_keys_values, x, site.d_k, *[site.d_k, site.d_v] * 3)
        query, selected = rotate(self.query_norm(query), self.key_norm(parts[2]), span)
        near = turned(rotate, self.key_norm(parts[4]), span)
        return query, [(parts[0], parts[1]), (selected, parts[3]), (near, parts[5])]

    def _summary(self, blocks: Finished) -> tuple[Tensor, Tensor]:
        key, last = self.key_norm(self.summary_key(blocks.parts[0])), blocks.first + self.summary_block - 1
        return turned(self.site.positions.rotate, key, Span(last)), self.summary_value(blocks.parts[1])

    def _choose(self, weights: Tensor, query_pos: Tensor, blocks: int) -> Tensor:
        """From the weights on summaries [B, H, T, n] to block numbers [B, T, kv_heads, top_k]."""
        weights = weights.unflatten(1, (self.site.kv_heads or self.site.heads, -1)).sum(2).transpose(1, 2)
        covered, per_block = self.summary_block // self.stride, self.block // self.stride
        weights = F.pad(weights, (covered - 1, blocks * per_block - weights.shape[3]))
        importance = weights.unfold(3, covered, 1).sum(4).unflatten(3, (blocks, per_block)).sum(4)
        numbers, own = (
            torch.arange(blocks, device=weights.device),
            (query_pos // self.block)[:, :, None, None],
        )
        forced = importance.masked_fill((numbers == 0) | (numbers >= own - 1), torch.inf)
        return best(forced.masked_fill(numbers > own, -torch.inf), self.top_k)

    def _gated(self, x: Tensor, *branches: Tensor) -> Tensor:
        gates = self.gates(x).sigmoid()[..., None].chunk(3, -2)
        return gates[0] * branches[0] + gates[1] * branches[1] + gates[2] * branches[2]

    def reference(self, x: Tensor) -> Tensor:
        site, pos, size = self.site, torch.arange(len(x)), self.summary_block
        query, (raw, selected, near) = self.project(x[None], Span(pos[None]))
        starts = torch.arange(0, len(x), self.stride)
        # The tokens of each summary, [n, size], whether or not it is finished.
        tokens = starts[:, None] + torch.arange(size)
        summaries = self._summary(Finished(starts[None], tuple(part[:, tokens % len(x)] for part in raw)))
        brief, selected_heads, near_heads = (
            Heads.split(site, x, query[0], key[0], value[0]) for key, value in (summaries, selected, near)
        )
        finished = tokens[:, -1] <= pos[:, None]
        weights = brief.scores().masked_fill(~finished, -1e30).softmax(2) * finished

        own, numbers = pos[:, None] // self.block, torch.arange((len(x) - 1) // self.block + 1)
        shared = (tokens[:, :, None] // self.block == numbers).sum(1) / self.stride
        importance = (weights @ shared).unflatten(0, (site.kv_heads or site.heads, -1)).sum(1)
        forced = (numbers == 0) | (numbers == own) | (numbers == own - 1)
        chosen = reference_best(importance.masked_fill(forced, torch.inf), numbers <= own, self.top_k)
        seen = chosen[:, :, own[:, 0]].repeat_interleave(site.heads // len(chosen), 0)
        branches = (
            weights @ brief.value,
            selected_heads.attend(visible=seen),
            near_heads.attend(visible=near_heads.offsets > -self.window),
        )
        return self.output(
            joined(self._gated(x, *(part.transpose(0, 1) for part in branches)).transpose(0, 1))
        )
