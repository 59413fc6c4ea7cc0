"""Logit soft-capping (Gemma Team 2024, arXiv 2408.00118, Gemma 2).

Small scores pass unchanged, and none gets past ±cap, so a head cannot saturate its softmax beyond repair.

    score ← cap · tanh(score / cap)

State: as without it.
Departure: this part caps only attention's scores. Gemma 2 caps the logits too, which is `logit_cap`.
"""

import math

from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Tile
from headwise.attention.reference import Heads
from headwise.attention.softmax.flex import FlexWeighting
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2024-07-31",
    problem="Scores that grow without bound make training unstable.",
    used_in=("Gemma 2",),
    answers=("quality",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' Gemma2 attention",
    small=("cap=1.5",),
)


@register("weighting", "soft-cap", CARD)
class SoftCap(FlexWeighting):
    def __init__(self, site: Site, *, cap: float = 50.0) -> None:
        super().__init__()
        if not 0 < cap < math.inf:
            raise HeadwiseError(f"soft-cap needs a cap above 0, not {cap}.")
        self.cap = cap

    def adjust(self, scores: Tensor, tile: Tile) -> Tensor:
        return self.each_score(scores)

    def each_score(self, score: Tensor) -> Tensor:
        return self.cap * (score / self.cap).tanh()

    def reference(self, heads: Heads) -> Tensor:
        return heads.attend(self.cap * (2 * (2 * heads.scores() / self.cap).sigmoid() - 1))
