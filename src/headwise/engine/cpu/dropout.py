"""Dropout with its residual addition.

The mask is a hash of a seed and each number's index. That vectorises, which PyTorch's generator does not,
and the backward pass computes it again in place of storing it.
"""

from typing import Any

import torch
from torch import Tensor

from headwise.engine.cpu.kernels import LANES, Job, Kernel
from headwise.engine.cpu.vectors import along, blocks, lane_numbers
from headwise.engine.twins import first_order
from headwise.engine.vector.language import BUILDER, INT32, Pointer, Value, choose, minimum

BLOCK = 1 << 14


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, residual: Tensor | None) -> Tensor:
        ctx.rate, ctx.seed = rate, int(torch.randint(1 << 62, ()))
        if residual is not None:
            residual = residual.to(x).expand_as(x).contiguous()
        return _apply(x.contiguous(), residual, rate, ctx.seed)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad = _apply(grad.contiguous(), None, ctx.rate, ctx.seed)
        return x_grad, None, grad if ctx.needs_input_grad[2] else None


def _apply(x: Tensor, residual: Tensor | None, rate: float, seed: int) -> Tensor:
    out = torch.empty_like(x)
    _drop(x, residual, out, x.numel(), int(rate * 2**32), 1 / (1 - rate), seed)
    return out


@Kernel
def _drop(
    job: Job,
    x: Pointer,
    residual: Pointer | None,
    out: Pointer,
    count: Value,
    threshold: Value,
    scale: Value,
    seed: Value,
) -> None:
    key, least = (seed >> 30).to(INT32).broadcast(LANES), threshold.to(INT32).broadcast(LANES)
    for task in job.tasks(blocks(count, BLOCK)):
        first = task * BLOCK
        for columns in along(minimum(count - first, BLOCK), LANES):
            bits = _hash(lane_numbers(LANES) + (seed + first + columns.start).to(INT32), key)
            is_kept = Value(BUILDER.get().icmp_unsigned(">=", bits.ir, least.ir))
            kept = columns.load(x + first) * choose(is_kept, scale.broadcast(LANES), 0.0)
            columns.store(out + first, kept if residual is None else kept + columns.load(residual + first))


def _hash(index: Value, key: Value) -> Value:
    """A golden-ratio step, and then MurmurHash3's multipliers."""
    bits = index * 0x9E3779B1
    bits = _xor(_xor(bits, bits >> 16 & 0xFFFF), key) * 0x85EBCA6B
    return _xor(bits, bits >> 13 & 0x7FFFF) * 0xC2B2AE35


def _xor(a: Value, b: Value) -> Value:
    return Value(BUILDER.get().xor(a.ir, b.ir))
