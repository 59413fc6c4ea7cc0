"""LayerNorm and RMSNorm, forwards and backwards, with each row read from memory once."""

from typing import Any

import torch
from torch import Tensor

from headwise.engine.cpu.kernels import LANES, Job, Kernel
from headwise.engine.cpu.vectors import along, blocks
from headwise.engine.twins import first_order
from headwise.engine.vector.functions import reduce_lanes
from headwise.engine.vector.language import (
    FLOAT,
    Pointer,
    Rows,
    Value,
    Variable,
    constant,
    fma,
    intrinsic,
    loop,
    minimum,
)

TASK_ROWS = 64
STEP = 2 * LANES  # two vectors at a time, so that two sums are under way at once


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
        # The kernels do not check bounds, so a wrong shape would corrupt memory.
        if x.shape[-1:] != weight.shape or (bias is not None and bias.shape != weight.shape):
            raise ValueError(f"Cannot normalise {tuple(x.shape)} with gains of {tuple(weight.shape)}.")
        x, weight, width = x.contiguous(), weight.contiguous(), x.shape[-1]
        rows, ctx.centres = x.numel() // width, bias is not None
        out, moments = torch.empty_like(x), x.new_empty(rows, 2)
        _forward(
            x, weight, None if bias is None else bias.contiguous(), out, moments, rows, width, float(eps)
        )
        ctx.save_for_backward(x, weight, moments)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments = ctx.saved_tensors
        rows, width = moments.shape[0], x.shape[-1]
        tasks = blocks(rows, TASK_ROWS)
        x_grad, shares = torch.empty_like(x), x.new_empty(tasks, 2, width)
        _backward(x, weight, moments, grad.contiguous(), x_grad, shares, rows, width, centres=ctx.centres)
        weight_grad, bias_grad = torch.empty_like(weight), torch.empty_like(weight)
        _add_shares(shares, weight_grad, bias_grad, tasks, width)
        return x_grad, weight_grad, bias_grad if ctx.centres else None, None


@Kernel
def _forward(
    job: Job,
    x: Pointer,
    weight: Pointer,
    bias: Pointer | None,
    out: Pointer,
    moments: Pointer,
    rows: Value,
    width: Value,
    eps: Value,
) -> None:
    """Each row's `moments` are its mean and its inverse standard deviation."""
    for task in job.tasks(blocks(rows, TASK_ROWS)):
        for row in loop(task * TASK_ROWS, minimum((task + 1) * TASK_ROWS, rows)):
            source, mean = x + row * width, constant(0.0)
            total, squares = Variable(constant(0.0, STEP)), Variable(constant(0.0, STEP))
            if bias is not None:
                for columns in along(width, STEP):
                    total.value += columns.load(source)
                mean = _mean(total, width)
            for columns in along(width, STEP):
                centred = columns.only(columns.load(source) - mean)
                squares.value = fma(centred, centred, squares.value)
            inverse = 1 / intrinsic("sqrt", _mean(squares, width) + eps)
            moments[2 * row], moments[2 * row + 1] = mean, inverse
            for columns in along(width, STEP):
                scaled = (columns.load(source) - mean) * inverse * columns.load(weight)
                columns.store(out + row * width, scaled if bias is None else scaled + columns.load(bias))


@Kernel
def _backward(
    job: Job,
    x: Pointer,
    weight: Pointer,
    moments: Pointer,
    grad: Pointer,
    x_grad: Pointer,
    shares: Pointer,
    rows: Value,
    width: Value,
    *,
    centres: bool,
) -> None:
    """With n the normalised row and s = weight × grad, x's gradient is (s - mean(s) - n mean(sn)) / σ."""
    for task in job.tasks(blocks(rows, TASK_ROWS)):
        for_weight, for_bias = (Rows(shares, width)[2 * task + part] for part in (0, 1))
        for columns in along(width, STEP):
            columns.store(for_weight, constant(0.0, STEP))
            columns.store(for_bias, constant(0.0, STEP))
        for row in loop(task * TASK_ROWS, minimum((task + 1) * TASK_ROWS, rows)):
            start, mean, inverse = row * width, moments[2 * row], moments[2 * row + 1]
            total, products = Variable(constant(0.0, STEP)), Variable(constant(0.0, STEP))
            for columns in along(width, STEP):
                normal, given = (columns.load(x + start) - mean) * inverse, columns.load(grad + start)
                slope = given * columns.load(weight)
                total.value += slope
                products.value = fma(slope, normal, products.value)
                columns.store(for_weight, fma(given, normal, columns.load(for_weight)))
                columns.store(for_bias, given + columns.load(for_bias))
            shift, tilt = _mean(total, width) if centres else 0.0, _mean(products, width)
            for columns in along(width, STEP):
                normal = (columns.load(x + start) - mean) * inverse
                slope = columns.load(grad + start) * columns.load(weight)
                columns.store(x_grad + start, (slope - shift - normal * tilt) * inverse)


@Kernel
def _add_shares(
    job: Job, shares: Pointer, weight_grad: Pointer, bias_grad: Pointer, count: Value, width: Value
) -> None:
    for _ in job.tasks(minimum(count, 1)):
        for part, out in enumerate((weight_grad, bias_grad)):
            for columns in along(width, STEP):
                total = Variable(constant(0.0, STEP))
                for share in loop(0, count):
                    total.value += columns.load(Rows(shares, width)[2 * share + part])
                columns.store(out, total.value)


def _mean(sums: Variable, width: Value) -> Value:
    return reduce_lanes(sums.value) / width.to(FLOAT)
