"""DeltaNet (Yang et al. 2024, arXiv 2406.06484).

The delta rule replaces what a key holds, where linear attention only adds to it, but it seemed to need one
token at a time. A chunk's product of factors I - β k kᵀ is I - KᵀW, and one triangular system gives W, so
training becomes matrix products. Queries, keys and values pass through a short convolution and SiLU, and
queries and keys have length 1.

    S_t = (I - β_t k_t k_tᵀ) S_t-1 + β_t k_t v_tᵀ        β_t = σ(w·x_t)
    o_t = RMSNorm(S_tᵀ q_t / √d_k)

State: d_k × d_v numbers for each head, and the convolution's last three inputs.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.recurrent import RecurrentMixer, checked_chunk, require_counts
from headwise.attention.recurrent.chunked import outer, recur, unrolled
from headwise.attention.recurrent.layers import ShortConv, unit
from headwise.attention.stores import State
from headwise.attention.trained import Trained
from headwise.engine.layers import Linear
from headwise.engine.rms_norm import RMSNorm
from headwise.engine.span import Span
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2024-06-10",
    problem="The delta rule took one token at a time, which was too slow for large models.",
    answers=("compute", "memory"),
    time="linear",
    memory="linear",
    state="constant",
    oracle="fla's delta_rule_recurrence and delta_rule_chunkwise",
    small=("chunk=8, negative_eigenvalues=true",),
)


class DeltaMixer(RecurrentMixer):
    """The layer that DeltaNet and its successors share. They differ in their gates."""

    cells = 2

    def __init__(
        self, site: Site, head_width: int | None, chunk: int, expand: int = 1, heads: int | None = None
    ) -> None:
        super().__init__(site)
        require_counts(head_width=head_width, expand=expand, heads=heads)
        key_heads = heads or site.heads
        self.chunk, self.expand, self.heads = checked_chunk(chunk), expand, expand * key_heads
        if self.heads % site.heads:  # a mask names the model's heads, and covers these in equal groups
            raise HeadwiseError(
                f"heads × expand ({self.heads}) must be a multiple of the model's {site.heads} heads."
            )
        self.d_k, self.d_v = head_width or site.d_k, head_width or site.d_v
        widths = key_heads * self.d_k, key_heads * self.d_k, self.heads * self.d_v
        self.query_key_value = Linear(site.d_model, *widths, bias=site.bias)
        self.convolution = ShortConv(sum(widths), bias=False)
        self.output = Linear(self.heads * self.d_v, site.d_model, bias=site.bias, ends_branch=True)

    def gates(self, x: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        """The log-decay, how much of a key's value to erase, and how much to write: [..., H, 1 or width]."""
        raise NotImplementedError

    def finish(self, heads: Tensor, x: Tensor) -> Tensor:
        """On what was read, [..., H, d_v]."""
        raise NotImplementedError

    def advance(self, x: Tensor, span: Span, state: State) -> Tensor:
        tail, memory = state
        query, key, value = self.split(self.convolution(self.query_key_value(x), span, tail))
        decay, erase, write = self.gates(x)
        heads = recur(query, key, value * write, span, memory, self.chunk, decay=decay, erase=key * erase)
        return self.output(self.join_heads(self.finish(heads, x), span))

    def split(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = F.silu(convolved).split(self.query_key_value.outputs, -1)
        query, key = (unit(part.unflatten(-1, (-1, self.d_k))) for part in (query, key))
        if self.expand > 1:
            query, key = (part.repeat_interleave(self.expand, -2) for part in (query, key))
        return query * self.d_k**-0.5, key, value.unflatten(-1, (-1, self.d_v))

    def start_from(self, trained: Trained) -> None:
        """The convolution passes each token on as it is."""
        self.convolution.weight.zero_()[-1] = 1

    def reference_heads(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.split(self.convolution.reference(self.query_key_value(x)))


@register("mixer", "delta-net", CARD)
class DeltaNet(DeltaMixer):
    def __init__(
        self,
        site: Site,
        *,
        head_width: int | None = None,
        negative_eigenvalues: bool = False,
        chunk: int = 64,
    ) -> None:
        """`negative_eigenvalues` doubles β, so that a token can reflect the state, as parity needs."""
        super().__init__(site, head_width, chunk)
        self.strongest = 2.0 if negative_eigenvalues else 1.0
        self.strength = Linear(site.d_model, self.heads, bias=False, quantizes=False)
        self.norm = RMSNorm(self.d_v, site.norm_eps)

    def gates(self, x: Tensor) -> tuple[None, Tensor, Tensor]:
        beta = self.strongest * self.strength(x).sigmoid()[..., None]
        return None, beta, beta

    def finish(self, heads: Tensor, x: Tensor) -> Tensor:
        return self.norm(heads)

    def reference(self, x: Tensor) -> Tensor:
        query, key, value = self.reference_heads(x)
        strong = key * self.gates(x)[1]
        moves, writes = (torch.eye(self.d_k) - outer(strong, key)).unbind(), outer(strong, value).unbind()
        heads = unrolled(query, self.d_v, lambda state, t: moves[t] @ state + writes[t])
        return self.output(self.norm(heads).flatten(1))
