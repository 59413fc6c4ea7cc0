"""FlexAttention, for weightings that SDPA cannot fuse. It is compiled, so it serves only long calls on CUDA.

This has been compared with the plain form only uncompiled and forwards, on a CPU. It has never run on a GPU.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions, Weighting
from headwise.engine.hardware import can_compile
from headwise.engine.span import KeyStore, Span

FEWEST_QUERIES = 1024  # a shorter call's scores are small, and not worth a compilation
HEAD_WIDTHS = 16, 32, 64, 128


class FlexWeighting(Weighting):
    """One that can also be put in a kernel's terms."""

    def each_score(self, score: Tensor) -> Tensor:
        return score

    def kept_share(self, log_totals: Tensor) -> Tensor | float:
        """What multiplies each head's output, given the log of its softmax's denominator, [B, H, T, 1]."""
        return 1.0


def serves(site: Site, query: Tensor) -> bool:
    worthwhile = query.is_cuda and query.shape[1] >= FEWEST_QUERIES and fits(site, query)
    return worthwhile and (torch.compiler.is_compiling() or can_compile(query.device))


def fits(site: Site, query: Tensor) -> bool:
    return (
        site.form != "cross"
        and not site.dropout
        and query.shape[-1] == site.d_k == site.d_v in HEAD_WIDTHS
        and not any(
            site.positions.defines(hook, Positions) for hook in ("score_bias", "add_scores", "add_values")
        )
        and has_kernel_weightings(site)
    )


def has_kernel_weightings(site: Site) -> bool:
    """Whether all that act on the scores can be put in a kernel's terms, and so treat each query alone."""
    hooks = "compare", "adjust", "normalize"
    return all(
        isinstance(part, FlexWeighting) or not any(part.defines(hook, Weighting) for hook in hooks)
        for part in site.weightings
    )


def attend(
    site: Site, query: Tensor, span: Span, store: KeyStore, window: int | None, scale: float | None
) -> Tensor:
    """As `SoftmaxMixer.attend`. Blocks of scores that no query sees are skipped."""
    from torch.nn.attention.flex_attention import AuxRequest  # slow to import

    keys, (key, value) = store.read()
    query_pos, key_pos, causal = span.pos.contiguous(), keys.pos.contiguous(), site.form == "causal"
    parts = [part for part in site.weightings if isinstance(part, FlexWeighting)]
    packed = span.borders is not None

    def visible(row: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        seen, offset = key_pos[row, j] >= 0, key_pos[row, j] - query_pos[row, i]
        # Two tokens belong to one text just when their positions differ as their columns do.
        if packed:
            seen = seen & (offset == j - i)
        if causal:
            seen = seen & (offset <= 0)
        return seen if window is None else seen & (offset.abs() < window)

    def changed(score: Tensor, row: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        for part in parts:
            score = part.each_score(score)
        return score

    make_mask, kernel = _kernels(compiled=query.is_cuda)
    mask = make_mask(visible, len(query), None, query.shape[1], key.shape[1], query.device)
    inputs = [part.transpose(1, 2).to(value.dtype) for part in (query, key, value)]
    heads, extra = kernel(*inputs, changed, mask, scale, enable_gqa=True, return_aux=AuxRequest(lse=True))
    log_totals = extra.lse.clamp(min=-1e30)  # -∞ where a query sees nothing
    for part in parts:
        heads = heads * part.kept_share(log_totals[..., None])
    return heads.transpose(1, 2).to(value.dtype)


@cache
def _kernels(compiled: bool) -> list[Callable[..., Any]]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    functions: list[Callable[..., Any]] = [create_block_mask, flex_attention]
    return [torch.compile(function) for function in functions] if compiled else functions
