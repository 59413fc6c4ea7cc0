"""A list of kernel calls that runs with no Python between them, on any number of threads."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from math import ceil

import numpy as np
import torch
from llvmlite import ir

from headwise.engine import openmp
from headwise.engine.hardware import is_x86, torch_openmp
from headwise.engine.int8.product import Packed
from headwise.engine.vector.compiler import ROW_KERNELS, SIGNATURE, Call, Work, words
from headwise.engine.vector.language import (
    BUILDER,
    INT32,
    INT64,
    Pointer,
    Value,
    Variable,
    call,
    choose,
    integer,
    loop,
    minimum,
    repeat_while,
    when,
)
from headwise.engine.vector.targets import Target

MAX_SHARES = 64
# Passing a stage's results between cores takes about a microsecond, so a stage that reads fewer bytes of
# weights than this is faster on one core.
LEAST_TO_SHARE = 128 << 10
MEMORY_BOUND_ROWS = 4  # up to this many rows, a product takes only as long as reading its weights
# A program is an array of 64-bit words, and these are the indices of its fields. The two counters, _TAKEN and
# _DONE, have cache lines to themselves, since every thread writes them.
_ROWS, _SHARES, _STAGES, _WORKER, _MIN_ROWS_TO_SHARE, _HEAVY = range(1, 7)
_TAKEN, _DONE, _STARTS = 16, 32, 48
# The same for a cycle. From _PROGRAMS on, it lists each program's address and whether threads may share it.
_ROUNDS, _THREADS, _START_THREADS, _COUNTER, _END, _PROGRAMS = range(1, 7)

_PLAIN_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()


class Program:
    """Calls are grouped in stages, each cut into shares. No share starts until the stage before is done."""

    def __init__(self, target: Target, calls: Sequence[Call], heavy: np.ndarray | None = None) -> None:
        """A kernel may set `heavy[0]` to say that the next run repays sharing, however few its rows."""
        self._heavy = np.zeros(1, np.int64) if heavy is None else heavy
        self._calls = calls  # they own the memory that the words point to
        # Consecutive row-wise calls form one stage, so that a row stays in one core's cache through them all.
        by_row = [each.kernel in ROW_KERNELS for each in calls]
        starts = [i for i in range(len(calls)) if not (i and by_row[i - 1] and by_row[i])] + [len(calls)]
        shared = [each for each, alone in zip(calls, by_row, strict=True) if not alone]
        matrices = [part for each in shared for part in each.arguments if isinstance(part, Packed)]
        weights = (1 + sum(part.panels.size for part in matrices)) / len(starts)  # in an average stage
        least = LEAST_TO_SHARE // (4 if target.sums_runs else 1)  # a slower product repays it sooner
        min_rows_to_share = 0 if weights >= least else ceil(MEMORY_BOUND_ROWS * least / weights)
        arguments = [words(each.arguments) for each in calls]
        table = _STARTS + len(starts)  # for each call, its kernel and where its arguments are
        places = table + 2 * len(calls) + np.cumsum([0, *map(len, arguments)])
        self._words = np.zeros(places[-1], np.int64)
        self.address = self._words[0] = self._words.ctypes.data
        self._words[_STAGES], self._words[_STARTS:table] = len(starts) - 1, table + 2 * np.array(starts)
        for index, (each, values, place) in enumerate(zip(calls, arguments, places, strict=False)):
            self._words[table + 2 * index : table + 2 * index + 2] = each.address(target), place
            self._words[place : place + len(values)] = values
        self._words[_WORKER] = Call.of(_take_shares, self._words).address(target)
        self._words[_MIN_ROWS_TO_SHARE], self._words[_HEAVY] = min_rows_to_share, self._heavy.ctypes.data
        rows = np.zeros(1, np.int64)
        self._rows, self._once = rows.data, Cycle(target, rows, [(self.address, True)])

    def run(self, rows: int, threads: int) -> None:
        """Run on the first `rows` rows, without the interpreter's lock."""
        self._rows[0] = rows
        self._once.run(1, threads)


class Cycle:
    """Programs that run in turn, again and again, on as many rows as `counter[0]` says, while there are any.

    A thread that must win the interpreter's lock between programs spends much of its time waiting for it.
    """

    def __init__(self, target: Target, counter: np.ndarray, programs: Sequence[tuple[int, bool]]) -> None:
        """Each program's address, and whether threads may share it. The caller keeps them all alive."""
        self._words = np.array([0] * _PROGRAMS + [word for each in programs for word in each], np.int64)
        self._address = self._words[0] = self._words.ctypes.data
        self._words[_COUNTER], self._words[_END] = counter.ctypes.data, len(self._words)
        self._start = _PLAIN_CALL(Call.of(_cycle, self._words).address(target))
        self._header = self._words.data

    def run(self, rounds: int, threads: int) -> None:
        header, start_threads = self._header, _gomp_parallel() if threads > 1 else 0
        header[_ROUNDS], header[_THREADS], header[_START_THREADS] = (
            rounds,
            threads if start_threads else 1,
            start_threads,
        )
        self._start(self._address)


def _cycle(_: Work, cycle: Pointer) -> None:
    builder = BUILDER.get()

    def pointer(address: Value) -> Pointer:
        return Pointer(builder.inttoptr(address.ir, INT64.as_pointer()), INT64)

    def call_at(address: Value, *arguments: Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [each.ir.type for each in arguments])
        builder.call(builder.inttoptr(address.ir, kind.as_pointer()), [each.ir for each in arguments])

    for _round in loop(0, cycle[_ROUNDS]):
        for entry in loop(_PROGRAMS, cycle[_END], 2):
            program, rows, threads = pointer(cycle[entry]), pointer(cycle[_COUNTER])[0], cycle[_THREADS]
            with when(rows > 0):
                heavy = pointer(program[_HEAVY])
                repays, heavy[0] = (rows >= program[_MIN_ROWS_TO_SHARE]) | (heavy[0] > 0), 0
                is_shared = (threads > 1) & (cycle[entry + 1] > 0) & repays
                # With many rows, four shares for each thread let a fast thread help a slow one.
                shares = choose(is_shared, minimum(choose(rows < 32, threads, threads * 4), MAX_SHARES), 1)
                program[_ROWS], program[_SHARES], program[_TAKEN], program[_DONE] = rows, shares, 0, 0
                with when(is_shared):  # GOMP_parallel(function, argument, threads, flags)
                    call_at(
                        cycle[_START_THREADS],
                        program[_WORKER],
                        cycle[entry],
                        threads.to(INT32),
                        integer(0).to(INT32),
                    )
                with when(shares.equals(1)):
                    call_at(program[_WORKER], cycle[entry])


def _take_shares(_: Work, program: Pointer) -> None:
    """What each thread does. It is called with the program alone, whose first word is its own address."""
    builder, rows, shares = BUILDER.get(), program[_ROWS], program[_SHARES]

    def increment(counter: int) -> Value:
        return Value(builder.atomic_rmw("add", (program + counter).ir, INT64(1), "acq_rel"))

    ticket = Variable(increment(_TAKEN))
    with repeat_while(lambda: ticket.value < program[_STAGES] * shares):
        stage, share = ticket.value // shares, ticket.value % shares
        with repeat_while(
            lambda: Value(builder.load_atomic((program + _DONE).ir, "acquire", 8)) < stage * shares
        ):
            if is_x86():
                call("llvm.x86.sse2.pause", ir.VoidType())
        for entry in loop(program[_STARTS + stage], program[_STARTS + stage + 1], 2):
            kernel = builder.inttoptr(program[entry].ir, SIGNATURE.as_pointer())
            builder.call(kernel, [(program + program[entry + 1]).ir, rows.ir, share.ir, shares.ir])
        increment(_DONE)
        ticket.value = increment(_TAKEN)


@cache
def _gomp_parallel() -> int:
    """The address of OpenMP's function that runs work on a pool of threads, or 0 if there is none.

    The pool is PyTorch's own, since idle threads spin and a second pool would fight it for the cores.
    """
    if os.getpid() != _FIRST_PROCESS or torch_openmp() is None:
        return 0
    return openmp.address("GOMP_parallel")


def _forget_pool() -> None:
    """A forked child has none of the pool's threads, and would wait for them for ever."""
    torch.set_num_threads(1)
    _gomp_parallel.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
