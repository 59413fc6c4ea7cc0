"""Giving a model int8 weights."""

from collections.abc import Container, Mapping

import numpy as np
from torch import Tensor, nn

from headwise.engine.int8.matrix import Matrix, in_huge_pages
from headwise.engine.int8.sparse import PANEL, SparseMatrix
from headwise.engine.roles import parameter_roles
from headwise.engine.vector.targets import Target

SPARSE_FROM = 2048  # inputs. The wider a trained ReLU layer is, the fewer of its units fire.


def load_quantized(
    model: nn.Module, weights: Mapping[str, Tensor], target: Target, after_relu: Container[nn.Module]
) -> None:
    """Load the weights, quantising those whose role allows it. Only one is held in fp32 at a time."""
    chosen, sizes = [], []
    for name, parameter, role in parameter_roles(model):
        if role.quantizes and _fits(parameter):
            path, _, own_name = name.rpartition(".")
            owner, (outputs, inputs) = model.get_submodule(path), parameter.shape
            # With a dot-product instruction the dense product is so fast that skipping zeros gains little.
            is_sparse = target.sums_runs and owner in after_relu and inputs >= SPARSE_FROM
            kind, panel = (SparseMatrix, PANEL) if is_sparse else (Matrix, target.panel)
            chosen.append((name, owner, own_name, kind))
            sizes.append(-(-outputs // panel) * panel * inputs)
    # One array holds them all, so that NumPy uses huge pages. Every step reads every weight, and with small
    # pages it would keep missing the TLB.
    places = np.split(in_huge_pages(sum(sizes)), np.cumsum(sizes, dtype=int))
    for (name, owner, own_name, kind), place in zip(chosen, places, strict=False):
        delattr(owner, own_name)
        setattr(owner, own_name, kind(weights[name], target, place))
    model.load_state_dict({name: weights[name].clone() for name in model.state_dict()}, assign=True)


def _fits(weight: Tensor) -> bool:
    """Whether the kernels can take it. The second limit keeps their sums within 32 bits."""
    return weight.shape[1] % 16 == 0 and weight.shape[1] <= 1 << 16
