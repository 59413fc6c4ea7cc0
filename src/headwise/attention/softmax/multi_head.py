"""Multi-head attention (Vaswani et al. 2017, arXiv 1706.03762, section 3.2.2).

Each head looks up values by comparing its own projections of the queries and the keys:

    head_i = softmax(Q W_i^Q (K W_i^K)ᵀ / √d_k) V W_i^V
    MultiHead(Q, K, V) = Concat(head_1, ..., head_h) W^O

State: kv_heads × (d_k + d_v) numbers for each token.
Departure: the projections have biases, which the paper's equations omit, unless `attention_bias` is off.
"""

from typing import ClassVar

from torch import Tensor

from headwise import engine
from headwise.attention.mixer import Site
from headwise.attention.parts import FORMS, Form
from headwise.attention.reference import joined
from headwise.attention.removal import without_heads
from headwise.attention.softmax.variants import MultiHeadVariants, has_variants, head_norm
from headwise.attention.stores import State, Stores
from headwise.engine.layers import Linear
from headwise.engine.span import Context, Span
from headwise.registry import Card, Kind, register

CARD = Card(
    date="2017-06-12",
    problem="One weighted mean blurs together the different things that a token looks for.",
    used_in=("GPT-2", "BERT", "T5", "Whisper"),
    answers=("quality",),
    time="quadratic",
    memory="linear",
    state="linear",
    oracle="torch.nn.MultiheadAttention",
)


@register("mixer", "multi-head", CARD)
class MultiHeadAttention(MultiHeadVariants):
    forms: ClassVar[tuple[Form, ...]] = FORMS
    takes: ClassVar[tuple[Kind, ...]] = ("position", "pattern", "weighting")
    packs = True

    def __init__(self, site: Site, *, without: list[int] | None = None) -> None:
        """`without=[0, 5]` builds a layer that lacks those heads, as `headwise lab heads` leaves it."""
        site = without_heads(site, without) if without else site
        super().__init__(site)
        kv_heads = site.kv_heads or site.heads
        queries, keys, values = site.heads * site.d_k, kv_heads * site.d_k, kv_heads * site.d_v
        if site.form == "cross":
            self.query = Linear(site.d_model, queries, bias=site.bias)
            self.key_value = Linear(site.d_model, keys, values, bias=site.bias)
        else:
            self.query_key_value = Linear(site.d_model, queries, keys, values, bias=site.bias)
        self.query_norm, self.key_norm = head_norm(site), head_norm(site)
        self.output = Linear(site.heads * site.d_v, site.d_model, bias=site.bias, ends_branch=True)
        self.varied = type(self) is not MultiHeadAttention or has_variants(site)

    def forward(self, x: Tensor, span: Span, state: State) -> Tensor:
        query, *key_and_value = self.project(x)
        if self.varied or _is_inspected(span.context):
            return self.output(self.attend_with_variants(x, span, state, query, *key_and_value))
        if key_and_value:  # in cross-attention the state holds the memory's already
            state.extend(span, *key_and_value)
        dropout = self.site.dropout if self.training else 0.0
        heads = engine.attend(query, span, state, self.causal, dropout, scale=self.site.scale)
        return self.output(heads.flatten(2))  # Concat(head_1, ..., head_h) W^O

    def project(self, x: Tensor) -> list[Tensor]:
        if self.site.form == "cross":
            return split_heads(self.query, x, self.site.d_k)
        return split_heads(self.query_key_value, x, self.site.d_k, self.site.d_k, self.site.d_v)

    def project_memory(self, memory: Tensor) -> list[Tensor]:
        return split_heads(self.key_value, memory, self.site.d_k, self.site.d_v)

    def remember(self, memory: Tensor, span: Span, state: State) -> None:
        key, value = self.project_memory(memory)
        if self.varied:
            self.store(span, state, self.key_norm(key), value)
        else:
            state.extend(span, key, value)

    def new_state(self, stores: Stores) -> State:
        return stores.tape() if self.site.pattern is None else self.site.pattern.new_state(stores)

    def reference(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        return self.output(joined(self.reference_heads(x, memory).rotated().attend()))


def _is_inspected(context: Context | None) -> bool:
    return isinstance(context, Context) and (context.maps is not None or bool(context.head_mask))


def split_heads(projection: Linear, x: Tensor, *widths: int) -> list[Tensor]:
    """[B, T, D] to one [B, T, heads, width] for each of the fused projections."""
    y = projection(x)
    parts = y.split(projection.outputs, -1) if len(widths) > 1 else [y]
    return [part.unflatten(-1, (-1, width)) for part, width in zip(parts, widths, strict=True)]
