"""Mamba's selective scan, fused: the N states of a channel never leave the cache.

A task takes one vector of channels through one row's tokens. The backward pass computes that task's states
again, and then walks back through them.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from headwise.engine.cpu.jit import INT32, INT64, jit, parallel_for
from headwise.engine.cpu.moves import address, arrays_of, broadcast
from headwise.engine.cpu.softmax import constant, exp, fma
from headwise.engine.cpu.tile import FLOATS, LANES
from headwise.engine.twins import first_order


def selective_scan(
    u: Tensor, step: Tensor, write: Tensor, read: Tensor, rates: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """y [B, T, D] and the last h [B, N, D]; from u and Δ [B, T, D], B and C [B, T, N], and A ≤ 0 [N, D]."""
    channels = u.shape[2]
    if padding := -channels % LANES:
        u, step, rates, state = (F.pad(part, (0, padding)) for part in (u, step, rates, state))
    y, state = _Scan.apply(*(part.contiguous() for part in (u, step, write, read, rates, state)))
    return y[..., :channels], state[..., :channels]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(*inputs)
        y, state = torch.empty_like(inputs[0]), inputs[5].clone()
        _forwards(_arrays(*inputs[:5], state, y))
        return y, state

    @staticmethod
    @first_order
    def backward(ctx: Any, d_y: Tensor, d_state: Tensor) -> tuple[Tensor, ...]:
        u, step, write, _, _, state = inputs = ctx.saved_tensors
        d_u, d_step, d_rates = torch.empty_like(u), torch.empty_like(step), torch.zeros_like(state)
        d_write, d_read = write.new_empty(2, u.shape[2] // LANES, *write.shape)  # each task's own share
        d_state = d_state.clone(memory_format=torch.contiguous_format)
        _backwards(_arrays(*inputs, d_y.contiguous(), d_u, d_step, d_write, d_read, d_rates, d_state))
        return d_u, d_step, d_write.sum(0), d_read.sum(0), d_rates.sum(0), d_state


def _arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(tensor.detach().numpy() for tensor in tensors)


class _Lanes:
    """Emits reads and writes of matrices, whose first LANES columns are the task's channels."""

    def __init__(self, builder: Any) -> None:
        self.b = builder

    def load(self, matrix: Any, row: Any) -> Any:
        return self.b.load(address(self.b, matrix, row, INT64(0), FLOATS), align=4)

    def store(self, matrix: Any, row: Any, vector: Any) -> None:
        self.b.store(vector, address(self.b, matrix, row, INT64(0), FLOATS), align=4)

    def broadcast(self, matrix: Any, row: Any, column: Any) -> Any:
        return broadcast(self.b, self.b.load(address(self.b, matrix, row, column, ir.FloatType())), LANES)

    def store_sum(self, matrix: Any, row: Any, column: Any, vector: Any) -> None:
        b = self.b
        for level in range(1, LANES.bit_length()):
            partners = ir.VectorType(INT32, LANES)([lane ^ (LANES >> level) for lane in range(LANES)])
            vector = b.fadd(vector, b.shuffle_vector(vector, vector, partners))
        b.store(b.extract_element(vector, INT32(0)), address(b, matrix, row, column, ir.FloatType()))

    def add_product(self, total: Any, x: Any, y: Any) -> None:
        self.b.store(fma(self.b, x, y, self.b.load(total)), total)


def _matrices(context: Any, b: Any, kinds: Any, packed: Any) -> list[Any]:
    return arrays_of(context, b, types.void(*kinds), cgutils.unpack_tuple(b, packed))


@intrinsic
def _step_forward(_: Any, t: Any, matrices: Any) -> Any:
    """Token t takes the states from `before` to `after`, which may be the same, and gives y[t]."""

    def emit(context: Any, b: Any, _: Any, values: Any) -> None:
        t, lanes = values[0], _Lanes(b)
        u, steps, write, read, rates, before, after, y = _matrices(context, b, matrices, values[1])
        step, output = lanes.load(steps, t), cgutils.alloca_once_value(b, constant(0))
        value = b.fmul(step, lanes.load(u, t))
        with cgutils.for_range(b, b.extract_value(rates.shape, 0)) as loop:
            n = loop.index
            decay = exp(b, b.fmul(step, lanes.load(rates, n)))
            h = fma(b, decay, lanes.load(before, n), b.fmul(value, lanes.broadcast(write, t, n)))
            lanes.store(after, n, h)
            lanes.add_product(output, h, lanes.broadcast(read, t, n))
        lanes.store(y, t, b.load(output))

    return types.void(types.int64, matrices), emit


@intrinsic
def _step_backward(_: Any, t: Any, matrices: Any, grads: Any) -> Any:
    """Compute token t's gradients, carry the states' gradient back past it, and add its share of A's."""

    def emit(context: Any, b: Any, _: Any, values: Any) -> None:
        t, lanes = values[0], _Lanes(b)
        inputs, steps, write, read, rates, before, after = _matrices(context, b, matrices, values[1])
        d_y, d_u, d_step, d_write, d_read, d_rates, d_state = _matrices(context, b, grads, values[2])
        u, step, d_output = (lanes.load(matrix, t) for matrix in (inputs, steps, d_y))
        d_value, through_decay = (cgutils.alloca_once_value(b, constant(0)) for _ in range(2))
        with cgutils.for_range(b, b.extract_value(rates.shape, 0)) as loop:
            n, rate = loop.index, lanes.load(rates, loop.index)
            d_h = fma(b, d_output, lanes.broadcast(read, t, n), lanes.load(d_state, n))
            lanes.store_sum(d_read, t, n, b.fmul(d_output, lanes.load(after, n)))
            lanes.store_sum(d_write, t, n, b.fmul(d_h, b.fmul(step, u)))
            lanes.add_product(d_value, d_h, lanes.broadcast(write, t, n))
            d_before = b.fmul(d_h, exp(b, b.fmul(step, rate)))
            d_exponent = b.fmul(d_before, lanes.load(before, n))
            lanes.add_product(through_decay, d_exponent, rate)
            lanes.store(d_rates, n, fma(b, d_exponent, step, lanes.load(d_rates, n)))
            lanes.store(d_state, n, d_before)
        lanes.store(d_u, t, b.fmul(b.load(d_value), step))
        lanes.store(d_step, t, fma(b, b.load(d_value), u, b.load(through_decay)))

    return types.void(types.int64, matrices, grads), emit


@jit
def _forward_task(task: int, arrays: tuple[np.ndarray, ...]) -> None:
    u, step, write, read, rates, state, y = arrays
    row, vector = divmod(task, u.shape[2] // LANES)
    channels_here = slice(vector * LANES, (vector + 1) * LANES)
    given = (
        u[row, :, channels_here],
        step[row, :, channels_here],
        write[row],
        read[row],
        rates[:, channels_here].copy(),
    )
    h, out = state[row, :, channels_here].copy(), y[row, :, channels_here]
    for t in range(len(out)):
        _step_forward(t, (*given, h, h, out))
    for n in range(len(h)):
        for lane in range(LANES):
            state[row, n, channels_here.start + lane] = h[n, lane]


@jit
def _backward_task(task: int, arrays: tuple[np.ndarray, ...]) -> None:
    u, step, write, read, rates, state, d_y, d_u, d_step, d_write, d_read, d_rates, d_state = arrays
    row, vector = divmod(task, u.shape[2] // LANES)
    channels_here, length = slice(vector * LANES, (vector + 1) * LANES), u.shape[1]
    given = (
        u[row, :, channels_here],
        step[row, :, channels_here],
        write[row],
        read[row],
        rates[:, channels_here].copy(),
    )
    grads = (
        *(d_y[row, :, channels_here], d_u[row, :, channels_here], d_step[row, :, channels_here]),
        *(
            d_write[vector, row],
            d_read[vector, row],
            d_rates[row, :, channels_here],
            d_state[row, :, channels_here],
        ),
    )
    h, unused = np.empty((length + 1, len(rates), LANES), np.float32), np.empty((length, LANES), np.float32)
    for n in range(len(rates)):
        for lane in range(LANES):
            h[0, n, lane] = state[row, n, channels_here.start + lane]
    for t in range(length):
        _step_forward(t, (*given, h[t], h[t + 1], unused))
    for t in range(length - 1, -1, -1):
        _step_backward(t, (*given, h[t], h[t + 1]), grads)


@jit
def _forwards(arrays: tuple[np.ndarray, ...]) -> None:
    parallel_for(_forward_task, len(arrays[0]) * arrays[0].shape[2] // LANES, (arrays,))


@jit
def _backwards(arrays: tuple[np.ndarray, ...]) -> None:
    parallel_for(_backward_task, len(arrays[0]) * arrays[0].shape[2] // LANES, (arrays,))
