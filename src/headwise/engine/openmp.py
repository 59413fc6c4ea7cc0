"""One way to run a compiled function on PyTorch's own threads, whichever OpenMP runtime it has.

Kernels call `GOMP_parallel(function, argument, threads, flags)`, which GNU's runtime has. Intel's, which
PyTorch uses on Windows, has only entry points of its own, so there the same function is compiled from those.
"""

import ctypes
from functools import cache
from typing import Any

from llvmlite import binding

from headwise.engine.hardware import torch_openmp

# As a compiler would write `#pragma omp parallel num_threads(threads)`. Zero threads means the usual number.
_OVER_INTELS = r"""
@source = private constant [23 x i8] c";unknown;unknown;0;0;;\00"
@place = private global {i32, i32, i32, i32, ptr} {i32 0, i32 2, i32 0, i32 22, ptr @source}

declare i32 @__kmpc_global_thread_num(ptr)
declare void @__kmpc_push_num_threads(ptr, i32, i32)
declare void @__kmpc_fork_call(ptr, i32, ptr, ...)

define private void @task(ptr %global_thread, ptr %team_thread, ptr %function, ptr %argument) nounwind {
  call void %function(ptr %argument)
  ret void
}

define void @parallel(ptr %function, ptr %argument, i32 %threads, i32 %flags) nounwind {
  %caller = call i32 @__kmpc_global_thread_num(ptr @place)
  %is_given = icmp sgt i32 %threads, 0
  br i1 %is_given, label %ask, label %fork
ask:
  call void @__kmpc_push_num_threads(ptr @place, i32 %caller, i32 %threads)
  br label %fork
fork:
  call void (ptr, i32, ptr, ...) @__kmpc_fork_call(ptr @place, i32 2, ptr @task, ptr %function, ptr %argument)
  ret void
}
"""


def address(name: str) -> int:
    """That of a function of PyTorch's OpenMP runtime, which the caller knows to exist."""
    runtime = ctypes.CDLL(torch_openmp())
    if name == "GOMP_parallel" and not hasattr(runtime, name):
        return _over_intels().get_function_address("parallel")
    return ctypes.cast(getattr(runtime, name), ctypes.c_void_p).value or 0


@cache  # which also keeps the code alive
def _over_intels() -> Any:
    for name in "__kmpc_global_thread_num", "__kmpc_push_num_threads", "__kmpc_fork_call":
        binding.add_symbol(name, address(name))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    linker = binding.create_mcjit_compiler(binding.parse_assembly(_OVER_INTELS), machine)
    linker.finalize_object()
    return linker
