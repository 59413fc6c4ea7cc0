"""Compiling kernels, and running them on PyTorch's own threads.

A second thread pool would fight PyTorch's for the cores, since idle OpenMP threads spin. So kernels are
serial functions of a task number, and `parallel_for` hands them to the OpenMP runtime that PyTorch loaded.
Each output belongs to one task, so results do not depend on the number of threads.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from headwise.engine import openmp
from headwise.engine.hardware import kernel_folder, vector_lanes

BYTE_POINTER, INT32, INT64 = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)

for _name in "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads":
    binding.add_symbol(f"headwise_{_name}", openmp.address(_name))

MOST_RUNS, COUNTER_WORDS = 64, 16  # each run of tasks has a counter, with two cache lines to itself

# Numba notices edits only in a kernel's own file, so the folder is named after all of them.
_CACHE_FOLDER = kernel_folder() / f"{vector_lanes()}-lanes"


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk where there is room for it."""
    # No reordering of arithmetic is allowed: with it, a fresh kernel and its cached copy round differently,
    # and a resumed run would drift from an unbroken one. These two flags only let a maximum vectorise.
    kernel = numba.njit(function, nogil=True, fastmath={"nnan", "nsz"}, error_model="numpy")
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE_FOLDER)
    with suppress(RuntimeError):  # no folder is writable
        kernel.enable_caching()
    numba.config.CACHE_DIR = usual
    return kernel


def jit_for(*argument_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile once for these types, where `jit` would compile again for each layout of the arrays."""

    def compile_once(function: Callable[..., Any]) -> Any:
        kernel = jit(function)
        kernel.compile(argument_types)
        kernel.disable_compile()
        return kernel

    return compile_once


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def parallel_for(typing_context: Any, body: Any, count: Any, arguments: Any) -> Any:
    """Call `body(task, *arguments)` for each task in range(count).

    The tasks are cut into one contiguous run for each thread. A thread starts on its own run, whose rows the
    last operation probably left in its cache, and then takes tasks from the other runs. Numba's `prange` is
    not used, because it has a thread pool of its own.
    """
    body_signature = body.get_call_type(typing_context, (types.int64, *arguments), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        compiled = body.dispatcher.overloads[body_signature.args]
        context.add_linking_libs([compiled.library])
        fields = cgutils.unpack_tuple(builder, values[2])
        for index, kind in enumerate(arguments):
            if isinstance(kind, types.Array):  # borrow it, or threads would contend for its reference count
                array = context.make_array(kind)(context, builder, fields[index])
                array.meminfo = array.meminfo.type(None)
                fields[index] = array._getvalue()
        counters = cgutils.alloca_once(builder, INT64, MOST_RUNS * COUNTER_WORDS)
        cgutils.memset(builder, counters, INT64(8 * MOST_RUNS * COUNTER_WORDS), 0)
        job = cgutils.alloca_once_value(
            builder, cgutils.make_anonymous_struct(builder, [counters, values[1], *fields])
        )

        name = builder.module.get_unique_name(f"{builder.function.name}.worker")
        worker = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [BYTE_POINTER]), name)
        worker.linkage = "internal"
        inner = ir.IRBuilder(worker.append_basic_block("entry"))
        shared = inner.bitcast(worker.args[0], job.type)
        taken, tasks, *given = (
            inner.load(cgutils.gep_inbounds(inner, shared, 0, index)) for index in range(len(fields) + 2)
        )
        own, threads = (
            inner.sext(call_llvm(inner, f"headwise_omp_get_{what}", INT32), INT64)
            for what in ("thread_num", "num_threads")
        )
        runs = call_llvm(inner, "llvm.umin.i64", INT64, threads, INT64(MOST_RUNS))
        with cgutils.for_range(inner, runs) as loop:
            run = inner.urem(inner.add(own, loop.index), runs)
            start, stop = (inner.udiv(inner.mul(tasks, inner.add(run, INT64(end))), runs) for end in (0, 1))
            counter = inner.gep(taken, [inner.mul(run, INT64(COUNTER_WORDS))])
            take, work, done = (worker.append_basic_block(label) for label in ("take", "work", "done"))
            inner.branch(take)
            inner.position_at_end(take)
            task = inner.add(start, inner.atomic_rmw("add", counter, INT64(1), "monotonic"))
            inner.cbranch(inner.icmp_signed("<", task, stop), work, done)
            inner.position_at_end(work)
            context.call_internal_no_propagate(inner, compiled.fndesc, body_signature, [task, *given])
            inner.branch(take)
            inner.position_at_end(done)
        inner.ret_void()

        pointers = (builder.bitcast(value, BYTE_POINTER) for value in (worker, job))
        # Zero threads means as many as torch.set_num_threads allows.
        call_llvm(builder, "headwise_GOMP_parallel", ir.VoidType(), *pointers, INT32(0), INT32(0))

    return types.void(body, types.int64, arguments), emit


@jit
def blocks(total: int, size: int) -> int:
    """How many blocks of `size` it takes to cover `total`."""
    return (total + size - 1) // size
