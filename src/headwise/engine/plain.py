"""Plain PyTorch forms beyond those in layers.py: attention under any mask, gates, rotation and the loss.

They run anywhere, and they define what a fast twin must compute.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.engine.span import Span
from headwise.engine.tiling import in_tiles, queries_at_once


def _gelu_tanh(x: Tensor) -> Tensor:
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    # People compare this path with other libraries, and PyTorch's rounding moves GPT-2's logits by 5e-4.
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": _gelu_tanh,
    "silu": F.silu,
}
WINDOW_BLOCK = 128  # the fewest queries that windowed attention takes at once

Bias: TypeAlias = Callable[[Tensor], Tensor]  # offsets [...] to [..., H]


class Sight(NamedTuple):
    """Which keys a query sees, and how it scores them. See `engine.attend`."""

    causal: bool
    dropout: float = 0.0
    scale: float | None = None
    bias: Bias | None = None
    window: int | None = None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    y = F.linear(x, weight, bias)
    return ACTIVATIONS[activation](y) if activation else y


def gate(x: Tensor, activation: str) -> Tensor:
    gates, values = x.chunk(2, -1)
    return ACTIVATIONS[activation](gates) * values


def rotate(heads: Tensor, waves: Tensor) -> Tensor:
    cos, sin = waves[:, :, None].chunk(2, -1)
    first, second, rest = heads.split([cos.shape[-1], sin.shape[-1], heads.shape[-1] - waves.shape[-1]], -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos, rest], -1).to(heads.dtype)


def attention(query: Tensor, key: Tensor, value: Tensor, queries: Span, keys: Span, sight: Sight) -> Tensor:
    """softmax(QKᵀ/√d_k)V for queries [B, T, H, d_k], keys [B, S, H, d_k] and values [B, S, H, d_v]."""
    if queries.grid is not None and keys.grid is not None:
        rows = queries.grid.unpack(query), keys.grid.unpack(key), keys.grid.unpack(value)
        return queries.grid.pack(attention(*rows, queries.grid.span(), keys.grid.span(), sight))

    if len(query) != len(key):  # a sentence's beams share its memory, so they attend as one longer query
        grouped = query.reshape(len(key), -1, *query.shape[2:])
        queries = queries._replace(pos=queries.pos.reshape(len(key), -1))
        return attention(grouped, key, value, queries, keys, sight).reshape(*query.shape[:-1], -1)

    if sight.window is not None and query.shape[1] > max(sight.window, WINDOW_BLOCK):
        return _windowed(query, key, value, queries, keys, sight, sight.window)
    if sight.bias is None and sight.window is None and not keys.padded:
        if query.shape[1] == 1:  # one new token may see everything so far
            return _fused(query, key, value, None, sight._replace(causal=False))
        if not sight.causal or query.shape[1] == key.shape[1]:
            return _fused(query, key, value, None, sight)
    if query.shape[1] > queries_at_once(query, key):
        return in_tiles(partial(_masked, sight), query, key, value, queries.pos, keys.pos, sight.causal)
    return _fused(query, key, value, _shared_mask(queries, keys, sight, query.dtype), sight)


def _masked(sight: Sight, q: Tensor, k: Tensor, v: Tensor, query_pos: Tensor, key_pos: Tensor) -> Tensor:
    return _fused(q, k, v, _mask(query_pos, key_pos, sight, q.dtype), sight)


def _windowed(
    query: Tensor, key: Tensor, value: Tensor, queries: Span, keys: Span, sight: Sight, window: int
) -> Tensor:
    blocks = window_blocks(query, key, value, queries, keys, sight.causal, window)
    return torch.cat([_masked(sight, *block) for block in blocks], 1)


def window_blocks(
    query: Tensor, key: Tensor, value: Tensor, queries: Span, keys: Span, causal: bool, window: int
) -> Iterator[tuple[Tensor, ...]]:
    """Blocks of queries, the keys and values beside each, and positions. Queries own the last columns."""
    size = max(window, WINDOW_BLOCK)
    blocks = list(zip(query.split(size, 1), queries.pos.split(size, 1), strict=True))
    # Split and joined, not sliced: the gradient of each slice would be as long as the whole.
    sizes = [key.shape[1] - query.shape[1], *(pos.shape[1] for _, pos in blocks)]
    stored = [part.split(sizes, 1) for part in (key, value, keys.pos)]
    for index, (block, pos) in enumerate(blocks):
        near = slice(index, index + (2 if causal else 3))
        near_key, near_value, near_pos = (torch.cat(parts[near], 1) for parts in stored)
        yield block, near_key, near_value, pos, near_pos


def _shared_mask(queries: Span, keys: Span, sight: Sight, dtype: torch.dtype) -> Tensor:
    if queries.context is None or (masks := queries.context.masks) is None:
        return _mask(queries.pos, keys.pos, sight, dtype)
    name = id(queries.pos), id(keys.pos), sight, dtype
    if name not in masks:  # the positions are held too, so that their ids are not used again
        masks[name] = _mask(queries.pos, keys.pos, sight, dtype), queries.pos, keys.pos
    return masks[name][0]


def _mask(query_pos: Tensor, key_pos: Tensor, sight: Sight, dtype: torch.dtype) -> Tensor:
    """What is visible, [B, 1, T, S]; or with a bias, what to add to the scores, [B, H, T, S]."""
    visible = key_pos[:, None] >= 0
    if sight.bias is None and sight.window is None and not sight.causal:
        return visible[:, None]
    offsets = key_pos[:, None] - query_pos[:, :, None]
    if sight.causal:
        visible = visible & (offsets <= 0)
    if sight.window is not None:
        visible = visible & (offsets.abs() < sight.window)
    visible = (visible | (query_pos[:, :, None] < 0))[:, None]  # no row may be empty
    if sight.bias is None:
        return visible
    return sight.bias(offsets).movedim(-1, 1).to(dtype).masked_fill(~visible, -torch.inf)


def _fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, sight: Sight) -> Tensor:
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    causal, grouped = sight.causal and mask is None, bool(q.shape[1] != k.shape[1])
    if grouped and q.shape[2] == 1 and not causal:
        # A group's heads attend as one longer query, which reads its keys once and suits every kernel.
        if mask is not None and mask.shape[1] > 1:
            mask = mask.reshape(len(mask), k.shape[1], -1, mask.shape[3])
        folded = q.reshape(len(q), k.shape[1], -1, q.shape[3])
        heads = F.scaled_dot_product_attention(folded, k, v, mask, sight.dropout, scale=sight.scale)
        return heads.reshape(len(q), 1, q.shape[1], -1)
    return F.scaled_dot_product_attention(
        q, k, v, mask, sight.dropout, causal, scale=sight.scale, enable_gqa=grouped
    ).transpose(1, 2)


def cross_entropy(logits: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The smoothed loss and the plain negative log-likelihood, each summed.

    The target is 1 - smoothing on the gold token, with the rest shared among the others.
    """
    log_probs = logits.float().log_softmax(-1)
    likelihood = log_probs.gather(1, gold[:, None]).sum()
    others = (log_probs.sum() - likelihood) / (logits.shape[1] - 1)
    return -(1 - smoothing) * likelihood - smoothing * others, -likelihood.detach()


def top_log_probs(logits: Tensor, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
    """The k best log-probabilities in each row and their tokens, leaving out the `banned` ids."""
    return logits.float().log_softmax(-1).index_fill_(1, banned, -torch.inf).topk(k)
