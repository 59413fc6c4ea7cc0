"""Gated DeltaNet (Yang et al. 2024, arXiv 2412.06464).

DeltaNet can replace one key's value, and Mamba-2 can fade everything at once. This layer does both. It is
three layers in four of Qwen3-Next and Qwen3.5.

    S_t = α_t (I - β_t k_t k_tᵀ) S_t-1 + β_t k_t v_tᵀ        α_t = exp(-e^A softplus(w·x_t + b))
    o_t = RMSNorm(S_tᵀ q_t / √d_k) ⊙ SiLU(W x_t)

State: d_k × d_v numbers for each head of values, and the convolution's last three inputs.
"""

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.recurrent.chunked import outer, unrolled
from headwise.attention.recurrent.delta_net import DeltaMixer
from headwise.attention.recurrent.layers import Decay, GatedNorm, StepSize
from headwise.attention.trained import Trained
from headwise.engine.exact import ExactLinear
from headwise.engine.layers import Linear
from headwise.registry import Card, register

OPEN_GATE = 1.28  # whose SiLU is 1

CARD = Card(
    date="2024-12-09",
    problem="The delta rule cannot clear its state quickly, and a decay cannot change one key alone.",
    used_in=("Qwen3-Next", "Qwen3.5"),
    answers=("memory", "quality"),
    time="linear",
    memory="linear",
    state="constant",
    oracle="transformers' Qwen3_5GatedDeltaNet",
    small=("chunk=8, expand=2",),
)


@register("mixer", "gated-delta-net", CARD)
class GatedDeltaNet(DeltaMixer):
    def __init__(
        self,
        site: Site,
        *,
        heads: int | None = None,
        head_width: int | None = None,
        expand: int = 1,
        chunk: int = 64,
    ) -> None:
        """`heads` counts those of keys, if not the model's. Each serves `expand` heads of values."""
        super().__init__(site, head_width, chunk, expand, heads)
        self.step_strength = ExactLinear(site.d_model, self.heads, self.heads, bias=False)
        self.step_size, self.decay = StepSize(self.heads), Decay(self.heads, slowest=0.01)
        self.gate = Linear(site.d_model, self.heads * self.d_v, bias=False, activation="silu")
        self.norm = GatedNorm(self.d_v, site.norm_eps)

    def gates(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        step, strength = self.step_strength(x).chunk(2, -1)
        beta = strength.sigmoid()[..., None]
        return self.decay(self.step_size(step)[..., None]), beta, beta

    def finish(self, heads: Tensor, x: Tensor) -> Tensor:
        return self.norm(heads, self.gate(x))

    def start_from(self, trained: Trained) -> None:
        """With its gate open, each head forgets over the distance at which the old one used to look."""
        super().start_from(trained)
        self.gate.weight.copy_(OPEN_GATE * trained.constant)
        spans = torch.arange(1, trained.distances.shape[1] + 1, device=trained.distances.device)
        reach = (trained.distances @ spans.log()).exp().repeat_interleave(self.heads // self.site.heads)
        self.step_strength.weight.zero_()
        self.decay.log_rate.zero_()
        self.step_size.bias.copy_((1 / reach).expm1().log())

    def reference(self, x: Tensor) -> Tensor:
        (query, key, value), (decay, beta, _) = self.reference_heads(x), self.gates(x)
        moves = (decay.exp()[..., None] * (torch.eye(self.d_k) - outer(beta * key, key))).unbind()
        writes = outer(beta * key, value).unbind()
        heads = unrolled(query, self.d_v, lambda state, t: moves[t] @ state + writes[t])
        return self.output(self.finish(heads, x).flatten(1))
