"""Learned sink logits (OpenAI 2025, arXiv 2508.10925, gpt-oss).

Each head has one learned score that stands for no token. It takes a share of the softmax and brings no value,
so a head that finds nothing to read need not pile its weight on the first token.

    α_ij = exp(e_ij) / (exp(s_h) + Σ_j' exp(e_ij'))

State: as without it.
"""

import torch
from torch import Tensor, nn

from headwise.attention.mixer import Site
from headwise.attention.reference import Heads
from headwise.attention.softmax.flex import FlexWeighting
from headwise.engine.roles import Role
from headwise.registry import Card, register

CARD = Card(
    date="2025-08-08",
    problem="Weights must sum to 1, so an idle head piles them on the first token.",
    used_in=("gpt-oss",),
    answers=("quality",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' GptOssAttention",
)


@register("weighting", "sink-logits", CARD)
class SinkLogits(FlexWeighting):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.empty(site.heads))
        self.roles = {"logits": Role(nn.init.zeros_)}

    def normalize(self, scores: Tensor) -> Tensor:
        sinks = self.logits[:, None, None].expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]

    def kept_share(self, log_totals: Tensor) -> Tensor:
        return (log_totals - self.logits[:, None, None]).sigmoid()

    def reference(self, heads: Heads) -> Tensor:
        total = heads.masked(heads.scores()).logsumexp(-1)
        return heads.attend() * (total - self.logits[:, None]).sigmoid()[..., None]
