"""Sinusoidal positions (Vaswani et al. 2017, arXiv 1706.03762, section 3.5).

    PE[t, 2n] = sin(t / 10000^(2n / d_model))        PE[t, 2n + 1] = cos of the same angle

They are computed from the positions on each call, in fp32, so they have no state and no length limit.
"""

import math

import torch
from torch import Tensor

from headwise import engine
from headwise.attention.mixer import Site
from headwise.attention.positions import AbsolutePositions
from headwise.engine.span import Span
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2017-06-12",
    problem="Attention ignores order, and a table of positions ends at its last row.",
    used_in=("Marian", "Whisper"),
    answers=("position",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' DistilBERT and Marian tables",
)


@register("position", "sinusoidal", CARD)
class Sinusoids(AbsolutePositions):
    def __init__(self, site: Site) -> None:
        super().__init__()
        if (d_model := site.d_model) % 2 or d_model < 4:
            raise HeadwiseError(f"Sinusoidal positions need an even d_model of 4 or more, not {d_model}.")
        self.waves = d_model // 2

    def add(self, x: Tensor, span: Span) -> Tensor:
        return x + engine.by_position(span.pos, self)

    def angles(self, pos: Tensor, steps: int) -> Tensor:
        """[B, T, waves], at frequencies that fall from 1 to 1/10000 in `steps` equal ratios."""
        wave = torch.arange(self.waves, device=pos.device, dtype=torch.float32)
        return pos[..., None] * (wave * -(math.log(10000) / steps)).exp()

    def forward(self, pos: Tensor) -> Tensor:
        angles = self.angles(pos, self.waves)
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)

    def reference(self, length: int) -> Tensor:
        column = torch.arange(2 * self.waves).double()
        angles = torch.arange(length)[:, None] / 10000 ** (column // 2 / self.waves)
        return torch.where(column % 2 == 0, angles.sin(), angles.cos()).float()
