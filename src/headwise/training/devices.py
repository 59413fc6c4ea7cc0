"""Where `train` runs. It has two choices that other commands lack: Apple's GPU, and fp16."""

import os
import re
from dataclasses import replace

import torch

from headwise.engine.hardware import Runtime, choose_runtime
from headwise.errors import HeadwiseError


def training_runtime(device: str, precision: str, threads: int | None) -> Runtime:
    """As `choose_runtime`."""
    is_alone = os.environ.get("WORLD_SIZE", "1") == "1"
    if device == "auto" and is_alone and torch.backends.mps.is_available():
        device = "mps"
    if device == "mps" and not (is_alone and torch.backends.mps.is_available()):
        reason = "PyTorch sees no Apple GPU" if is_alone else "Several ranks cannot share Apple's GPU"
        raise HeadwiseError(f"{reason}. Try --device cpu.")
    usual_device = "cpu" if device == "mps" else device
    runtime = choose_runtime(
        usual_device, "fp32" if precision == "fp16" else precision, threads, training=True
    )
    if device == "mps":  # the first of these chips only emulate bf16
        runtime = replace(runtime, device=torch.device("mps"))
        return replace(runtime, precision="fp32" if precision == "auto" else precision)
    is_before_ampere = runtime.device.type == "cuda" and runtime.precision == "fp32"
    if precision == "fp16" or (precision == "auto" and is_before_ampere):
        return replace(runtime, precision="fp16")
    return runtime


def apple_gpu_complaint(runtime: Runtime, error: Exception) -> str | None:
    """What Apple's GPU lacks, such as float64, an operator or memory, if that is what the error is about.

    These errors have no class of their own, but each names the back end.
    """
    if runtime.device.type != "mps" or not re.search(r"\bmps\b", str(error), re.IGNORECASE):
        return None
    return re.split(r"\.\s|\n", str(error))[0].rstrip(".")
