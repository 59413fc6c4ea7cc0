"""Loss scaling (Micikevicius et al. 2018), which keeps small gradients from rounding to zero in fp16.

PyTorch's `GradScaler` drops each update that overflows. Here a batch follows from its step, so the update is
made again at a lower scale and none is lost.
"""

import math
from collections.abc import Callable

FIRST_SCALE = 2.0**16
LEAST_SCALE, MOST_SCALE = 1.0, 2.0**24
GROWTH_STEPS = 200  # so finding that the scale cannot grow costs one update in this many

# Finds an update's gradient at a scale, or with None in fp32. It gives the loss and whether the gradient is
# finite, each over all ranks, which therefore take the same decisions.
Attempt = Callable[[float | None], tuple[float, bool]]


def scaled_gradient(attempt: Attempt, scale: float, step: int) -> tuple[float, float | None]:
    """The loss, NaN if unusable, and the next update's scale. That is None if the model needs fp32."""
    trial = min(2 * scale, MOST_SCALE) if step and step % GROWTH_STEPS == 0 else scale
    while trial >= LEAST_SCALE:
        loss, is_finite = attempt(trial)
        if is_finite and math.isfinite(loss):
            return loss, trial
        if not math.isfinite(loss):  # the forward pass overflowed, as T5's does, and no scale can help
            break
        trial /= 2
    loss, is_finite = attempt(None)
    if is_finite and math.isfinite(loss):
        return loss, None
    return math.nan, scale  # fp16 was not the cause
