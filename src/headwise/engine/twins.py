"""When an operation may take its twin in `cpu/`: a fused kernel for training, which gives the same result."""

import importlib
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from headwise.engine.hardware import openmp_library
from headwise.errors import HeadwiseError


def fit(*operands: Tensor) -> bool:
    """Whether the twins can take these tensors. Under torch.compile they stand aside for its own kernels."""
    if torch.compiler.is_compiling() or under_torch_func(*operands):
        return False
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16:
        return False  # they multiply in fp32 or bf16
    on_cpu = all(x.is_cpu and x.dtype == torch.float32 and x.numel() > 0 for x in operands)
    return on_cpu and openmp_library() is not None


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a twin's backward pass. Autograd cannot see into it, and would take its result for a constant."""

    @wraps(backward)
    def checked(*arguments: Any) -> Any:
        if torch.is_grad_enabled():
            raise HeadwiseError(
                "The CPU kernels have no second derivatives, which create_graph=True asks for. "
                "Use torch.func.grad, or float64, which take plain PyTorch."
            )
        return backward(*arguments)

    return checked


def under_torch_func(*operands: Tensor) -> bool:
    """Such tensors have no address for a kernel to read, and cannot be recomputed in the backward pass."""
    return not torch.compiler.is_compiling() and any(torch.func.debug_unwrap(x) is not x for x in operands)


@cache
def load(name: str) -> ModuleType:
    return importlib.import_module(f"headwise.engine.cpu.{name}")  # on first use: Numba is slow to import


def for_products(name: str) -> ModuleType:
    """A twin that multiplies matrices, in the precision that autocast asks for."""
    precision = load("precision")
    return load(f"bf16_{name}" if precision.uses_bf16_tile(precision.product_type()) else name)
