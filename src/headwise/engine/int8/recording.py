"""Recording a model's pass as kernel calls, much as a CUDA graph records launches.

The model's own code runs once, on tracers in place of its tensors. They know the engine's operations and a
few views. Anything else raises `NoFastPath`, and such a model is run operation by operation.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headwise.engine import plain
from headwise.engine.fast_paths import NoFastPath, Tracer, Varying
from headwise.engine.int8 import attention, chains, entries, recurrence, rows
from headwise.engine.int8.buffers import Buffer, Pages, Strands, allocate_together
from headwise.engine.int8.chains import BLOCK, STRANDS, Chains, Plan, Task
from headwise.engine.int8.matrix import Matrix, Multiplier, aligned
from headwise.engine.int8.product import product
from headwise.engine.int8.program import Program
from headwise.engine.int8.sparse import sparse_product
from headwise.engine.int8.window import Window
from headwise.engine.span import Span
from headwise.engine.vector.compiler import Call
from headwise.engine.vector.targets import Target

NO_WINDOW = 1 << 31


class Recording:
    def __init__(self, target: Target, rows: int, positions: int) -> None:
        """For up to `rows` rows at once, at positions below `positions`."""
        self.target, self.rows, self.positions = target, rows, positions
        self.calls: list[Call] = []
        self.lasting: dict[int, list[Pages]] = defaultdict(list)  # caches that outlast a pass, by their slots
        self._heavy = np.zeros(1, np.int64)
        self._tables: dict[object, Any] = {}

    def call(self, kernel: Callable[..., None], *arguments: Any, **constants: Any) -> None:
        self.calls.append(Call.of(kernel, *arguments, **constants))

    def new(self, *shape: int) -> "Vectors":
        return Vectors(self, Buffer(math.prod(shape)), 0, shape)

    def table(self, function: Callable[[Tensor], Tensor]) -> np.ndarray:
        """[positions, width]"""
        if function not in self._tables:
            self._tables[function] = _array(function(torch.arange(self.positions)[None])[0])
        return self._tables[function]

    def bias(self, function: plain.Bias) -> np.ndarray:
        """[heads, offsets], in powers of two, from `-positions` up to the end of a last block."""
        if function not in self._tables:
            offsets = torch.arange(-self.positions, self.positions + BLOCK)
            self._tables[function] = _array(function(offsets).T * math.log2(math.e))
        return self._tables[function]

    def plan(self, cache: "Cache", window: int, group: int) -> Plan:
        """The tasks of attention over this cache. Layers that ask for the same share them."""
        keys, pages, heads = cache.chains, cache.pages, cache.layout.heads
        name, rows_in_task = (id(keys), id(pages), window, heads, group), attention.rows_in_task(group)
        if name not in self._tables:
            tasks = aligned((self.rows * STRANDS, len(Task._fields)), np.int64)
            room = self.rows * (min(window, self.positions) + 2 * BLOCK)  # both ends are filled out to blocks
            slots = None if keys.parents is None else aligned((1, room), np.int32)[0]
            plan = Plan(keys, window, pages, np.zeros(2, np.int64), tasks, slots)
            self._tables[name] = Call.of(chains.plan, plan, heads, self._heavy, rows_in_task=rows_in_task)
        self.calls.append(self._tables[name])
        return self._tables[name].arguments[0]

    def finish(self, *cuts: int) -> list[Program]:
        """A program for the calls before each cut, and one for the rest. Spent buffers are used again."""
        for slots, caches in self.lasting.items():
            allocate_together(caches, slots)
        last_use = {buffer: i for i, each in enumerate(self.calls) for buffer in _buffers(each.arguments)}
        # Only buffers of one width swap, so that a row is in the same place for all the calls of a stage.
        free: dict[tuple[type, int, type], list[np.ndarray]] = defaultdict(list)
        lent: dict[Buffer, np.ndarray] = {}
        for index, each in enumerate(self.calls):
            used = dict.fromkeys(_buffers(each.arguments))
            for buffer in (buffer for buffer in used if buffer.array is None):
                spare = free[type(buffer), buffer.width, buffer.dtype]
                lent[buffer] = buffer.array = spare.pop() if spare else buffer.allocate(self.rows)
            for buffer in (buffer for buffer in used if buffer in lent and last_use[buffer] == index):
                free[type(buffer), buffer.width, buffer.dtype].append(lent.pop(buffer))
        return [self._program(self.calls[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    def _program(self, calls: list[Call]) -> Program:
        distinct = {id(each): each for each in calls}.values()  # a shared plan is made only the first time
        resolved = [each._replace(arguments=resolve(each.arguments)) for each in distinct]
        return Program(self.target, resolved, self._heavy)


@dataclass(frozen=True, eq=False)
class Indices(Tracer):
    """Stands for tokens or positions, [B, T], which will be in `array`."""

    recording: Recording
    array: np.ndarray

    def embed(self, table: Matrix, scale: float = 1.0) -> "Vectors":
        _require(isinstance(table, Matrix))  # one of an odd width is left in fp32
        out = self.recording.new(table.inputs)
        self.recording.call(rows.embed, self.array, table.packed, out, width=table.inputs, scale=scale)
        return out

    def by_position(self, function: Callable[[Tensor], Tensor]) -> "Vectors":
        table = self.recording.table(function)
        out = self.recording.new(table.shape[1])
        self.recording.call(rows.gather, self.array, table, out, width=out.width)
        return out

    def span(self) -> Span:
        return Span(self, start=Varying(), padded=Varying())  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Vectors(Tracer):
    """Stands for fp32 [B, T, *axes]: some columns of a buffer. The methods are `engine`'s and `Tensor`'s."""

    recording: Recording
    buffer: Buffer
    offset: int
    axes: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.axes)

    def split(self, sizes: Sequence[int], dim: int) -> list["Vectors"]:
        _require(dim == -1 and self.axes == (sum(sizes),))
        return [
            replace(self, offset=self.offset + sum(sizes[:i]), axes=(size,)) for i, size in enumerate(sizes)
        ]

    def unflatten(self, dim: int, sizes: Sequence[int]) -> "Vectors":
        _require(dim == -1 and len(self.axes) == 1)
        return replace(self, axes=np.empty(self.width).reshape(sizes).shape)

    def flatten(self, start_dim: int, end_dim: int = -1) -> "Vectors":
        _require(start_dim == 2 and end_dim == -1)
        return replace(self, axes=(self.width,))

    def __add__(self, other: "Vectors") -> "Vectors":
        _require(isinstance(other, Vectors) and self.axes == other.axes)
        out, calls = self.recording.new(*self.axes), self.recording.calls
        is_product = calls and calls[-1].kernel in (product, sparse_product)
        if is_product and calls[-1].arguments[3:] == (None, other) and self.offset == 0 and self is not other:
            # The product adds the residual as it writes. Its plain result is never made, so must not be read.
            calls[-1] = calls[-1]._replace(arguments=(*calls[-1].arguments[:3], self, out))
            other.buffer.width = 0
        else:
            self.recording.call(rows.add, self, other, out, width=self.width)
        return out

    def quantized(self, matrix: Multiplier) -> Any:
        _require(isinstance(matrix, Multiplier) and self.axes == (matrix.inputs,))
        quantized = matrix.new_input(Buffer)
        self.recording.calls.append(matrix.quantize(self, quantized))
        return quantized

    def linear(
        self, weight: Multiplier, bias: Tensor | None = None, activation: str | None = None
    ) -> "Vectors":
        x, out, biases = self.quantized(weight), self.recording.new(weight.outputs), weight.bias(bias)
        self.recording.call(weight.kernel, x, weight.packed, biases, None, out, activation=activation)
        return out

    def gate(self, activation: str) -> "Vectors":
        _require(len(self.axes) == 1)
        out = self.recording.new(self.width // 2)
        self.recording.call(rows.gate, self, out, width=out.width, activation=activation)
        return out

    def norm(self, weight: Tensor, bias: Tensor | None, eps: float) -> "Vectors":
        _require(weight.shape == self.axes[-1:])
        out, width, offsets = (
            self.recording.new(*self.axes),
            len(weight),
            None if bias is None else _array(bias),
        )
        self.recording.call(
            rows.norm, self, _array(weight), offsets, out, self.width // width, width=width, eps=eps
        )
        return out

    def rotate(self, waves: "Vectors") -> "Vectors":
        out, (heads, width) = self.recording.new(*self.axes), self.axes
        _require(waves.width <= width)
        self.recording.call(rows.rotate, self, waves, out, heads, width=width, turned=waves.width)
        return out

    def without_start(self, pos: Indices) -> "Vectors":
        out = self.recording.new(*self.axes)
        self.recording.call(recurrence.without_start, self, pos.array, out, width=self.width)
        return out

    def rectified_mean(self, gates: "Vectors", span: Span, cell: "Recurrence") -> "Vectors":
        out, means = self.recording.new(*self.axes), Buffer(self.width).allocate(len(cell.chains.parents))
        self.recording.call(recurrence.rectified_mean, self, gates, cell.chains, means, out, width=self.width)
        return out

    def attend(
        self,
        span: Span,
        store: "Cache",
        causal: bool,
        dropout: float = 0.0,
        *,
        scale: float | None = None,
        bias: plain.Bias | None = None,
        window: int | None = None,
    ) -> "Vectors":
        (heads, d_k), layout, recording = self.axes, store.layout, self.recording
        _require(causal == store.causal and (causal or window is None) and not dropout)
        _require(store.window is None or (window or NO_WINDOW) <= store.window.size)
        _require(layout.d_k == d_k and heads % layout.heads == 0)
        pos: Any = span.pos
        biases = (
            None if bias is None else attention.Bias(recording.bias(bias), recording.positions, pos.array)
        )
        group, scale = heads // layout.heads, d_k**-0.5 if scale is None else scale
        plan = recording.plan(store, window or NO_WINDOW, group)
        parts = attention.Parts(Strands(heads * attention.Parts.size(layout)), recording.rows)
        out, shape = recording.new(heads, layout.d_v), {"layout": layout, "group": group}
        recording.call(attention.attend, self, store.entries, plan, biases, parts, **shape, scale=scale)
        recording.call(attention.join, parts, plan, out, **shape)
        return out


class Cache(Tracer):
    """Stands for a Tape of keys and values. With no `capacity`, they last only as long as the pass."""

    def __init__(
        self,
        slots: np.ndarray,
        chains: Chains,
        capacity: int | None,
        causal: bool,
        window: Window | None = None,
    ) -> None:
        self.slots, self.chains, self.capacity, self.causal = slots, chains, capacity, causal
        self.window, self.pages = window, None if window is None else window.pages
        self.is_written = False

    def extend(self, span: Span, *parts: Vectors) -> None:
        _require(len(parts) == 2 and not self.is_written)
        (key, value), recording, self.is_written = parts, parts[0].recording, True
        _require(len(key.axes) == len(value.axes) == 2 and key.axes[0] == value.axes[0])
        self.layout = entries.Layout(key.axes[0], key.axes[1], value.axes[1], recording.target.lanes)
        self.entries = Pages(self.layout.heads * entries.PAGE * self.layout.words, np.int32)
        if self.capacity is not None:
            recording.lasting[self.capacity].append(self.entries)
        recording.call(entries.store, key, value, self.slots, self.pages, self.entries, layout=self.layout)


@dataclass(frozen=True, eq=False)
class Recurrence(Tracer):
    """Stands for a Cell. Each token's value is kept in its slot, where the next token finds it."""

    chains: Chains


def resolve(argument: Any) -> Any:
    """Arguments with arrays in place of their tracers, once the recording is finished."""
    if isinstance(argument, Vectors):
        return resolve(argument.buffer)[:, argument.offset : argument.offset + argument.width]
    if isinstance(argument, Buffer):
        _require(argument.width > 0)
        return argument.array
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(resolve, argument))
    return argument


def _buffers(argument: Any) -> Iterator[Buffer]:
    if isinstance(argument, Vectors):
        yield argument.buffer
    elif isinstance(argument, Buffer):
        yield argument
    elif isinstance(argument, tuple):
        for part in argument:
            yield from _buffers(part)


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)


def _require(condition: bool) -> None:
    if not condition:
        raise NoFastPath("the int8 kernels have no form of one of its operations")
