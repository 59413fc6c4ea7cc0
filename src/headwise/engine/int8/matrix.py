"""int8 weights that tolerate outliers.

Rounding loses most where a few channels dwarf the rest, so each matrix is first rewritten, exactly, as

    W = mean + V H diag(gains)        xWᵀ = x · mean + H(gains × x) Vᵀ

`mean` is the part that all rows share. `gains` moves each input channel's scale from the weights to the
activations, so that rescaling a channel changes nothing. H is a block Hadamard transform, which spreads what
is still large over its neighbours. V and H(gains × x) are then rounded, each with one scale for each row.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from hashlib import shake_128
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from headwise.engine.int8 import rows
from headwise.engine.int8.product import BLOCK, CACHE_LINE, Packed, Quantized, product
from headwise.engine.int8.program import Program
from headwise.engine.vector.compiler import Call
from headwise.engine.vector.targets import Coding, Target, host_targets

CACHED_PROGRAM_ROWS = 32  # a program for this many is kept, since making one takes longer than running it
SHORT_ROW, SCALES_TRIED = 256, 12
CHUNK_NUMBERS = 1 << 16  # a weight is quantised this many numbers at a time, so that they stay in the cache

Allocate: TypeAlias = Callable[[int, type], Any]  # given a width and a type, gives memory for each row


class Multiplier(ABC):
    """A quantised weight [N, K], which `engine.linear` takes in place of the tensor."""

    kernel: Callable[..., None]  # which takes the arguments of `product`

    def __init__(self, weight: Tensor, target: Target, place: np.ndarray | None = None) -> None:
        """The quantised values are written into `place`, if it is given."""
        self.target, (self.outputs, self.inputs) = target, weight.shape
        numbers = np.ascontiguousarray(weight.detach().numpy())
        with np.errstate(all="ignore"):  # damaged weights give NaN scores, which the search reports
            self.packed = self.pack(numbers, _mean_row(numbers), target, place)
        self.padded, self._cached = len(self.packed.scales), threading.local()

    @staticmethod
    @abstractmethod
    def pack(weight: np.ndarray, mean: np.ndarray, target: Target, place: np.ndarray | None) -> Packed: ...

    @abstractmethod
    def new_input(self, allocate: Allocate) -> Any:
        """Memory for the quantised activations, which `quantize` writes and the kernel reads."""

    @abstractmethod
    def quantize(self, x: object, into: Any) -> Call: ...

    def bias(self, bias: Tensor | None, filler: float = 0.0) -> np.ndarray:
        """The bias, padded to a whole number of panels."""
        padded = np.full(self.padded, filler, np.float32)
        padded[: self.outputs] = 0 if bias is None else bias.detach().numpy()
        return padded

    def multiply(self, x: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
        if x.shape[-1] != self.inputs:  # kernels do not check bounds
            raise ValueError(f"Cannot multiply {tuple(x.shape)} by a matrix with {self.inputs} inputs.")
        flat = x.detach().reshape(-1, self.inputs).float().numpy()
        if len(flat) > CACHED_PROGRAM_ROWS:
            program, inputs, out = self._product(len(flat), bias, activation)
        else:
            cached = self._cached
            if not hasattr(cached, "product") or cached.bias is not bias or cached.activation != activation:
                cached.product = self._product(CACHED_PROGRAM_ROWS, bias, activation)
                cached.bias, cached.activation = bias, activation
            program, inputs, out = cached.product
        inputs[: len(flat)] = flat
        program.run(len(flat), torch.get_num_threads())
        return torch.from_numpy(out[: len(flat), : self.outputs].copy().reshape(*x.shape[:-1], self.outputs))

    def _product(
        self, count: int, bias: Tensor | None, activation: str | None
    ) -> tuple[Program, np.ndarray, np.ndarray]:
        """A program for up to `count` rows, with its input and its output."""
        x, out = aligned((count, self.inputs), np.float32), aligned((count, self.padded), np.float32)
        codes = self.new_input(_rows_of(count))
        multiply = Call.of(self.kernel, codes, self.packed, self.bias(bias), None, out, activation=activation)
        return Program(self.target, [self.quantize(x, codes), multiply]), x, out


class Matrix(Multiplier):
    """The dense form, which suits any inputs and also serves as a table for `engine.embed`."""

    kernel = staticmethod(product)

    @staticmethod
    def pack(weight: np.ndarray, mean: np.ndarray, target: Target, place: np.ndarray | None) -> Packed:
        return _pack(weight, mean, _gains(weight, mean), target, place)

    def new_input(self, allocate: Allocate) -> Quantized:
        return _quantized_in(allocate, self.inputs)

    def quantize(self, x: object, into: Quantized) -> Call:
        constants = {"width": self.inputs, "coding": self.target.inputs}
        return Call.of(rows.quantize, x, self.packed.gains, self.packed.mean, into, **constants)

    def rows(self, ids: Tensor) -> Tensor:
        flat = ids.reshape(-1).int().contiguous().numpy()
        if ((flat < 0) | (flat >= self.outputs)).any():
            raise IndexError(f"An id is outside the table's {self.outputs:,} rows.")
        out = np.empty((len(flat), self.inputs), np.float32)
        embed = Call.of(rows.embed, flat, self.packed, out, width=self.inputs, scale=1.0)
        Program(self.target, [embed]).run(len(flat), 1)
        return torch.from_numpy(out).view(*ids.shape, self.inputs)


def _mean_row(weight: np.ndarray) -> np.ndarray:
    squares = np.einsum("nk,nk->n", weight, weight)
    typical = np.sort(squares)[len(squares) // 2] + np.float32(1e-30)
    row_weights = typical / np.maximum(squares, typical)  # so that one huge row cannot set the mean
    return np.einsum("n,nk->k", row_weights / row_weights.sum(), weight)


def _gains(weight: np.ndarray, mean: np.ndarray) -> np.ndarray:
    power, step = np.zeros_like(mean), max(1, CHUNK_NUMBERS // len(mean))
    for start in range(0, len(weight), step):  # each column's sum of squares, over normalised rows
        chunk = weight[start : start + step] - mean
        chunk *= chunk
        power += np.einsum("n,nk->k", 1 / (np.einsum("nk->n", chunk) + np.float32(1e-30)), chunk)
    # The signs are random but fixed. Without them, H would turn a block of similar numbers into one outlier.
    signs = np.frombuffer(shake_128().digest(len(mean)), np.int8) >= 0
    return np.sqrt(np.maximum(power, 1e-16)) * np.where(signs, 1, -1).astype(np.float32)


def _pack(
    weight: np.ndarray, mean: np.ndarray, gains: np.ndarray, target: Target, place: np.ndarray | None
) -> Packed:
    (outputs, width), panel = weight.shape, target.panel
    count, step = -(-outputs // panel), max(1, CHUNK_NUMBERS // width // panel)
    panels = aligned((count, width * panel), np.int8) if place is None else place.reshape(count, -1)
    scales, starts = np.zeros(count * panel, np.float32), np.zeros(count * panel, np.int32)

    centred, rounded = np.empty((step * panel, width), np.float32), new_quantized(step * panel, width)
    codes, terms, _ = rounded
    # Limiting the length of runs costs precision. In a short row, trying several scales wins some of it back.
    tries = SCALES_TRIED if target.sums_runs and width <= SHORT_ROW else 1
    constants = {"width": width, "coding": target.weights, "tries": tries}
    program = Program(target, [Call.of(rows.quantize, centred, 1 / gains, mean, rounded, **constants)])
    for first in range(0, count, step):
        chunk = weight[first * panel : (first + step) * panel]
        np.subtract(chunk, mean, out=centred[: len(chunk)])
        program.run(len(chunk), 1)
        codes[len(chunk) :], done = 0, slice(first * panel, first * panel + len(chunk))
        scales[done] = terms[: len(chunk), 0] / rows.hadamard_size(width)
        if target.inputs.offset:
            starts[done] = -target.inputs.offset * codes[: len(chunk)].sum(1, np.int32)
        fours = panels[first : first + step].view(np.int32).reshape(-1, width // 4, panel)
        fours[:] = codes.view(np.int32).reshape(step, panel, -1)[: len(fours)].transpose(0, 2, 1)
    return Packed(panels, scales, starts, gains, mean, width, count)


def new_quantized(count: int, width: int) -> Quantized:
    return _quantized_in(_rows_of(count), width)


def _quantized_in(allocate: Allocate, width: int) -> Quantized:
    starts = allocate(-(-width // BLOCK), np.int32)
    return Quantized(allocate(width, np.int8), allocate(2, np.float32), starts)


def _rows_of(count: int) -> Allocate:
    return lambda width, dtype: aligned((count, width), dtype)


def aligned(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Uninitialised memory that starts on a cache line. The system supplies no page until it is written.

    PyTorch allocates it, because NumPy would ask for huge pages, and each KV cache would half waste one.
    """
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    return torch.empty(size, dtype=torch.uint8).numpy().view(dtype).reshape(shape)


def in_huge_pages(size: int) -> np.ndarray:
    """Bytes that start on a cache line. From 4 MB NumPy asks for huge pages, which spare the TLB."""
    space = np.empty(size + CACHE_LINE, np.int8)
    return space[-space.ctypes.data % CACHE_LINE :][:size]


@cache
def checked_target() -> Target | None:
    """The best instruction set whose product is exact on the values most likely to overflow."""
    return next((target for target in host_targets() if is_exact(target)), None)


def is_exact(target: Target) -> bool:
    weights, inputs = extremes(target.weights, target.panel, 256), extremes(target.inputs, 18, 256)
    return bool((integer_product(target, inputs, weights) == inputs @ weights.T).all())


def extremes(coding: Coding, count: int, width: int) -> np.ndarray:
    """Rows at the coding's limits, in stretches of one sign that are 1, 2, 4 and so on long."""
    places, row = np.arange(width), np.arange(count)[:, None]
    signs = (1 - 2 * (places >> (row // 2 % 9) & 1)) * (1 - 2 * (row % 2))
    if not coding.length:
        return signs * rows.LIMIT
    # A run's sum is largest when its values are equal, and a pair's when the rest of its run is zero.
    lone = (places % BLOCK < 4) * (64 if coding.pairs else rows.LIMIT)
    return signs * np.where(places < width // 2, coding.length // 4, lone)


def integer_product(target: Target, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """inputs × weightsᵀ by the kernel, for one panel of weights. Both must keep to their codings."""
    (height, width), ones = inputs.shape, np.ones(target.panel, np.float32)
    panels = (weights + target.weights.offset).astype(np.int8).view(np.int32).T.copy().view(np.int8)
    starts = -target.inputs.offset * weights.sum(1, np.int32)
    matrix = Packed(panels.reshape(1, -1), ones, starts, ones, ones, width, 1)
    x, out = new_quantized(height, width), np.empty((height, target.panel), np.float32)
    runs = np.pad(inputs, [(0, 0), (0, -width % BLOCK)]).reshape(height, -1, 8, 2, 2).sum((2, 4))
    x.codes[:], x.terms[:] = inputs + target.inputs.offset, (1, 0)
    x.starts.view(np.int16)[:] = -target.weights.offset * runs.reshape(height, -1)
    Program(target, [Call.of(product, x, matrix, 0 * ones, None, out, activation=None)]).run(height, 1)
    return out
