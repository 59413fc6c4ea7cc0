"""Cross-layer attention, CLA (Brandon et al. 2024, arXiv 2405.12981).

Only the first of each `group` of layers projects keys and values. The others read its store with their own
queries, and train its projections too.

    layer ℓ attends to the K and V of layer group × ⌊ℓ / group⌋

YOCO (arXiv 2405.05254) is one group above as many layers of constant state, such as
`3*sliding-window, 3*cross-layer(group=3)`.

State: that of multi-head attention, divided by `group`.
"""

from typing import Any, ClassVar

from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.parts import Form
from headwise.attention.reference import Heads, joined
from headwise.attention.softmax.multi_head import MultiHeadAttention, split_heads
from headwise.attention.stores import State, Stores
from headwise.attention.trained import Trained
from headwise.engine.layers import Linear
from headwise.engine.span import Span
from headwise.errors import HeadwiseError
from headwise.registry import Card, Kind, register

CARD = Card(
    date="2024-05-21",
    problem="Even with one key head, every layer keeps a cache of its own.",
    answers=("cache",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="torch.nn.functional.scaled_dot_product_attention",
    settings={"decoder_layers": 3, "kv_heads": 2, "positions": "rotary"},
)


@register("mixer", "cross-layer", CARD)
class CrossLayerAttention(MultiHeadAttention):
    forms: ClassVar[tuple[Form, ...]] = ("causal", "bidirectional")
    takes: ClassVar[tuple[Kind, ...]] = ("position", "weighting")
    shares = True
    packs = True

    def __init__(self, site: Site, *, group: int = 2) -> None:
        super().__init__(site)
        if group < 1:
            raise HeadwiseError(f"cross-layer needs a group of 1 layer or more, not {group}.")
        self.owner = site.at(site.layer - site.layer % group).place
        self.owns = self.owner == site.place
        if not self.owns:
            del self.query_key_value, self.key_norm
            self.query = Linear(site.d_model, site.heads * site.d_k, bias=site.bias)

    def new_state(self, stores: Stores) -> State:
        return stores.tape() if self.owns else None

    def step_products(self, length: int) -> int:
        """A layer that keeps no keys still reads its owner's."""
        return self.site.heads * (self.site.d_k + self.site.d_v) * length

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        shared = {} if span.context is None else span.context.shared
        if self.owns:
            shared[self.owner] = state
            return super().forward(x, span, state)
        if self.owner not in shared:
            raise HeadwiseError(
                f"Layer {self.site.layer} reads the keys of layer {self.owner[1]}, counting from 0, which "
                "does not share them. Make each group all cross-layer, starting at a multiple of its size."
            )
        query = self.query_norm(*split_heads(self.query, x, self.site.d_k))
        query, _ = self.site.positions.rotate(query, query, span)  # the keys are stored turned
        return self.output(self.finish(self.attend(query, span, shared[self.owner]), x, span))

    def start_from(self, trained: Trained) -> None:
        if self.owns:
            super().start_from(trained)
        else:
            trained.assign(self.query, trained.query)

    def reference(self, x: Tensor, memory: Tensor | None = None, shared: Any = None) -> Tensor:
        if self.owns:
            heads = shared[self.owner] = self.reference_heads(x)
        else:
            query = self.query_norm(*split_heads(self.query, x, self.site.d_k)).transpose(0, 1)
            heads = Heads(self.site, x, query, shared[self.owner].key, shared[self.owner].value)
        return self.output(joined(heads.rotated().attend()))
