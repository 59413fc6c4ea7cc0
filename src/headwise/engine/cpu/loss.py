"""The output layer with label-smoothed cross-entropy.

Logits are computed for a slice of the tokens, replaced in place by their gradient, and propagated back to the
hidden states and the table straight away. So no [tokens, vocabulary] array is ever held.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from headwise.engine.twins import first_order


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, table: Tensor, gold: Tensor, smoothing: float, kernels: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        """`kernels` is the `losses_and_gradients` of `logits` or of `bf16_logits`."""
        # The kernels do not check bounds, so a wrong shape or token would corrupt memory.
        if len(gold) != len(hidden) or not 0 <= gold.min() <= gold.max() < len(table):
            raise ValueError(f"Each of {len(hidden)} rows needs one gold token below {len(table)}.")
        if hidden.shape[1] != table.shape[1]:
            raise ValueError(f"Cannot multiply {tuple(hidden.shape)} by {tuple(table.T.shape)}.")
        losses, *grads = kernels(hidden, table, gold, smoothing)
        ctx.save_for_backward(*grads)
        smoothed, plain = losses[:, 0].sum(), losses[:, 1].sum()
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    @first_order
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, table_grad = ctx.saved_tensors
        return hidden_grad * scale, table_grad * scale, None, None, None
