"""A linear layer with its bias and ReLU, forwards and backwards."""

from typing import Any

import torch
from torch import Tensor

from headwise.engine.cpu.matmul import matmul
from headwise.engine.cpu.precision import product_type
from headwise.engine.twins import first_order


def token_operand(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """A matrix with a row for each token, in `dtype`.

    oneDNN generates and keeps code for each shape. To bound the number of shapes, its operands are padded
    with rows of zeros, so that there are only eight possible heights between one power of two and the next.
    """
    if dtype == torch.float32:
        return rows
    step = max(16, 2 ** len(rows).bit_length() // 16)
    out = rows.new_empty(-(-len(rows) // step) * step, rows.shape[1], dtype=dtype)
    out[: len(rows)], out[len(rows) :] = rows, 0
    return out


def product(a: Tensor, b: Tensor, rows: int | None = None) -> Tensor:
    """The first `rows` of a @ b, computed in the operands' precision, as fp32."""
    return matmul(a, b) if a.dtype == torch.float32 else (a @ b)[:rows].float()


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        rows, weight = token_operand(x.reshape(-1, x.shape[-1]), product_type()), weight.to(product_type())
        y = product(rows, weight.T, x.shape[:-1].numel())
        if bias is not None:
            y += bias
        if relu:
            y.relu_()
        y = y.view(*x.shape[:-1], -1).detach()  # not a view to autograd, so callers may write to it
        ctx.save_for_backward(rows, weight, y if relu else None)
        return y

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, y = ctx.saved_tensors
        shape = grad.shape[:-1]
        if y is not None:
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        grad = grad.reshape(-1, len(weight))
        cast = token_operand(grad, rows.dtype)
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            product(cast, weight, len(grad)).view(*shape, -1) if for_x else None,
            product(cast.T, rows) if for_weight else None,
            grad.sum(0) if for_bias else None,
            None,
        )
