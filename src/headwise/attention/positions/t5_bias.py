"""T5's bucketed relative bias (Raffel et al. 2019, arXiv 1910.10683, section 2.1).

Each head adds a learned number to a score, chosen by the bucket of the key's offset from the query. Half of
the buckets hold one distance each; the rest widen logarithmically up to `max_distance`, past which all share
the last. An encoder gives half of its buckets to each direction. One table serves a whole stack.

    score = q·k / √d_k + b[bucket(j - i), h]

T5 itself does not divide by √d_k, which is `attention_scale=1`.
"""

import math

import torch
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Positions
from headwise.attention.reference import Heads
from headwise.engine.layers import Table
from headwise.engine.plain import Bias
from headwise.errors import HeadwiseError
from headwise.registry import Card, register

CARD = Card(
    date="2019-10-23",
    problem="A vector for every relative position is costly, where one number would do.",
    used_in=("T5",),
    answers=("position",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="transformers' T5Attention",
    small=("buckets=8, max_distance=11",),
)


@register("position", "t5-bias", CARD)
class T5Bias(Table, Positions):
    def __init__(self, site: Site, *, buckets: int = 32, max_distance: int = 128) -> None:
        if not 4 <= buckets < 2 * max_distance:
            raise HeadwiseError(f"t5-bias needs 4 <= buckets < 2 × max_distance, not {buckets} buckets.")
        super().__init__(buckets, site.heads)
        self.two_sided, self.max_distance = site.form != "causal", max_distance
        self.buckets = buckets // 2 if self.two_sided else buckets  # for each direction

    def score_bias(self) -> Bias:
        return self

    def forward(self, ids: Tensor) -> Tensor:
        distance = ids.abs() if self.two_sided else (-ids).clamp(min=0)
        exact = self.buckets // 2
        share = (distance.clamp(min=exact).float() / exact).log() / math.log(self.max_distance / exact)
        far = (exact + (share * (self.buckets - exact)).long()).clamp(max=self.buckets - 1)
        bucket = torch.where(distance < exact, distance, far)
        return super().forward(bucket + self.buckets * (ids > 0) if self.two_sided else bucket)

    def reference(self, heads: Heads) -> Tensor:
        def bucket(offset: int) -> int:
            distance, exact = abs(offset) if self.two_sided else max(-offset, 0), self.buckets // 2
            if distance >= exact:
                share = math.log(distance / exact, self.max_distance / exact)
                distance = min(exact + int(share * (self.buckets - exact)), self.buckets - 1)
            return distance + self.buckets if self.two_sided and offset > 0 else distance

        length = len(heads.x)
        buckets = torch.tensor([bucket(offset) for offset in range(-length, length)])
        return heads.attend(heads.scores() + self.weight.T[:, buckets[heads.offsets + length]])
