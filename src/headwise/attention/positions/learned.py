"""Learned absolute positions (Gehring et al. 2017, arXiv 1705.03122; the Transformer's Table 3, row E).

One trained vector for each position below `max_positions`, which therefore limits a text's length.

    x_t = embedding(token_t) + P[t]
"""

from torch import Tensor

from headwise import engine
from headwise.attention.mixer import Site
from headwise.attention.positions import AbsolutePositions
from headwise.engine.layers import Table
from headwise.engine.span import Span
from headwise.registry import Card, register

CARD = Card(
    date="2017-05-08",
    problem="A layer that takes all tokens at once does not know their order.",
    used_in=("GPT-2", "BERT", "ViT", "Whisper"),
    answers=("position",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' GPT2Model",
)


@register("position", "learned", CARD)
class LearnedPositions(Table, AbsolutePositions):
    def __init__(self, site: Site) -> None:
        super().__init__(site.max_positions, site.d_model)

    def add(self, x: Tensor, span: Span) -> Tensor:
        return x + engine.by_position(span.pos, self)

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids.clamp(min=0))  # padding is at -1

    def reference(self, length: int) -> Tensor:
        return self.weight[:length]
