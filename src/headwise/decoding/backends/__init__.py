"""The ways to run a decoder: as it is written, replayed in int8 on a CPU, or replayed as CUDA graphs."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from headwise.decoding.backends.plain import PlainBackend
from headwise.decoding.loading import load_model
from headwise.engine.fast_paths import NoFastPath
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig


def choose_backend(config: ModelConfig, weights: Mapping[str, Tensor], runtime: Runtime) -> PlainBackend:
    """The fastest that fits. `weights` may read each tensor on demand, and int8 holds one at a time."""
    model, runtime, target = load_model(config, weights, runtime)
    try:
        if config.cache is not None:
            raise NoFastPath("it has a cache of its own")
        if target is not None:
            from headwise.decoding.backends.int8 import Int8Backend  # LLVM is slow to import

            return Int8Backend(model, runtime, target)
        if config.mel_bands:
            raise NoFastPath("its source is sound")
        if runtime.device.type == "cuda":
            from headwise.decoding.backends.cuda import CudaBackend

            return CudaBackend(model, runtime)
    except NoFastPath as reason:
        if runtime.device.type == "cuda":
            runtime = replace(runtime, notice=f"This model runs without CUDA graphs, because {reason}.")
    return PlainBackend(model, runtime)
