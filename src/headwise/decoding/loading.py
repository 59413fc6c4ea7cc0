"""Giving a model its weights for inference, on a runtime's device and in its precision."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.engine.hardware import Runtime
from headwise.engine.roles import parameter_roles
from headwise.engine.vector.targets import Target, host_targets
from headwise.model.config import ModelConfig
from headwise.model.transformer import FeedForward, Transformer

NO_KERNELS = "This processor lacks both AVX2 and Arm dot-product, so the model runs in fp32, not int8."


class Loaded(NamedTuple):
    model: Transformer
    runtime: Runtime  # with a notice, if its precision had to change
    target: Target | None = None  # the instruction set, in int8


def load_model(config: ModelConfig, weights: Mapping[str, Tensor], runtime: Runtime) -> Loaded:
    """`weights` may read each tensor on demand: in int8, only one at a time is held in fp32."""
    if runtime.precision != "int8":
        return Loaded(place_model(config, weights, runtime), runtime)
    model = Transformer(config, {}).eval()
    reasons = (getattr(module, "refuses_int8", "") for module in model.modules())
    if (reason := next(filter(None, reasons), "")) or (target := _target()) is None:
        notice = f"This model runs in fp32, not int8: {reason}." if reason else NO_KERNELS
        model.load_state_dict(dict(weights), assign=True)
        return Loaded(model, replace(runtime, precision="fp32", notice=notice))
    from headwise.engine.int8.weights import load_quantized

    target = target.for_weights(sum(each.numel() for each in model.parameters()))
    halves = (each for each in model.modules() if isinstance(each, FeedForward))
    after_relu = {each.contract for each in halves if each.expand.activation == "relu"}
    load_quantized(model, weights, target, after_relu)
    return Loaded(model, runtime, target)


def _target() -> Target | None:
    if not host_targets():
        return None
    from headwise.engine.int8.matrix import checked_target  # LLVM is slow to import

    return checked_target()


def place_model(config: ModelConfig, weights: Mapping[str, Tensor], runtime: Runtime) -> Transformer:
    """In bf16 the products' weights are cast; norms, positions and routers are not."""
    model = Transformer(config, {})
    cast = {
        name for name, _, role in parameter_roles(model) if role.quantizes and runtime.precision == "bf16"
    }
    cast |= {name.removesuffix("weight") + "bias" for name in cast}
    placed = {
        name: weights[name].to(runtime.device, torch.bfloat16 if name in cast else None) for name in weights
    }
    model.load_state_dict(placed, assign=True)
    return model.to(runtime.device).eval().requires_grad_(False)
