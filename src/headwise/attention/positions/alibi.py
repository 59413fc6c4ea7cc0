"""Attention with linear biases, ALiBi (Press et al. 2021, arXiv 2108.12409).

    score = q·k / √d_k - m_h |i - j|        m_h = 2^(-8(h + 1) / H)

Nothing is learned. If H is not a power of two, the slopes of the power below are followed by every other
slope of the power above. In an encoder the bias cannot tell left from right.
"""

import math

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions
from headwise.attention.reference import Heads
from headwise.engine.plain import Bias
from headwise.registry import Card, register

CARD = Card(
    date="2021-08-27",
    problem="Models fail on texts longer than those that they were trained on.",
    used_in=("BLOOM", "MPT"),
    answers=("position",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' build_alibi_tensor",
    settings={"d_model": 48, "heads": 6},
)


@register("position", "alibi", CARD)
class LinearBiases(Positions):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.heads = site.heads

    def score_bias(self) -> Bias:
        return self

    def forward(self, offsets: Tensor) -> Tensor:
        power = 1 << (self.heads.bit_length() - 1)
        head = torch.arange(self.heads, device=offsets.device)
        steps = torch.where(head < power, head + 1, head - power + 0.5)
        return offsets.abs()[..., None] * -torch.exp2(-8 * steps / power)

    def reference(self, heads: Heads) -> Tensor:
        def series(count: int) -> list[float]:
            return [2 ** (-8 * (head + 1) / count) for head in range(count)]

        power = 2 ** int(math.log2(self.heads))
        slopes = torch.tensor((series(power) + series(2 * power)[::2])[: self.heads])
        return heads.attend(heads.scores() - slopes[:, None, None] * heads.offsets.abs())
