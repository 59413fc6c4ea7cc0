"""Attention over texts packed end to end: one task for each head of each text, with no padding and no mask.

Scores exist for one block of queries at a time, and the backward pass computes them again. They are held
as [keys, queries], so that softmax runs down the columns and vectorises however short the text is.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from headwise.engine.cpu.attention_products import KEY_ROWS, Head, mix, score, transposed_block
from headwise.engine.cpu.kernels import LANES, Job, Kernel
from headwise.engine.cpu.vectors import LOG2_E, exp2, lane_numbers
from headwise.engine.twins import first_order
from headwise.engine.vector.functions import MASKED_SCORE
from headwise.engine.vector.language import (
    FLOAT,
    INT32,
    Pointer,
    Value,
    Variable,
    choose,
    constant,
    fma,
    integer,
    loop,
    maximum,
)

LONG_TEXT = 48  # the mean length from which two vectors of queries at a time waste less than they save


class PackedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, query_borders: Tensor, key_borders: Tensor, causal: bool
    ) -> Tensor:
        queries, keys, (heads, d_k) = int(query_borders[-1]), int(key_borders[-1]), q.shape[2:]
        expected = (1, queries, heads, d_k), (1, keys, heads, d_k), (1, keys, heads), query_borders.shape
        if (q.shape, k.shape, v.shape[:-1], key_borders.shape) != expected:  # kernels do not check bounds
            raise ValueError(f"Queries {q.shape}, keys {k.shape}, values {v.shape} and their spans disagree.")
        out = q.new_empty(1, queries, heads, v.shape[-1])
        ctx.borders, ctx.causal = (query_borders.contiguous(), key_borders.contiguous()), causal
        ctx.save_for_backward(q, k, v)
        _run(_forward, ctx, q, k, v, out)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        grads = [grad.new_empty(tensor.shape) for tensor in inputs]
        _run(_backward, ctx, *inputs, grad, *grads)
        return *grads, None, None, None


def _run(kernel: Kernel, ctx: Any, *tensors: Tensor) -> None:
    """The tensors are [1, tokens, heads, width], and start with the queries, keys and values."""
    (_, queries, heads, d_k), (_, keys, _, d_v) = tensors[0].shape, tensors[2].shape
    texts = ctx.borders[0].shape[0] - 1
    block = 2 * LANES if queries > LONG_TEXT * texts else 16
    arguments: list[Any] = [*ctx.borders, texts, heads, keys + KEY_ROWS, int(ctx.causal)]
    for tensor in tensors:
        if tensor.stride()[2:] != (tensor.shape[3], 1):
            tensor = tensor.contiguous()
        arguments += tensor, tensor.stride(1)
    workspace = 2 * block * (keys + KEY_ROWS + max(d_k, d_v) + LANES)
    kernel(*arguments, workspace=workspace, d_k=d_k, d_v=d_v, block=block)


class _Attention:
    """What the two passes share: a loop over heads, and the weights of a block of queries."""

    def __init__(self, job: Job, arguments: Sequence[Any], d_k: int, d_v: int, block: int) -> None:
        self.job, self.d_k, self.d_v, self.block = job, d_k, d_v, block
        *self.borders, self.texts, self.heads, self.most_keys, causal = arguments[:6]
        self.causal, self.tensors = causal > 0, list(zip(arguments[6::2], arguments[7::2], strict=True))
        self.weights = job.reserve(FLOAT, self.most_keys * block)
        self.columns = job.reserve(FLOAT, (max(d_k, d_v) + LANES) * block)

    def each_head(self, *roles: str) -> Iterator[list[Head]]:
        """The task's part of each tensor, given whether it is shaped like "q", "k", "v" or the "output"."""
        for task in self.job.tasks(self.texts * self.heads):
            text, head, parts = task // self.heads, task % self.heads, []
            for role, (start, stride) in zip(roles, self.tensors, strict=True):
                borders, width = (
                    self.borders[role in ("k", "v")],
                    self.d_k if role in ("q", "k") else self.d_v,
                )
                first, length = borders[text], borders[text + 1] - borders[text]
                ahead = choose(head + 1 < self.heads, integer(width), length * stride - head * width)
                parts.append(Head(start + (first * stride + head * width), stride, length, width, ahead))
            yield parts

    def visible(self, keys: Head, queries: Head, first: Value) -> Head:
        """The keys or values that any of a block of queries may see, if it starts at position `first`."""
        return keys.part(0, choose(self.causal, first + queries.length, keys.length))

    def weigh(self, q: Head, k: Head, first: Value, *fetched: Head) -> None:
        """weights[j, i] = softmax over j of k[j] · q[i] / √d_k."""
        block, weights = self.block, self.weights
        transposed_block(q, self.columns, block, LOG2_E * self.d_k**-0.5)
        score(k, self.columns, weights, block, fetched)
        last_seen = lane_numbers(block) + choose(self.causal, first, k.length).to(INT32)
        largest, total = Variable(constant(MASKED_SCORE, block)), Variable(constant(0.0, block))
        for j in loop(0, k.length):
            scores = choose(last_seen >= j.to(INT32), weights.load(j * block, block), 2 * MASKED_SCORE)
            weights[j * block], largest.value = scores, maximum(scores, largest.value)
        for j in loop(0, k.length):
            weights[j * block] = weight = exp2(weights.load(j * block, block) - largest.value)
            total.value += weight
        inverse = 1 / total.value
        for j in loop(0, k.length):
            weights[j * block] = weights.load(j * block, block) * inverse


@Kernel
def _forward(job: Job, *arguments: Any, d_k: int, d_v: int, block: int) -> None:
    attention = _Attention(job, arguments, d_k, d_v, block)
    for all_q, all_k, all_v, out in attention.each_head("q", "k", "v", "output"):
        for first in loop(0, all_q.length, block):
            q = all_q.part(first, block)
            k, v = (attention.visible(each, q, first) for each in (all_k, all_v))
            attention.weigh(q, k, first, v)
            mix(attention.weights, (1, block), v, out.part(first, block))


@Kernel
def _backward(job: Job, *arguments: Any, d_k: int, d_v: int, block: int) -> None:
    attention = _Attention(job, arguments, d_k, d_v, block)
    weights, slopes = attention.weights, job.reserve(FLOAT, attention.most_keys * block)
    roles = "q", "k", "v", "output", "q", "k", "v"
    for all_q, all_k, all_v, all_grad, dq, all_dk, all_dv in attention.each_head(*roles):
        all_dk.clear()
        all_dv.clear()
        for first in loop(0, all_q.length, block):
            q, grad = all_q.part(first, block), all_grad.part(first, block)
            k, v, dk, dv = (attention.visible(each, q, first) for each in (all_k, all_v, all_dk, all_dv))
            attention.weigh(q, k, first)
            mix(weights, (block, 1), grad, dv, accumulate=True)
            transposed_block(grad, attention.columns, block, d_k**-0.5)
            score(v, attention.columns, slopes, block)
            _through_softmax(weights, slopes, k.length, block)
            mix(slopes, (1, block), k, dq.part(first, block))
            mix(slopes, (block, 1), q, dk, accumulate=True)


def _through_softmax(weights: Pointer, slopes: Pointer, keys: Value, block: int) -> None:
    """dS = P ⊙ (dP - Σ P ⊙ dP), in place of dP."""
    mean = Variable(constant(0.0, block))
    for at in loop(0, keys * block, block):
        mean.value = fma(weights.load(at, block), slopes.load(at, block), mean.value)
    for at in loop(0, keys * block, block):
        slopes[at] = weights.load(at, block) * (slopes.load(at, block) - mean.value)
