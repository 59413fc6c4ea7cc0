"""Muon (Jordan et al. 2024): momentum, with each matrix's update replaced by a nearly orthogonal matrix.

That gives rare directions as large a step as common ones. Updates are scaled to the size of Adam's
(Liu et al. 2025, arXiv 2502.16982), so that one rate serves both.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from headwise import engine
from headwise.engine import twins
from headwise.engine.cpu.precision import uses_bf16_tile
from headwise.training.ranks import sharded_like, whole

# Each (a, b, c) maps a singular value s to as + bs³ + cs⁵, and is the minimax fit to 1 on the range that
# the one before leaves (the method of Amsel et al. 2025). Together they take [0.004, 1] into [0.84, 1.16].
POLYNOMIALS = (
    (7.9117, -21.074, 14.7293),
    (3.8363, -2.6375, 0.4758),
    (3.3401, -2.4126, 0.4712),
    (2.3552, -1.6691, 0.3951),
)
ADAM_SIZE = 0.2  # the root mean square of Adam's update, at a rate of 1


def orthogonalize(x: Tensor) -> Tensor:
    """Push the singular values of each matrix in x, [batch, m, n], towards 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    gram = engine.matmul(x, x.mT, symmetric=True)
    # ‖XXᵀ‖ bounds the largest squared singular value, more tightly than ‖X‖² does.
    bound = torch.linalg.matrix_norm(gram, keepdim=True).clamp_min(1e-16)  # below that it underflows
    gram /= bound
    if x.dtype != torch.float32:  # too coarse to carry a Gram matrix from step to step
        x = x * bound.rsqrt()
        for index, polynomial in enumerate(POLYNOMIALS):
            x = _factor(x @ x.mT if index else gram, polynomial) @ x
        return x
    # Each step is X ← ZX, where Z is a polynomial in XXᵀ. All of these commute, so the steps can be taken
    # on small symmetric matrices, at half the cost each, and applied to X once.
    factor = total = _factor(gram, POLYNOMIALS[0])
    for polynomial in POLYNOMIALS[1:]:
        gram = engine.matmul(engine.matmul(factor, gram, symmetric=True), factor, symmetric=True)
        factor = _factor(gram, polynomial)
        total = engine.matmul(factor, total, symmetric=True)
    return engine.matmul(total.mul_(bound.rsqrt()), x)


def _factor(gram: Tensor, polynomial: tuple[float, float, float]) -> Tensor:
    a, b, c = polynomial
    factor = engine.matmul(gram, gram, gram, alpha=c, beta=b, symmetric=True)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


class Muon(torch.optim.Optimizer):
    """Matrices of one shape are orthogonalised together, in `dtype`."""

    def __init__(self, groups: Iterable[dict[str, Any]], momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self.momentum, self.dtype, self._twin = momentum, dtype, None
        if uses_bf16_tile(dtype) and any(m.is_cpu for group in self.param_groups for m in group["params"]):
            self._twin = twins.load("bf16_muon")
            # Its first use compiles it, which is best done before a budget's clock starts.
            self._twin.update([torch.zeros(3, 1, 1, dtype=torch.float32).unbind()], POLYNOMIALS, 0, 1, 0)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, kept = group["lr"], 1 - group["lr"] * group["weight_decay"]
            by_shape, for_twin = defaultdict(list), []
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                if not self.state[matrix]:
                    self.state[matrix]["velocity"] = torch.zeros_like(matrix)
                member = matrix, matrix.grad, self.state[matrix]["velocity"]
                if self._twin and all(_is_plain(tensor, matrix.shape) for tensor in member):
                    for_twin.append(member)
                else:
                    by_shape[matrix.shape].append(matrix)
            if self._twin and for_twin:
                self._twin.update(for_twin, POLYNOMIALS, self.momentum, kept, rate * ADAM_SIZE)
            for shape, matrices in by_shape.items():
                # Few enough at once to stay in a CPU's cache, or to leave a GPU's memory free.
                count = max(1, (1 << 20 if matrices[0].is_cpu else 1 << 26) // shape.numel())
                for start in range(0, len(matrices), count):
                    self._update(matrices[start : start + count], rate, kept)

    def _update(self, matrices: list[Any], rate: float, kept: float) -> None:
        shape = matrices[0].shape
        directions = torch.empty(len(matrices), *shape, dtype=self.dtype, device=matrices[0].device)
        for matrix, direction in zip(matrices, directions, strict=True):
            velocity = self.state[matrix]["velocity"].lerp_(matrix.grad, 1 - self.momentum)
            direction.copy_(whole(matrix.grad.lerp_(velocity, self.momentum)))  # Nesterov's look-ahead
        for matrix, update in zip(matrices, orthogonalize(directions), strict=True):
            matrix.mul_(kept)
            matrix.add_(sharded_like(matrix, update), alpha=-rate * ADAM_SIZE * max(shape) ** 0.5)


def _is_plain(tensor: Tensor, shape: torch.Size) -> bool:
    """Whether a kernel may take it as an fp32 matrix of this shape at its address. A shard is not one."""
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.is_contiguous()
    return ordinary and tensor.dtype == torch.float32 and tensor.shape == shape and len(shape) == 2
