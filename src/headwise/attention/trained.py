"""A trained layer of multi-head attention, as another mechanism sees it when it starts from its weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention.mixer import Site
from headwise.attention.stores import Stores
from headwise.engine.layers import Linear
from headwise.engine.span import Context, Span

DAMPING = 1e-6  # of a matrix's mean diagonal, added so that it can be inverted
MAPPED_TOKENS = 512  # of each row, among which attention is recorded


@dataclass(frozen=True)
class Trained:
    """Its projections, and what they met in some text.

    A projection's last column is its bias, so it acts on an input that has a 1 joined to it. There are keys
    and values for every query head, repeated if the layer shares them.
    """

    layer: Any  # the `MultiHeadAttention` itself
    query: Tensor  # [H, d_k, D + 1]
    key: Tensor  # [H, d_k, D + 1]
    value: Tensor  # [H, d_v, D + 1]
    output: Tensor  # [H, D, d_v], with no bias
    inputs: Tensor  # [N, D + 1], one for each token of the text
    attended: Tensor  # [N], each token's share of all attention
    distances: Tensor  # [H, T], each head's share of attention to the token 0, 1, 2... places back

    @classmethod
    def observe(cls, layer: Any, x: Tensor) -> "Trained":
        """From a `MultiHeadAttention`, and its input [B, T, D] for some whole rows of text."""
        site = layer.site
        query, key, value = (
            part.unflatten(0, (-1, width)).repeat_interleave(site.heads * width // len(part), 0)
            for part, width in zip(
                _affine(layer.query_key_value).split(layer.query_key_value.outputs),
                (site.d_k, site.d_k, site.d_v),
                strict=True,
            )
        )
        output = layer.output.weight.unflatten(1, (site.heads, -1)).movedim(1, 0)
        inputs = F.pad(x.flatten(0, 1), (0, 1), value=1.0)
        return cls(layer, query, key, value, output, inputs, *_attention_paid(layer, x))

    @property
    def site(self) -> Site:
        return self.layer.site

    @property
    def x(self) -> Tensor:
        """The inputs as a layer takes them, [N, D]."""
        return self.inputs[:, :-1]

    @property
    def scale(self) -> float:
        return self.site.scale or self.site.d_k**-0.5

    def with_norms_folded(self) -> "Trained":
        """For a mechanism with no norms on its queries and keys. Each head is scaled as it usually was."""
        if not self.site.qk_norm:
            return self

        def folded(projection: Tensor, norm: Any) -> Tensor:
            square = (projection @ self.moments * projection).sum(2, keepdim=True).mean(1, keepdim=True)
            return projection * (square + norm.eps).rsqrt() * norm.weight[:, None]

        query, key = folded(self.query, self.layer.query_norm), folded(self.key, self.layer.key_norm)
        return replace(self, query=query, key=key)

    @cached_property
    def moments(self) -> Tensor:
        """The mean of xxᵀ over the inputs, [D + 1, D + 1]."""
        return self.inputs.T @ self.inputs / len(self.inputs)

    @cached_property
    def attended_moments(self) -> Tensor:
        """The same, with half of the weight given out as attention is. A few sink tokens get most of that."""
        return self.moments.lerp(self.inputs.T @ (self.inputs * self.attended[:, None]), 0.5)

    @cached_property
    def value_costs(self) -> Tensor:
        """[H, d_v, d_v]: scales an error in a head's value to the error that it makes in the output."""
        return _root(self.output.mT @ self.output)

    @cached_property
    def key_costs(self) -> Tensor:
        """[H, d_k, d_k]: the same for a key. Its error moves a score, which moves weight between values."""
        values = self.value_costs @ self.value
        spread = (values @ centred(self.attended_moments) * values).sum((1, 2)).abs().sqrt()
        return _root(self.query @ self.moments @ self.query.mT) * (self.scale * spread)[:, None, None]

    @cached_property
    def constant(self) -> Tensor:
        """[D]: the weights whose product with an input is nearest to 1, for a projection with no bias."""
        return torch.linalg.solve(damped(self.moments[:-1, :-1]), self.moments[-1, :-1])

    def fits(self, layer: object, kv_heads: int) -> bool:
        """Whether `layer` is one projection to queries of the old shape, and so many keys and values."""
        site = self.site
        widths = site.heads * site.d_k, kv_heads * site.d_k, kv_heads * site.d_v
        return isinstance(layer, Linear) and layer.outputs == widths

    def assign(self, layer: Linear, *projections: Tensor) -> None:
        """Make `layer` give these projections [..., D + 1], in turn. If it has no bias, it imitates one."""
        rows = torch.cat([each.flatten(0, -2) for each in projections])
        weight, bias = rows[:, :-1], rows[:, -1]
        if layer.bias is None:
            layer.weight.copy_(weight + torch.outer(bias, self.constant))
        else:
            layer.weight.copy_(weight)
            layer.bias.copy_(bias)


def _attention_paid(layer: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Its shares by token, and by head and distance."""
    site, pos = layer.site, torch.arange(min(x.shape[1], MAPPED_TOKENS), device=x.device)
    back = (pos[:, None] - pos).clamp(min=0).flatten()
    attended, distances = x.new_zeros(x.shape[:2]), x.new_zeros(site.heads, len(pos))
    for row, received in zip(x[:, None, : len(pos)], attended, strict=True):
        context = Context()
        context.maps = {}
        layer(row, Span(pos[None], context=context), layer.new_state(Stores()))
        weights = context.maps[site.place][0, site.kept]
        received[: len(pos)] = weights.mean((0, 1))
        distances.index_add_(1, back, weights.flatten(1))
    return attended.flatten() / len(x), distances / (len(x) * len(pos))


def _affine(layer: Linear) -> Tensor:
    """The weight, with the bias as one more column."""
    bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return torch.cat([layer.weight, bias[:, None]], 1)


def centred(moments: Tensor) -> Tensor:
    """The covariance. What all keys have in common changes no softmax, unless it is turned."""
    return moments - torch.outer(moments[-1], moments[-1])


def damped(matrix: Tensor, share: float = DAMPING) -> Tensor:
    size = matrix.diagonal(dim1=-2, dim2=-1).real.mean(-1).clamp(min=1e-20)
    return matrix + share * size[..., None, None] * torch.eye(matrix.shape[-1], device=matrix.device)


def principal_code(costed: Tensor, moments: Tensor, rank: int) -> Tensor:
    """The projection [..., rank, D] from which those in `costed` [..., n, D] are best rebuilt.

    This is the SVD of the projected inputs, where one of the weights alone would waste its rank on directions
    that no input takes. The outputs are uncorrelated, with a mean square of 1. It may be complex.
    """
    covariance = costed @ moments.to(costed.dtype) @ costed.mH
    energies, directions = torch.linalg.eigh(damped(_widened(covariance)))
    kept = (directions * energies[..., None, :].abs().rsqrt()).flip(-1)[..., :rank]
    code = kept.mH.to(costed.dtype) @ costed
    return F.pad(code, (0, 0, 0, rank - code.shape[-2]))


def rebuilding(projections: Tensor, code: Tensor, moments: Tensor) -> Tensor:
    """The matrix [..., n, rank] that best gives `projections` [..., n, D] from `code` [..., rank, D]."""
    met = moments.to(code.dtype) @ code.mH
    return torch.linalg.solve(damped(code @ met), projections @ met, left=False)


def _root(gram: Tensor) -> Tensor:
    """R, such that RᵀR is `gram`."""
    return torch.linalg.cholesky(damped(gram, 1e-4), upper=True)


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)
