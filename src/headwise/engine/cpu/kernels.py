"""Running kernels that are written in the engine's vector language, on PyTorch's own threads.

A second thread pool would fight PyTorch's for the cores, since idle OpenMP threads spin. Each output of a
kernel belongs to one task, so results do not depend on the number of threads.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from llvmlite import binding
from torch import Tensor

from headwise.engine import openmp
from headwise.engine.cpu.precision import has_bf16_tile
from headwise.engine.hardware import vector_lanes
from headwise.engine.vector.compiler import Call, Work
from headwise.engine.vector.language import (
    BUILDER,
    FLOAT,
    INT8,
    INT32,
    INT64,
    Pointer,
    Value,
    Variable,
    call,
    loop,
    minimum,
    repeat_while,
)
from headwise.engine.vector.targets import AVX2, AVX512

LANES = vector_lanes()
MOST_RUNS, COUNTER_WORDS = 32, 16  # each run of tasks has a counter, with two cache lines to itself

_TARGET = AVX512 if LANES == 16 else AVX2
_TARGET = _TARGET._replace(features=("avx512bf16",)) if has_bf16_tile() else _TARGET
_ELEMENTS = {torch.float32: FLOAT, torch.int32: INT32, torch.int64: INT64}
_CPU = torch.device("cpu")

_PARALLEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
_parallel = _PARALLEL(openmp.address("GOMP_parallel"))
binding.add_symbol("headwise_thread", openmp.address("omp_get_thread_num"))


class Job:
    """A kernel's first argument: one thread's way to its tasks, and to memory of its own."""

    def __init__(self, counters: Pointer, threads: Value, workspace: Pointer, size: Value) -> None:
        self._counters, self._runs = counters, minimum(threads, MOST_RUNS)
        self._thread = call("headwise_thread", INT32).to(INT64)
        self._free = workspace + self._thread * size

    def reserve(self, element: Any, count: Value | int) -> Pointer:
        """The next `count` 32-bit numbers of the workspace that the caller asked for."""
        start, self._free = self._free, self._free + count
        return start.of(element)

    def tasks(self, count: Value) -> Iterator[Value]:
        """A loop over the numbers below `count`, which the threads share. A kernel has one such loop.

        The tasks are cut into one contiguous run for each thread. A thread starts on its own run, whose rows
        the last operation probably left in its cache, and then takes tasks from the other runs.
        """
        for turn in loop(0, self._runs):
            run = (self._thread + turn) % self._runs
            task = Variable(self._take(run, count))
            stop = count * (run + 1) // self._runs
            with repeat_while(lambda task=task, stop=stop: task.value < stop):  # type: ignore[misc]
                yield task.value
                task.value = self._take(run, count)

    def _take(self, run: Value, count: Value) -> Value:
        counter = self._counters + run * COUNTER_WORDS
        taken = Value(BUILDER.get().atomic_rmw("add", counter.ir, INT64(1), "monotonic"))
        return count * run // self._runs + taken


class _Compiled(NamedTuple):
    entry: int  # the address of the code
    layout: struct.Struct  # of the block that holds its arguments
    new_block: Callable[[], Any]


class Kernel:
    """Decorates `body(job, *arguments, **constants)`, which is compiled on first use and kept on disk.

    A tensor arrives as a pointer to its first number, so the caller vouches for its shape and strides.
    Integers and floats arrive as values. None and the constants are compiled in.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        self._compiled: dict[Any, _Compiled] = {}

    def __repr__(self) -> str:
        """The compiler keeps code under this name."""
        return f"{self.body.__module__}.{self.body.__name__}"

    def __call__(self, *arguments: Tensor | float | None, workspace: int = 0, **constants: Any) -> None:
        """Each thread may reserve `workspace` 32-bit numbers, a multiple of 16."""
        kinds: list[Any] = []
        words: list[float] = []
        for argument in arguments:
            if isinstance(argument, Tensor):
                kinds.append(argument.dtype)
                words.append(argument.data_ptr())
            else:
                kinds.append(type(argument))
                words.append(argument or 0)
        variant = tuple(kinds), tuple(constants.items())
        entry, layout, new_block = self._compiled.get(variant) or self._compile(*variant)
        threads, block = torch.get_num_threads(), new_block()
        memory = new_words(threads * workspace) if workspace else None
        layout.pack_into(block, 0, threads, 0 if memory is None else memory.data_ptr(), workspace, *words)
        _parallel(entry, block, threads, 0)

    def _compile(self, kinds: tuple[Any, ...], constants: tuple[Any, ...]) -> _Compiled:
        entry = Call.of(_training, body=self, kinds=kinds, constants=constants).address(_TARGET)
        fields = "".join("f4x" if kind is float else "q" for kind in kinds)
        layout = struct.Struct(f"{8 * MOST_RUNS * COUNTER_WORDS}xqqq{fields}")
        self._compiled[kinds, constants] = compiled = _Compiled(entry, layout, ctypes.c_char * layout.size)
        return compiled


def _training(_: Work, *, body: Kernel, kinds: tuple[Any, ...], constants: tuple[Any, ...]) -> None:
    """What each thread runs. OpenMP passes it one block: the counters, the job's three words, the rest."""
    counters = Pointer(BUILDER.get().function.args[0], INT64)
    words = counters + MOST_RUNS * COUNTER_WORDS

    def argument(kind: Any, word: Pointer) -> Pointer | Value | None:
        if kind in _ELEMENTS:
            return pointer_at(word[0], _ELEMENTS[kind])
        return {int: word[0], float: word.of(FLOAT)[0], type(None): None}[kind]

    job = Job(counters, words[0], pointer_at(words[1], INT32), words[2])
    body.body(job, *(argument(kind, words + index) for index, kind in enumerate(kinds, 3)), **dict(constants))


def pointer_at(address: Value, element: Any) -> Pointer:
    return Pointer(BUILDER.get().inttoptr(address.ir, INT8.as_pointer()), element)


def new_words(*shape: int) -> Tensor:
    """Uninitialised 32-bit words in main memory, whatever PyTorch's default type and device are."""
    return torch.empty(shape, dtype=torch.int32, device=_CPU)
