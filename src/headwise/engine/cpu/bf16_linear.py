"""A linear layer's products in bf16. Rounding, bias and ReLU happen while the numbers are in cache."""

from typing import Any

import torch
from torch import Tensor

from headwise.engine.cpu.bf16_matmul import multiply
from headwise.engine.cpu.bf16_operands import BLOCK, SIDE, Matrix, both_forms, new_form, store_rows
from headwise.engine.cpu.bf16_tile import ROWS, STRIPS, Ahead, prefetch_next_tile, store_tile, tile
from headwise.engine.cpu.kernels import Job, Kernel, new_words
from headwise.engine.cpu.vectors import blocks
from headwise.engine.twins import first_order
from headwise.engine.vector.language import BIT, INT32, Pointer, Value, choose, loop


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        ctx.shape = outputs, inputs = weight.shape
        # The kernels do not check bounds, so a wrong shape would corrupt memory.
        if x.shape[-1] != inputs or (bias is not None and bias.shape != (outputs,)):
            raise ValueError(f"Cannot multiply {tuple(x.shape)} by {(inputs, outputs)} and add its bias.")
        paired_weight, transposed_weight = both_forms(weight)
        bias = None if bias is None else bias.to(x).contiguous()
        signs = new_words(blocks(x.numel() // inputs, SIDE), blocks(outputs, SIDE), SIDE) if relu else None
        y, paired_x = _project(x, transposed_weight, outputs, bias=bias, signs=signs)
        ctx.save_for_backward(paired_x, paired_weight, signs)
        return y

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (paired_x, paired_weight, signs), (outputs, inputs) = ctx.saved_tensors, ctx.shape
        x_grad, paired_grad = _project(grad, paired_weight, inputs, gate=signs)
        weight_grad = bias_grad = None
        if ctx.needs_input_grad[1]:
            weight_grad = grad.new_empty(outputs, inputs)
            multiply(paired_grad, paired_x, weight_grad)
        if ctx.needs_input_grad[2]:
            pairs = paired_grad.view(torch.bfloat16).view(len(paired_grad), -1, 2 * SIDE)
            bias_grad = pairs.sum(1, dtype=torch.float32).view(-1, 2).sum(1)[:outputs]
        return x_grad, weight_grad, bias_grad, None


def _project(
    x: Tensor,
    weight: Tensor,
    outputs: int,
    bias: Tensor | None = None,
    signs: Tensor | None = None,
    gate: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """x @ weight + bias, and x in paired form.

    If `signs` is given, ReLU is applied to the result, and a bit there records each output that was above
    zero. x is taken as zero wherever such a `gate` has no bit, which is ReLU's backward pass.
    """
    *leading, inputs = x.shape
    rows = x.numel() // inputs
    out, paired = x.new_empty(*leading, outputs), new_form(inputs, rows)
    tensors = x.contiguous(), weight, bias, signs, gate, out, paired
    _project_bands(*tensors, rows, inputs, outputs, workspace=blocks(inputs, SIDE) * BLOCK)
    return out, paired


@Kernel
def _project_bands(
    job: Job,
    x_start: Pointer,
    weight: Pointer,
    bias: Pointer | None,
    signs: Pointer | None,
    gate: Pointer | None,
    out_start: Pointer,
    paired: Pointer,
    rows: Value,
    inputs: Value,
    outputs: Value,
) -> None:
    x, out = Matrix(x_start, rows, inputs), Matrix(out_start, rows, outputs)
    bands, depth, panels = blocks(rows, SIDE), blocks(inputs, SIDE), blocks(outputs, SIDE)
    in_rows = job.reserve(INT32, depth * BLOCK)
    for band in job.tasks(bands):
        for block in loop(0, depth):
            columns = x.block_columns(block)
            for top in loop(0, SIDE, 2):
                pair = [x.load(band * SIDE + top + offset, columns) for offset in (0, 1)]
                if gate is not None:
                    bits = gate + ((band * depth + block) * SIDE + top)
                    pair = [choose(bits.load(i, 1).bits(BIT, SIDE), row, 0.0) for i, row in enumerate(pair)]
                store_rows(pair, top, in_rows + block * BLOCK, paired + (block * bands + band) * BLOCK)
        for panel in loop(0, panels):
            for strip in loop(0, STRIPS):
                top, turn = band * SIDE + strip * ROWS, panel * STRIPS + strip
                next_x = Ahead(x.row((band + 1) * SIDE), turn, 2 * BLOCK, 2 * BLOCK)
                next_paired = Ahead(paired + (band + 1) * BLOCK, panels * STRIPS - 1 - turn, bands * BLOCK)
                prefetch_next_tile(out, top, panel)
                sums = tile(in_rows, weight + panel * depth * BLOCK, depth, strip, True, next_x, next_paired)
                if bias is not None:
                    addend = out.block_columns(panel).load(bias)
                    sums = [row + addend for row in sums]
                if signs is not None:
                    for offset, row in enumerate(sums):
                        signs[(band * panels + panel) * SIDE + strip * ROWS + offset] = (row > 0).bits(
                            INT32, 1
                        )
                    sums = [choose(row < 0, 0.0, row) for row in sums]  # in this order, NaN survives
                store_tile(sums, out, top, panel)
