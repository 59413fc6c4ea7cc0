"""Products of bf16 matrices, summed in fp32, for processors with AVX-512's bf16 instructions.

oneDNN is nearly as fast on a shape that it has seen, but it generates and keeps code for each, and a packed
batch has a new number of rows at every step.
"""

import torch
from torch import Tensor

from headwise.engine.cpu.bf16_operands import BLOCK, SIDE, Matrix
from headwise.engine.cpu.bf16_tile import ROWS, STRIPS, Ahead, prefetch_next_tile, store_tile, tile
from headwise.engine.cpu.kernels import Job, Kernel
from headwise.engine.cpu.vectors import blocks
from headwise.engine.vector.language import Pointer, Rows, Value, choose, loop, minimum

# One task makes a part of the result, in blocks. Its slice of the right operand stays in L2.
TASK_HEIGHT, TASK_WIDTH, SLICE_DEPTH = 4, 8, 16


def multiply(
    left: Tensor, right: Tensor, out: Tensor, in_rows: bool = False, accumulate: bool = False
) -> None:
    """Write left @ right to the contiguous `out`, or add it. The operands' padding is left out."""
    (bands, depth, _), across = left.shape, blocks(right.shape[0], TASK_WIDTH)
    down, threads = blocks(bands, TASK_HEIGHT), torch.get_num_threads()
    if across * down < 4 * threads:  # with few tasks, give every thread the same number
        down = blocks(blocks(across * down, threads) * threads, across)
    operands = left, left.stride(0), right, right.stride(0)
    _multiply(*operands, depth, out, *out.shape, blocks(bands, down), int(accumulate), in_rows=in_rows)


@Kernel
def _multiply(
    job: Job,
    left_start: Pointer,
    left_stride: Value,
    right_start: Pointer,
    right_stride: Value,
    depth: Value,
    out_start: Pointer,
    rows: Value,
    columns: Value,
    height: Value,
    accumulate: Value,
    *,
    in_rows: bool,
) -> None:
    left, right = Rows(left_start, left_stride), Rows(right_start, right_stride)
    out, bands, panels = Matrix(out_start, rows, columns), blocks(rows, SIDE), blocks(columns, SIDE)
    down, across = blocks(bands, height), blocks(panels, TASK_WIDTH)
    slices = blocks(depth, SLICE_DEPTH)
    for task in job.tasks(down * across):
        # A thread takes a run of tasks, so the threads divide the larger operand and share the smaller.
        first_band = choose(bands >= panels, task // across, task % down) * height
        first_panel = choose(bands >= panels, task % across, task // down) * TASK_WIDTH
        band_stop, panel_stop = minimum(first_band + height, bands), minimum(first_panel + TASK_WIDTH, panels)
        for part in loop(0, slices):
            start, stop = depth * part // slices, depth * (part + 1) // slices
            here, then = start * BLOCK, choose(stop < depth, stop * BLOCK, 0)
            for band in loop(first_band, band_stop):
                starts_over = (band + 1).equals(band_stop) & (stop < depth)
                next_band = left[choose(starts_over, first_band, band + 1)]
                next_band += choose(band + 1 < band_stop, here, then)
                for panel in loop(first_panel, panel_stop):
                    for strip in loop(0, STRIPS):
                        top = band * SIDE + strip * ROWS
                        ahead = (
                            Ahead(next_band, (panel - first_panel) * STRIPS + strip),
                            Ahead(right[panel] + then, (band - band_stop + 2) * STRIPS + strip),
                        )
                        prefetch_next_tile(out, top, panel)
                        sums = tile(
                            left[band] + here, right[panel] + here, stop - start, strip, in_rows, *ahead
                        )
                        store_tile(sums, out, top, panel, (accumulate + part) > 0)
