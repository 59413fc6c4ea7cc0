"""The operations that the paper's model is made of, and the layers that hold their weights.

Each operation ends in its plain PyTorch form. A line before that may hand the call to something faster with
the same result: a fused twin when training on a CPU, or a quantised matrix, which multiplies by itself.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headwise.engine import plain, twins
from headwise.engine.roles import Role, initialize
from headwise.engine.span import KeyStore, Span

HALF = torch.bfloat16, torch.float16
MANY_POSITIONS = 256  # from which it pays to look for repeats among them

Operation = TypeVar("Operation", bound=Callable[..., Tensor])


def recordable(operation: Operation) -> Operation:
    """The int8 engine runs a model once on symbolic tensors, whose methods record each operation."""

    @wraps(operation)
    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(x, Tensor):
            return operation(x, *arguments, **options)
        return getattr(x, operation.__name__)(*arguments, **options)

    return cast(Operation, call)


@recordable
def attend(
    query: Tensor,
    span: Span,
    store: KeyStore,
    causal: bool,
    dropout: float = 0.0,
    *,
    scale: float | None = None,
    bias: plain.Bias | None = None,
    window: int | None = None,
) -> Tensor:
    """softmax(QKᵀ/√d_k)V (section 3.2.1), from query [B, T, H, d_k] to a store's entries: [B, T, H, d_v].

    The store may have fewer heads, each serving a run of query heads. `bias` maps offsets (key position -
    query position) to what each head adds to its scores. With a `window`, only smaller offsets are seen.
    """
    keys, (key, value) = store.read()
    if span.grid is None or keys.grid is None or bias is not None or window is not None:
        # A decoding step, a padded batch or a later variant: the mask must be worked out from positions.
        sight = plain.Sight(causal, dropout, scale, bias, window)
        return plain.attention(query, key, value, span, keys, sight)
    grouped = bool(query.shape[2] != key.shape[2])
    if torch.is_grad_enabled() and not (dropout or scale or grouped) and twins.fit(query, key, value):
        return twins.load("attention").PackedAttention.apply(
            query, key, value, span.borders, keys.borders, causal
        )
    q = span.grid.unpack(query).transpose(1, 2)  # [texts, H, T, d_k]
    k, v = (keys.grid.unpack(part).transpose(1, 2) for part in (key, value))
    mask = None if causal else keys.grid.real[:, None, None]  # padding comes last, so `causal` hides it too
    heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=scale, enable_gqa=grouped)
    return span.grid.pack(heads.transpose(1, 2))


@recordable
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    if not isinstance(weight, Tensor):
        return weight.multiply(x, bias, activation)
    if torch.is_grad_enabled() and activation in (None, "relu") and twins.fit(x, weight):
        return twins.for_products("linear").Linear.apply(x, weight, bias, activation == "relu")
    y = F.linear(x, weight, bias)
    return plain.ACTIVATIONS[activation](y) if activation else y


@recordable
def norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
    """LayerNorm over the last axis; with no bias, RMSNorm, which does not subtract the mean either."""
    operands = (x, weight) if bias is None else (x, weight, bias)
    if torch.is_grad_enabled() and weight.ndim == 1 and twins.fit(*operands):
        return twins.load("norm").Norm.apply(x, weight, bias, eps)
    if bias is None:
        return F.rms_norm(x.to(weight.dtype), weight.shape, weight, eps)
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@recordable
def embed(tokens: Tensor, table: Tensor, scale: float = 1.0) -> Tensor:
    vectors = F.embedding(tokens, table) if isinstance(table, Tensor) else table.rows(tokens)
    return vectors if scale == 1 else vectors * scale


@recordable
def by_position(pos: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """function(pos), [B, T, width], where each vector depends on its position alone, so can be tabulated."""
    repays = pos.is_cpu and not torch.compiler.is_compiling() and pos.numel() > MANY_POSITIONS
    if not repays or twins.under_torch_func(pos):
        return function(pos)
    distinct, places = pos.unique(return_inverse=True)  # a batch of sentences has few
    return F.embedding(places, function(distinct[None])[0])


def dropout(x: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
    """residual + Dropout(x)."""
    if rate and torch.is_grad_enabled() and twins.fit(x):
        return twins.load("dropout").Dropout.apply(x, rate, residual)
    x = F.dropout(x, rate) if rate else x
    return x if residual is None else residual + x


def products_in(like: Tensor) -> AbstractContextManager[Any]:
    """If `like` is in half precision, matrix products are too, and all else stays in fp32."""
    return torch.autocast(like.device.type, like.dtype) if like.dtype in HALF else nullcontext()


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in HALF else x


class Linear(nn.Module):
    """activation(xWᵀ + b). Several `outputs` widths fuse as many projections into one product.

    A layer whose weight is read directly, or which must stay exact, turns `quantizes` off.
    """

    def __init__(
        self,
        inputs: int,
        *outputs: int,
        bias: bool = True,
        activation: str | None = None,
        ends_branch: bool = False,
        quantizes: bool = True,
    ) -> None:
        super().__init__()
        self.outputs, self.activation = outputs, activation
        self.weight = nn.Parameter(torch.empty(sum(outputs), inputs))
        self.bias = nn.Parameter(torch.empty(sum(outputs))) if bias else None
        matrix = Role(
            self._glorot, linear_map=True, decays=True, ends_branch=ends_branch, quantizes=quantizes
        )
        self.roles = {"weight": matrix, "bias": Role(nn.init.zeros_)}
        initialize(self)

    def _glorot(self, weight: Tensor) -> None:
        for projection in weight.split(self.outputs):
            nn.init.xavier_uniform_(projection)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.activation)


class LayerNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.roles = {"weight": Role(nn.init.ones_), "bias": Role(nn.init.zeros_)}

    def forward(self, x: Tensor) -> Tensor:
        return norm(x, self.weight, self.bias, self.eps)


class Table(nn.Module):
    """One learned vector for each id."""

    def __init__(self, entries: int, width: int, quantizes: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(entries, width))
        self.roles = {"weight": Role(partial(nn.init.normal_, std=width**-0.5), quantizes=quantizes)}
        initialize(self)

    def forward(self, ids: Tensor) -> Tensor:
        return embed(ids, self.weight)
