"""The output layer and its loss with fp32 logits, whose products may be oneDNN's in bf16."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from headwise.engine.cpu.jit import jit, parallel_for
from headwise.engine.cpu.linear import product, token_operand
from headwise.engine.cpu.precision import product_type
from headwise.engine.cpu.softmax import exponentiate

SLICE_ROWS = 512  # the tokens whose logits are held at one time


def losses_and_gradients(hidden: Tensor, table: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, ...]:
    """Each row's smoothed and plain loss, and the smoothed sum's gradients for `hidden` and `table`."""
    table, losses = table.to(product_type()), torch.empty(len(gold), 2)
    slices = -(-len(gold) // SLICE_ROWS)
    hidden_grads, table_grad = [], torch.empty(0)
    for rows, targets, out in zip(*(t.tensor_split(slices) for t in (hidden, gold, losses)), strict=True):
        rows = token_operand(rows, table.dtype)
        logits = product(rows, table.T, len(targets))
        _logits_to_gradients(logits.numpy(), targets.contiguous().numpy(), smoothing, out.numpy())
        grad = token_operand(logits, table.dtype)
        hidden_grads.append(product(grad, table, len(targets)))
        part = product(grad.T, rows)
        table_grad = table_grad.add_(part) if len(table_grad) else part
    return losses, torch.cat(hidden_grads), table_grad


@jit
def _row_to_gradient(task: int, logits: Any, golds: Any, smoothing: float, losses: Any) -> None:
    """Replace one token's logits by their gradient, and put its smoothed and plain losses in `losses`."""
    row, gold, out = logits[task], golds[task], losses[task]
    other_target = np.float32(smoothing / (len(row) - 1))  # the target probability of each other token
    gold_excess = np.float32(1 - smoothing) - other_target
    gold_logit = row[gold]
    row_max, logit_sum, total = exponentiate(row)
    normaliser, inverse = row_max + np.log(total), np.float32(1) / total
    for column in range(len(row)):
        row[column] = row[column] * inverse - other_target
    row[gold] -= gold_excess
    out[0] = normaliser - gold_excess * gold_logit - other_target * logit_sum
    out[1] = normaliser - gold_logit


@jit
def _logits_to_gradients(logits: np.ndarray, gold: np.ndarray, smoothing: float, out: np.ndarray) -> None:
    parallel_for(_row_to_gradient, len(logits), (logits, gold, smoothing, out))
