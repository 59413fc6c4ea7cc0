"""From a kernel's function to machine code, which is kept on disk for later processes."""

import hashlib
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding, ir

from headwise.engine.hardware import kernel_folder
from headwise.engine.vector.language import BUILDER, FLOAT, INT8, INT16, INT32, INT64, Pointer, Rows, Value
from headwise.engine.vector.targets import Target
from headwise.errors import HeadwiseError
from headwise.files import atomic

# Every kernel is void(arguments, rows, share, shares), with its arguments in 64-bit words.
SIGNATURE = ir.FunctionType(ir.VoidType(), [INT64.as_pointer(), INT64, INT64, INT64])

Kernel = TypeVar("Kernel", bound=Callable[..., None])
ROW_KERNELS: set[Callable[..., None]] = set()

_ELEMENTS = {"float32": FLOAT, "int8": INT8, "int16": INT16, "int32": INT32, "int64": INT64}
_LOCK = threading.Lock()


class Work(NamedTuple):
    """A kernel's first argument. The work is cut into `shares`, and the kernel is called once for each."""

    target: Target
    rows: Value
    share: Value
    shares: Value

    def part(self, total: Value | int) -> tuple[Value, Value]:
        """The start and end of this share of range(total)."""
        return self.share * total // self.shares, (self.share + 1) * total // self.shares


def by_row(kernel: Kernel) -> Kernel:
    """Mark a kernel whose shares need nothing from other shares of the calls like it just before."""
    ROW_KERNELS.add(kernel)
    return kernel


class Call(NamedTuple):
    """A kernel and its arguments: integers, vectors (Pointer) and matrices (Rows), alone or in tuples."""

    kernel: Callable[..., None]
    arguments: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...] = ()  # compiled in, so each set of values makes another kernel

    @classmethod
    def of(cls, kernel: Callable[..., None], *arguments: Any, **constants: Any) -> "Call":
        return cls(kernel, arguments, tuple(constants.items()))

    def address(self, target: Target) -> int:
        with _LOCK:
            return _load(target, self.kernel, _describe(self.arguments), self.constants)


def words(argument: Any) -> list[int]:
    """The arguments as a kernel reads them."""
    if isinstance(argument, tuple):
        return [word for part in argument for word in words(part)]
    if isinstance(argument, np.ndarray):
        if argument.shape[-1] > 1 and argument.strides[-1] != argument.itemsize:
            raise ValueError("A kernel's arrays must have contiguous rows.")
        return [argument.ctypes.data, *(stride // argument.itemsize for stride in argument.strides[:-1])]
    return [] if argument is None else [argument]


def _describe(argument: Any) -> Any:
    """Its type, as far as a kernel depends on it."""
    if isinstance(argument, tuple):
        return type(argument), tuple(map(_describe, argument))
    if isinstance(argument, np.ndarray):
        return argument.dtype.name, argument.ndim
    return None if argument is None else ("integer", 0)


def _unpack_arguments(description: Any, next_word: Callable[[], Value]) -> Any:
    """Emit the code that rebuilds a kernel's arguments from their words, which reverses `words`."""
    if description is None:
        return None
    kind, detail = description
    if isinstance(kind, type):
        parts = [_unpack_arguments(part, next_word) for part in detail]
        return tuple(parts) if kind is tuple else kind(*parts)
    if detail == 0:
        return next_word()
    start = Pointer(BUILDER.get().inttoptr(next_word().ir, INT8.as_pointer()), _ELEMENTS[kind])
    return start if detail == 1 else Rows(start, next_word())


@cache
def _load(target: Target, kernel: Callable[..., None], description: Any, constants: Any) -> int:
    identity = target, kernel.__name__, description, constants, llvmlite.__version__
    name = f"{kernel.__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    path = _folder() / name
    code = _read(path)
    if code is None:
        code = _optimize(_emit(name, target, kernel, description, dict(constants)), target)
        with suppress(OSError, HeadwiseError):  # with nowhere to keep it, the next process compiles again
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as partial:
                partial.write_bytes(hashlib.sha256(code).digest() + code)
    linker = _linker()
    linker.add_object_file(binding.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return linker.get_function_address(name)


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:  # damaged code would crash the process
            return stored[32:]
    return None


def _emit(name: str, target: Target, kernel: Callable[..., None], description: Any, constants: Any) -> str:
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, SIGNATURE, name)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    token = BUILDER.set(builder)
    try:
        block, count = Pointer(function.args[0], INT64), itertools.count()
        arguments = _unpack_arguments(description, lambda: block[next(count)])
        kernel(Work(target, *map(Value, function.args[1:])), *arguments, **constants)
    finally:
        BUILDER.reset(token)
    builder.ret_void()
    return str(module)


def _optimize(source: str, target: Target) -> bytes:
    machine = _machine(target.architecture, ",".join(f"+{feature}" for feature in target.features))
    module = binding.parse_assembly(source)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    # The kernels unroll and vectorise their own loops.
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _machine(architecture: str = "", features: str = "") -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    host = binding.Target.from_triple(binding.get_process_triple())
    return host.create_target_machine(architecture, features, opt=3, jit=True)


@cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


@cache
def _folder() -> Path:
    return kernel_folder()
