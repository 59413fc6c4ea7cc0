"""The hot operations. Each has a plain PyTorch form, and sends a call to a fast twin if one fits.

Those of the 2017 model are in layers.py, and the rest are here. The twins in `cpu/` serve training on a CPU.
They keep activations in fp32, and under autocast they cast only the operands of matrix products. Those in
`int8/` serve inference: a quantised matrix multiplies by itself, and a symbolic tensor records the operations
that it meets, to be replayed as one program.
"""

import torch
from torch import Tensor

from headwise.engine import plain, twins
from headwise.engine.layers import attend, by_position, dropout, embed, linear, norm, recordable
from headwise.engine.plain import top_log_probs

__all__ = [
    "attend",
    "by_position",
    "cross_entropy",
    "dropout",
    "embed",
    "gate",
    "linear",
    "matmul",
    "norm",
    "rotate",
    "soft_cap",
    "top_log_probs",
]


@recordable
def gate(x: Tensor, activation: str) -> Tensor:
    """activation(first half of x) × second half."""
    return plain.gate(x, activation)


@recordable
def rotate(heads: Tensor, waves: Tensor) -> Tensor:
    """Turn the pairs (n, n + r/2) of heads [B, T, H, d] by waves [B, T, r]: r/2 cosines, then their sines."""
    return plain.rotate(heads, waves)


def soft_cap(x: Tensor, cap: float) -> Tensor:
    """cap × tanh(x / cap), in fp32."""
    return cap * (x.float() / cap).tanh()


def cross_entropy(
    hidden: Tensor,
    table: Tensor,
    gold: Tensor,
    smoothing: float,
    bias: Tensor | None = None,
    cap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The output layer and the loss together, so that a twin need never hold all the logits."""
    if bias is None and cap is None and torch.is_grad_enabled() and twins.fit(hidden, table):
        kernels = twins.for_products("logits").losses_and_gradients
        return twins.load("loss").CrossEntropy.apply(hidden, table, gold, smoothing, kernels)
    logits = linear(hidden, table, bias)
    return plain.cross_entropy(soft_cap(logits, cap) if cap else logits, gold, smoothing)


def matmul(
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    symmetric: bool = False,
) -> Tensor:
    """alpha * a @ b + beta * addend for batches of matrices, with no gradient.

    `symmetric` promises that the result is, so that half of it can be mirrored.
    """
    if twins.fit(a, b):
        return twins.load("matmul").matmul(a, b, addend, alpha, beta, symmetric)
    return a @ b * alpha if addend is None else torch.baddbmm(addend, a, b, alpha=alpha, beta=beta)
